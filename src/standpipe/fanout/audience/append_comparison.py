"""Decides which earlier appends a source continues, and refuses one whose overlap is ambiguous.

A source continues an earlier source if it has all rows that were appended from it, and those are
too many for a coincidence. Rows are compared as multisets, on the fields of the earlier append.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter

import numpy as np

from standpipe.errors import UnsafeSourceError
from standpipe.fanout.audience import append_log
from standpipe.fanout.audience.append_log import AppendEntry, AppendLog
from standpipe.fanout.rows.content_hashes import RowContent
from standpipe.fanout.rows.hash_index import HashedRows, HashIndex
from standpipe.fanout.rows.row_sets import RowMask, RowSet
from standpipe.runtime.durations import format_timestamp
from standpipe.runtime.formatting import format_count

_SIGNIFICANT_ROW_COUNT = 10
# An older entry's file is not read if its samples rule out this many of the source's rows.
_DECISIVE_SAMPLE_COUNT = 6
# An entry's samples cannot reveal a short excerpt, so the files of the latest entries are read.
_RECENT_ENTRY_COUNT = 30


class AppendOverlapError(UnsafeSourceError):
    """The source may repeat rows of an earlier append, or may have new rows that equal them."""

    def __init__(self, finding: str) -> None:
        self.finding = f"{finding} Nothing was sent, because rows could arrive twice."
        super().__init__(
            f"{self.finding} Send only the new rows, or set `afresh` to append all of them."
        )


class AppendComparison:
    """Compares one source with `entries`, which are in the order of the log."""

    def __init__(self, log: AppendLog, entries: Sequence[AppendEntry], content: RowContent) -> None:
        self._log, self._content = log, content
        self._entries = {entry.id: entry for entry in entries}
        self._source, self._rows = content.target_rows.source, content.target_rows.row_set
        self._projections = {tuple(content.field_names): content}
        self._candidates = self._list_with_ancestors(self._find_sampled_entries())
        self._row_counts: dict[str, int] = {}
        """For each candidate, how many rows it has appended."""

    def find_continued_entries(self) -> list[AppendEntry]:
        """Return the entries whose rows must not be sent again."""
        contained: dict[str, AppendEntry] = {}
        for entry in self._candidates:
            mask = self._rows.to_mask() & ~self._project_content(entry).has_other_values
            shared_count, self._row_counts[entry.id] = self._count_shared_rows(entry, mask)
            has_parents = all(parent.id in contained for parent in self._list_parents(entry))
            missing_count = self._row_counts[entry.id] - shared_count
            if (
                has_parents
                and shared_count
                and missing_count <= self._count_newly_skipped_rows(entry)
            ):
                contained[entry.id] = entry
        continued = self._list_with_ancestors(
            entry
            for entry in contained.values()
            if self._row_counts[entry.id] >= _SIGNIFICANT_ROW_COUNT
            or 2 * entry.source_row_count > len(self._rows)
        )
        continued_ids = {entry.id for entry in continued}
        # Short appends count together, against the rows that the others leave.
        short_entries = [entry for entry in contained.values() if entry.id not in continued_ids]
        if _is_significant(
            self._sum_rows(short_entries), len(self._rows) - self._sum_rows(continued)
        ):
            return list(contained.values())
        resends = [entry for entry in short_entries if entry.is_resend and continued]
        return self._list_with_ancestors([*continued, *resends])

    def take_matches(
        self, entries: Sequence[AppendEntry], is_confirmed: bool, remaining: RowMask
    ) -> RowMask:
        """Return the rows of `remaining` that pair with the entries' rows, and clear them there."""
        before = remaining.copy()
        for content, group in groupby(entries, self._project_content):
            index = HashIndex(self._read_entry_hashes(group, is_confirmed))
            remaining &= ~content.hash_index.find_paired_with(
                index, remaining & ~content.has_other_values
            )
        return before & ~remaining

    def check_overlap(self, continued: Sequence[AppendEntry], remaining: RowMask) -> None:
        """Check the rows in `remaining` against each whole source that is not continued.

        Raises:
            AppendOverlapError: If they may come from an edited copy or an excerpt of one.
        """
        continued_ids = {entry.id for entry in continued}
        other_entries = [entry for entry in self._candidates if entry.id not in continued_ids]
        shared_counts = {
            entry.id: self._count_shared_rows(entry, remaining)[0] for entry in other_entries
        }
        for entry in reversed(other_entries):
            lineage = self._list_with_ancestors([entry])
            if not any(shared_counts.get(ancestor.id) for ancestor in lineage):
                continue
            row_count = self._sum_rows(lineage)
            shared_count = sum(
                shared_counts.get(ancestor.id, self._row_counts[ancestor.id])
                for ancestor in lineage
            )
            if (
                shared_count == row_count
                or 2 * shared_count > len(self._rows)
                or (
                    shared_count >= _SIGNIFICANT_ROW_COUNT
                    and 2 * shared_count >= min(row_count, len(self._rows))
                )
            ):
                raise AppendOverlapError(
                    f"The source has {shared_count:,} of the {format_count(row_count, 'row')} that "
                    f"were appended by {format_timestamp(entry.sent_at)}, and is not clearly a "
                    "rerun or an extension of that source."
                )
        self._check_removed_fields(RowSet(remaining))

    def _count_newly_skipped_rows(self, entry: AppendEntry) -> int:
        """Return how many rows `entry` may have appended that the reader skips in this source.

        Earlier versions sent totals rows, repeated headers and hidden rows as data.
        """
        difference = entry.source_row_count - len(self._rows)
        return difference if 0 < difference <= sum(self._source.skipped_rows.values()) else 0

    def _check_removed_fields(self, new_rows: RowSet) -> None:
        """Refuse what may be an earlier source without one of its columns: no row hash can match.

        Such a source has one of that entry's sampled values in each remaining field.
        """
        entries = [
            entry for entry in self._entries.values() if self._project_content(entry).missing_names
        ]
        entries.sort(key=attrgetter("field_names"))
        for content, group in groupby(entries, self._project_content):
            if entry := _find_by_field_samples(list(group), content, new_rows):
                raise AppendOverlapError(
                    f"The source shares values with the one that was appended at "
                    f"{format_timestamp(entry.sent_at)}, but has no column for "
                    f"{', '.join(content.missing_names)}, so their rows cannot be compared."
                )

    def _find_sampled_entries(self) -> Iterator[AppendEntry]:
        """Yield the entries that have a sampled row in the source, or one of its sampled rows."""
        entries = list(self._entries.values())
        recent_ids = {entry.id for entry in entries[-_RECENT_ENTRY_COUNT:]}
        for field_names in {tuple(entry.field_names) for entry in entries}:
            group = [entry for entry in entries if tuple(entry.field_names) == field_names]
            samples = np.array([sample for entry in group for sample in entry.samples], np.int64)
            is_present = np.zeros(len(samples), np.bool_)
            source_samples: list[int] = []
            for row_hashes in self._project_content(group[0]).read_all_hashes():
                is_present |= np.isin(samples, append_log.get_prefixes(row_hashes))
                source_samples = append_log.update_samples(source_samples, row_hashes)
            present = set(samples[is_present].tolist())
            for entry in group:
                # An entry that is much longer than the source has sampled none of its rows.
                is_decided = entry.id not in recent_ids and all(
                    map(entry.would_sample, source_samples[:_DECISIVE_SAMPLE_COUNT])
                )
                if present.intersection(entry.samples) or (
                    not is_decided and self._has_any_prefix(entry, source_samples)
                ):
                    yield entry

    def _has_any_prefix(self, entry: AppendEntry, prefixes: list[int]) -> bool:
        return any(
            np.isin(append_log.get_prefixes(batch.hashes), prefixes).any()
            for batch in self._read_entry_hashes([entry], True, False)
        )

    def _project_content(self, entry: AppendEntry) -> RowContent:
        """Return the source's hashes over the fields that `entry` has sent."""
        if (key := tuple(entry.field_names)) not in self._projections:
            self._projections[key] = self._content.project_fields(entry.field_names)
        return self._projections[key]

    def _list_parents(self, entry: AppendEntry) -> list[AppendEntry]:
        if self._source.is_rejects_file:  # it never has the other rows of its source
            return []
        return [
            self._entries[parent_id] for parent_id in entry.parent_ids if parent_id in self._entries
        ]

    def _list_with_ancestors(self, entries: Iterable[AppendEntry]) -> list[AppendEntry]:
        """Return the entries that make up the whole sources of `entries`, oldest first."""
        ids = {entry.id for entry in entries}
        for entry in reversed(self._entries.values()):
            if entry.id in ids:
                ids.update(parent.id for parent in self._list_parents(entry))
        return [entry for entry in self._entries.values() if entry.id in ids]

    def _sum_rows(self, entries: Iterable[AppendEntry]) -> int:
        return sum(self._row_counts[entry.id] for entry in entries)

    def _read_entry_hashes(
        self, entries: Iterable[AppendEntry], *states: bool
    ) -> Iterator[HashedRows]:
        """Yield the hashes of the rows whose `is_confirmed` is among `states`."""
        for entry in entries:
            for row_hashes, is_confirmed in append_log.read_hashes(self._log.open_rows(entry)):
                mask = np.isin(is_confirmed, states)
                # Sending a file of unknown rows is the user's statement that they did not arrive.
                if self._source.is_rejects_file and not entry.is_resend:
                    mask &= is_confirmed
                yield HashedRows(np.zeros(np.count_nonzero(mask), np.int64), row_hashes[mask])

    def _count_shared_rows(self, entry: AppendEntry, mask: RowMask) -> tuple[int, int]:
        """Return how many of the entry's rows are among those in `mask`, and how many it has."""
        index = HashIndex(self._read_entry_hashes([entry], True, False))
        return int(
            self._project_content(entry).hash_index.find_paired_with(index, mask).sum()
        ), len(index)


def _find_by_field_samples(
    entries: list[AppendEntry], content: RowContent, rows: RowSet
) -> AppendEntry | None:
    """Return the latest entry that shares a sampled value with `rows` in each common field."""
    present: set[tuple[str, int]] = set()
    for name, value_hashes in content.hash_values(rows):
        samples = [sample for entry in entries for sample in entry.field_samples.get(name, ())]
        prefixes = append_log.get_prefixes(value_hashes)
        present.update((name, prefix) for prefix in prefixes[np.isin(prefixes, samples)].tolist())
    for entry in reversed(entries):
        is_shared = [
            any((name, sample) in present for sample in samples)
            for name, samples in entry.field_samples.items()
            if name not in content.missing_names
        ]
        if is_shared and all(is_shared):
            return entry
    return None


def _is_significant(shared_count: int, row_count: int) -> bool:
    return shared_count >= _SIGNIFICANT_ROW_COUNT or 2 * shared_count > row_count
