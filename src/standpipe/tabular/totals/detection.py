"""Recognizes labelled rows whose numbers equal the sums of other rows."""

import re
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from standpipe.tabular import numbers
from standpipe.tabular.batch import TextBatch
from standpipe.tabular.text import to_contiguous_array
from standpipe.tabular.totals.labels import (
    Label,
    LabelKind,
    has_outer_label,
    iterate_labels,
    read_cells,
)

INEXACT_TOTAL_REASON: Final = "the row is labelled as a total, but its numbers do not confirm that"

_PLAIN_LABEL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)
# The totals row of such a column may hold a mean or a distinct count.
_NON_ADDITIVE = re.compile(
    r"%|/|(?<![a-z])(avg|average|mean|median|rate|ratio|per|percent|ctr|cp[acm]|unique|visitors)"
    r"(?![a-z])",
    re.IGNORECASE,
)
# Arrow is slow to find the few values that it cannot cast, so dates and words are left out first.
_NUMBER = r"^[^\pL\d]*\d[^\pL/:-]*([eE][-+]?\d+|-)?$"
# How many subtotals a subtotal of the next level may span.
_MAX_GROUP_COUNT = 100
# A single total within a file is certain if it sums this many rows.
_CONCLUSIVE_ROW_COUNT = 5

type _Sums = np.typing.NDArray[np.float64]
"""By column and decimal mark. An additional last column counts the rows."""


@dataclass
class TotalsRows:
    """The lines of a file's totals rows."""

    exact_lines: set[int] = field(default_factory=set)
    """The rows whose numbers confirm that they are totals."""
    ambiguous_lines: set[int] = field(default_factory=set)
    """The rows that may be totals or data."""
    undetectable_line: int | None = None
    """The first exact or ambiguous line in a batch for which `has_outer_label` is false."""


def find_totals_rows(batches: Iterable[TextBatch], decimal_mark: str | None) -> TotalsRows:
    """Return the totals rows of a file. Reads all of `batches`."""
    marks = [decimal_mark] if decimal_mark else ["point", "comma"]
    scanner, undetectable_lines = _TotalsScanner(), set()
    for batch in batches:
        for rejects in batch.malformed_rows:
            scanner.add_rows(_parse_numbers(rejects.rows, marks), is_in_order=False)
        table, lines, offset = batch.table, batch.find_lines(), 0
        values, is_detectable = _parse_numbers(table, marks), has_outer_label(table)
        for label in iterate_labels(table):
            index, line = label.row_index, int(lines[label.row_index])
            scanner.add_rows(values[offset:index])
            cells = read_cells(table, index)
            scanner.add_labelled_row(
                _LabelledRow(line, label, table.column_names, cells, values[index].copy())
            )
            offset = index + 1
            if not is_detectable:
                undetectable_lines.add(line)
        scanner.add_rows(values[offset:])
    rows = scanner.build_result()
    undetectable_lines &= rows.exact_lines | rows.ambiguous_lines
    rows.undetectable_line = min(undetectable_lines, default=None)
    return rows


class _Match(Enum):
    """Whether none, some or all of a row's additive numbers equal the sums of a group."""

    NONE = auto()
    PARTIAL = auto()
    EXACT = auto()


@dataclass(frozen=True)
class _LabelledRow:
    """A row that has a label, with its text cells and parsed numbers."""

    line: int
    label: Label
    column_names: list[str]
    cells: list[str]
    values: _Sums
    """NaN where a cell is not a number."""

    @property
    def sums(self) -> _Sums:
        """The row's contribution to the running sums: `values` with 0 for NaN."""
        return np.nan_to_num(self.values)

    @property
    def is_explicit(self) -> bool:
        """Whether its label is rarely a data value."""
        return self.label.kind in {LabelKind.TOTAL, LabelKind.SUBTOTAL}

    def compare_sums(self, sums: _Sums, allows_zeros: bool = False) -> _Match:
        """Compare the numbers after the label with the `sums` of a group of rows.

        Zeros equal their sums by chance, so they are evidence only if `allows_zeros`.
        """
        row_count, label_index = _count_rows(sums), self.label.column_index
        # A column without numbers may be counted instead.
        sums = np.where(sums.any(axis=1, keepdims=True) | (self.values == 0), sums, row_count)
        differences = np.abs(sums - self.values) - 1e-12 * np.abs(self.values)
        has_match = has_mismatch = False
        for index, name in enumerate(self.column_names):
            if index < label_index or np.isnan(self.values[index]).all():  # such as a year or an id
                continue
            if (differences[index] < _get_tolerance(self.cells[index], row_count)).any():
                has_match |= allows_zeros or bool(self.sums[index].any())
            else:
                has_mismatch |= not _NON_ADDITIVE.search(name)
        if not has_match:
            return _Match.NONE
        return _Match.PARTIAL if has_mismatch else _Match.EXACT


