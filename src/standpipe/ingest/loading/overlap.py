"""Plan which rows an overlapping delivery inserts and deletes, or hold it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

from standpipe.ingest.ledger_entry import LedgerEntry
from standpipe.ingest.loading import guards
from standpipe.ingest.loading.candidate import CandidateDelivery, is_same_source
from standpipe.ingest.loading.history import LoadedDelivery
from standpipe.ingest.loading.pending import HeldError
from standpipe.ingest.loading.periods import (
    Period,
    format_periods,
    intersect_periods,
    subtract_periods,
)
from standpipe.ingest.loading.plan import CommitPlan, RowDeletion, RowInsertion
from standpipe.ingest.loading.precedence import find_precedence
from standpipe.ingest.loading.row_counts import RowCounts, select_counts
from standpipe.ingest.loading.target_table import TargetTable
from standpipe.ingest.spec import DEFAULT_SOURCE, IngestSpec


@dataclass(frozen=True)
class OverlapPlanner:
    """Applies `on_overlap` and the guards to one candidate."""

    candidate: CandidateDelivery
    original: LoadedDelivery | None
    """The earlier delivery with the same rows, if the candidate is a resend of it."""
    target: TargetTable
    spec: IngestSpec
    is_selected: Callable[[str], bool]
    """Whether `source` would select the file at a URL."""

    def build_plan(self) -> tuple[LedgerEntry, CommitPlan]:
        """Return the candidate's final entry and its changes to the table, or raise `HeldError`."""
        entry, staged = self.candidate.entry, self.candidate.staged
        guards.check_truncation(self.candidate)
        extended = self.candidate.extended
        fully_replaced = [extended] if extended else []
        overlapping: list[LoadedDelivery] = []
        foreign_counts: RowCounts = Counter()
        if self.spec.on_overlap == "append":
            kept_periods = subtract_periods(entry.claim, self._list_periods_lost_by_extended())
        else:
            fully_replaced += self._find_repeated_labels()
            overlapping = [
                loaded for loaded in self._find_overlapping() if loaded not in fully_replaced
            ]
            foreign_counts = self.target.count_foreign_rows(entry)
            guards.check_foreign_rows(foreign_counts, entry, self.spec)
            self._check_overlap(overlapping)
            entry, kept_periods = self._apply_precedence(overlapping)

        deletions = [
            RowDeletion(loaded.entry, periods)
            for loaded in overlapping
            if (periods := intersect_periods(loaded.periods, kept_periods))
        ]
        guards.check_divisible(entry, [RowDeletion(entry, kept_periods), *deletions])
        full_deletions = [RowDeletion.for_all_rows(loaded.entry) for loaded in fully_replaced]
        removed_counts = self.target.count_rows([*deletions, *full_deletions])
        foreign_counts = select_counts(foreign_counts, kept_periods) if kept_periods else Counter()
        inserted_counts = staged.count_rows(kept_periods)
        if not self.candidate.is_released:
            deleted_counts = [
                (old_entry.grain, removed_counts.get(old_entry.delivery_id, Counter()))
                for old_entry, _ in deletions
            ]
            deleted_counts.append((entry.grain, foreign_counts))
            guards.check_shrink(deleted_counts, entry.grain, inserted_counts, self.spec.max_shrink)

        entry = entry.model_copy(
            update={
                "kept": kept_periods,
                "replaced": [old_entry.delivery_id for old_entry, _ in deletions],
                "replaced_whole": [old_entry.delivery_id for old_entry, _ in full_deletions],
                "extends": extended.entry.delivery_id if extended else None,
                "rows_loaded": inserted_counts.total(),
                "rows_superseded": staged.row_count - inserted_counts.total(),
                "rows_removed": sum(
                    counts.total() for counts in [*removed_counts.values(), foreign_counts]
                ),
                "foreign_rows_deleted": foreign_counts.total(),
            }
        )
        foreign_periods = [key for key in foreign_counts if isinstance(key, Period)]
        return entry, CommitPlan(
            deletions=[*deletions, *full_deletions],
            insertions=[RowInsertion(entry, staged, kept_periods)] if inserted_counts else [],
            foreign_periods=intersect_periods(foreign_periods, kept_periods),
        )

    def _list_periods_lost_by_extended(self) -> list[Period]:
        extended = self.candidate.extended
        return subtract_periods(extended.entry.claim, extended.claimed_periods) if extended else []

    def _find_overlapping(self) -> list[LoadedDelivery]:
        """Return the same source's deliveries that have rows in the candidate's claim."""
        entry, history, spec = self.candidate.entry, self.target.history, self.spec
        if not entry.period:
            return []
        overlapping = []
        for loaded in history.find_overlapping(entry.period):
            if not intersect_periods(loaded.periods, entry.claim):
                continue
            if is_same_source(loaded, entry.source, spec):
                overlapping.append(loaded)
            elif self._may_be_same_source(loaded.entry):
                raise HeldError(
                    f"Part of {entry.period} is loaded under another `source_from`, as the source "
                    f"{loaded.entry.source}, which may be this file's too. Set `source_from` so "
                    "that it names the sources of both files, or set `on_overlap` to append."
                )
        return overlapping

    def _may_be_same_source(self, old_entry: LedgerEntry) -> bool:
        """Return whether only one of two deliveries has a source that `source_from` named."""
        entry = self.candidate.entry
        if entry.source == DEFAULT_SOURCE:
            return True
        if old_entry.source != DEFAULT_SOURCE:
            return False
        old_source = self.spec.find_source(old_entry.file)
        is_sibling = old_entry.file.count("/") == entry.file.count("/") and (
            entry.is_named or self.is_selected(old_entry.file)
        )
        return not (old_source and (is_sibling or old_source in self.target.history.sources))

    def _find_repeated_labels(self) -> list[LoadedDelivery]:
        """Return the deliveries that share a label with the candidate but not a period.

        Adobe counts weeks from the start of the request, so without a range in the name, equal
        labels may or may not be the same week. Only the user can tell.
        """
        entry, history = self.candidate.entry, self.target.history
        labels = self.candidate.staged.row_counts.keys() - {None}
        if not labels:
            return []
        loaded_deliveries = [
            loaded
            for loaded in (
                history.list_undated() if entry.period else history.loaded_deliveries.values()
            )
            if loaded.has_rows and loaded is not self.candidate.extended
            if is_same_source(loaded, entry.source, self.spec)
        ]
        deletions = [RowDeletion.for_all_rows(loaded.entry) for loaded in loaded_deliveries]
        counts = self.target.count_rows(deletions, entry.label_column)
        repeated = []
        for loaded in loaded_deliveries:
            loaded_labels = counts.get(loaded.entry.delivery_id, Counter()).keys()
            if loaded_labels & labels:
                guards.check_repeated_labels(self.candidate, loaded.entry, set(loaded_labels))
                repeated.append(loaded)
        return repeated

    def _check_overlap(self, overlapping: list[LoadedDelivery]) -> None:
        """Raise `HeldError` if `on_overlap` is `hold`, or the source or the hour is ambiguous."""
        entry = self.candidate.entry
        other_deliveries = [loaded for loaded in overlapping if loaded is not self.original]
        other_path = (
            None if self.spec.source_from else guards.find_other_path(entry, other_deliveries)
        )
        if overlapping and self.spec.on_overlap == "hold":
            loaded_periods = [period for loaded in overlapping for period in loaded.periods]
            advice = " If it is another report suite's, set `source_from`." if other_path else ""
            raise HeldError(
                f"Delivery {entry.name} covers "
                f"{format_periods(intersect_periods(loaded_periods, entry.claim))}, which is "
                "already loaded. If it restates those rows, set `on_overlap` to replace. If it "
                f"adds to them, set it to append.{advice}"
            )
        if self.candidate.is_released:
            return
        if other_path:
            raise HeldError(
                f"Delivery {entry.name} overlaps {other_path}, whose path differs by more than "
                "dates, so it may be another report suite's. Set `source_from` to `folder` or a "
                "regular expression if it is, and to `single` if all files are one suite's."
            )
        guards.check_repeated_hour(entry, other_deliveries)

    def _apply_precedence(
        self, overlapping: list[LoadedDelivery]
    ) -> tuple[LedgerEntry, list[Period]]:
        """Return the entry, timed no earlier than what it replaces, and the periods it keeps."""
        entry = self.candidate.entry
        other_deliveries = [loaded for loaded in overlapping if loaded is not self.original]
        if self.spec.on_overlap == "fill":
            loaded_periods = [period for loaded in other_deliveries for period in loaded.periods]
            return entry, subtract_periods(entry.claim, loaded_periods)
        kept_periods, delivered_at = entry.claim, entry.delivered_at
        is_resend = bool(self.original and not self.original.is_retracted)
        for loaded in other_deliveries:
            precedence = find_precedence(self.candidate, loaded, is_resend)
            if precedence.conflict and not self.candidate.is_released:
                raise HeldError(
                    f"Delivery {entry.name} overlaps {loaded.entry.name}, and it is unclear which "
                    f"is the later delivery: {precedence.conflict}. Release it with `on_overlap` "
                    "set to replace if it is the later one, or to fill if it is the earlier one."
                )
            if not precedence.is_later:
                kept_periods = subtract_periods(kept_periods, loaded.periods)
            elif delivered_at < loaded.delivered_at:
                delivered_at = loaded.delivered_at + timedelta(microseconds=1)
        return entry.model_copy(update={"delivered_at": delivered_at}), kept_periods
