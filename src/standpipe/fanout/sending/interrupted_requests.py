"""Determine from a checkpoint the outcome of each row of an interrupted append."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from standpipe.clients.sfmc.request_results import RequestState
from standpipe.fanout.rows.row_sets import RowIndices, RowMask
from standpipe.fanout.sending.checkpoints import Checkpoint
from standpipe.fanout.sending.sender import MAX_QUEUED_REQUESTS, StillQueuedError, get_poll_timeouts
from standpipe.fanout.sending.transports import Transport
from standpipe.fanout.spec import FanoutSpec


@dataclass(frozen=True)
class RowResults:
    """Masks over the planned rows, in sending order. A row in neither was not delivered."""

    confirmed: RowMask
    unknown: RowMask


@dataclass
class _SentRequest:
    """A placeholder for a request whose body is gone, since polling needs only its row count."""

    row_indices: RowIndices
    size: int = 0

    def __len__(self) -> int:
        return len(self.row_indices)

    def iter_row_indices(self) -> Iterator[RowIndices]:
        yield self.row_indices


def resolve_requests(
    checkpoint: Checkpoint, row_counts: Sequence[int], transport: Transport[Any], spec: FanoutSpec
) -> RowResults:
    """Replay the steps of `RequestSender`, and poll those that are open. Nothing is sent.

    Args:
        checkpoint: The markers of the unfinished append.
        row_counts: The number of rows in each of its planned requests.
        transport: The transport of its route.
        spec: The current run's settings. A dry run does not poll, and assumes success.

    Raises:
        StillQueuedError: If a request is still queued after `wait_minutes`.
    """
    offsets = [0, *accumulate(row_counts)]
    results = RowResults(np.zeros(offsets[-1], np.bool_), np.zeros(offsets[-1], np.bool_))

    def resolve_step(step: str, row_indices: RowIndices) -> None:
        request_id = checkpoint.get_earlier_request_id(step)
        if checkpoint.has_marker(step, "split"):
            resolve_step(f"{step}a", row_indices[: len(row_indices) // 2])
            resolve_step(f"{step}b", row_indices[len(row_indices) // 2 :])
        elif checkpoint.has_marker(step, "done") or (request_id and spec.dry_run):
            results.confirmed[row_indices] = True
        elif request_id:
            poll_request(step, request_id, row_indices)
        elif checkpoint.has_marker(step, "intent"):
            results.unknown[row_indices] = True

    def poll_request(step: str, request_id: str, row_indices: RowIndices) -> None:
        timeouts = get_poll_timeouts(spec, is_from_earlier_run=True)
        result = transport.wait_for_result(
            request_id, _SentRequest(row_indices), checkpoint.get_request_name(step), timeouts
        )
        if result.state is RequestState.QUEUED:
            raise StillQueuedError
        if result.state is not RequestState.DONE:
            results.unknown[row_indices] = True
            return
        unconfirmed = [*result.rejected, *result.deadlocked, *result.unknown]
        results.confirmed[np.delete(row_indices, unconfirmed)] = True
        results.unknown[row_indices[result.unknown]] = True
        if result.deadlocked:
            resolve_step(f"{step}r", row_indices[result.deadlocked])

    def resolve_request(index: int) -> None:
        resolve_step(f"{transport.route}-{index}", np.arange(offsets[index], offsets[index + 1]))

    with ThreadPoolExecutor(MAX_QUEUED_REQUESTS, "standpipe-send") as pool:
        list(pool.map(resolve_request, range(len(row_counts))))
    return results
