"""Count and read the rows of a data extension in which a given field is true."""

from collections.abc import Iterator, Sequence
from itertools import batched
from typing import Final, NamedTuple
from urllib.parse import quote

from standpipe.clients.sfmc.api import ApiClient
from standpipe.clients.sfmc.data_extensions import ROW_COUNT_CAP, get_rowset_path
from standpipe.clients.sfmc.responses import ErrorKind, classify_error
from standpipe.errors import StandpipeError

DATE_FORMAT: Final = "%m/%d/%Y %I:%M:%S %p"
"""The format of a Date field's value in a response."""
_TRUE = "True"
_BATCH_ROWS = 10_000


class TrueRowCount(NamedTuple):
    """The result of `count_true_rows`."""

    row_count: int | None
    """None unless the response shows that the filter was applied and the count is not capped."""
    has_true_row: bool
    """Whether the response contained a row in which the field is true."""


def count_true_rows(api: ApiClient, key: str, field_name: str) -> TrueRowCount:
    """Count the rows in which a field is true, with one REST call.

    A data extension that is not sendable is reported to ignore the filter and to cap the count.
    """
    condition = quote(f"{field_name} eq '{_TRUE}'", safe="'")
    response = api.call_rest("GET", f"{get_rowset_path(key)}?$pageSize=1&$filter={condition}")
    error = classify_error(response)
    if error and error.kind in {ErrorKind.REFUSED, ErrorKind.UNRECOGNIZED}:
        return TrueRowCount(None, has_true_row=False)  # e.g. for a space in `field_name`
    page = api.require_success(response, f"count the members of {key}")
    items, row_count = page.get("items") or [], page.get("count")
    has_true_row = any(_is_true(item.get("values", {}).get(field_name.lower())) for item in items)
    is_exact = isinstance(row_count, int) and row_count != ROW_COUNT_CAP
    is_filtered = has_true_row or row_count == 0
    return TrueRowCount(row_count if is_exact and is_filtered else None, has_true_row)


def read_true_rows(
    api: ApiClient, key: str, names: Sequence[str], field_name: str
) -> Iterator[list[list[str]]]:
    """Yield batches of the rows in which a field is true, as a column for each of `names`.

    It uses SOAP, which pages every data extension, at one call for 2,500 rows.
    """
    properties = [*names, field_name]
    results = api.retrieve_objects(f"DataExtensionObject[{key}]", properties, (field_name, _TRUE))
    for batch in batched(results, _BATCH_ROWS, strict=False):
        rows = [
            {
                element.findtext("{*}Name", "").lower(): element.findtext("{*}Value", "")
                for element in result.iterfind("{*}Properties/{*}Property")
            }
            for result in batch
        ]
        if any(name.lower() not in row for row in rows for name in properties):
            raise StandpipeError(
                f"Marketing Cloud returned rows of {key} without their keys, so its members are "
                "not known. Nothing was sent. Run again."
            )
        true_rows = [row for row in rows if _is_true(row[field_name.lower()])]
        yield [[row[name.lower()] for row in true_rows] for name in names]


def has_any_row(api: ApiClient, key: str, field_name: str) -> bool:
    """Return whether SOAP, with one call, reads any row of the data extension."""
    return next(api.retrieve_objects(f"DataExtensionObject[{key}]", [field_name]), None) is not None


def _is_true(value: object) -> bool:
    return str(value).lower() == _TRUE.lower()
