"""Send the requests of a plan, and poll each until the outcome of its rows is known."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Final

import numpy as np

from standpipe.clients.sfmc.polling import PollTimeouts
from standpipe.clients.sfmc.request_results import RequestResult, RequestState, TooLargeError
from standpipe.clients.sfmc.session import InDoubtError
from standpipe.errors import StandpipeError
from standpipe.fanout.rows.row_errors import RowErrors
from standpipe.fanout.rows.row_sets import RowIndices
from standpipe.fanout.sending.checkpoints import Checkpoint
from standpipe.fanout.sending.json_batches import JsonBatch
from standpipe.fanout.sending.plans import SendPlan
from standpipe.fanout.sending.size_limit import SizeLimit
from standpipe.fanout.sending.transports import RequestBatch, Transport
from standpipe.fanout.spec import FanoutSpec
from standpipe.state.leases import Lease

MAX_QUEUED_REQUESTS: Final = 32
# How long a request may have no status: a new request, and one from an earlier run.
_MISSING_SECONDS, _EARLIER_MISSING_SECONDS = 900, 60


class StillQueuedError(StandpipeError):
    """A request is still in Marketing Cloud's queue after `wait_minutes`."""

    def __init__(self) -> None:
        super().__init__(
            "A request is still in Marketing Cloud's queue after `wait_minutes`. Run again: the "
            "next run resumes from here."
        )


def get_poll_timeouts(spec: FanoutSpec, is_from_earlier_run: bool) -> PollTimeouts:
    """Return the timeouts for polling a request of this run or of an earlier one."""
    return PollTimeouts(
        60 * spec.wait_minutes,
        _EARLIER_MISSING_SECONDS if is_from_earlier_run else _MISSING_SECONDS,
    )


