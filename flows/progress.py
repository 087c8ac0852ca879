"""Reports a run's progress as a Prefect artifact, and periodically in its log."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast
from uuid import UUID

import httpx
from prefect import State
from prefect.artifacts import create_progress_artifact, update_progress_artifact

from standpipe.flows.summary import escape_markdown
from standpipe.runtime import progress

_ARTIFACT_INTERVAL_SECONDS, _LOG_INTERVAL_SECONDS = 5, 30
_MAX_INCOMPLETE_FRACTION = 0.99


def run_with_progress(key: str, work: Callable[[], State[Any]]) -> State[Any]:
    """Call `work` while updating the progress artifact `key`, and return its state.

    The artifact reaches 100% only if that state is completed.
    """
    artifact_id = cast(UUID, create_progress_artifact(0, key, "Starting"))

    def update_artifact(fraction: float, description: str) -> None:
        with suppress(httpx.HTTPError):  # a failed update must not fail the run
            update_progress_artifact(artifact_id, round(100 * fraction, 1), description)

    def report_progress(tracker: progress.ProgressTracker) -> None:
        lines = [f"{tracker.fraction:.0%} done", *map(escape_markdown, tracker.format_lines())]
        update_artifact(tracker.fraction, "\n\n".join(lines))

    state, tracker = None, progress.ProgressTracker()
    try:
        with (
            progress.report_progress(report_progress, _ARTIFACT_INTERVAL_SECONDS) as tracker,
            progress.report_progress(progress.log_progress, _LOG_INTERVAL_SECONDS),
        ):
            return (state := work())
    finally:
        fraction = (
            1 if state and state.is_completed() else min(tracker.fraction, _MAX_INCOMPLETE_FRACTION)
        )
        update_artifact(fraction, str(state.name) if state else "Stopped")
