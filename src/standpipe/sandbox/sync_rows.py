"""The synchronous rowset API."""

from typing import NoReturn

from standpipe.sandbox import fault_injection, reads
from standpipe.sandbox.async_rows import Submission
from standpipe.sandbox.data_extension import SimulatedDataExtension
from standpipe.sandbox.faults import FaultState
from standpipe.sandbox.http_messages import (
    HttpRequest,
    HttpResponse,
    JsonObject,
    SimulatedHttpError,
    build_error_body,
    raise_rest_error,
)
from standpipe.sandbox.tenant import SimulatedUnit

MAX_ROWS = 50


def upsert_rows(
    request: HttpRequest,
    unit: SimulatedUnit,
    key: str,
    fault_state: FaultState,
    submissions: list[Submission],
) -> HttpResponse:
    """Upsert the rows in order, stopping at the first invalid one and keeping those before it.

    This is the harsher of the two reported behaviours.
    """
    extension = reads.require_extension(unit.data_extensions.get(key))
    rows = _read_rows(request, fault_state.faults.max_body_bytes)
    if fault_state.is_among_first("sync", fault_state.faults.sync_busy_first):
        _raise_not_saved(extension, [])
    submissions.append(Submission(unit.name, key, len(rows), len(request.body)))
    key_names = {field.name.lower() for field in extension.fields if field.primary_key}
    for row in rows:
        if unknown_key := next(
            (name for name in row["keys"] if name.lower() not in key_names), None
        ):
            raise_rest_error(400, 10000, f"Primary key '{unknown_key}' does not exist.")
        if not row["values"]:
            _raise_not_saved(
                extension, ["At least one existing field is required in the values property"]
            )
        if error := extension.write_row(row["values"] | row["keys"], upsert=True):
            details = [
                f"{field_error['name']}: {field_error['errorMessage']}"
                for field_error in error.get("errors", [])
            ]
            _raise_not_saved(extension, details or [error["message"]])
    return fault_injection.inject_post_write_fault(fault_state) or HttpResponse(rows)


def _read_rows(request: HttpRequest, max_bytes: int) -> list[JsonObject]:
    # Invented: both errors. Salesforce gives the row count only as a soft limit.
    rows = request.parse_json(max_bytes)
    if not isinstance(rows, list) or not all(map(_is_row, rows)):
        raise_rest_error(400, 10004, "The body must be an array of objects with keys and values.")
    if len(rows) > MAX_ROWS:
        raise_rest_error(400, 10005, f"A call may hold at most {MAX_ROWS} rows.")
    return rows


def _is_row(row: object) -> bool:
    return isinstance(row, dict) and all(
        isinstance(row.get(member), dict) for member in ("keys", "values")
    )


def _raise_not_saved(extension: SimulatedDataExtension, details: list[str]) -> NoReturn:
    body = build_error_body(10006, f"Unable to save rows for data extension ID {extension.id}")
    if details:
        body["additionalErrors"] = [build_error_body(10000, detail) for detail in details]
    raise SimulatedHttpError(HttpResponse(body, 400))
