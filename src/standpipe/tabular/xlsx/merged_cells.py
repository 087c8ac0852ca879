"""Detects cells that are merged across rows, of which only the top one holds the value.

A merged segment name applies to each of its rows, but a merged total to all of them together. The
two cannot be distinguished, so such a sheet is rejected.
"""

import re
from collections.abc import Iterator

import numpy as np

from standpipe.errors import AmbiguousFileError
from standpipe.tabular.xlsx.sheet import MAX_SHEET_ROWS, SheetCells, parse_column_letters

_MERGE_TAG = re.compile(
    rb"""<(?:[\w.-]+:)?mergeCell\s+ref\s*=\s*["']([A-Z]{1,3})(\d{1,7}):[A-Z]+(\d{1,7})["']"""
)
_MAX_TAG_BYTES = 200


class MergedCells:
    """The vertical merges of one sheet.

    A sheet lists its merges after its rows, so each row's width is recorded while it is read.
    """

    def __init__(self) -> None:
        self._last_row = 0
        # Indexed by row (a merge's top row). Zeros use no memory until they are written.
        self._row_widths, self._left_columns = np.zeros((2, MAX_SHEET_ROWS + 1), np.int16)
        self._bottom_rows = np.zeros(MAX_SHEET_ROWS + 1, np.int32)

    def record_row_widths(self, cell_batches: Iterator[SheetCells]) -> Iterator[SheetCells]:
        """Yield `cell_batches`, and record the last non-empty column of each row."""
        for cells in cell_batches:
            ends = np.flatnonzero(np.diff(cells.rows, append=0))
            self._row_widths[cells.rows[ends]], self._last_row = cells.columns[ends], cells.rows[-1]
            yield cells

    def read_merge_ranges(self, blocks: Iterator[bytes]) -> None:
        """Record the vertical merges in `blocks`, the XML that follows the rows."""
        text = b""
        for block in blocks:
            text = text[-_MAX_TAG_BYTES:] + block
            for letters, top_digits, bottom_digits in _MERGE_TAG.findall(text):
                if (top := int(top_digits)) < (bottom := int(bottom_digits)):
                    left = parse_column_letters(letters.decode())
                    self._left_columns[top] = min(int(self._left_columns[top]) or left, left)
                    self._bottom_rows[top] = max(int(self._bottom_rows[top]), bottom)

    def check_below_header(self, csv_head: bytes, header_line: int) -> None:
        """Raise `AmbiguousFileError` if a merge may hold a value and extends into a data row."""
        preamble = b"".join(csv_head.splitlines(keepends=True)[: header_line - 1])
        # A title may have line breaks inside its quotes.
        header_row = 1 + re.sub(rb'"[^"]*"', b"", preamble).count(b"\n")
        rows = slice(self._last_row + 1)
        tops = np.flatnonzero(self._bottom_rows[rows])
        bottoms = np.minimum(self._bottom_rows[tops], self._last_row)
        filled_row_counts = np.cumsum(self._row_widths[rows] > 0, dtype=np.int32)
        has_rows = filled_row_counts[bottoms] > filled_row_counts[np.maximum(tops, header_row)]
        invalid_tops = tops[has_rows & (self._left_columns[tops] <= self._row_widths[tops])]
        if len(invalid_tops):
            raise AmbiguousFileError(
                f"Cells are merged across the rows {invalid_tops[0]} to "
                f"{self._bottom_rows[invalid_tops[0]]}, so only the first has their value. "
                "Unmerge the table's cells and fill each row. In pandas, "
                "save with `merge_cells=False`."
            )
