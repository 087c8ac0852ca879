"""The asynchronous rows API: submit a request, poll its status and read its results."""

from collections.abc import Callable
from itertools import chain
from typing import NamedTuple
from uuid import UUID, uuid4

from standpipe.sandbox import fault_injection
from standpipe.sandbox.data_extension import RequestItem
from standpipe.sandbox.faults import Faults, FaultState
from standpipe.sandbox.http_messages import (
    GUID,
    HttpRequest,
    HttpResponse,
    JsonObject,
    PageRequest,
    build_error_response,
    raise_rest_error,
)
from standpipe.sandbox.request_queue import QueuedRequest, RequestQueue
from standpipe.sandbox.tenant import SimulatedUnit

MAX_ROWS = 32_000
_RESULTS_PAGE_SIZE = 50

_UPSERTED = {"status": "OK", "message": "Upserted DataExtensionObject"}
_INSERTED = {"status": "OK", "message": "Inserted DataExtensionObject"}  # Invented: the text.


class Submission(NamedTuple):
    """A record of rows that were accepted, by any route."""

    unit: str
    key: str
    rows: int
    body_bytes: int


class AsyncRowsEndpoints:
    """The asynchronous rows endpoints. A request is visible only to its own business unit."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self.submissions: list[Submission] = []
        self.queue = RequestQueue(clock)
        self._requests: dict[tuple[int, str], QueuedRequest] = {}

    def submit_rows(
        self, request: HttpRequest, unit: SimulatedUnit, target: str, fault_state: FaultState
    ) -> HttpResponse:
        """Queue the rows of `request` for `target`, which is `key:KEY` or a GUID."""
        if target.startswith("key:"):
            guid, key = str(UUID(int=0)), target.removeprefix("key:")
            extension = unit.data_extensions.get(key)
        elif GUID.fullmatch(target):
            guid, key = target, ""
            extension = unit.find_by_id(guid)
        else:
            raise_rest_error(400, 10001, "Parameter {id} is invalid.")
        if extension is None:
            return _build_extension_not_found(guid, key, as_200=fault_state.faults.not_found_as_200)

        if limit_error := _check_limits(request, fault_state.faults):
            return limit_error
        items = _read_items(request, fault_state.faults.max_body_bytes)
        queued = QueuedRequest(extension, items, upsert=request.method == "PUT")
        request_id = str(uuid4())
        self._requests[unit.mid, request_id] = queued
        self.submissions.append(Submission(unit.name, extension.key, len(items), len(request.body)))
        self.queue.enqueue(queued, fault_state)
        accepted = HttpResponse({"requestId": request_id, "resultMessages": []}, 202)
        return fault_injection.inject_post_write_fault(fault_state) or accepted

    def get_status(
        self, unit: SimulatedUnit, request_id: str, fault_state: FaultState
    ) -> HttpResponse:
        """Return the status of `request_id`, and count the call as a poll."""
        queued = self._find_request(unit, request_id)
        if queued is None:
            return _build_absent_status(request_id, fault_state)
        if queued.absent_poll_count < fault_state.faults.absent_polls:
            queued.absent_poll_count += 1
            return _build_absent_status(request_id, fault_state)
        # A poll that returns no status still counts, or rows that wait for polls would never be
        # written.
        self.queue.record_poll(queued, fault_state)
        if fault_state.faults.absent_forever:
            return _build_absent_status(request_id, fault_state)
        # Invented: an unfinished request reports OK, and omits the times that it has not reached.
        status = {
            **queued.times,
            "requestId": request_id,
            "requestStatus": queued.state,
            "resultStatus": "Has Errors" if queued.errors else "OK",
            "hasErrors": bool(queued.errors),
        }
        return _build_envelope(status=status, resultMessages=[])

    def get_results(
        self, request: HttpRequest, unit: SimulatedUnit, request_id: str, fault_state: FaultState
    ) -> HttpResponse:
        """Return one page of the per-row results of `request_id`."""
        queued = self._find_request(unit, request_id)
        # Invented: a request whose status never appears has no results either.
        if queued is None or fault_state.faults.absent_forever:
            return _build_envelope(
                resultMessages=[{"resultMessage": _build_request_not_found(request_id)}]
            )
        paging_style = fault_state.faults.results
        # Invented: no items for a request that is unfinished or ended as Error, and the names of
        # the paging parameters, which is why `Faults.results` selects them.
        row_indices = (
            list(queued.errors) if paging_style == "errors_only" else range(queued.processed_count)
        )
        queued.results_call_count += 1
        if queued.results_call_count <= fault_state.faults.empty_results:
            row_indices = []  # Invented: the count is 0 too.
        if paging_style == "unpaged":
            page, page_indices = PageRequest(1, _RESULTS_PAGE_SIZE), range(len(row_indices))
        else:
            page = request.parse_page(
                _RESULTS_PAGE_SIZE, prefix="" if paging_style == "page" else "$"
            )
            page_indices = page.get_indices(len(row_indices))
        success_item = _UPSERTED if queued.upsert else _INSERTED
        items = [queued.errors.get(row_indices[index], success_item) for index in page_indices]
        return _build_envelope(
            page=page.number, pageSize=page.size, count=len(row_indices), items=items
        )

    def _find_request(self, unit: SimulatedUnit, request_id: str) -> QueuedRequest | None:
        if not GUID.fullmatch(request_id):
            raise_rest_error(500, 0, "Internal Server Error")  # Invented: the body.
        return self._requests.get((unit.mid, request_id.lower()))


def _check_limits(request: HttpRequest, faults: Faults) -> HttpResponse | None:
    # Invented: the messages and the codes.
    if faults.quota_exceeded:
        text = "The account has reached its limit of requests."
    elif len(request.body) > faults.max_body_bytes and faults.oversize_reply != "413":
        text = "The request is too large."
    else:
        return None
    if faults.oversize_reply != "resultMessages":
        return build_error_response(400, 10005, text)
    message = _build_result_message("Validation", "LimitExceeded", text)
    return HttpResponse({"requestId": str(uuid4()), "resultMessages": [message]}, 400)


def _read_items(request: HttpRequest, max_bytes: int) -> list[RequestItem]:
    # Invented: the bodies of these three errors.
    items = request.parse_json_object(max_bytes).get("items")
    if not isinstance(items, list) or not items:
        raise_rest_error(400, 10002, "items must be an array of at least one row.")
    if len(items) > MAX_ROWS:
        raise_rest_error(400, 10005, f"A request may hold at most {MAX_ROWS} rows.")
    types = map(type, chain.from_iterable(item.values() for item in items))
    if set(map(type, items)) != {dict} or not {dict, list}.isdisjoint(types):
        raise_rest_error(
            400, 10004, "JSON Deserialization Exception: each item must be a flat object."
        )
    return items


def _build_envelope(**content: object) -> HttpResponse:
    # This id identifies the call itself, not the queued request that it asks about.
    return HttpResponse({"requestId": str(uuid4()), **content})


def _build_absent_status(request_id: str, fault_state: FaultState) -> HttpResponse:
    has_message = fault_state.faults.absent_message
    return _build_envelope(
        resultMessages=[_build_request_not_found(request_id)] if has_message else []
    )


def _build_result_message(result_type: str, code: str, message: str) -> JsonObject:
    return {
        "resultType": result_type,
        "resultClass": "Error",
        "resultCode": code,
        "message": message,
    }


def _build_request_not_found(request_id: str) -> JsonObject:
    return _build_result_message(
        "Operational",
        "AsyncRequestStatusNotFound",
        "Unable to locate an Async Request Status Record for the provided RequestId: "
        f"{request_id}.",
    )


def _build_extension_not_found(guid: str, key: str, *, as_200: bool) -> HttpResponse:
    # Invented: the zero GUID that accompanies a key.
    message = _build_result_message(
        "Operational" if as_200 else "Validation",
        "CustomObjectNotFound",
        "Failed to resolve the Custom Object from the provided ObjectReferenceIdentifier "
        f"[Id: {guid}, Key: {key}].",
    )
    return HttpResponse(
        {"requestId": str(uuid4()), "resultMessages": [message]}, 200 if as_200 else 400
    )
