"""The result of a fan-out run and the outcome of each target."""

from collections.abc import Sequence
from datetime import datetime
from typing import ClassVar, override

from pydantic import Field

from standpipe.runtime.durations import format_timestamp
from standpipe.runtime.formatting import format_bytes, format_count, format_skipped_rows
from standpipe.runtime.results import ExitCode, Outcome, Result


class TargetOutcome(Outcome):
    """The row counts and output files of one target or inbox file.

    read = delivered + rejected + unknown + superseded + unchanged, even if the target failed.
    """

    file: str | None = None
    read: int = 0
    delivered: int = 0
    """Rows that Marketing Cloud has confirmed. In a dry run, those that would be sent."""
    rejected: int = 0
    unknown: int = 0
    """Rows that are neither confirmed nor rejected."""
    not_sent: int = 0
    """Of the `unknown` rows, those that this run, and one that it continues, never sent."""
    superseded: int = 0
    """Rows whose key occurs again later in the source."""
    unchanged: int = 0
    """Rows that were not sent, because the data extension is known to hold them."""
    skipped_rows: dict[str, int] = {}
    """By reason, the source's rows without data, such as a totals row. They are not in `read`."""
    departed: int = 0
    """Keys that left a mirror's source, and are confirmed as false. They are not in `read`."""
    not_departed: int = 0
    """Keys that left a mirror's source, and whose departure was rejected or is not confirmed."""
    rows_removed: int | None = None
    """The rows that an overwrite deletes, or the members that a mirror removes, if known."""
    api_calls: int = 0
    bytes: int = 0
    """The size of the rows to send, as requests or as a file."""
    mode: str | None = None
    route: str | None = None
    why_all: str | None = None
    """Why every row was sent although `changes_only` is set."""
    first_sent_at: datetime | None = None
    """When an earlier run first appended those rows of the source that were not sent again."""
    reasons: dict[str, int] = {}
    """Why rows were rejected before sending, with a count for each reason."""
    cleared: dict[str, int] = {}
    """How many empty cells clear each field."""
    created: bool = False
    rejects: str | None = None
    unknown_rows: str | None = None
    departures: str | None = None
    receipt: str | None = None
    quarantined: str | None = None
    max_rejected: int = Field(0, exclude=True)

    @property
    @override
    def status(self) -> ExitCode:
        if self.problem:
            return ExitCode.FAILED
        is_incomplete = self.rejected or self.unknown or self.not_departed
        return ExitCode.INCOMPLETE if is_incomplete else ExitCode.SUCCESS

    @property
    def outcome(self) -> str:
        """The value of the summary's outcome column."""
        return "quarantined" if self.quarantined else "failed" if self.problem else "finished"

    @property
    @override
    def is_tolerated(self) -> bool:
        is_known = not (self.problem or self.unknown or self.not_departed)
        return is_known and self.rejected <= self.max_rejected

    @property
    @override
    def has_own_record(self) -> bool:
        return bool(self.quarantined)

    @override
    def get_output_files(self) -> list[str]:
        urls = (self.rejects, self.unknown_rows, self.departures, self.quarantined)
        return [url for url in urls if url]

    def describe_earlier_append(self) -> str:
        """Return the message for rows that were skipped because an earlier run appended them."""
        assert self.first_sent_at
        return (
            f"Skipped: {format_count(self.unchanged, 'row')} already appended, first at "
            f"{format_timestamp(self.first_sent_at)}. To append them again, send the source with "
            "`afresh`."
        )

    def describe_planned_removal(self) -> str | None:
        """Return a dry run's message on how many rows an overwrite or a mirror would remove."""
        if self.problem or self.mode not in {"overwrite", "mirror"}:
            return None
        if self.mode == "mirror":
            return f"{format_count(self.rows_removed or 0, 'member')} would leave the audience."
        if self.rows_removed is None:
            return "all its rows would be deleted, and their count is unknown."
        return (
            f"its {format_count(self.rows_removed, 'row')} would be deleted, and "
            f"{self.delivered:,} put in their place."
        )

    @override
    def get_messages(self) -> list[str]:
        lines = [*super().get_messages(), *format_skipped_rows(self.skipped_rows)]
        if self.why_all and not self.problem:
            lines.append(f"Every row counts as changed, because {self.why_all}.")
        if self.first_sent_at and self.unchanged:
            lines.append(self.describe_earlier_append())
        if self.rejects:
            lines.append(
                f"{format_count(self.rejected, 'rejected row')}, with reasons: {self.rejects}"
            )
        else:
            lines += [
                f"{format_count(count, 'row')} rejected: {reason}."
                for reason, count in self.reasons.items()
            ]
        if self.problem and self.not_sent < self.unknown:
            rows_text = format_count(self.unknown - self.not_sent, "row")
            lines.append(f"{rows_text} may have arrived, and {self.not_sent:,} were not sent.")
        if self.unknown_rows:
            rows_text = format_count(self.unknown, "row")
            lines.append(f"{rows_text} may or may not have arrived: {self.unknown_rows}")
        if self.departures:
            keys_text = format_count(self.not_departed, "key")
            lines.append(
                f"{keys_text} left the source, but perhaps not the audience: {self.departures}"
            )
        return lines


