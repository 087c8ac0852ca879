"""The changes that one transaction makes to the table."""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

from standpipe.ingest.ledger_entry import LedgerEntry
from standpipe.ingest.loading.periods import Period
from standpipe.ingest.loading.staging import StagedReport


class RowDeletion(NamedTuple):
    """A loaded delivery's rows in `periods`, to delete.

    An undated delivery has no periods, and all its rows are deleted.
    """

    entry: LedgerEntry
    periods: list[Period]

    @classmethod
    def for_all_rows(cls, entry: LedgerEntry) -> Self:
        """Return the deletion of all the rows of a delivery."""
        return cls(entry, [entry.period] if entry.period else [])


class RowInsertion(NamedTuple):
    """A delivery's staged rows in `periods`, to insert.

    An undated delivery has no periods, and all its rows are inserted.
    """

    entry: LedgerEntry
    staged: StagedReport
    periods: list[Period]


@dataclass(frozen=True)
class CommitPlan:
    """The deletions and insertions that commit with one ledger entry."""

    deletions: list[RowDeletion] = field(default_factory=list)
    insertions: list[RowInsertion] = field(default_factory=list)
    foreign_periods: list[Period] = field(default_factory=list)
    """The periods in which rows that Standpipe did not load are deleted."""