class _TotalsScanner:
    """Takes a file's rows in order, and keeps the running sums of those that seem to be data.

    A row may equal a sum by chance, so a match counts only if the file as a whole confirms it.
    """

    def __init__(self) -> None:
        self._sums: _Sums = np.zeros(1)
        self._matched_sums: _Sums = np.zeros(1)
        """The sums of the matched rows, which `_sums` excludes."""
        self._group_starts = deque[_Sums](maxlen=_MAX_GROUP_COUNT)
        """The running sums at the latest labels."""
        self._matches: dict[int, bool] = {}
        """The lines that equal a group's sums, and whether each has an explicit label."""
        self._unmatched_lines: set[int] = set()
        """The other lines that have an explicit label."""
        self._has_conclusive_match = False
        self._pending_row: _LabelledRow | None = None
        """The latest unmatched row, which may sum the rows below it."""
        self._last_row: _LabelledRow | None = None
        """The latest labelled row, if only statistics and rows without numbers follow it."""
        self._statistics: list[_LabelledRow] = []
        """The latest consecutive rows that are labelled as a statistic, such as `Average`."""
        self._statistic_lines: set[int] = set()

    def add_rows(self, values: _Sums, is_in_order: bool = True) -> None:
        """Add rows without a label. `is_in_order` is False for malformed rows."""
        self._sums = self._sums + np.nansum(values, axis=0)
        if is_in_order and not np.isnan(values[:, :-1]).all():
            self._last_row, self._statistics = None, []

    def add_labelled_row(self, row: _LabelledRow) -> None:
        """Add a row that has a label."""
        if row.label.kind is LabelKind.STATISTIC:
            self._sums = self._sums + row.sums
            self._statistics.append(row)
            return
        self._match_pending_row()
        if row.label.kind is not LabelKind.NAME_LIKE and self._match_rows_above(row):
            self._matched_sums = self._matched_sums + row.sums
        else:
            self._sums = self._sums + row.sums
            if row.is_explicit:
                self._unmatched_lines.add(row.line)
                self._pending_row = row
        if row.is_explicit or row.line in self._matches:
            self._group_starts.append(self._sums)
        self._last_row, self._statistics = row, []

    def build_result(self) -> TotalsRows:
        """Return the matches that the file confirms. Call it after the last row."""
        self._match_pending_row()
        last_row, matches, result = self._last_row, self._matches, TotalsRows()
        if len(self._unmatched_lines) < len(matches):  # otherwise, the label is a data value
            ends_with_total = last_row and matches.get(last_row.line)
            if ends_with_total or len(matches) > 1 or self._has_conclusive_match:
                result = TotalsRows({*matches, *self._statistic_lines}, self._unmatched_lines)
            else:
                result.ambiguous_lines = {line for line in matches if matches[line]}
        if last_row and last_row.line not in result.exact_lines:
            self._classify_last_row(last_row, result)
        if last_row and last_row.line in result.exact_lines:
            result.exact_lines.update(row.line for row in self._statistics)
        return result

    def _classify_last_row(self, row: _LabelledRow, result: TotalsRows) -> None:
        """Compare `row` with all rows above it. At the end of a file, less evidence is needed."""
        if row.label.kind is LabelKind.GROUP_TOTAL:
            return
        sums = self._sums - row.sums - sum(statistic.sums for statistic in self._statistics)
        label = "".join(row.cells[: row.label.column_index + 1])
        match = row.compare_sums(
            sums if result.exact_lines else sums + self._matched_sums,
            allows_zeros=bool(_PLAIN_LABEL.fullmatch(label)),
        )
        if match is _Match.EXACT:
            result.ambiguous_lines.discard(row.line)
            result.exact_lines.add(row.line)
        elif match is _Match.PARTIAL:
            result.ambiguous_lines.add(row.line)

    def _match_rows_above(self, row: _LabelledRow) -> bool:
        """Return whether `row` sums the rows since the start of the file or since another label.

        Statistics directly above it are not data if it leaves them out.
        """
        starts = [*reversed(self._group_starts), np.zeros(1)]
        exclusions: list[list[_LabelledRow]] = [[]]
        if self._statistics:
            exclusions.append(self._statistics)
        for statistics in exclusions:
            sums = self._sums - sum(statistic.sums for statistic in statistics)
            if any(self._match_group(row, sums - start) for start in starts):
                self._sums = sums
                self._statistic_lines.update(statistic.line for statistic in statistics)
                return True
        return False

    def _match_pending_row(self) -> None:
        """Record `_pending_row` as a match if it sums the rows below it, and clear it."""
        row, self._pending_row = self._pending_row, None
        if row and self._match_group(row, self._sums - self._group_starts[-1]):
            self._unmatched_lines.remove(row.line)

    def _match_group(self, row: _LabelledRow, sums: _Sums) -> bool:
        """Record `row` as a match if it equals `sums`. The first match needs more evidence."""
        is_first, row_count = not self._matches, _count_rows(sums)
        min_row_count = 2 if is_first and row.label.kind is LabelKind.TOTAL else 1
        if row_count < min_row_count or row.compare_sums(sums, not is_first) is not _Match.EXACT:
            return False
        self._matches[row.line] = row.is_explicit
        self._has_conclusive_match |= row.is_explicit and row_count >= _CONCLUSIVE_ROW_COUNT
        return True


def _count_rows(sums: _Sums) -> int:
    """Return the number of rows that were added into `sums`."""
    return int(sums[-1, 0])


def _parse_numbers(table: pa.Table, marks: list[str]) -> _Sums:
    """Return each row's numbers under each decimal mark, with NaN for other cells."""
    values = np.ones((len(table), table.num_columns + 1, len(marks)))
    for column_index, column in enumerate(table.columns):
        text = to_contiguous_array(column)
        text = pc.if_else(pc.match_substring_regex(text, _NUMBER), text, None)
        for mark_index, mark in enumerate(marks):
            floats = numbers.parse_floats(text, numbers.NumberNotation(mark))
            values[:, column_index, mark_index] = floats.to_numpy(zero_copy_only=False)
    return values


def _get_tolerance(total: str, row_count: int) -> float:
    """Return half a unit of the last digit of `total`, for each row if it has rounded decimals."""
    fraction = re.search(r"[.,](\d+)\D*$", total)
    return 0.5 * row_count / 10.0 ** min(len(fraction[1]), 15) if fraction else 0.5