class FanoutResult(Result):
    """The outcomes of all targets or inbox files of a run."""

    summary_fields: ClassVar = (
        "name",
        "outcome",
        "read",
        "delivered",
        "rejected",
        "unknown",
        "superseded",
        "unchanged",
        "departed",
        "api_calls",
    )

    targets: list[TargetOutcome] = []
    ignored: list[str] = []
    """Inbox files that are temporary files or notes, or whose path names no allowed target."""
    expired: list[str] = []
    """Files that were deleted from quarantine, unsent, by `retain_days`."""

    @property
    @override
    def outcomes(self) -> Sequence[TargetOutcome]:
        return self.targets

    @override
    def get_summary_table(self) -> list[list[str]]:
        unused_columns = [name for name in ("unchanged", "departed") if not self._sum_field(name)]
        unused_columns += [] if any(target.problem for target in self.targets) else ["outcome"]
        columns = (
            column
            for column in zip(*super().get_summary_table(), strict=True)
            if column[0] not in unused_columns
        )
        return [list(row) for row in zip(*columns, strict=True)]

    @override
    def format_headline(self) -> str:
        sum_field, verb = self._sum_field, "Would deliver" if self.dry_run else "Delivered"
        failed_row_count = sum(target.unknown for target in self.targets if target.problem)
        quarantined_row_count = sum(target.unknown for target in self.targets if target.quarantined)
        counts = {
            "rejected": sum_field("rejected"),
            "unknown": sum_field("unknown") - failed_row_count,
        }
        counts |= {
            "left for a rerun": failed_row_count - quarantined_row_count,
            "in quarantine": quarantined_row_count,
        }
        counts |= {"unchanged": sum_field("unchanged"), "departed": sum_field("departed")}
        counts_text = "".join(f", {count:,} {label}" for label, count in counts.items() if count)
        calls_text = format_count(sum_field("api_calls"), "API call")
        return (
            f"{verb} {sum_field('delivered'):,} of {format_count(sum_field('read'), 'row')} "
            f"with {calls_text}{counts_text}."
        )

    @override
    def get_totals(self) -> dict[str, str]:
        return {
            "Rows delivered": f"{self._sum_field('delivered'):,}",
            "Bytes": format_bytes(self._sum_field("bytes")),
            "New data extensions": ", ".join(
                target.name for target in self.targets if target.created
            )
            or "none",
        }

    @override
    def get_next_steps(self) -> list[str]:
        lines = [
            f"Left in the inbox, because it is not a data file in an allowed UNIT/KEY: {path}"
            for path in self.ignored
        ]
        lines += [
            f"Deleted from quarantine, unsent, after its retention period: {path}"
            for path in self.expired
        ]
        if not self.dry_run:
            return lines
        for target in self.targets:
            if target.created:
                lines.append(f"{target.name} would be created.")
            if removal := target.describe_planned_removal():
                lines.append(f"{target.name}: {removal}")
            if target.route == "import":
                lines.append(f"{target.name} would get its rows by import.")
            if cleared := ", ".join(
                f"{name} ({count:,})" for name, count in target.cleared.items()
            ):
                lines.append(f"{target.name}: empty cells would clear {cleared}.")
        return lines

    def _sum_field(self, field_name: str) -> int:
        return sum(getattr(target, field_name) for target in self.targets)
