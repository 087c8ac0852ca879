"""The table's current coverage by each delivery, derived from the ledger's entries."""

from bisect import bisect_right, insort
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from operator import attrgetter, itemgetter

from standpipe.ingest.ledger_entry import LedgerEntry
from standpipe.ingest.loading.periods import (
    Period,
    intersect_periods,
    merge_periods,
    subtract_periods,
)


@dataclass(eq=False)
class LoadedDelivery:
    """The part of one loaded delivery that is currently in the table."""

    entry: LedgerEntry
    revision: int
    """The revision of the entry that loaded it."""
    loaded_at: datetime
    claimed_periods: list[Period]
    """The part of its claim that no other delivery has replaced."""
    paths: set[str]
    """Its own path and, for a named file, the paths of the deliveries that it replaced."""
    replaced_by: list[str] = field(default_factory=list)
    """The deliveries that replaced all of it."""
    is_extended: bool = False
    """Whether a longer version of its file replaced it. No retraction restores it then."""
    is_retracted: bool = False

    @property
    def delivered_at(self) -> datetime:
        """The entry's `delivered_at`, capped at `loaded_at`, as format 1 stored future times."""
        return min(self.entry.delivered_at, self.loaded_at)

    @property
    def periods(self) -> list[Period]:
        """The periods for which the table has its rows."""
        return intersect_periods(self.claimed_periods, self.entry.coverage)

    @property
    def is_withdrawn(self) -> bool:
        """Whether it was retracted, or replaced by a longer version of its file."""
        return self.is_retracted or self.is_extended

    @property
    def is_intact(self) -> bool:
        """Whether it was neither retracted nor replaced, in full or in part."""
        if self.is_retracted or self.replaced_by:
            return False
        return not subtract_periods(self.entry.coverage, self.claimed_periods)

    @property
    def has_rows(self) -> bool:
        """Whether the table has any of its rows."""
        if self.entry.period:
            return bool(self.periods)
        return bool(self.entry.rows_loaded) and self.is_intact


class LedgerHistory:
    """The ledger's entries, indexed by delivery, path and period."""

    def __init__(self) -> None:
        self.entries: list[LedgerEntry] = []
        self.loaded_deliveries: dict[str, LoadedDelivery] = {}
        self.entries_by_version: dict[tuple[str, str], LedgerEntry] = {}
        """The latest entry for each path and version."""
        self._versions: defaultdict[str, list[LedgerEntry]] = defaultdict(list)
        self._period_ends: list[tuple[datetime, str]] = []
        self._undated_ids: dict[str, None] = {}

    @property
    def sources(self) -> set[str]:
        """The sources of all deliveries that were ever loaded."""
        return {loaded.entry.source for loaded in self.loaded_deliveries.values()}

    def find_overlapping(self, period: Period) -> list[LoadedDelivery]:
        """Return the deliveries whose period overlaps `period`, including replaced ones."""
        # Most deliveries are new, so few end after the period starts.
        index = bisect_right(self._period_ends, period.start, key=itemgetter(0))
        loaded_deliveries = {
            delivery_id: self.loaded_deliveries[delivery_id]
            for _, delivery_id in self._period_ends[index:]
        }.values()
        return [
            loaded
            for loaded in loaded_deliveries
            if loaded.entry.period and loaded.entry.period.overlaps(period)
        ]

    def list_undated(self) -> list[LoadedDelivery]:
        """Return the deliveries that have rows but no period, including replaced ones."""
        return [self.loaded_deliveries[delivery_id] for delivery_id in self._undated_ids]

    def list_versions(self, url: str) -> list[LedgerEntry]:
        """Return the entries for a path, in the order in which its versions were first seen."""
        return self._versions.get(url, [])

    def apply_entry(self, entry: LedgerEntry) -> None:
        """Append the next entry, and update the coverage of the deliveries that it affects."""
        self.entries.append(entry)
        if entry.event in {"loaded", "duplicate", "skipped"}:
            self.entries_by_version[entry.file, entry.file_version] = entry
            insort(self._versions[entry.file], entry, key=attrgetter("first_seen_at"))
        if entry.event == "loaded":
            self._apply_replacements(entry)
            self._add_delivery(entry)
        elif entry.event == "reloaded":
            self.loaded_deliveries[entry.delivery_id].entry = entry
            self._index_entry(entry)
        elif entry.event == "retracted":
            loaded = self.loaded_deliveries[entry.delivery_id]
            loaded.claimed_periods, loaded.is_retracted = [], True
        for delivery_id, periods in entry.restored.items():
            loaded = self.loaded_deliveries[delivery_id]
            loaded.claimed_periods = merge_periods([*loaded.claimed_periods, *periods])
            loaded.replaced_by = []

    def _apply_replacements(self, entry: LedgerEntry) -> None:
        for loaded in map(self.loaded_deliveries.__getitem__, entry.replaced):
            loaded.claimed_periods = subtract_periods(loaded.claimed_periods, entry.kept)
        for loaded in map(self.loaded_deliveries.__getitem__, entry.replaced_whole):
            loaded.claimed_periods = []
            loaded.replaced_by.append(entry.delivery_id)
        if entry.extends:
            self.loaded_deliveries[entry.extends].is_extended = True

    def _add_delivery(self, entry: LedgerEntry) -> None:
        paths = {entry.file}
        if entry.is_named:
            paths.update(
                *(self.loaded_deliveries[delivery_id].paths for delivery_id in entry.replaced)
            )
        existing = self.loaded_deliveries.get(entry.delivery_id)
        claimed_periods = merge_periods(
            [*(existing.claimed_periods if existing else []), *entry.kept]
        )
        self.loaded_deliveries[entry.delivery_id] = LoadedDelivery(
            entry, len(self.entries), entry.committed_at, claimed_periods, paths
        )
        self._index_entry(entry)

    def _index_entry(self, entry: LedgerEntry) -> None:
        if entry.period_end:
            self._undated_ids.pop(entry.delivery_id, None)
            insort(self._period_ends, (entry.period_end, entry.delivery_id), key=itemgetter(0))
        elif entry.rows_loaded:
            self._undated_ids[entry.delivery_id] = None
