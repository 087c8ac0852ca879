"""The result of an export."""

from collections.abc import Sequence
from typing import ClassVar, Literal, override

from standpipe.runtime.formatting import format_bytes, format_count
from standpipe.runtime.results import Outcome, Result


class PartitionOutcome(Outcome):
    """The outcome for one partition, or for an unpartitioned table."""

    outcome: Literal["exported", "unfinished", "due", "pruned", "failed"] = "failed"
    rows: int | None = None
    files: int | None = None
    bytes: int = 0
    """The bytes that this run transferred, or would transfer."""
    location: str | None = None


class ExportResult(Result):
    """The result of an export run."""

    summary_fields: ClassVar = ("name", "outcome", "rows", "files", "bytes")

    source: str
    to: str
    pieces: list[PartitionOutcome] = []
    unchanged: int = 0
    bytes_moved: int = 0
    estimated_bytes: int = 0
    """The size before compression, so usually more than is transferred."""
    estimated_dollars: float = 0
    egress_price: float = 0
    new_fields: list[str] = []
    files_deleted: int = 0
    schema_files: list[str] = []
    views: list[str] = []
    query: str | None = None
    """A first query to try in Athena."""

    @property
    @override
    def outcomes(self) -> Sequence[PartitionOutcome]:
        return self.pieces

    @property
    def estimate_text(self) -> str:
        """The estimated transfer size and egress cost, as text."""
        return (
            f"up to {format_bytes(self.estimated_bytes)}, about ${self.estimated_dollars:,.2f} of "
            f"egress at ${self.egress_price:g} a GB"
        )

    @override
    def format_headline(self) -> str:
        exported = [
            outcome
            for outcome in self.pieces
            if outcome.outcome in {"exported", "unfinished", "due"}
        ]
        rows = format_count(sum(outcome.rows or 0 for outcome in exported), "row")
        note = f" {self.unchanged:,} unchanged." if self.unchanged else ""
        if self.dry_run:
            return f"Would move {self.estimate_text}, from {self.source} to {self.to}.{note}"
        return (
            f"Exported {rows}, {format_bytes(self.bytes_moved)}, from {self.source} to "
            f"{self.to}.{note}"
        )

    @override
    def get_totals(self) -> dict[str, str]:
        row_count = sum(outcome.rows or 0 for outcome in self.pieces if outcome.outcome != "failed")
        return {
            "Rows exported": f"{row_count:,}",
            "Bytes": format_bytes(self.bytes_moved),
            "New fields": ", ".join(self.new_fields) or "none",
        }

    @override
    def get_next_steps(self) -> list[str]:
        schema_hints = (
            [f"Schema and DDL: {self.to.removesuffix('/')}/schema/"] if self.schema_files else []
        )
        return schema_hints + ([f"Try: {self.query}"] if self.query else [])
