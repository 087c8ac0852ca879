"""A client for Trino's REST protocol."""

from base64 import b64decode
from datetime import date, datetime, time
from decimal import Decimal
from zoneinfo import ZoneInfo

import httpx

from tests.engines.errors import QueryError

CATALOG = "awsdatacatalog"
HEADERS = {
    "X-Trino-User": "tests",
    "X-Trino-Catalog": CATALOG,
    "X-Trino-Time-Zone": "UTC",
    # Without this, the server rounds every timestamp to milliseconds.
    "X-Trino-Client-Capabilities": "PARAMETRIC_DATETIME",
}


class TrinoClient:
    def __init__(self, url):
        self._client = httpx.Client(base_url=url, headers=HEADERS, timeout=120, trust_env=False)

    def query(self, sql):
        """Run one statement and return its rows as tuples."""
        response = self._client.post("/v1/statement", content=sql.strip().removesuffix(";"))
        rows = []
        while True:
            if response.is_error:
                raise QueryError(f"HTTP {response.status_code}: {response.text}")
            page = response.json()
            if error := page.get("error"):
                raise QueryError(f"{error['errorName']}: {error.get('message')}")
            types = [column["typeSignature"] for column in page.get("columns", ())]
            rows += [
                tuple(map(_decode_value, row, types, strict=True)) for row in page.get("data", ())
            ]
            if "nextUri" not in page:
                return rows
            response = self._client.get(page["nextUri"])

    def close(self):
        self._client.close()


def _parse_zoned_timestamp(text):
    local_time, _, zone = text.rpartition(" ")
    if zone[0] in "+-":
        return datetime.fromisoformat(local_time + zone)
    return datetime.fromisoformat(local_time).replace(tzinfo=ZoneInfo(zone))


SCALAR_DECODERS = {
    "date": date.fromisoformat,
    "decimal": Decimal,
    "time": time.fromisoformat,
    "timestamp": datetime.fromisoformat,
    "timestamp with time zone": _parse_zoned_timestamp,
    "varbinary": b64decode,
    # NaN, the infinities and all map keys arrive as strings.
    **dict.fromkeys(("real", "double"), float),
    **dict.fromkeys(("tinyint", "smallint", "integer", "bigint"), int),
    "boolean": lambda value: value in (True, "true"),
}


def _decode_value(value, signature):
    if value is None:
        return None
    type_arguments = [argument["value"] for argument in signature["arguments"]]
    match signature["rawType"]:
        case "array":
            return [_decode_value(item, type_arguments[0]) for item in value]
        case "map":
            return {
                _decode_value(k, type_arguments[0]): _decode_value(v, type_arguments[1])
                for k, v in value.items()
            }
        case "row":
            return tuple(
                map(
                    _decode_value,
                    value,
                    [field["typeSignature"] for field in type_arguments],
                    strict=True,
                )
            )
        case raw_type:
            return SCALAR_DECODERS[raw_type](value) if raw_type in SCALAR_DECODERS else value
