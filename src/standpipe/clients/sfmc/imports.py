"""One-time imports of a file from a File Location.

Salesforce documents only that this API exists. The request and response bodies are known from third
parties, and the statuses are those of the SOAP import. Rows therefore count as written only if all
counts in the summary agree.
"""

from collections.abc import Callable
from itertools import count

from standpipe.clients.sfmc import polling
from standpipe.clients.sfmc.api import ApiClient
from standpipe.clients.sfmc.polling import PollTimeouts, StatusPayload
from standpipe.clients.sfmc.request_results import (
    MISSING_RESULT,
    REJECTION_PREFIX,
    RequestResult,
    RequestState,
)
from standpipe.clients.sfmc.responses import parse_json_object
from standpipe.clients.sfmc.scopes import IMPORT_SCOPES

_IMPORT_PATH = "/data/v1/async/import"
_RUNNING_STATUSES = ("New", "Pending", "Queued", "Processing", "Executing", "IOWork")
_COMPLETE_STATUSES = ("Completed", "Complete")
# It is undocumented whether a `rowId` counts from 0, from 1, or from the header line.
_FIRST_ROW_IDS = (0, 1, 2)
_MAX_ROW_ERRORS = 250_000  # row errors are held in memory


def start_import(
    api: ApiClient, key: str, location_key: str, file_name: str, overwrite: bool
) -> str:
    """Start an import and return its id. `location_key` is the File Location's external key."""
    file_info = {"specifier": file_name, "contentType": "CSV"}
    update_type = "Overwrite" if overwrite else "AddAndUpdate"
    body = {
        "source": {
            "fileInfo": file_info | {"hasMultipleFiles": False, "standardQuotedStrings": True}
        },
        "target": {"type": "DataExtension", "key": key, "updateType": update_type},
        # Without `allowErrors`, an invalid row would stop the import at an unreported position.
        "mapping": {"allowErrors": True, "fieldMappingType": "InferFromColumnHeadings"},
        "transport": {"key": location_key},
    }
    response = api.call_rest("POST", _IMPORT_PATH, body, scopes=IMPORT_SCOPES, queues_rows=True)
    action = f"import from the File Location {location_key} into {key}"
    return polling.parse_request_id(api.require_success(response, action).get("id"))


def is_still_queued(api: ApiClient, import_id: str, timeouts: PollTimeouts) -> bool:
    """Poll the import, and return whether it is still running when `timeouts` expire."""
    summary = _poll_summary(api, import_id, timeouts)
    return bool(summary and summary.get("importStatus") in _RUNNING_STATUSES)


def wait_for_result(
    api: ApiClient,
    import_id: str,
    row_count: int,
    timeouts: PollTimeouts,
    probe_first_row_id: Callable[[], int | None],
) -> RequestResult:
    """Poll an import of `row_count` rows until it finishes or times out, and return its result.

    `probe_first_row_id` is called only if rows were rejected and their `rowId`s are ambiguous.
    """
    if not (summary := _poll_summary(api, import_id, timeouts)):
        return MISSING_RESULT
    status, written_count = summary.get("importStatus"), summary.get("successfulRows")
    if status in _RUNNING_STATUSES:
        return RequestResult(RequestState.QUEUED)
    if status == "Error":
        return RequestResult(
            RequestState.FAILED, unknown_reason=f"import {import_id} ended in an error"
        )
    if status not in _COMPLETE_STATUSES:
        return RequestResult(
            RequestState.UNCLEAR,
            unknown_reason=f"import {import_id} has a status that is not known",
        )
    unclear_result = RequestResult(
        RequestState.UNCLEAR, unknown_reason=f"import {import_id} does not account for every row"
    )
    if summary.get("totalRows") != row_count or not isinstance(written_count, int):
        return unclear_result
    if written_count == row_count:
        is_clean = not any(map(summary.get, ["errors", "duplicateRows", "restrictedRows"]))
        return RequestResult(RequestState.DONE) if is_clean else unclear_result
    error_count = row_count - written_count
    errors = (
        _fetch_row_errors(api, import_id, error_count) if error_count <= _MAX_ROW_ERRORS else {}
    )
    if len(errors) != error_count:
        return unclear_result
    return _map_errors_to_rows(errors, row_count, probe_first_row_id) or unclear_result


