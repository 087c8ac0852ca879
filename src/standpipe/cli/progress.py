"""Progress display on stderr: bars on a terminal, and plain lines otherwise."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

lazy from rich.console import Console, RenderableType
lazy from rich.constrain import Constrain
lazy from rich.live import Live
lazy from rich.progress_bar import ProgressBar
lazy from rich.table import Column, Table
lazy from rich.text import Text

from standpipe.cli import output
from standpipe.runtime import progress
from standpipe.runtime.logs import configure_logging

_DISPLAY_DELAY_SECONDS, _FRAME_SECONDS = 1, 0.25


@contextmanager
def show_progress() -> Iterator[None]:
    """Display the engine's logs and progress while the `with` block runs."""
    configure_logging(output.StderrLogHandler())
    if not sys.stderr.isatty() or os.getenv("TERM") == "dumb":
        with progress.report_progress(progress.log_progress, progress.LOG_INTERVAL_SECONDS):
            yield
        return
    start_time = time.monotonic()
    display: Live | None = None

    def draw_frame(tracker: progress.ProgressTracker) -> None:
        nonlocal display
        # A short run displays nothing, and so never pays for importing rich.
        if time.monotonic() - start_time > _DISPLAY_DELAY_SECONDS:
            if display is None:
                display = exit_stack.enter_context(_create_live_display())
            display.update(_render_bars(tracker, display.console.width), refresh=True)

    with ExitStack() as exit_stack, progress.report_progress(draw_frame, _FRAME_SECONDS):
        yield


def _create_live_display() -> Live:

    console = Console(stderr=True, soft_wrap=True)
    return Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False)


def _render_bars(tracker: progress.ProgressTracker, width: int) -> RenderableType:

    name_column, statistics_column = (
        Column(no_wrap=True, max_width=max(12, width - 60)),
        Column(no_wrap=True),
    )
    table = Table.grid(
        name_column, Column(width=10, no_wrap=True), statistics_column, padding=(0, 1)
    )
    for step in tracker.get_visible_steps():
        fraction = tracker.fraction if step is tracker.overall_step else step.fraction
        bar = ProgressBar(None if fraction is None else 1, fraction or 0)
        table.add_row(
            Text(output.escape_control_characters(step.name)),
            bar,
            Text(step.format_progress(time.monotonic())),
        )
    return Constrain(table, width - len("^C "))  # or a wrapped ^C leaves a stale bar
