"""Request routing, and the checks that precede every endpoint."""

import re
import threading
from collections import Counter
from collections.abc import Callable
from urllib.parse import unquote

from standpipe.sandbox import fault_injection, reads, soap_rows, sync_rows
from standpipe.sandbox.async_rows import AsyncRowsEndpoints
from standpipe.sandbox.auth import AuthService, get_token_context, require_scopes
from standpipe.sandbox.creation import create_data_extension
from standpipe.sandbox.faults import Faults, FaultState
from standpipe.sandbox.folders import list_folders
from standpipe.sandbox.http_messages import (
    HttpRequest,
    HttpResponse,
    SimulatedHttpError,
    build_error_response,
    raise_rest_error,
)
from standpipe.sandbox.imports import ImportEndpoints
from standpipe.sandbox.soap import parse_retrieve
from standpipe.sandbox.tenant import SimulatedTenant

_ROUTES = {
    "token": ({"POST"}, "/v2/token"),
    "context": ({"GET"}, "/platform/v1/tokenContext"),
    "submit": ({"PUT", "POST"}, "/data/v1/async/dataextensions/([^/]+)/rows"),
    "status": ({"GET"}, "/data/v1/async/([^/]+)/status"),
    "results": ({"GET"}, "/data/v1/async/([^/]+)/results"),
    "sync": ({"POST"}, "/hub/v1/dataevents/key:([^/]+)/rowset"),
    "import": ({"POST"}, "/data/v1/async/import"),
    "summary": ({"GET"}, "/data/v1/async/import/([^/]+)/summary"),
    "validation": ({"GET"}, "/data/v1/async/import/([^/]+)/validationresult"),
    "rowset": ({"GET"}, "/data/v1/customobjectdata/(key|token)/([^/]+)/rowset"),
    "fields": ({"GET"}, "/data/v1/customobjects/([^/]+)/fields"),
    "create": ({"POST"}, "/data/v1/customobjects"),
    "delete": ({"DELETE"}, "/data/v1/customobjects/([^/]+)"),
    "folders": ({"POST"}, r"/Service\.asmx"),
}


class ApiRouter:
    """Handles one call at a time, so that counted faults are exact under concurrency."""

    def __init__(self, url: str, faults: Faults, clock: Callable[[], float]) -> None:
        self.call_counts: Counter[str] = Counter()
        self.tenant = SimulatedTenant(url, self._process_due_requests)
        self._fault_state = FaultState(faults)
        self._auth = AuthService(self.tenant, clock)
        self._async_rows = AsyncRowsEndpoints(clock)
        self.submissions = self._async_rows.submissions
        self._imports = ImportEndpoints(clock, self.submissions)
        self._lock = threading.RLock()  # reentrant: reading rows calls `_process_due_requests`

    @property
    def faults(self) -> Faults:
        """The active faults. Assigning restarts their counters and random sequences."""
        return self._fault_state.faults

    @faults.setter
    def faults(self, faults: Faults) -> None:
        with self._lock:
            self._process_due_requests()
            self._fault_state = FaultState(faults)
            self._process_due_requests()

    def handle_request(self, request: HttpRequest) -> HttpResponse:
        """Route `request` to its endpoint, and return the response or an injected fault."""
        try:
            endpoint, arguments = _match_route(request)
            with self._lock:
                self.call_counts[endpoint] += 1
                self._process_due_requests()
                if endpoint == "token":
                    fault_response = fault_injection.inject_token_fault(self._fault_state)
                    return fault_response or self._auth.issue_token(request, self.faults)
                if endpoint == "folders":
                    return self._handle_soap(request)
                fault_response = fault_injection.inject_rest_fault(request, self._fault_state)
                return fault_response or self._handle_rest(
                    request, endpoint, arguments, self._fault_state
                )
        except SimulatedHttpError as error:
            return error.response

    def _process_due_requests(self) -> None:
        # A timer cannot follow a clock that a test advances. Instead, this runs before anything
        # that could read or change a queued request, so that its rows always appear on time.
        with self._lock:
            self._async_rows.queue.process_due_requests(self._fault_state)
            self._imports.process_due_imports(self._fault_state)

    def _handle_soap(self, request: HttpRequest) -> HttpResponse:
        retrieve = parse_retrieve(request)
        unit = self._auth.authorize_soap(retrieve.token, self.faults)
        if fault_response := fault_injection.inject_soap_fault(self._fault_state):
            return fault_response
        if retrieve.object_type.startswith(soap_rows.OBJECT_TYPE_PREFIX):
            return soap_rows.retrieve_rows(retrieve, unit)
        return list_folders(retrieve, unit)

    def _handle_rest(
        self, request: HttpRequest, endpoint: str, arguments: list[str], fault_state: FaultState
    ) -> HttpResponse:
        unit = self._auth.authorize(request, fault_state.faults)
        require_scopes(endpoint, fault_state.faults)
        match [endpoint, *arguments]:
            case ["context"]:
                return get_token_context(unit, fault_state.faults)
            case ["create"]:
                return create_data_extension(request, unit)
            case ["delete", guid]:
                unit.remove_data_extension(reads.require_extension(unit.find_by_id(guid)).key)
                return HttpResponse({})  # Invented: the response.
            case ["submit", target]:
                return self._async_rows.submit_rows(request, unit, target, fault_state)
            case ["status", request_id]:
                return self._async_rows.get_status(unit, request_id, fault_state)
            case ["results", request_id]:
                return self._async_rows.get_results(request, unit, request_id, fault_state)
            case ["sync", key]:
                return sync_rows.upsert_rows(request, unit, key, fault_state, self.submissions)
            case ["import"]:
                return self._imports.start_import(request, unit, fault_state)
            case ["summary", import_id]:
                return self._imports.get_summary(unit, import_id)
            case ["validation", import_id]:
                return self._imports.get_row_errors(request, unit, import_id)
            case ["rowset", "key", key]:
                fault_response = fault_injection.inject_lookup_fault(fault_state)
                return fault_response or reads.get_rowset_by_key(
                    request, unit, key, fault_state.faults.row_cap
                )
            case ["rowset", "token", token]:
                return reads.get_rowset_by_token(request, unit, token)
            case ["fields", guid]:
                return reads.describe_fields(unit, guid)
        raise AssertionError(f"The route {endpoint} has no endpoint.")


def _match_route(request: HttpRequest) -> tuple[str, list[str]]:
    """Return the endpoint that `request` addresses, and the arguments in its path."""
    # Invented: the messages of both errors.
    for endpoint, (methods, pattern) in _ROUTES.items():
        if match := re.fullmatch(pattern, request.path):
            if request.method not in methods:
                raise_rest_error(400, 30001, f"{request.method} is not supported on this path.")
            # Decoded only after matching, because a key may contain a slash.
            return endpoint, [unquote(part) for part in match.groups()]
    raise SimulatedHttpError(build_error_response(404, 30003, "Not Found"))
