"""The result of an ingest run, and the outcome of each delivery."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import ClassVar, Literal, override

from pydantic import BaseModel, Field, computed_field

from standpipe.runtime.formatting import format_bytes, format_count, format_skipped_rows
from standpipe.runtime.results import ExitCode, Outcome, Result

_MAX_LISTED_NAMES = 20


class SkippedFile(BaseModel):
    """A file or a zip member that was not read as a report."""

    name: str
    reason: str


class DeliveryOutcome(Outcome):
    """The outcome of one delivery.

    Once a delivery is loaded, read = loaded + rejected + superseded.
    """

    file: str
    outcome: Literal[
        "loaded",
        "duplicate",
        "superseded",
        "held",
        "failed",
        "failed earlier",
        "waiting",
        "skipped",
        "retracted",
        "restored",
    ] = "failed"
    source: str | None = None
    delivery_id: str | None = None
    period: str | None = None
    bytes: int = 0
    """The file's size, as delivered."""
    read: int = 0
    loaded: int = 0
    rejected: int = 0
    superseded: int = 0
    """Rows that were not loaded because a later delivery covers their period."""
    rows_removed: int = 0
    """Rows that it deleted from the table, or in a dry run would delete."""
    replaced: list[str] = []
    """The files whose rows it replaced."""
    new_columns: list[str] = []
    relabelled: dict[str, tuple[str, str]] = {}
    """For each column that was matched by its slot alone, the table's label and the report's."""
    skipped_rows: dict[str, int] = {}
    """By reason, the rows that hold no data, such as a totals row. They are not in `read`."""
    skipped_members: list[SkippedFile] = []
    archive: str | None = None
    rejects: str | None = None
    is_repeated: bool = Field(False, exclude=True)
    is_pending: bool = Field(False, exclude=True)
    """Whether the file's pending record holds `problem`."""

    @property
    @override
    def has_own_record(self) -> bool:
        return self.is_pending

    @property
    @override
    def is_repeated_failure(self) -> bool:
        return self.is_repeated

    def set_waiting(self, reason: str, is_failure: bool) -> None:
        """Mark a file that is not complete yet. It fails the run only if `is_failure`."""
        self.outcome = "waiting"
        self.problem, self.note = (reason, None) if is_failure else (None, reason)

    def add_note(self, note: str) -> None:
        """Append a sentence to `note`."""
        self.note = f"{self.note} {note}" if self.note else note

    @override
    def get_messages(self) -> list[str]:
        relabelled = [
            f"The column {column} was labelled {old_label!r} and is now {new_label!r}. It keeps "
            "its column. If the variable has a new meaning, give it another name in `columns`."
            for column, (old_label, new_label) in self.relabelled.items()
        ]
        skipped = [*format_skipped_rows(self.skipped_rows), *_format_skipped(self.skipped_members)]
        return [*super().get_messages(), *relabelled, *skipped]

    @property
    @override
    def status(self) -> ExitCode:
        return ExitCode.INCOMPLETE if self.rejected and not self.problem else super().status

    @override
    def get_output_files(self) -> list[str]:
        return [self.rejects] if self.rejects else []


class IngestResult(Result):
    """The result of an ingest, a reload or a `deliveries` action."""

    summary_fields: ClassVar = (
        "name",
        "outcome",
        "period",
        "read",
        "loaded",
        "rejected",
        "rows_removed",
    )

    table: str
    deliveries: list[DeliveryOutcome] = []
    unchanged: int = 0
    """The number of files that an earlier run has processed."""
    skipped: list[SkippedFile] = []

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ignored(self) -> list[str]:
        """The names of the skipped files."""
        return [file.name for file in self.skipped]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def rows_removed(self) -> int:
        """The number of rows that all deliveries deleted."""
        return sum(delivery.rows_removed for delivery in self.deliveries)

    @property
    @override
    def outcomes(self) -> Sequence[DeliveryOutcome]:
        return self.deliveries

    @override
    def get_totals(self) -> dict[str, str]:
        new_columns = [name for delivery in self.deliveries for name in delivery.new_columns]
        return {
            "Rows loaded": f"{sum(delivery.loaded for delivery in self.deliveries):,}",
            "Rows removed": f"{self.rows_removed:,}",
            "Bytes": format_bytes(sum(delivery.bytes for delivery in self.deliveries)),
            "New columns": ", ".join(new_columns) or "none",
        }

    @override
    def format_headline(self) -> str:
        outcome_counts: Counter[str] = Counter(delivery.outcome for delivery in self.deliveries)
        file_counts = {**outcome_counts, "unchanged": self.unchanged, "ignored": len(self.ignored)}
        summary = ", ".join(f"{count:,} {label}" for label, count in file_counts.items() if count)
        rows_text = format_count(sum(delivery.loaded for delivery in self.deliveries), "row")
        verb = "Dry run: would load" if self.dry_run else "Loaded"
        removal = ""
        if self.rows_removed:
            removal = f" and {'remove' if self.dry_run else 'removed'} {self.rows_removed:,}"
        return f"{verb} {rows_text} into {self.table}{removal}. Files: {summary or 'none found'}."

    @override
    def get_next_steps(self) -> list[str]:
        return _format_skipped(self.skipped)


def _format_skipped(files: list[SkippedFile]) -> list[str]:
    """Return one line for each skip reason, with the names of its files."""
    names_by_reason: defaultdict[str, list[str]] = defaultdict(list)
    for file in files:
        names_by_reason[file.reason].append(file.name)
    lines = []
    for reason, names in names_by_reason.items():
        unlisted_count = len(names) - _MAX_LISTED_NAMES
        suffix = f" and {unlisted_count:,} more (see --json)" if unlisted_count > 0 else ""
        lines.append(f"Skipped {', '.join(names[:_MAX_LISTED_NAMES])}{suffix}: {reason}.")
    return lines
