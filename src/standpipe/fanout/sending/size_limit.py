"""Infer from a target's responses the largest request size that it accepts."""

import math
import threading

from standpipe.clients.sfmc.request_results import TooLargeError
from standpipe.errors import StandpipeError
from standpipe.fanout.sending.transports import RequestBatch

_MAX_OVERSIZED_ROWS = 20


class SizeLimit:
    """Bounds the splitting of refused requests, and decides whether a row is too large.

    Each refusal lowers the size that is sent, so a refusal with another cause reaches a single row
    within a few calls. That fails the target, unless the responses prove that the row is oversized.
    """

    def __init__(self, batch_bytes: int) -> None:
        self._batch_bytes = batch_bytes
        self._largest_accepted, self._smallest_refused = 0, math.inf
        self._refused_rows: list[tuple[RequestBatch, TooLargeError]] = []
        self._lock = threading.Lock()

    def is_exceeded_by(self, batch: RequestBatch) -> bool:
        """Return whether `batch` should be split without being sent."""
        return len(batch) > 1 and batch.size >= self._smallest_refused

    def record_accepted(self, batch: RequestBatch) -> None:
        """Record that a request of the size of `batch` was accepted."""
        with self._lock:
            self._largest_accepted = max(self._largest_accepted, batch.size)

    def record_refused(self, batch: RequestBatch) -> None:
        """Record that a request of the size of `batch` was refused as too large."""
        with self._lock:
            self._smallest_refused = min(self._smallest_refused, batch.size)

    def record_refused_row(self, batch: RequestBatch, error: TooLargeError) -> None:
        """Keep a single-row batch for `get_oversized_rows`, or raise `StandpipeError`."""
        with self._lock:
            if not error.is_confirmed or len(self._refused_rows) >= _MAX_OVERSIZED_ROWS:
                raise _build_failure(batch, error)
            self._refused_rows.append((batch, error))

    def get_oversized_rows(self) -> list[RequestBatch]:
        """Return the refused requests of one row. Call it after all requests have been sent.

        Raises:
            StandpipeError: Unless each exceeds `batch_bytes`, or all of the accepted requests.
        """
        proven_size = min(self._largest_accepted or self._batch_bytes, self._batch_bytes)
        for batch, error in self._refused_rows:
            if batch.size <= proven_size:
                raise _build_failure(batch, error)
        return [batch for batch, _ in self._refused_rows]


def _build_failure(batch: RequestBatch, error: TooLargeError) -> StandpipeError:
    return StandpipeError(
        f"Marketing Cloud refused even a request of one row and {batch.size:,} bytes for "
        f"exceeding a limit ({error}). Check the account's limits and any proxy, and run again."
    )
