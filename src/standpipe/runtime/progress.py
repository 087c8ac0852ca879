"""Progress tracking for a run.

A step only registers a function that returns its count, and a reporter polls it from a separate
thread. So no loop over rows pays for progress, and without a reporter nothing is stored.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from typing import Final

from standpipe.runtime.formatting import format_bytes, format_count, format_duration

log = logging.getLogger(__name__)

BYTE: Final = "byte"
LOG_INTERVAL_SECONDS: Final = 10
_MAX_VISIBLE_STEPS = 8


@dataclass(eq=False)
class ProgressStep:
    """An operation in progress, whose count is measured in `unit`."""

    name: str
    get_count: Callable[[], int] = lambda: 0
    total: int | None = None
    unit: str = BYTE
    is_primary: bool = False
    """Whether its completed fraction represents that of its whole task."""
    started_at: float = field(default_factory=time.monotonic)

    @property
    def fraction(self) -> float | None:
        """The completed fraction from 0 to 1, or None without a total."""
        return min(1, self.get_count() / self.total) if self.total else None

    def format_progress(self, now: float) -> str:
        """Return text such as `120 MB of 500 MB, 40 MB/s, 10 s left`."""
        completed, elapsed_seconds = self.get_count(), now - self.started_at
        completed_text = format_bytes(completed) if self.unit == BYTE else f"{completed:,}"
        parts = [f"{completed_text} of {self._format_amount(self.total)}"] if self.total else []
        if completed and elapsed_seconds and completed != self.total:
            parts = [
                *(parts or [self._format_amount(completed)]),
                f"{self._format_amount(completed / elapsed_seconds)}/s",
            ]
        if self.total and 0 < completed < self.total:
            remaining_seconds = (self.total - completed) * elapsed_seconds / completed
            return ", ".join([*parts, f"{format_duration(remaining_seconds)} left"])
        return ", ".join([*parts, f"{format_duration(elapsed_seconds)} so far"])

    def _format_amount(self, number: float) -> str:
        if self.unit == BYTE:
            return format_bytes(number)
        return format_count(round(number) if number >= 10 or number % 1 == 0 else number, self.unit)


class ProgressTracker:
    """The active steps and the finished tasks of one run."""

    def __init__(self) -> None:
        self.steps: list[ProgressStep] = []
        self.finished_tasks: list[str] = []
        self.overall_step: ProgressStep | None = None
        self._fraction = 0.0

    @property
    def fraction(self) -> float:
        """The completed fraction of the whole run. It never decreases."""
        if self.overall_step and self.overall_step.total:
            active_fraction = sum(
                step.fraction or 0 for step in list(self.steps) if step.is_primary
            )
            self._fraction = max(
                self._fraction,
                (len(self.finished_tasks) + active_fraction) / self.overall_step.total,
            )
        return min(self._fraction, 1)

    def get_visible_steps(self) -> list[ProgressStep]:
        """Return the steps to display, after the overall step if the run has several tasks."""
        overall = (
            [self.overall_step] if self.overall_step and (self.overall_step.total or 0) > 1 else []
        )
        return [*overall, *self.steps[:_MAX_VISIBLE_STEPS]]

    def format_lines(self) -> list[str]:
        """Return one line of text for each visible step."""
        return [
            f"{step.name}: {step.format_progress(time.monotonic())}"
            for step in self.get_visible_steps()
        ]


_current_tracker: ContextVar[ProgressTracker | None] = ContextVar("tracker", default=None)


@contextmanager
def track_step(
    name: str,
    get_count: Callable[[], int] = lambda: 0,
    total: int | None = None,
    unit: str = BYTE,
    is_primary: bool = False,
) -> Iterator[None]:
    """Register a step with the current tracker for the duration of the block."""
    steps = (_current_tracker.get() or ProgressTracker()).steps
    steps.append(step := ProgressStep(name, get_count, total, unit, is_primary))
    try:
        yield
    finally:
        steps.remove(step)


def set_task_count(task_count: int, unit: str) -> None:
    """Set the number of tasks that the run has to do, and reset the finished ones."""
    if tracker := _current_tracker.get():
        tracker.finished_tasks.clear()
        tracker.overall_step = ProgressStep(
            "In all", tracker.finished_tasks.__len__, task_count, unit
        )


def finish_task(task_name: str) -> None:
    """Count the task `task_name` as finished."""
    if tracker := _current_tracker.get():
        tracker.finished_tasks.append(task_name)


@contextmanager
def report_progress(
    report: Callable[[ProgressTracker], object], interval_seconds: float
) -> Iterator[ProgressTracker]:
    """Call `report` every `interval_seconds` while the block runs."""
    tracker, stop_event = _current_tracker.get() or ProgressTracker(), threading.Event()

    def report_periodically() -> None:
        while not stop_event.wait(interval_seconds):
            report(tracker)

    token = _current_tracker.set(tracker)
    reporter_thread = threading.Thread(
        target=copy_context().run,
        args=[report_periodically],
        name="standpipe-progress",
        daemon=True,
    )
    reporter_thread.start()
    try:
        yield tracker
    finally:
        _current_tracker.reset(token)
        stop_event.set()
        reporter_thread.join()


def log_progress(tracker: ProgressTracker) -> None:
    """Log one line for each visible step."""
    for line in tracker.format_lines():
        log.info("%s", line)
