"""A business unit's access token, and retries for throttling, resets and token expiry."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import httpx
import stamina

from standpipe.clients.sfmc.credentials import UnitCredentials
from standpipe.clients.sfmc.responses import (
    ErrorKind,
    ErrorResponse,
    classify_error,
    parse_json_object,
)
from standpipe.clients.sfmc.scopes import format_scopes
from standpipe.clients.sfmc.tenant import TenantPool
from standpipe.errors import StandpipeError, TransientError

log = logging.getLogger(__name__)

_MAX_ATTEMPTS = 12
_MAX_TOKEN_RENEWALS = 2
_MAX_PAUSE_SECONDS = 300
_FIRST_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS = 0.1, 60
_NOT_SENT_ERRORS = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)


class InDoubtError(TransientError):
    """The call failed, but Marketing Cloud may have applied it."""


class _ThrottledError(Exception):
    def __init__(self, error: ErrorResponse, retry_after: str) -> None:
        super().__init__(str(error))
        self.retry_after_seconds = (
            min(int(retry_after), _MAX_PAUSE_SECONDS) if retry_after.isdecimal() else 1
        )


@dataclass(frozen=True)
class StreamingBody:
    """A JSON request body that is streamed, and can be streamed again for a retry."""

    size: int
    iter_chunks: Callable[[], Iterable[bytes]]


@dataclass(frozen=True)
class AccessToken:
    """An OAuth access token with its API base URLs. `expires_at` is on the monotonic clock."""

    value: str = field(repr=False)
    rest_url: str
    soap_url: str
    expires_at: float
    scopes: frozenset[str]
    """Empty if the token endpoint did not list them."""

    def get_missing_scopes(self, required: frozenset[str]) -> frozenset[str]:
        """Return the `required` scopes that the token lacks, or none if its scopes are unknown."""
        return required - self.scopes if self.scopes else frozenset()


class UnitSession:
    """Authenticates one business unit, and sends its requests with retries."""

    def __init__(self, name: str, credentials: UnitCredentials, tenant: TenantPool) -> None:
        self.name, self.credentials, self.tenant = name, credentials, tenant
        self.token_request_count = 0
        self._token: AccessToken | None = None
        self._token_lock = threading.Lock()

    def send_with_retries(
        self,
        build_request: Callable[[AccessToken], httpx.Request],
        count_call: Callable[[], None],
        at_most_once: bool,
        scopes: frozenset[str],
        on_doubt: Callable[[], None] | None = None,
    ) -> httpx.Response:
        """Send a request, and retry it after transient failures.

        With `at_most_once`, an attempt that may have been applied is not retried. `scopes` are
        those that the call needs, and are named in the error for HTTP 401 or 403.
        `on_doubt` is called after each failed attempt that may have been applied.
        """

        def attempt() -> httpx.Response:
            try:
                return self._send_authorized(build_request, count_call, scopes)
            except InDoubtError:
                if on_doubt:
                    on_doubt()
                raise

        return self._retry(attempt, at_most_once)

    def get_missing_scopes(self, required: frozenset[str]) -> frozenset[str]:
        """Authenticate if necessary, and return the `required` scopes that the token lacks."""
        return self._retry(self._get_token, at_most_once=False).get_missing_scopes(required)

    def _retry[T](self, attempt: Callable[[], T], at_most_once: bool) -> T:
        """Retry transient errors `_MAX_ATTEMPTS` times, and throttling until the tenant timeout."""

        def should_retry(error: BaseException) -> bool:
            return isinstance(error, TransientError) and not (
                at_most_once and isinstance(error, InDoubtError)
            )

        retrying = stamina.retry(
            on=should_retry,
            attempts=_MAX_ATTEMPTS,
            timeout=None,
            wait_initial=0.1,
            wait_max=10,
            wait_jitter=0.1,
        )(attempt)
        deadline, backoff = None, _FIRST_BACKOFF_SECONDS
        while True:
            try:
                return retrying()
            except _ThrottledError as error:
                seconds = max(error.retry_after_seconds, backoff)
                self.tenant.pause_calls(seconds)
                if deadline is None:
                    deadline = time.monotonic() + self.tenant.throttle_timeout_seconds
                    log.warning("Marketing Cloud throttles %s (%s). Waiting.", self.name, error)
                elif time.monotonic() >= deadline:
                    raise TransientError(
                        f"Marketing Cloud still throttles {self.name} ({error}) after "
                        f"{self.tenant.throttle_timeout_seconds / 60:g} minutes. Run again later, "
                        "or raise `wait_minutes`."
                    ) from None
                backoff = min(2 * backoff, _MAX_BACKOFF_SECONDS)

    def _send_authorized(
        self,
        build_request: Callable[[AccessToken], httpx.Request],
        count_call: Callable[[], None],
        scopes: frozenset[str],
    ) -> httpx.Response:
        """Send the request, and renew a rejected token unless a missing scope is the cause."""
        for renewal_count in range(_MAX_TOKEN_RENEWALS + 1):
            token = self._get_token()
            response = self._send(build_request(token), count_call)
            error = None if response.is_success else classify_error(response)
            if not error or not (error.kind is ErrorKind.UNAUTHORIZED or error.status == 403):
                return response
            if missing_scopes := token.get_missing_scopes(scopes):
                raise StandpipeError(
                    f"The package of {self.name} lacks {format_scopes(missing_scopes)} ({error}). "
                    "Add that in Setup, under Installed Packages."
                )
            if error.status == 403 or renewal_count == _MAX_TOKEN_RENEWALS:
                break
            self._invalidate_token(token)
        requirement = f" and has {format_scopes(scopes)}" if scopes else ""
        raise StandpipeError(
            f"Marketing Cloud denies {self.name} access ({error}). Check that its package is "
            f"enabled for the business unit{requirement}."
        )

    def _send(self, request: httpx.Request, count_call: Callable[[], None]) -> httpx.Response:
        with self.tenant.reserve_call():
            count_call()
            try:
                response = self.tenant.http.send(request)
            except httpx.RequestError as error:
                error_type = TransientError if isinstance(error, _NOT_SENT_ERRORS) else InDoubtError
                detail = f"{request.url.host} did not answer ({type(error).__name__})"
                raise error_type(f"Marketing Cloud at {detail}.") from None
        if response.is_redirect:
            raise StandpipeError("Marketing Cloud answered with a redirect, which is not followed.")
        if not response.is_success and (response_error := classify_error(response)):
            if response_error.kind is ErrorKind.THROTTLED:
                raise _ThrottledError(response_error, response.headers.get("Retry-After", ""))
            if response_error.kind is ErrorKind.SERVER_ERROR:
                raise InDoubtError(f"Marketing Cloud answered {response_error}.")
        return response

    def _get_token(self) -> AccessToken:
        with self._token_lock:
            if not self._token or time.monotonic() > self._token.expires_at:
                try:
                    self._token = self._request_token()
                except InDoubtError as error:  # no rows have been sent yet
                    raise TransientError(str(error)) from None
            return self._token

    def _invalidate_token(self, token: AccessToken) -> None:
        with self._token_lock:
            if self._token is token:
                self._token = None

    def _request_token(self) -> AccessToken:
        credentials = self.credentials
        body: dict[str, Any] = {
            "grant_type": "client_credentials",
            "client_id": credentials.client_id,
            "client_secret": credentials.client_secret.get_secret_value(),
        }
        if credentials.account_id:
            body["account_id"] = credentials.account_id
        request = self.tenant.http.build_request("POST", credentials.token_url, json=body)
        response = self._send(request, self._count_token_request)
        token_body = parse_json_object(response)
        if response.status_code != 200 or not isinstance(token_body.get("access_token"), str):
            raise StandpipeError(
                f"Marketing Cloud refused to authenticate {self.name} "
                f"(HTTP {response.status_code}). Check its client_id, client_secret and "
                "account_id. A secret expires after 180 days, and the package must be enabled for "
                "the business unit."
            )
        return AccessToken(
            token_body["access_token"],
            self._require_trusted_url(token_body.get("rest_instance_url")),
            self._require_trusted_url(
                token_body.get("soap_instance_url") or token_body.get("rest_instance_url")
            ),
            time.monotonic() + float(token_body.get("expires_in") or 1080),
            frozenset(str(token_body.get("scope") or "").split()),
        )

    def _count_token_request(self) -> None:
        self.token_request_count += 1

    def _require_trusted_url(self, raw_url: object) -> str:
        url = str(raw_url).rstrip("/")
        url = url if "://" in url else f"https://{url}"
        if not self.credentials.is_trusted_url(url):
            raise StandpipeError(
                f"The token response for {self.name} named {urlsplit(url).hostname} as the API, "
                "which is not this tenant's host. No token is sent there. Check `base_url` and "
                "`auth_url`."
            )
        return url
