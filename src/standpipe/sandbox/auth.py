"""Issue access tokens, and resolve a token to its business unit."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass

from standpipe.sandbox.faults import Faults
from standpipe.sandbox.http_messages import HttpRequest, HttpResponse, raise_rest_error
from standpipe.sandbox.soap import raise_soap_fault
from standpipe.sandbox.tenant import ENTERPRISE_MID, SimulatedTenant, SimulatedUnit

# A token stays valid for two minutes longer than its advertised `expires_in`.
_ADVERTISED_TTL_SECONDS = 1079
_ACTUAL_TTL_SECONDS = 1200

_READ, _WRITE = "data_extensions_read", "data_extensions_write"
_AUTOMATIONS_READ, _AUTOMATIONS_EXECUTE = "automations_read", "automations_execute"
_SCOPES_BY_ENDPOINT = {
    **dict.fromkeys(["status", "results", "rowset", "fields"], (_READ,)),
    **dict.fromkeys(["submit", "sync", "create", "delete"], (_WRITE,)),
    **dict.fromkeys(["summary", "validation"], (_AUTOMATIONS_READ,)),
    "import": (_AUTOMATIONS_READ, _AUTOMATIONS_EXECUTE),
}

_UNKNOWN_CLIENT = "Invalid client ID. Use the client ID in Marketing Cloud Installed Packages."
_WRONG_SECRET = (
    "Client authentication failed. Make sure that the client ID and client secret are valid "
    "and that the package is installed and enabled."
)


@dataclass
class _IssuedToken:
    unit: SimulatedUnit
    expires_at: float
    call_count: int = 0
    is_expired: bool = False


class AuthService:
    """Issues and validates access tokens."""

    def __init__(self, tenant: SimulatedTenant, clock: Callable[[], float]) -> None:
        self._tenant = tenant
        self._clock = clock
        self._tokens: dict[str, _IssuedToken] = {}

    def issue_token(self, request: HttpRequest, faults: Faults) -> HttpResponse:
        """Return a new token for the client credentials in `request`, or an OAuth error."""
        body = request.parse_json_object()
        if body.get("grant_type") != "client_credentials":
            # Invented: the status and the description.
            return _build_oauth_error(400, "unsupported_grant_type", "Use client_credentials.")
        client_id = str(body.get("client_id"))
        unit = self._tenant.find_by_client_id(client_id)
        if unit is None:
            return _build_oauth_error(401, "invalid_client", _UNKNOWN_CLIENT)
        if body.get("client_secret") != unit.find_secret(client_id):
            return _build_oauth_error(401, "invalid_client", _WRONG_SECRET)
        if not faults.wrong_mid and body.get("account_id") not in (None, str(unit.mid)):
            # Invented: the entire response.
            return _build_oauth_error(
                401, "unauthorized_client", "The package is not enabled for this account_id."
            )
        token = secrets.token_urlsafe(48)
        self._tokens[token] = _IssuedToken(unit, self._clock() + _ACTUAL_TTL_SECONDS)
        scopes = [
            scope
            for scope in (_READ, _WRITE, _AUTOMATIONS_READ, _AUTOMATIONS_EXECUTE)
            if scope not in faults.missing_scopes.split() and not faults.unlisted_scopes
        ]
        return HttpResponse(
            {
                "access_token": token,
                "token_type": "Bearer",
                "expires_in": _ADVERTISED_TTL_SECONDS,
                "scope": " ".join(scopes),
                "rest_instance_url": f"{self._tenant.url}/",
                "soap_instance_url": f"{self._tenant.url}/",
            }
        )

    def authorize(self, request: HttpRequest, faults: Faults) -> SimulatedUnit:
        """Return the unit of the request's bearer token, or fail the call with HTTP 401."""
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        token = self._tokens.get(bearer) if scheme.lower() == "bearer" else None
        if token is None or not self._use_token(token, faults):
            raise_rest_error(401, 0, "Not Authorized")
        return token.unit

    def authorize_soap(self, fueloauth: str, faults: Faults) -> SimulatedUnit:
        """Return the unit of the token in a SOAP header, or fail the call with a SOAP fault."""
        token = self._tokens.get(fueloauth)
        if token is None:
            raise_soap_fault("q0:Security", "Login Failed")  # Invented: the text.
        if not self._use_token(token, faults):
            raise_soap_fault("q0:Security", "Token Expired")
        return token.unit

    def _use_token(self, token: _IssuedToken, faults: Faults) -> bool:
        """Count a call against `token`, and return whether it is still valid."""
        if self._clock() >= token.expires_at or 0 < faults.token_lifetime_calls <= token.call_count:
            token.is_expired = True  # permanent, even if the fault is turned off
        token.call_count += 1
        return not token.is_expired


def require_scopes(endpoint: str, faults: Faults) -> None:
    """Fail the call if `endpoint` needs one of `faults.missing_scopes`."""
    if set(faults.missing_scopes.split()).isdisjoint(_SCOPES_BY_ENDPOINT.get(endpoint, ())):
        return
    if faults.missing_scope_as_401:
        raise_rest_error(401, 0, "Not Authorized")
    raise_rest_error(403, 20002, "Insufficient privileges to complete this action.")


def get_token_context(unit: SimulatedUnit, faults: Faults) -> HttpResponse:
    """Return the response that names the token's enterprise and business unit."""
    # Invented: the wrong MID is the enterprise's, and the token still accesses its own unit.
    mid = ENTERPRISE_MID if faults.wrong_mid else unit.mid
    return HttpResponse({"enterprise": {"id": ENTERPRISE_MID}, "organization": {"id": mid}})


def _build_oauth_error(status: int, error: str, description: str) -> HttpResponse:
    body = {
        "error": error,
        "error_description": description,
        "error_uri": "https://developer.salesforce.com/docs",
    }
    return HttpResponse(body, status)
