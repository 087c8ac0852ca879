"""The asynchronous rows API: submit a request, poll its status and read the per-row results."""

from typing import Any, Final
from urllib.parse import quote

from standpipe.clients.sfmc import polling
from standpipe.clients.sfmc.api import ApiClient
from standpipe.clients.sfmc.polling import PollTimeouts, StatusPayload
from standpipe.clients.sfmc.request_results import (
    MISSING_RESULT,
    REJECTION_PREFIX,
    RequestResult,
    RequestState,
)
from standpipe.clients.sfmc.session import StreamingBody

MAX_ROWS: Final = 32_000
EMPTY_VALUE: Final = ""
"""The value that clears a field. JSON's null is reported to fail even where a field is nullable."""

_RESULT_ATTEMPTS = 5


def submit_rows(api: ApiClient, key: str, body: StreamingBody, upsert: bool) -> str:
    """Submit rows and return the request id.

    An insert that may have been applied is never retried.
    """
    path = f"/data/v1/async/dataextensions/key:{quote(key, '')}/rows"
    response = api.call_rest(
        "PUT" if upsert else "POST", path, body, at_most_once=not upsert, queues_rows=upsert
    )
    return polling.parse_request_id(api.require_rows_accepted(response, key).get("requestId"))


def is_still_queued(api: ApiClient, request_id: str, timeouts: PollTimeouts) -> bool:
    """Poll the request, and return whether it is still queued when `timeouts` expire."""
    status = _poll_status(api, request_id, timeouts)
    return bool(status and not _is_finished(status))


def wait_for_result(
    api: ApiClient, request_id: str, row_count: int, timeouts: PollTimeouts
) -> RequestResult:
    """Poll a request of `row_count` rows until it finishes or times out, and return its result."""
    if not (status := _poll_status(api, request_id, timeouts)):
        return MISSING_RESULT
    if not _is_finished(status):
        return RequestResult(RequestState.QUEUED)
    # `Error` can come with `hasErrors` false, and `Complete` with rejected rows.
    if status["requestStatus"] == "Error":
        return RequestResult(RequestState.FAILED)
    if status.get("hasErrors") is False and status.get("resultStatus") in {"OK", None}:
        return RequestResult(RequestState.DONE)
    items = _fetch_results(api, request_id, row_count)
    failed_items = {index: item for index, item in enumerate(items) if item.get("status") != "OK"}
    # Items have no index and no key, so they can be matched to rows only if none is missing.
    if len(items) != row_count or not failed_items:
        return RequestResult(RequestState.UNCLEAR if failed_items else RequestState.FAILED)
    errors = {index: item for index, item in failed_items.items() if item.get("status") == "Error"}
    deadlocked = {
        index for index, item in errors.items() if "deadlock victim" in str(item.get("message"))
    }
    rejected = {
        index: _format_rejection_reason(item)
        for index, item in errors.items()
        if index not in deadlocked
    }
    unrecognized = sorted(failed_items.keys() - errors.keys())
    unknown_reason = "its result has an unrecognized status"
    return RequestResult(
        RequestState.DONE, rejected, sorted(deadlocked), unrecognized, unknown_reason
    )


def _poll_status(api: ApiClient, request_id: str, timeouts: PollTimeouts) -> StatusPayload | None:
    path = f"/data/v1/async/{request_id}/status"
    return polling.poll_status(
        api,
        lambda: api.get_json(path, "return a request's status").get("status"),
        _is_finished,
        timeouts,
    )


def _is_finished(status: StatusPayload) -> bool:
    return status.get("requestStatus") in {"Complete", "Completed", "Error"}


def _fetch_results(api: ApiClient, request_id: str, row_count: int) -> list[dict[str, Any]]:
    """Return the result items, retrying while the list is empty."""
    for attempt in range(_RESULT_ATTEMPTS):
        if items := _fetch_result_pages(api, request_id, row_count):
            return items
        polling.sleep_with_backoff(api, attempt)
    return []


def _fetch_result_pages(api: ApiClient, request_id: str, row_count: int) -> list[dict[str, Any]]:
    items: list[dict[str, Any]] = []
    for page in range(1, row_count + 1):
        body = api.get_json(
            f"/data/v1/async/{request_id}/results?{polling.build_page_query(page)}",
            "return a request's results",
        )
        if not body.get("items") or body.get("page", 1) != page:
            break
        items += body["items"]
        if len(items) >= row_count or len(body["items"]) < body.get("pageSize", 0):
            break
    return items


def _format_rejection_reason(item: dict[str, Any]) -> str:
    details = [error.get("errorMessage") for error in item.get("errors") or []]
    return REJECTION_PREFIX + (" ".join(filter(None, details)) or str(item.get("message")))
