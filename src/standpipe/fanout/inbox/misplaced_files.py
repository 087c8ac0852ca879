"""Data files above or below the UNIT/KEY level of an inbox, which fail every run."""

from typing import Final

from standpipe.fanout.outbox import OutputFileWriter
from standpipe.fanout.result import TargetOutcome
from standpipe.fanout.targets import FanoutTarget
from standpipe.runtime.executor import log_and_suppress_errors
from standpipe.storage.base import File, Location

NO_TARGET: Final = FanoutTarget("no-target", "files")
"""The placeholder target that names the directory of their receipts."""


def report_misplaced_file(file: File, path: str, outbox: Location, dry_run: bool) -> TargetOutcome:
    """Return the failure of the file at `path` in the inbox. Each version gets one receipt."""
    outcome = TargetOutcome(
        name=path,
        file=str(file.location),
        problem="Its path names no target, so it was not sent. Move it to UNIT/KEY/ in the inbox.",
    )
    if not dry_run:
        with log_and_suppress_errors(f"write the receipt of {path}"):
            output_writer = OutputFileWriter(outbox, NO_TARGET, path, file)
            outcome.receipt = output_writer.write_misplaced_receipt(outcome)
    return outcome
