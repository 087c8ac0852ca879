"""The endpoints that read a data extension's rows and fields."""

import re
from datetime import UTC, datetime, timedelta

from standpipe.sandbox.data_extension import SimulatedDataExtension
from standpipe.sandbox.fields import Field
from standpipe.sandbox.http_messages import (
    GUID,
    MAX_PAGE_SIZE,
    HttpRequest,
    HttpResponse,
    JsonObject,
    PageRequest,
    raise_rest_error,
)
from standpipe.sandbox.tenant import SimulatedUnit

_ROW_CAP = 200
_EQUALS_FILTER = re.compile(r"(\w+) eq '([^']*)'")


def get_rowset_by_key(
    request: HttpRequest, unit: SimulatedUnit, key: str, is_capped: bool = False
) -> HttpResponse:
    """Return a page of the rows of the data extension `key`.

    With `is_capped`, `$filter` is also ignored, as is reported of a non-sendable data extension.
    """
    extension, page = (
        require_extension(unit.data_extensions.get(key)),
        request.parse_page(MAX_PAGE_SIZE),
    )
    condition = request.get_parameter("$filter")
    if not condition or is_capped:
        return _build_rowset(extension, page, is_capped)
    # Invented: the error, and that links to later pages drop the filter.
    match = _EQUALS_FILTER.fullmatch(condition)
    rows = match and extension.find_rows(match[1], match[2])
    if rows is None:
        raise_rest_error(
            400, 10005, "The sandbox takes only a $filter of the form FIELD eq 'VALUE'."
        )
    return _build_rowset(extension, page, rows=rows)


def get_rowset_by_token(request: HttpRequest, unit: SimulatedUnit, token: str) -> HttpResponse:
    """Return the page that an earlier page links to. `token` holds the GUID and page size."""
    guid, _, size = token.partition("_")
    extension = require_extension(unit.find_by_id(guid) if size.isdecimal() else None)
    return _build_rowset(extension, request.parse_page(int(size)))


def describe_fields(unit: SimulatedUnit, guid: str) -> HttpResponse:
    """Return the field definitions of the data extension `guid`."""
    if not GUID.fullmatch(guid):
        raise_rest_error(400, 10001, "Id is invalid")  # Invented: the code.
    extension = require_extension(unit.find_by_id(guid))
    fields = [_describe_field(field, ordinal) for ordinal, field in enumerate(extension.fields)]
    return HttpResponse({"id": extension.id, "fieldCount": len(fields), "fields": fields})


def require_extension(extension: SimulatedDataExtension | None) -> SimulatedDataExtension:
    """Return `extension`, or fail the call with HTTP 404 if it is None."""
    if extension is None:
        raise_rest_error(404, 30003, "Custom object not found.")  # Invented: the entire response.
    return extension


def _build_rowset(
    extension: SimulatedDataExtension,
    page: PageRequest,
    is_capped: bool = False,
    rows: list[dict[str, str]] | None = None,
) -> HttpResponse:
    """Build the response for a page of `rows`, by default all rows of `extension`."""
    row_count = extension.row_count if rows is None else len(rows)
    # Invented: the cap, which is reported for rows, applies to `count` too.
    row_count = min(row_count, _ROW_CAP) if is_capped else row_count
    page_indices = page.get_indices(row_count)
    # Invented: the token's form and its expiry, which is not enforced.
    token = f"{extension.id}_{page.size}"
    expiry = datetime.now(UTC).replace(tzinfo=None) + timedelta(days=1)
    # The real links also lack the leading /data.
    link = f"/v1/customobjectdata/token/{token}/rowset?$page="
    links = {"self": f"{link}{page.number}"}
    if page_indices.stop < row_count:
        links["next"] = f"{link}{page.number + 1}"
    body: JsonObject = {
        "links": links,
        "requestToken": token,
        "tokenExpireDateUtc": expiry.isoformat(timespec="milliseconds"),
        "customObjectId": extension.id,
        "customObjectKey": extension.key,
        "pageSize": page.size,
        "page": page.number,
        "count": row_count,
        "top": 0,
    }
    key_names = [field.name for field in extension.fields if field.primary_key]
    value_names = [field.name for field in extension.fields if not field.primary_key]
    if page_indices:
        rows = (
            rows[page_indices.start : page_indices.stop]
            if rows
            else extension.rows(page_indices.start, page_indices.stop)
        )
        body["items"] = [
            {
                "keys": {name.lower(): row[name] for name in key_names},
                "values": {name.lower(): row[name] for name in value_names},
            }
            for row in rows
        ]
    return HttpResponse(body)


def _describe_field(field: Field, ordinal: int) -> JsonObject:
    description: JsonObject = {
        "name": field.name,
        "type": field.type,
        "ordinal": ordinal,
        "isNullable": field.nullable,
        "isPrimaryKey": field.primary_key,
    }
    # Invented: `length` is omitted if there is none, and `scale` is named as on creation.
    if field.length is not None:
        description["length"] = field.length
    if field.type == "Decimal":
        description["scale"] = field.scale
    if field.default:  # Invented: named as on creation, and omitted if there is none.
        description["defaultValue"] = field.default
    return description
