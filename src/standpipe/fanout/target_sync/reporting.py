"""Record the counts, notes and output files of a target's sync."""

from collections.abc import Sequence
from dataclasses import dataclass

from standpipe.fanout.outbox import OutputFileWriter
from standpipe.fanout.result import TargetOutcome
from standpipe.fanout.rows.row_errors import RowErrors
from standpipe.fanout.rows.spooled_rows import MALFORMED_REASON, SpooledRows
from standpipe.fanout.rows.target_rows import WITHHELD_REASON, TargetRows
from standpipe.fanout.sending.sender import RequestSender
from standpipe.fanout.spec import FanoutSpec


@dataclass
class OutcomeReporter:
    """Updates `outcome` after each step, so that its counts are also correct after a failure."""

    spec: FanoutSpec
    source: SpooledRows
    output_writer: OutputFileWriter
    outcome: TargetOutcome
    continued_source_ids: tuple[str, ...] = ()
    """The earlier sources that an append continues."""
    rejected_rows: Sequence[RowErrors] = ()
    unsent_count: int | None = None
    """None until a request may have been made."""

    def add_note(self, note: str) -> None:
        """Append the sentence `note` to the outcome's note."""
        self.outcome.note = f"{self.outcome.note} {note}" if self.outcome.note else note

    def record_plan(self, selection: TargetRows, row_sender: RequestSender) -> None:
        """Record the route, the size, and the rows that are rejected or skipped before sending."""
        outcome, plan = self.outcome, row_sender.plan
        malformed_count = 0 if self.spec.split_by else selection.source.malformed_count
        outcome.route, outcome.mode = row_sender.transport.route, self.spec.mode
        outcome.rejected = len(plan.rejected) + len(selection.withheld) + malformed_count
        outcome.superseded = selection.superseded_count
        outcome.reasons = dict(plan.reason_counts.most_common())
        outcome.reasons |= {MALFORMED_REASON: malformed_count} if malformed_count else {}
        outcome.reasons |= {WITHHELD_REASON: len(selection.withheld)} if selection.withheld else {}
        outcome.cleared = dict(plan.cleared_counts)
        outcome.bytes = sum(request_batch.size for request_batch in plan.batches)

    def record_estimate(
        self, row_sender: RequestSender, departure_sender: RequestSender | None
    ) -> None:
        """Record the counts of a dry run, assuming that every request would succeed."""
        self.unsent_count = 0
        self.outcome.delivered += row_sender.plan.row_count
        self.outcome.api_calls += row_sender.min_call_count
        if departure_sender:
            self.outcome.departed = departure_sender.plan.row_count
            self.outcome.api_calls += departure_sender.min_call_count

    def record_final_counts(self, api_call_count: int) -> None:
        """Add `api_call_count`, and count every row without another result as unknown."""
        outcome = self.outcome
        outcome.api_calls += api_call_count
        known_count = outcome.delivered + outcome.rejected + outcome.superseded + outcome.unchanged
        outcome.unknown = outcome.read - known_count
        unsent_count = outcome.unknown if self.unsent_count is None else self.unsent_count
        outcome.not_sent = min(unsent_count, outcome.unknown)

    def write_rejects(self, *row_errors: RowErrors) -> None:
        """Write the rejects file. It includes the malformed rows, except under `split_by`."""
        self.rejected_rows = row_errors
        include_malformed = not self.spec.split_by
        self.outcome.rejects = self.output_writer.write_rows(
            "rejects", self.source, row_errors, include_malformed
        )

    def write_unknown_rows(self, row_errors: Sequence[RowErrors]) -> None:
        """Write the file of the rows that may or may not have arrived."""
        self.outcome.unknown_rows = self.output_writer.write_rows(
            "unknown", self.source, row_errors, False
        )

    def write_failed_departures(self, departures: SpooledRows, sender: RequestSender) -> None:
        """Write the file of the `departures` that `sender` could not confirm."""
        row_errors = [sender.plan.rejected, sender.rejected, sender.unknown]
        self.outcome.departures = self.output_writer.write_rows(
            "departures", departures, row_errors, False
        )
