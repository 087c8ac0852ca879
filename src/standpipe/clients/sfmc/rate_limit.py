"""A token bucket that limits the rate of calls."""

import threading
import time


class RateLimiter:
    """Allows a burst of `calls_per_minute` calls, and then that many in each minute."""

    def __init__(self, calls_per_minute: int) -> None:
        self._capacity, self._calls_per_second = calls_per_minute, calls_per_minute / 60
        self._available, self._refilled_at = float(calls_per_minute), time.monotonic()
        self._lock = threading.Lock()

    def reserve_call(self) -> float:
        """Reserve one call, and return the seconds to wait before making it."""
        with self._lock:
            elapsed = max(time.monotonic() - self._refilled_at, 0)
            self._refilled_at += elapsed
            refilled = self._available + elapsed * self._calls_per_second
            self._available = min(refilled, self._capacity) - 1
            return max(-self._available, 0) / self._calls_per_second
