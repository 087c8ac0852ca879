"""Detect a delivery with the same rows as an earlier one, and decide whether it is a duplicate."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from standpipe.errors import BadFileError
from standpipe.ingest.archive import ArchiveError, DeliveryArchive
from standpipe.ingest.identity.row_hashes import hash_rows
from standpipe.ingest.ledger_entry import LedgerEntry
from standpipe.ingest.loading.candidate import CandidateDelivery, is_same_source
from standpipe.ingest.loading.clock_changes import find_repeated_hour
from standpipe.ingest.loading.history import LedgerHistory, LoadedDelivery
from standpipe.ingest.loading.pending import HeldError
from standpipe.ingest.loading.periods import find_range_in_name, subtract_periods
from standpipe.ingest.path_dates import compare_paths, has_dated_name, has_other_dates
from standpipe.ingest.recovery.replay import has_replacement
from standpipe.ingest.spec import IngestSpec


@dataclass(frozen=True)
class IdentityCheck:
    """Compares a candidate's content with the deliveries in the ledger."""

    candidate: CandidateDelivery
    history: LedgerHistory
    archive: DeliveryArchive
    spec: IngestSpec
    open_temp_directory: Callable[[], AbstractContextManager[Path]]

    def find_original(self) -> LoadedDelivery | None:
        """Return the earlier delivery that the candidate is a resend of.

        Equal bytes decide it at no cost. Rows are hashed only for a delivery that has the same
        source, dates and row count, which few do.
        """
        entry = self.candidate.entry
        loaded_deliveries = sorted(self._list_comparable(), key=lambda loaded: not loaded.is_intact)
        if entry.grain is None and loaded_deliveries:
            latest_snapshot = self._find_latest_snapshot()
            loaded_deliveries = [
                loaded
                for loaded in loaded_deliveries
                if self._may_be_resend(loaded, latest_snapshot)
            ]
        for loaded in loaded_deliveries:
            if entry.delivery_id == loaded.entry.delivery_id:
                return loaded
            if entry.file_hash == loaded.entry.file_hash:
                return loaded
        return next(filter(self._has_same_rows, loaded_deliveries), None)

    def is_duplicate(self, original: LoadedDelivery) -> bool:
        """Return whether the resend of `original` is a duplicate, which is not loaded.

        It is not one if it may restate periods in which `original` has been replaced since.
        """
        entry, previous_version = self.candidate.entry, self.candidate.previous_version
        if original.is_retracted or original.is_intact or not original.entry.period:
            return True
        if original is self.candidate.extended:  # it has grown by blank lines or comments only
            return True
        if self.spec.on_overlap == "append":
            return not original.is_extended or has_replacement(
                self.history, original, lambda _: True
            )
        if previous_version:
            return previous_version.delivery_id == original.entry.delivery_id
        if entry.delivered_at <= original.delivered_at:  # renamed, or copied with its time
            return True
        replacements = [
            loaded
            for loaded in self.history.find_overlapping(original.entry.period)
            if loaded is not original and is_same_source(loaded, entry.source, self.spec)
            if compare_paths(entry.file, loaded.entry.file) < 0
        ]
        later_periods = [period for loaded in replacements for period in loaded.claimed_periods]
        return not subtract_periods(
            original.entry.coverage, [*original.claimed_periods, *later_periods]
        )

    def _list_comparable(self) -> list[LoadedDelivery]:
        """Return the deliveries whose source, dates and row count allow the same rows."""
        entry = self.candidate.entry
        if entry.grain and entry.period:
            loaded_deliveries = self.history.find_overlapping(entry.period)
            # Format 1 loaded a report whose date column is `Day` as a snapshot.
            same_bytes = self.history.loaded_deliveries.get(entry.delivery_id)
            if same_bytes and same_bytes not in loaded_deliveries:
                loaded_deliveries.append(same_bytes)
        else:
            loaded_deliveries = list(self.history.loaded_deliveries.values())
        # Earlier versions counted the rows that the reader now skips, such as a totals row.
        staged = self.candidate.staged
        skipped_count = staged.report.reader.skipped_rows.total()
        return [
            loaded
            for loaded in loaded_deliveries
            if 0 <= loaded.entry.read_count - staged.read_count <= skipped_count
            if loaded.entry.grain == entry.grain or not loaded.entry.grain
            if is_same_source(loaded, entry.source, self.spec)
            if not _has_other_dates(entry, loaded.entry)
        ]

    def _find_latest_snapshot(self) -> LoadedDelivery | None:
        loaded_deliveries = [
            loaded
            for loaded in self.history.loaded_deliveries.values()
            if loaded.has_rows and loaded is not self.candidate.extended
            if is_same_source(loaded, self.candidate.entry.source, self.spec)
        ]
        return max(
            loaded_deliveries,
            key=lambda loaded: (loaded.delivered_at, loaded.revision),
            default=None,
        )

    def _may_be_resend(
        self, loaded: LoadedDelivery, latest_snapshot: LoadedDelivery | None
    ) -> bool:
        """Return False if equal rows would be a new snapshot, like the last of A, B, A."""
        entry, old_entry = self.candidate.entry, loaded.entry
        if loaded in {latest_snapshot, self.candidate.extended} or loaded.is_retracted:
            return True
        if entry.period or not old_entry.read_count:
            return True
        if previous_version := self.candidate.previous_version:
            return previous_version.delivery_id == old_entry.delivery_id
        is_renamed = (
            entry.delivered_at <= loaded.delivered_at
            and entry.first_seen_at != old_entry.first_seen_at
        )
        has_same_dates = has_dated_name(entry.file) and has_dated_name(old_entry.file)
        return is_renamed or has_same_dates or self._is_copy_of(loaded)

    def _is_copy_of(self, loaded: LoadedDelivery) -> bool:
        """Return whether the candidate has the name of `loaded`, or a name for a copy of it.

        The result is False if a later undated delivery has reused that name.
        """
        old_entry = loaded.entry
        name, old_stem = self.candidate.entry.name, old_entry.name.partition(".")[0]
        if name != old_entry.name and not (old_stem in name and "copy" in name.lower()):
            return False
        return not any(
            other.entry.name == old_entry.name and other.revision > loaded.revision
            for other in self.history.list_undated()
        )

    def _has_same_rows(self, loaded: LoadedDelivery) -> bool:
        """Compare row hashes. Raise `HeldError` if an unreadable archive risks duplicate rows."""
        entry, old_entry = self.candidate.entry, loaded.entry
        if not old_entry.read_count:
            return False
        staged = self.candidate.staged
        entry.row_hash = entry.row_hash or hash_rows(staged.report.path, staged.report.settings)
        try:
            if old_entry.read_count != staged.read_count:  # its stored hash may cover skipped rows
                return entry.row_hash == self._hash_archived_rows(old_entry)
            old_entry.row_hash = old_entry.row_hash or self._hash_archived_rows(old_entry)
        except (ArchiveError, BadFileError) as error:
            is_appended = not entry.period or self.spec.on_overlap == "append"
            if is_appended and loaded.has_rows and not self.candidate.is_released:
                raise HeldError(
                    f"Delivery {entry.name} has as many rows as {old_entry.name} and may be a "
                    "resend of it, but that file cannot be read from the archive. Release the "
                    "delivery to add its rows, or skip it."
                ) from error
        return entry.row_hash == old_entry.row_hash

    def _hash_archived_rows(self, entry: LedgerEntry) -> str:
        with self.open_temp_directory() as directory:
            path = self.archive.fetch_archived(entry, directory)
            expected_names = self.candidate.staged.report.settings.expected_names
            spec = self.spec.with_row_settings(entry.settings).with_expected_names(expected_names)
            return hash_rows(path, spec)


def _has_other_dates(new_entry: LedgerEntry, old_entry: LedgerEntry) -> bool:
    """Return whether two deliveries are for different times, regardless of their rows."""
    new_range, old_range = find_range_in_name(new_entry.name), find_range_in_name(old_entry.name)
    if new_range and old_range and new_range != old_range:
        return True
    if new_entry.grain and new_entry.period and old_entry.period:
        if not (new_range or old_range) and new_entry.period != old_entry.period:
            return True
        # Rows say which day they are for, but not which of two hours with the same label.
        return has_other_dates(new_entry.file, old_entry.file) and new_entry.coverage == [
            find_repeated_hour(new_entry)
        ]
    return not (new_range and old_range) and has_other_dates(new_entry.file, old_entry.file)
