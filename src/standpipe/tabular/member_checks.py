"""Batch checks that depend on the entire file or zip member."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow.compute as pc

from standpipe.errors import AmbiguousFileError
from standpipe.tabular import archives, formats
from standpipe.tabular.batch import TOTALS_ROW_REASON, TextBatch, format_line_location
from standpipe.tabular.encoding import Utf8Evidence
from standpipe.tabular.parallel import map_in_order
from standpipe.tabular.settings import ReadSettings
from standpipe.tabular.totals.detection import INEXACT_TOTAL_REASON, TotalsRows, find_totals_rows
from standpipe.tabular.totals.labels import has_outer_label

log = logging.getLogger(__name__)


@dataclass
class MemberChecks:
    """The encoding and totals-row checks for one member.

    Each check rereads the member, but only if a batch requires it.
    """

    path: Path
    list_members: Callable[[IO[bytes], int, int], Iterator[archives.ArchiveMember]]
    member_index: int
    settings: ReadSettings
    chunk_bytes: int
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def check_batch(self, parse: Callable[[], TextBatch]) -> TextBatch:
        """Parse a batch of delimited text or of a sheet, and skip its totals rows.

        Raises:
            FileFormatError: If it has undecodable bytes because the member is not UTF-8.
            AmbiguousFileError: If other batches have totals rows that they cannot detect.
        """
        batch = parse()
        if batch.undecodable_line:
            with self._lock:
                evidence = self._utf8_evidence
            if not evidence.is_utf8:
                raise evidence.build_error(batch.member, batch.undecodable_line)
        return self._remove_totals(batch) if has_outer_label(batch.table) else batch

    def _remove_totals(self, batch: TextBatch) -> TextBatch:
        """Skip the confirmed totals rows of `batch`, and reject the ambiguous ones."""
        with self._lock:
            rows = self._totals_rows
        if rows.undetectable_line:
            raise AmbiguousFileError(
                f"The row on {format_line_location(batch.member, rows.undetectable_line)} is "
                "labelled as a total and would double the sums. Export the data again without "
                "subtotals."
            )
        lines = batch.find_lines()
        if (mask := np.isin(lines, list(rows.exact_lines))).any():
            location = format_line_location(batch.member, int(lines[mask][-1]))
            others = f", and {mask.sum() - 1:,} above it" if mask.sum() > 1 else ""
            log.warning("Skipped the totals row on %s%s.", location, others)
            batch = batch.skip_rows(mask, TOTALS_ROW_REASON)
        if not (mask := np.isin(batch.find_lines(), list(rows.ambiguous_lines))).any():
            return batch
        rejects = batch.select_rejected_rows(pc.if_else(mask, INEXACT_TOTAL_REASON, None))
        return replace(batch.filter_rows(~mask), malformed_rows=[*batch.malformed_rows, rejects])

    @cached_property
    def _utf8_evidence(self) -> Utf8Evidence:
        """The counts of valid and invalid UTF-8 characters in the entire member."""
        with self._open_member() as member:
            return Utf8Evidence.from_blocks(member.blocks)

    @cached_property
    def _totals_rows(self) -> TotalsRows:
        """The totals rows of the member, whether or not their sums include hidden rows."""
        rows = self._find_totals_rows(self.settings)
        if rows.exact_lines or not self.settings.hidden_rows:
            return rows
        # SUBTOTAL leaves hidden rows out, but SUM includes them.
        other_mode = "include" if self.settings.hidden_rows == "skip" else "skip"
        other_settings = self.settings.model_copy(update={"hidden_rows": other_mode})
        other_rows = self._find_totals_rows(other_settings)
        return other_rows if other_rows.exact_lines or other_rows.ambiguous_lines else rows

    def _find_totals_rows(self, settings: ReadSettings) -> TotalsRows:
        """Reread the entire member with `settings`, and return its totals rows."""
        with self._open_member() as member:
            part = formats.split_member(member, settings, self.chunk_bytes)
            if not part:
                return TotalsRows()
            batches = map_in_order(lambda parse: parse(), part.chunks)
            return find_totals_rows(batches, settings.decimal_mark)

    @contextmanager
    def _open_member(self) -> Iterator[archives.ArchiveMember]:
        """Open the member from its start, with a file handle separate from the reader's."""
        with self.path.open("rb") as file:
            members = self.list_members(file, self.chunk_bytes, self.settings.max_unpacked_bytes)
            yield next(islice(members, self.member_index, None))
