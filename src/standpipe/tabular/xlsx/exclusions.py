"""The rows of a sheet that may not be data: hidden rows, and the totals rows of Excel tables.

They stay in the sheet's CSV and are removed from its batches. So the header and the line numbers
are the same whatever `hidden_rows` is, and no gap makes a header look like a title.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Final
from xml.etree.ElementTree import Element

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from standpipe.errors import AmbiguousFileError
from standpipe.tabular.batch import TOTALS_ROW_REASON, TablePart, TextBatch
from standpipe.tabular.text import contains_any_byte, get_value_bytes
from standpipe.tabular.xlsx.sheet import MAX_SHEET_ROWS, SheetCells, parse_column_letters
from standpipe.tabular.xlsx.xml_parsing import (
    TAG_CONTENT,
    build_corrupt_workbook_error,
    parse_index,
)

HIDDEN_REASON: Final = "hidden row"
# Filters and collapsed groups set `hidden` too.
_HIDDEN_ROW = (
    rf"""^{TAG_CONTENT}"""
    r"""\s(?:hidden\s*=\s*["']\s*(?:1|true)|ht\s*=\s*["']\s*(?:0+\.?0*|\.0+))\s*["']"""
)
_SMALL_HEIGHT = re.compile(rb"""ht\s*=\s*["'][\s0.]""")
_RANGE = re.compile(r"\$?([A-Z]{1,3})\$?\d{1,7}:\$?([A-Z]{1,3})\$?(\d{1,7})")


class ExcludedRows:
    """Collects the excluded rows of one sheet while it is read, and then applies `hidden_rows`."""

    def __init__(self, hidden_rows: str | None) -> None:
        self._hidden_rows_mode = hidden_rows
        self._totals_columns: dict[int, list[range]] = {}
        # Zeros use no memory until they are written.
        self._is_hidden = np.zeros(MAX_SHEET_ROWS + 1, np.bool_)
        self._has_hidden_rows = False
        self._hidden_rows_and_lines = [np.zeros((2, 0), np.int64)]
        """The row numbers and the CSV lines of the hidden rows that have a value."""
        self._totals_lines: list[int] = []

    def add_tables(self, tables: Iterable[Element]) -> None:
        """Record the totals row of each Excel table that declares one."""
        for table in tables:
            if parse_index(table.get("totalsRowCount", "0")):
                if not (match := _RANGE.fullmatch(table.get("ref", "").upper())):
                    raise build_corrupt_workbook_error()
                columns = range(parse_column_letters(match[1]), parse_column_letters(match[2]) + 1)
                self._totals_columns.setdefault(int(match[3]), []).append(columns)

    def mark_rows(self, row_tags: pa.Array, row_numbers: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Record the hidden rows, and return a mask of the rows whose values are not used."""
        mask = np.isin(row_numbers, list(self._totals_columns))
        if self._hidden_rows_mode == "include" or not _may_hide_rows(row_tags):
            return mask
        is_hidden = np.asarray(pc.match_substring_regex(row_tags, _HIDDEN_ROW)) & ~mask
        if is_hidden.any():
            self._is_hidden[row_numbers[is_hidden]] = self._has_hidden_rows = True
        excluded: NDArray[np.bool_] = mask | is_hidden
        return excluded

    def record_lines(self, cell_batches: Iterator[SheetCells]) -> Iterator[SheetCells]:
        """Yield `cell_batches`, and record the CSV line on which each excluded row starts."""
        earlier_break_count = 0
        for cells in cell_batches:
            break_counts = _count_line_breaks(cells.texts)
            if self._has_hidden_rows or self._totals_columns:
                starts = np.flatnonzero(np.diff(cells.rows, prepend=0))
                rows = cells.rows[starts]
                offsets = (np.cumsum(break_counts) - break_counts)[starts] + earlier_break_count
                self._hidden_rows_and_lines.append(
                    np.stack([rows, rows + offsets])[:, self._is_hidden[rows]]
                )
                for row_index in np.flatnonzero(np.isin(rows, list(self._totals_columns))):
                    self._check_totals_row(int(rows[row_index]), cells)
                    self._totals_lines.append(rows[row_index] + offsets[row_index])
            earlier_break_count += int(break_counts.sum())
            yield cells

    def filter_part(self, part: TablePart) -> TablePart:
        """Return `part` without the excluded rows below its header.

        Raises `AmbiguousFileError` if some of them are hidden and `hidden_rows` is not set.
        """
        rows, lines = np.concatenate(self._hidden_rows_and_lines, axis=1)
        is_in_table = lines > (part.header_line or 0)
        if (row_count := int(is_in_table.sum())) and not self._hidden_rows_mode:
            first_row = rows[is_in_table][0]
            subject = (
                f"Row {first_row} of the sheet is"
                if row_count == 1
                else f"{row_count:,} rows of the sheet, the first being row {first_row}, are"
            )
            raise AmbiguousFileError(
                f"{subject} hidden or filtered out. Set `hidden_rows` to skip to read only the "
                "visible rows, or to include to read all rows."
            )
        if not (row_count or self._totals_lines):
            return part
        lines_by_reason = {HIDDEN_REASON: lines, TOTALS_ROW_REASON: np.array(self._totals_lines)}
        chunks = (partial(_skip_lines, parse, lines_by_reason) for parse in part.chunks)
        return replace(part, chunks=chunks)

    def _check_totals_row(self, row: int, cells: SheetCells) -> None:
        for column in cells.columns[cells.rows == row].tolist():
            if not any(column in columns for columns in self._totals_columns[row]):
                raise AmbiguousFileError(
                    f"Row {row} is the totals row of an Excel table, but also has a value beside "
                    "that table. Turn off the table's Total Row, or move the value."
                )


def _may_hide_rows(row_tags: pa.Array) -> bool:
    """Return False for most sheets, several times as fast as `_HIDDEN_ROW` would."""
    markup = get_value_bytes(row_tags).tobytes()
    return b"hidden" in markup or bool(_SMALL_HEIGHT.search(markup))


def _count_line_breaks(texts: pa.DictionaryArray) -> NDArray[np.int32]:
    if not contains_any_byte(texts.dictionary, b"\r\n").true_count:
        return np.zeros(len(texts), np.int32)
    return np.asarray(pc.count_substring_regex(texts.dictionary, r"\r\n?|\n").take(texts.indices))


def _skip_lines(
    parse: Callable[[], TextBatch], lines_by_reason: dict[str, NDArray[np.int64]]
) -> TextBatch:
    batch = parse()
    for reason, lines in lines_by_reason.items():
        batch = batch.skip_rows(np.isin(batch.find_lines(), lines), reason)
    return batch