def fetch_rejected_row_id(api: ApiClient, import_id: str, timeouts: PollTimeouts) -> int | None:
    """Wait for an import of one invalid row, and return the `rowId` of its only error, or None."""
    _poll_summary(api, import_id, timeouts)
    errors = _fetch_row_errors(api, import_id, 1)
    return min(errors) if len(errors) == 1 else None


def _map_errors_to_rows(
    errors: dict[int, str], row_count: int, probe_first_row_id: Callable[[], int | None]
) -> RequestResult | None:
    """Convert the `rowId`s in `errors` to row indices. Return None if no numbering fits.

    If several numberings fit, the outcome of every candidate row is unknown.
    """
    first_ids = [
        first_id
        for first_id in _FIRST_ROW_IDS
        if first_id <= min(errors) and max(errors) - first_id < row_count
    ]
    if len(first_ids) > 1 and (probed_id := probe_first_row_id()) is not None:
        first_ids = [first_id for first_id in first_ids if first_id == probed_id]
    if len(first_ids) == 1:
        return RequestResult(
            RequestState.DONE, {row_id - first_ids[0]: reason for row_id, reason in errors.items()}
        )
    candidate_indices = sorted({row_id - first_id for row_id in errors for first_id in first_ids})
    unknown_reason = "the import refused this row or one next to it"
    return (
        RequestResult(RequestState.DONE, unknown=candidate_indices, unknown_reason=unknown_reason)
        if candidate_indices
        else None
    )


def _poll_summary(api: ApiClient, import_id: str, timeouts: PollTimeouts) -> StatusPayload | None:
    def fetch_summary() -> StatusPayload | None:
        summary = _get_import_json(api, f"{import_id}/summary").get("summary")
        return summary if isinstance(summary, dict) else None

    return polling.poll_status(api, fetch_summary, _is_finished, timeouts)


def _is_finished(summary: StatusPayload) -> bool:
    """Return whether the import has ended. An unknown status alone may mean "still queued"."""
    status = summary.get("importStatus")
    has_ended = bool(summary.get("endDate") and summary.get("totalRows"))
    return status in (*_COMPLETE_STATUSES, "Error") or (
        has_ended and status not in _RUNNING_STATUSES
    )


def _fetch_row_errors(api: ApiClient, import_id: str, expected_count: int) -> dict[int, str]:
    """Return the rejection reason for each `rowId`.

    The list's name and its paging are undocumented, so pages are read until one adds no error.
    """
    errors: dict[int, str] = {}
    for page in count(1):
        previous_count = len(errors)
        query = polling.build_page_query(page)
        body = _get_import_json(api, f"{import_id}/validationresult?{query}")
        for item in (item for value in body.values() if isinstance(value, list) for item in value):
            if isinstance(item, dict) and isinstance(item.get("rowId"), int):
                details = filter(
                    None, map(item.get, ["validationErrorType", "validationErrorDetails"])
                )
                errors.setdefault(item["rowId"], REJECTION_PREFIX + ": ".join(map(str, details)))
        if len(errors) == previous_count or len(errors) >= expected_count:
            break
    return errors


def _get_import_json(api: ApiClient, path: str) -> StatusPayload:
    """Return the JSON at `path`, or `{}` for HTTP 400 or 404, which leaves the outcome unknown."""
    response = api.call_rest("GET", f"{_IMPORT_PATH}/{path}", scopes=IMPORT_SCOPES)
    if response.status_code in {400, 404}:
        return {}
    return (
        parse_json_object(response)
        if response.is_success
        else api.require_success(response, "return an import's status")
    )
