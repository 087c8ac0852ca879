"""Injected faults that replace an endpoint's normal response."""

from standpipe.sandbox.faults import FaultState
from standpipe.sandbox.http_messages import (
    CONNECTION_RESET,
    HttpRequest,
    HttpResponse,
    build_error_body,
    build_error_response,
)
from standpipe.sandbox.soap import build_retrieve_response, raise_soap_fault

_BLOCKED = build_error_response(429, 50200, "Your requests are temporarily blocked.")
# Invented: the HTML body.
_SERVER_ERROR = HttpResponse(
    "<html><body><h1>500 Internal Server Error</h1></body></html>", 500, media_type="text/html"
)


def inject_token_fault(fault_state: FaultState) -> HttpResponse | None:
    """Return the response to a token request that is throttled, or None."""
    is_throttled = fault_state.is_among_first("sign-in", fault_state.faults.token_throttle_first)
    return _BLOCKED if is_throttled else None


def inject_soap_fault(fault_state: FaultState) -> HttpResponse | None:
    """Raise a throttling fault or return an error response for a SOAP call, or return None."""
    faults = fault_state.faults
    if fault_state.is_among_first("soap", faults.soap_throttle_first):
        raise_soap_fault("soap:Server", "Rate Limited", api_code=17)
    return build_retrieve_response(faults.soap_error) if faults.soap_error else None


def inject_lookup_fault(fault_state: FaultState) -> HttpResponse | None:
    """Return the error response to a lookup by key that must fail, or None."""
    if not fault_state.is_among_first("lookup", fault_state.faults.lookup_errors_first):
        return None
    # Invented: the text.
    return build_error_response(
        400, fault_state.faults.lookup_error_code, "An unexpected error occurred."
    )


def inject_rest_fault(request: HttpRequest, fault_state: FaultState) -> HttpResponse | None:
    """Return the response to a REST call that must not be applied, or None."""
    faults = fault_state.faults
    if faults.redirect_to:
        location = faults.redirect_to.rstrip("/") + request.target
        return HttpResponse("", 307, {"Location": location}, media_type="text/plain")
    # Before the random faults, so that the calls which they affect are counted too.
    if fault_state.should_throttle():
        body = {**build_error_body(50100, "Rate limit exceeded"), "retryAfter": faults.retry_after}
        return HttpResponse(body, 429, {"Retry-After": str(faults.retry_after)})
    if fault_state.should_inject("reset", faults.reset_chance):
        return CONNECTION_RESET
    if fault_state.should_inject("blocked", faults.blocked_chance):
        return _BLOCKED
    if fault_state.should_inject("unavailable", faults.unavailable_chance):
        body = build_error_body(50300, "Service Unavailable")  # Invented: the text.
        return HttpResponse(body, 503, {"Retry-After": str(faults.retry_after)})
    if fault_state.should_inject("server error", faults.server_error_chance):
        return _SERVER_ERROR
    return None


def inject_post_write_fault(fault_state: FaultState) -> HttpResponse | None:
    """Return the response that hides an accepted write from its sender, or None."""
    if fault_state.faults.unrecognized_write_reply:
        return build_error_response(400, 99999, "A limit was reached.")  # Invented: the response.
    if not fault_state.should_inject(
        "reset after write", fault_state.faults.reset_after_write_chance
    ):
        return None
    return (
        CONNECTION_RESET if fault_state.should_inject("form of the reset", 0.5) else _SERVER_ERROR
    )
