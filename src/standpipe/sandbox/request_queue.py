"""The queue of accepted requests: when each one finishes, and the outcome of its rows."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from standpipe.sandbox.data_extension import RequestItem, SimulatedDataExtension, build_row_error
from standpipe.sandbox.faults import FaultState
from standpipe.sandbox.fields import SERVER_TIME
from standpipe.sandbox.http_messages import JsonObject

_MAX_EXTRA_POLLS = 3
_DEADLOCK_ERROR = build_row_error(
    "Transaction (Process ID 117) was deadlocked on lock resources with another process and "
    "has been chosen as the deadlock victim. Rerun the transaction."
)


def _format_server_time() -> str:
    return datetime.now(SERVER_TIME).replace(tzinfo=None).isoformat(timespec="milliseconds")


@dataclass(eq=False)
class QueuedRequest:
    """The rows of one asynchronous request, and its processing state."""

    extension: SimulatedDataExtension
    pending_items: Sequence[RequestItem]
    upsert: bool
    state: str = "Pending"
    queued_at: float = 0
    poll_count: int = 0
    extra_polls: int = 0
    absent_poll_count: int = 0
    results_call_count: int = 0
    processed_count: int = 0
    errors: dict[int, JsonObject] = field(default_factory=dict)
    times: dict[str, str] = field(default_factory=lambda: {"callDateTime": _format_server_time()})

    @property
    def is_finished(self) -> bool:
        """Whether the request has ended, with or without an error."""
        return self.state in ("Complete", "Error")

    def mark_executing(self) -> None:
        """Set the state to `Executing`, and record the pickup time once."""
        self.state = "Executing"
        self.times.setdefault("pickupDateTime", _format_server_time())

    def write_rows(self, fault_state: FaultState, *, is_contended: bool) -> None:
        """Write the rows, subject to the active faults, and set the final state."""
        self.mark_executing()
        items, self.pending_items = self.pending_items, ()
        # Invented: a request ends as Error if its data extension was removed while it was queued.
        if fault_state.faults.request_error or self.extension.removed:
            self.state = "Error"
        elif fault_state.should_inject("request error", fault_state.faults.request_error_chance):
            # Invented: any subset of the rows may be written, and the results do not say which.
            generator = fault_state.get_generator("rows of a failed request")
            for index in sorted(
                generator.sample(range(len(items)), generator.randint(0, len(items)))
            ):
                self.extension.write_row(items[index], upsert=self.upsert)
            self.state = "Error"
        else:
            victims = fault_state.draw_deadlock_victims(len(items), is_contended=is_contended)
            # Invented: rows apply in order, and an invalid one fails alone, in an insert too.
            for index, item in enumerate(items):
                if index in victims:
                    self.errors[index] = _DEADLOCK_ERROR
                elif error := self.extension.write_row(item, upsert=self.upsert):
                    self.errors[index] = error
            self.processed_count = len(items)
            self.state = "Complete"
        self.times["completionDateTime"] = _format_server_time()


class RequestQueue:
    """Holds each request until it has had the polls and the time that the faults require.

    Both are compared with the currently active faults, so turning a fault off releases a request.
    """

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._unfinished_counts: Counter[str] = Counter()
        self._fully_polled: set[QueuedRequest] = set()
        self._pending: list[QueuedRequest] = []

    def enqueue(self, request: QueuedRequest, fault_state: FaultState) -> None:
        """Queue `request`, and finish it immediately unless a fault delays it."""
        request.queued_at = self._clock()
        if fault_state.faults.out_of_order:
            request.extra_polls = fault_state.get_generator("order").randint(0, _MAX_EXTRA_POLLS)
        self._pending.append(request)
        self._unfinished_counts[request.extension.id] += 1
        # Rows must be written even if their sender crashes before its first poll.
        self._release_if_polled(request, fault_state)

    def record_poll(self, request: QueuedRequest, fault_state: FaultState) -> None:
        """Count one poll of `request`, and advance its state."""
        if request.is_finished:
            return
        request.poll_count += 1
        # Invented: Pending lasts for the first of several polls, and for half of the time.
        is_past_first_poll = request.poll_count > 1 or not _count_required_polls(
            request, fault_state
        )
        if (
            is_past_first_poll
            and self._clock() >= request.queued_at + fault_state.faults.queue_seconds / 2
        ):
            request.mark_executing()
        self._release_if_polled(request, fault_state)

    def process_due_requests(self, fault_state: FaultState) -> None:
        """Finish the requests that are due, oldest first."""
        if not self._fully_polled:
            return
        now, queue_seconds = self._clock(), fault_state.faults.queue_seconds
        for request in list(self._pending):
            if request in self._fully_polled and now >= request.queued_at + queue_seconds:
                self._pending.remove(request)
                self._fully_polled.remove(request)
                self._unfinished_counts[request.extension.id] -= 1
                request.write_rows(
                    fault_state, is_contended=self._unfinished_counts[request.extension.id] > 0
                )

    def _release_if_polled(self, request: QueuedRequest, fault_state: FaultState) -> None:
        if request.poll_count >= _count_required_polls(request, fault_state):
            self._fully_polled.add(request)
            self.process_due_requests(fault_state)


def _count_required_polls(request: QueuedRequest, fault_state: FaultState) -> int:
    pending = fault_state.faults.pending_polls
    extra = request.extra_polls if fault_state.faults.out_of_order else 0
    # The poll that finishes a request comes after its pending polls.
    return (pending + 1 if pending else 0) + extra
