"""Finds the rows of a source that were appended before, so that only the others are sent.

Rows are compared as multisets: a row that was appended once and now occurs twice is sent once.
"""

from collections.abc import Iterator
from datetime import datetime
from functools import cached_property
from typing import Any

import numpy as np

from standpipe.fanout.audience import append_log
from standpipe.fanout.audience.append_comparison import AppendComparison
from standpipe.fanout.audience.append_log import AppendEntry, AppendLog, PendingAppend
from standpipe.fanout.rows.content_hashes import RowContent
from standpipe.fanout.rows.memory import hold_processing_lock
from standpipe.fanout.rows.row_errors import RowErrors
from standpipe.fanout.rows.row_sets import RowIndices, RowMask, RowSet
from standpipe.fanout.rows.spooled_rows import SpooledRows
from standpipe.fanout.sending.checkpoints import Checkpoint
from standpipe.fanout.sending.interrupted_requests import RowResults, resolve_requests
from standpipe.fanout.sending.sender import RequestSender
from standpipe.fanout.sending.transports import Transport
from standpipe.fanout.spec import FanoutSpec
from standpipe.state.records import compute_fingerprint
from standpipe.tabular.hashes import HashArray

_BATCH_ROWS = 1 << 16


class AppendOperation:
    """One source's append to one data extension. Recover checkpoints, compare, then send."""

    def __init__(self, log: AppendLog, content: RowContent, spec: FanoutSpec) -> None:
        self._log, self._content, self._spec = log, content, spec
        self._source = content.target_rows.source
        self._recovered_ids: set[str] = set()
        self.continued_entries: list[AppendEntry] = []
        """The earlier appends whose rows are not sent again."""
        self.content_hash = content.content_hash
        self.new_rows = content.target_rows.row_set
        """The rows to send."""
        self.recovered_count = 0
        """Rows that arrived in an unfinished run, which never reported them."""
        self.unchanged_count = 0
        """Rows that a finished run has appended."""
        self.unknown_rows = RowErrors()
        """Rows that an earlier run may have appended."""
        self.first_sent_at: datetime | None = None

    def recover_checkpoint(self, checkpoint: Checkpoint, transport: Transport[Any]) -> None:
        """Move the rows of any source's unfinished append into the log, and delete `checkpoint`."""
        if pending := append_log.find_pending(checkpoint):
            if not self._log.has_entry(pending.entry.id):
                results = resolve_requests(checkpoint, pending.row_counts, transport, self._spec)
                planned_hashes = append_log.read_planned_hashes(checkpoint)
                self._log.add_entry(pending.entry, planned_hashes, results)
            self._recovered_ids.add(pending.entry.id)
        if not self._spec.dry_run:
            checkpoint.delete()

    def recover_legacy_checkpoint(self, checkpoint: Checkpoint, sender: RequestSender) -> None:
        """Recover a checkpoint that has no hashes. `sender` has planned the same requests."""
        assert checkpoint.header
        pending = self._build_pending(checkpoint, sender, checkpoint.header.is_afresh)
        if not self._log.has_entry(pending.entry.id):
            results = resolve_requests(checkpoint, pending.row_counts, sender.transport, self._spec)
            self._log.add_entry(pending.entry, self._read_planned_hashes(sender), results)
        self._recovered_ids.add(pending.entry.id)
        if not self._spec.dry_run:
            checkpoint.delete()

    def compare_with_log(self) -> None:
        """Find the rows that earlier appends account for.

        Raises:
            AppendOverlapError: If it is ambiguous whether the source repeats an earlier one.
        """
        remaining = self.new_rows.to_mask()
        with hold_processing_lock():
            comparison = AppendComparison(self._log, self._select_entries(), self._content)
            self.continued_entries = continued = comparison.find_continued_entries()
            recovered = [entry for entry in continued if entry.id in self._recovered_ids]
            finished = [entry for entry in continued if entry.id not in self._recovered_ids]
            self.recovered_count = int(comparison.take_matches(recovered, True, remaining).sum())
            self.unchanged_count = int(comparison.take_matches(finished, True, remaining).sum())
            is_unknown = comparison.take_matches(continued, False, remaining)
            if not self._is_afresh():
                comparison.check_overlap(continued, remaining)
        for chunk in self._source.chunks:
            rows = chunk.first_row + np.flatnonzero(
                is_unknown[chunk.first_row : chunk.first_row + chunk.row_count]
            )
            self.unknown_rows.add_rows(
                rows, "an earlier run sent it, and Marketing Cloud did not confirm it"
            )
        self.new_rows = RowSet(remaining)
        self.first_sent_at = min((entry.sent_at for entry in continued), default=None)

    def save_pending(self, checkpoint: Checkpoint, sender: RequestSender) -> None:
        """Save the planned rows in `checkpoint`. Call it before `sender` sends."""
        if sender.plan.row_count:
            pending = self._build_pending(checkpoint, sender, self._is_afresh())
            append_log.save_pending(checkpoint, pending, self._read_planned_hashes(sender))

    def record_results(self, checkpoint: Checkpoint, sender: RequestSender) -> None:
        """Add the rows that `sender` has sent to the log. The caller then deletes `checkpoint`."""
        if not sender.plan.row_count:
            return

        def order_as_planned(row_errors: RowErrors) -> RowMask:
            flags = row_errors.to_mask(self._source.row_count)
            return np.concatenate([flags[rows] for rows in _list_planned_rows(sender)])

        is_unknown = order_as_planned(sender.unknown)
        results = RowResults(~(is_unknown | order_as_planned(sender.rejected)), is_unknown)
        entry = self._build_pending(checkpoint, sender, self._is_afresh()).entry
        self._log.add_entry(entry, self._read_planned_hashes(sender), results)

    def get_open_afresh_hashes(self) -> set[str]:
        """Return the content hashes of the runs with `afresh` that this run's success completes."""
        content_hashes = {
            entry.afresh_content for entry in self.continued_entries if entry.afresh_content
        }
        return content_hashes | {self.content_hash} if self._is_afresh() else content_hashes

    @cached_property
    def _field_samples(self) -> dict[str, list[int]]:
        return append_log.sample_fields(self._content)

    def _is_afresh(self) -> bool:
        return self._spec.afresh or any(
            entry.afresh_content == self.content_hash and self._has_same_date(entry)
            for entry in self._log.entries
        )

    def _has_same_date(self, entry: AppendEntry) -> bool:
        return self._spec.append_date in {None, entry.effective_date}

    def _select_entries(self) -> list[AppendEntry]:
        """Return the entries that count for this run: with `afresh`, those of earlier attempts.

        A rejects file that was sent after one of them counts too, unless it has another date.
        """
        entries: list[AppendEntry] = []
        is_afresh = self._is_afresh()
        for entry in self._log.entries:
            has_same_date = self._has_same_date(entry)
            is_resend = entry.is_resend and (has_same_date or not entry.append_date)
            if (has_same_date and (entry.afresh_content or not is_afresh)) or (
                entries and is_resend
            ):
                entries.append(entry)
        return entries

    def _read_planned_hashes(self, sender: RequestSender) -> Iterator[HashArray]:
        return map(self._content.read_hashes, _list_planned_rows(sender))

    def _build_pending(
        self, checkpoint: Checkpoint, sender: RequestSender, is_afresh: bool
    ) -> PendingAppend:
        assert checkpoint.header
        ancestor_ids = {
            parent_id for entry in self.continued_entries for parent_id in entry.parent_ids
        }
        entry = AppendEntry(
            id=checkpoint.directory.name,
            sent_at=checkpoint.header.started,
            source_id=compute_source_id(self._source, self._spec),
            source_row_count=len(self._content.target_rows.row_set),
            field_names=self._content.field_names,
            field_samples=self._field_samples,
            parent_ids=[
                entry.id for entry in self.continued_entries if entry.id not in ancestor_ids
            ],
            append_date=self._spec.append_date,
            is_resend=self._source.is_rejects_file,
            afresh_content=self.content_hash if is_afresh else None,
        )
        return PendingAppend(entry=entry, row_counts=list(map(len, sender.plan.batches)))


def _list_planned_rows(sender: RequestSender) -> Iterator[RowIndices]:
    """Yield row numbers in batches, in the order of the requests. The source's order may differ."""
    batch: list[RowIndices] = []
    row_count = 0
    for request in sender.plan.batches:
        batch += request.iter_row_indices()
        if (row_count := row_count + len(request)) >= _BATCH_ROWS:
            yield np.concatenate(batch)
            batch, row_count = [], 0
    if row_count:
        yield np.concatenate(batch)


def compute_source_id(source: SpooledRows, spec: FanoutSpec) -> str:
    """Return an id of this version of the source. A dated query may return rows in any order."""
    if not spec.append_date:
        return compute_fingerprint(source.digest)
    return compute_fingerprint(
        source.origin if spec.uses_warehouse else source.digest, spec.append_date
    )