class RequestSender:
    """Sends one plan to one data extension, and records each row's outcome.

    The steps depend only on Marketing Cloud's responses, so a later run can replay them.
    """

    _checkpoint: Checkpoint
    _lease: Lease

    def __init__(self, transport: Transport[Any], plan: SendPlan, spec: FanoutSpec) -> None:
        self.transport, self.plan, self._spec = transport, plan, spec
        self._upload_slots = threading.Semaphore(spec.uploads)
        self._split_budget = threading.Semaphore(transport.max_splits)
        self._size_limit = SizeLimit(spec.batch_bytes)
        self._confirmed_counts: list[int] = []
        self.rejected, self.unknown = RowErrors(), RowErrors()
        self.has_abandoned_requests = False
        """Whether a request that is no longer polled may still be applied."""

    @property
    def delivered_count(self) -> int:
        """The number of rows that are confirmed as written."""
        return sum(self._confirmed_counts)

    @property
    def min_call_count(self) -> int:
        """The number of API calls that the plan needs without retries or queueing delays."""
        return self.transport.calls_per_request * len(self.plan.batches)

    def send(self, checkpoint: Checkpoint, lease: Lease, step_prefix: str = "") -> None:
        """Send all batches concurrently, recording the progress in `checkpoint`.

        After a failure no new request starts, but those in flight are polled until they finish.
        """
        self._checkpoint, self._lease = checkpoint, lease
        failures: list[Exception] = []

        def send_batch(index: int, batch: RequestBatch) -> None:
            try:
                if not failures:
                    self._run_step(batch, f"{self.transport.route}-{step_prefix}{index}")
            except Exception as error:
                failures.append(error)

        batches = self.plan.batches
        with ThreadPoolExecutor(MAX_QUEUED_REQUESTS, "standpipe-send") as pool:
            list(pool.map(send_batch, range(len(batches)), batches))
        if failures:
            raise failures[0]
        for oversized_batch in self._size_limit.get_oversized_rows():
            self.rejected.add_rows(
                _get_source_indices(oversized_batch, [0]), "the row is too large for a request"
            )

    def mark_all_unknown(self, reason: str, source_row_count: int) -> None:
        """Count the rows that `send` has delivered as unknown instead."""
        has_error = self.rejected.to_mask(source_row_count) | self.unknown.to_mask(source_row_count)
        for batch in self.plan.batches:
            for row_indices in batch.iter_row_indices():
                self.unknown.add_rows(row_indices[~has_error[row_indices]], reason)
        self._confirmed_counts.clear()

    def _run_step(self, batch: RequestBatch, step: str) -> None:
        """Send `batch`, or resume its step from the checkpoint, and record the outcome."""
        checkpoint = self._checkpoint
        if checkpoint.has_marker(step, "done"):
            self._size_limit.record_accepted(batch)
            return self._confirmed_counts.append(len(batch))
        if checkpoint.has_marker(step, "split"):
            return self._send_in_halves(batch, step)
        earlier_request_id = checkpoint.get_earlier_request_id(step)
        try:
            id_or_result = earlier_request_id or self._submit_batch(batch, step)
        except TooLargeError as error:
            if len(batch) == 1:
                return self._size_limit.record_refused_row(batch, error)
            return self._send_in_halves(batch, step)
        except InDoubtError:
            if self._spec.is_idempotent:
                raise
            return self._mark_unknown(batch, "its request got no answer")
        self._size_limit.record_accepted(batch)
        result = (
            id_or_result
            if isinstance(id_or_result, RequestResult)
            else self._wait_for_result(id_or_result, batch, step)
        )
        if result.state is RequestState.MISSING and earlier_request_id and self._spec.is_idempotent:
            self.has_abandoned_requests = True
            return self._run_step(batch, f"{step}r")
        return self._handle_result(batch, step, result)

    def _submit_batch(self, batch: RequestBatch, step: str) -> str | RequestResult:
        """Submit `batch` between its markers, and return the request id or an immediate result."""
        checkpoint, name = self._checkpoint, self._checkpoint.get_request_name(step)
        if checkpoint.has_marker(step, "intent") and not self._spec.is_idempotent:
            raise InDoubtError("An earlier run ended while it sent these rows.")
        with self._upload_slots:
            if self._size_limit.is_exceeded_by(batch):
                raise TooLargeError
            self._lease.check()
            checkpoint.write_marker(step, "intent")
            try:
                self.transport.stage_batch(batch, name)
                self._lease.check()  # staging can take many minutes
                if self.transport.route == "import":
                    checkpoint.write_marker(step, "staged")
                id_or_result = self.transport.submit_batch(batch, name)
            except InDoubtError:
                raise
            except (TooLargeError, StandpipeError) as error:
                if isinstance(error, TooLargeError):
                    self._size_limit.record_refused(batch)
                # If this also fails, the intent marker stays, and the next run cleans up the step.
                with suppress(StandpipeError):
                    self.transport.delete_staged_files(name)
                    checkpoint.delete_attempt_markers(step)
                raise
        if isinstance(id_or_result, str):
            checkpoint.write_marker(step, "sent", id_or_result)
        return id_or_result

    def _wait_for_result(self, request_id: str, batch: RequestBatch, step: str) -> RequestResult:
        name, is_from_earlier_run = (
            self._checkpoint.get_request_name(step),
            bool(self._checkpoint.get_earlier_request_id(step)),
        )
        result = self.transport.wait_for_result(
            request_id, batch, name, get_poll_timeouts(self._spec, is_from_earlier_run)
        )
        if result.state is RequestState.QUEUED:
            raise StillQueuedError
        self.transport.delete_staged_files(name)
        return result

    def _handle_result(self, batch: RequestBatch, step: str, result: RequestResult) -> None:
        """Record the rows' outcomes, and resend or split the batch where that is safe."""
        can_resend = step.rpartition("-")[2].count("r") < self.transport.max_resends
        is_repeatable = self._spec.is_idempotent
        if result.state is RequestState.DONE:
            rejected, deadlocked, unknown = result.rejected, result.deadlocked, result.unknown
            self._confirmed_counts.append(
                len(batch) - len(rejected) - len(deadlocked) - len(unknown)
            )
            self.rejected.add_rows(
                _get_source_indices(batch, list(rejected)), list(rejected.values())
            )
            self.unknown.add_rows(_get_source_indices(batch, unknown), result.unknown_reason)
            if deadlocked and can_resend:
                self._run_step(_require_json_batch(batch)[deadlocked], f"{step}r")
            elif deadlocked:
                self.rejected.add_rows(
                    _get_source_indices(batch, deadlocked),
                    "every attempt to write it failed with deadlocks",
                )
            elif not (rejected or unknown):
                self._checkpoint.write_marker(step, "done")
        elif result.state is RequestState.FAILED and is_repeatable and can_resend:
            self._run_step(batch, f"{step}r")
        elif (
            result.state is RequestState.UNCLEAR
            and is_repeatable
            and self._try_reserve_split(batch)
        ):
            self._send_in_halves(batch, step)
        else:
            self.has_abandoned_requests |= result.state is RequestState.MISSING
            self._mark_unknown(batch, result.unknown_reason)

    def _mark_unknown(self, batch: RequestBatch, reason: str) -> None:
        if not len(batch):  # an empty overwrite has no row to mark as unknown
            raise StandpipeError(reason)
        for row_indices in batch.iter_row_indices():
            self.unknown.add_rows(row_indices, reason)

    def _try_reserve_split(self, batch: RequestBatch) -> bool:
        return len(batch) > 1 and self._split_budget.acquire(blocking=False)

    def _send_in_halves(self, batch: RequestBatch, step: str) -> None:
        self._checkpoint.write_marker(step, "split")
        midpoint = len(batch) // 2
        self._run_step(_require_json_batch(batch)[:midpoint], f"{step}a")
        self._run_step(_require_json_batch(batch)[midpoint:], f"{step}b")


def _require_json_batch(batch: RequestBatch) -> JsonBatch:
    assert isinstance(batch, JsonBatch), "an import file cannot be split or partly resent"
    return batch


def _get_source_indices(batch: RequestBatch, batch_indices: Sequence[int]) -> RowIndices:
    """Return the source indices of the rows at `batch_indices` in `batch`."""
    requested = np.array(batch_indices, np.int64)
    source_indices, start = np.empty_like(requested), 0
    if not batch_indices:
        return source_indices
    for row_indices in batch.iter_row_indices():
        is_in_chunk = (requested >= start) & (requested < start + len(row_indices))
        source_indices[is_in_chunk] = row_indices[requested[is_in_chunk] - start]
        start += len(row_indices)
    return source_indices
