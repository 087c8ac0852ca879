"""Request ids, status polling and result paging, shared by the asynchronous APIs."""

import re
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from standpipe.clients.sfmc.api import ApiClient
from standpipe.clients.sfmc.session import InDoubtError

StatusPayload = dict[str, Any]

_REQUEST_ID = re.compile(r"[\w-]{1,64}", re.ASCII)
_MIN_POLL_SECONDS, _MAX_POLL_SECONDS = 0.25, 30.0
_PAGE_SIZE = 2_500


class PollTimeouts(NamedTuple):
    """How long a request may stay queued, and how long it may have no status."""

    queued_seconds: float
    missing_seconds: float


def parse_request_id(raw_id: object) -> str:
    """Return `raw_id` as a string. Raise `InDoubtError` if it is missing or malformed."""
    if not _REQUEST_ID.fullmatch(request_id := str(raw_id or "")):
        raise InDoubtError("Marketing Cloud accepted the rows, but returned no valid request id.")
    return request_id


def poll_status(
    api: ApiClient,
    fetch_status: Callable[[], StatusPayload | None],
    is_finished: Callable[[StatusPayload], bool],
    timeouts: PollTimeouts,
) -> StatusPayload | None:
    """Poll with exponential backoff until the request finishes or `timeouts` expire.

    Returns:
        The last status, or None if there never was one.
    """
    started_at, delay, status = time.monotonic(), _MIN_POLL_SECONDS, None
    while True:
        api.session.tenant.sleep(delay)
        # Just after a submit, and under load, an existing request may have no status.
        status = fetch_status() or status
        remaining_seconds = (
            started_at + (timeouts.queued_seconds if status else min(timeouts)) - time.monotonic()
        )
        if (status and is_finished(status)) or remaining_seconds <= 0:
            return status
        delay = min(2 * delay, _MAX_POLL_SECONDS, remaining_seconds)


def sleep_with_backoff(api: ApiClient, attempt: int) -> None:
    """Sleep for a delay that doubles with each `attempt`."""
    api.session.tenant.sleep(_MIN_POLL_SECONDS * 2**attempt)


def build_page_query(page: int) -> str:
    """Return the query string for `page`. References disagree on its names, so both are sent."""
    return f"page={page}&pageSize={_PAGE_SIZE}&$page={page}&$pageSize={_PAGE_SIZE}"
