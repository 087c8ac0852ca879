"""The synchronous rowset API, which upserts a few rows and returns the result in its response."""

from contextlib import suppress
from typing import Final
from urllib.parse import quote

from standpipe.clients.sfmc.api import ApiClient
from standpipe.clients.sfmc.request_results import REJECTION_PREFIX, RequestResult, RequestState
from standpipe.clients.sfmc.responses import parse_json_object
from standpipe.clients.sfmc.session import StreamingBody

MAX_ROWS: Final = 50
_ROWS_NOT_SAVED_CODE = 10006


def upsert_rows(api: ApiClient, key: str, body: StreamingBody, row_count: int) -> RequestResult:
    """Upsert the `row_count` rows in `body`, and return the request's result."""
    response = api.call_rest("POST", f"/hub/v1/dataevents/key:{quote(key, '')}/rowset", body)
    content = parse_json_object(response)
    if response.status_code == 400 and content.get("errorcode") == _ROWS_NOT_SAVED_CODE:
        details = " ".join(
            str(error.get("message")) for error in content.get("additionalErrors") or []
        )
        if not details or "deadlock victim" in details:
            return RequestResult(RequestState.FAILED)
        # The errors do not identify rows, and the rows after the first invalid one are dropped.
        return (
            RequestResult(RequestState.DONE, {0: REJECTION_PREFIX + details})
            if row_count == 1
            else RequestResult(RequestState.UNCLEAR)
        )
    api.require_rows_accepted(response, key)
    with suppress(ValueError):
        if isinstance(echo := response.json(), list) and len(echo) == row_count:
            return RequestResult(RequestState.DONE)
    return RequestResult(
        RequestState.FAILED, unknown_reason="Marketing Cloud's reply did not echo its request"
    )
