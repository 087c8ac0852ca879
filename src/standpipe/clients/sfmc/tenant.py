"""The connection pool and the call limits that the business units of one tenant share."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import httpx

from standpipe.clients.sfmc.credentials import DEFAULT_CALLS_PER_MINUTE
from standpipe.clients.sfmc.rate_limit import RateLimiter
from standpipe.errors import StoppedError

# Salesforce asks for at most 100 connections. The rest are left to the tenant's other users.
MAX_CONCURRENT_CALLS = 64
# Salesforce's limit is for an account, which may mean a business unit or the whole tenant.
_MAX_SFTP_CONNECTIONS = 10
_STOP_POLL_SECONDS = 0.2
_TIMEOUT = httpx.Timeout(300, connect=30)


class TenantPool:
    """A tenant's HTTP client, with its limits on concurrency, call rate and SFTP connections."""

    def __init__(
        self,
        stop: threading.Event,
        calls_per_minute: int = DEFAULT_CALLS_PER_MINUTE,
        throttle_timeout_seconds: float = 60,
    ) -> None:
        self.throttle_timeout_seconds = throttle_timeout_seconds
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=MAX_CONCURRENT_CALLS)
        # Following a redirect would send a token or a secret to an arbitrary URL.
        self.http = httpx.Client(timeout=_TIMEOUT, limits=limits, follow_redirects=False)
        self._stop_event = stop
        self._call_slots = threading.BoundedSemaphore(MAX_CONCURRENT_CALLS)
        self._sftp_slots = threading.BoundedSemaphore(_MAX_SFTP_CONNECTIONS)
        self._rate_limiter = RateLimiter(calls_per_minute)
        self._paused_until = 0.0

    @contextmanager
    def reserve_call(self) -> Iterator[None]:
        """Hold a call slot, after waiting for the rate limit and for any throttling pause."""
        with self._call_slots:
            self.sleep(self._rate_limiter.reserve_call())
            while (remaining_seconds := self._paused_until - time.monotonic()) > 0:
                self.sleep(remaining_seconds)
            yield

    @contextmanager
    def reserve_sftp_connection(self) -> Iterator[None]:
        """Hold an SFTP connection slot. Raise `StoppedError` if the run stops first."""
        while not self._sftp_slots.acquire(timeout=_STOP_POLL_SECONDS):
            self.sleep(0)
        try:
            yield
        finally:
            self._sftp_slots.release()

    def pause_calls(self, seconds: float) -> None:
        """Delay all units' calls for `seconds`, because throttling applies to the account."""
        self._paused_until = max(self._paused_until, time.monotonic() + seconds)

    def sleep(self, seconds: float) -> None:
        """Sleep for `seconds`. Raise `StoppedError` as soon as the run is stopped."""
        if self._stop_event.wait(seconds):
            raise StoppedError

    def close(self) -> None:
        """Close the HTTP connections."""
        self.http.close()
