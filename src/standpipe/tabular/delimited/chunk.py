"""Parses one chunk of delimited text into a batch."""

import codecs
import csv
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv as arrow_csv

from standpipe.errors import AmbiguousFileError, FileFormatError
from standpipe.tabular import text
from standpipe.tabular.batch import RejectedRows, TextBatch, format_line_location
from standpipe.tabular.delimited import quotes
from standpipe.tabular.delimited.layout import DelimitedLayout
from standpipe.tabular.delimited.repeated_headers import skip_repeated_headers
from standpipe.tabular.encoding import find_undecodable_lines

type _LineNumbers = NDArray[np.int64]

_UNDECODABLE_REASON = "the row has bytes that are not UTF-8, such as a character that was cut off"


@dataclass(frozen=True)
class DelimitedChunk:
    """Complete rows of delimited text, ending in a line break."""

    data: memoryview
    first_line: int
    line_count: int
    layout: DelimitedLayout
    member: str | None
    is_sheet: bool

    def parse_batch(self) -> TextBatch:
        """Parse the chunk, setting malformed rows apart and skipping blank and header rows."""
        chunk, undecodable_lines = self, []
        if not self._is_utf8():
            data = bytes(self.data)
            undecodable_lines = [self.first_line + index for index in find_undecodable_lines(data)]
            chunk = replace(self, data=memoryview(data.decode(errors="replace").encode()))
        if self.layout.header.is_spaced:
            chunk = chunk._strip_spaces()
        batch = skip_repeated_headers(
            chunk._parse_rows(undecodable_lines), self.layout.header.cells
        )
        return replace(batch, undecodable_line=min(undecodable_lines, default=None))

    def _strip_spaces(self) -> DelimitedChunk:
        """Return the chunk without the spaces after each unquoted delimiter."""
        delimiter_pattern = re.escape(self.layout.delimiter.encode())
        cell_start = rb'(?:(%b) *|(?<![^\r\n]))("(?:[^"]++|"")*+")?' % delimiter_pattern
        return replace(self, data=memoryview(re.sub(cell_start, rb"\1\2", bytes(self.data))))

    def _parse_rows(self, undecodable_lines: list[int]) -> TextBatch:
        self._check_quotes()
        records, ragged_rows = self._read_records()
        is_multiline = len(records) + len(ragged_rows) != self.line_count and not self.is_sheet
        if is_multiline and (ragged_rows or any(map(self._may_hold_rows, records.columns))):
            self._check_multiline_values()
        find_lines = cache(lambda: self._find_lines(len(records), ragged_rows))
        batch = TextBatch(records, lambda: find_lines()[0], self.member, self.layout.delimiter)
        if ragged_rows:
            batch = self._add_ragged_rows(batch, ragged_rows, find_lines()[1])
        if undecodable_lines:
            starts = np.sort(np.concatenate(find_lines()))
            bad_starts = starts[np.searchsorted(starts, undecodable_lines, "right") - 1]
            batch = self._reject_rows(
                batch, np.isin(batch.find_lines(), bad_starts), _UNDECODABLE_REASON
            )
        batch = self._reject_surplus_cells(batch)
        self._check_unnamed_columns(batch.table, batch.find_lines)
        batch = replace(batch, table=self._select_named_columns(batch.table))
        if not all(column.null_count for column in batch.table.columns):
            return batch
        is_filled = reduce(pc.or_, (column.is_valid() for column in batch.table.columns))
        return batch if pc.all(is_filled).as_py() else batch.filter_rows(is_filled.to_numpy())

    def _read_records(self) -> tuple[pa.Table, list[arrow_csv.InvalidRow]]:
        """Return the regular rows, and the ragged rows, which have a different cell count.

        Empty lines are kept as empty rows, so that every line is accounted for.
        """
        ragged_rows: list[arrow_csv.InvalidRow] = []

        def collect_row(row: arrow_csv.InvalidRow) -> str:
            ragged_rows.append(row)
            return "skip"

        names = [str(index) for index in range(len(self.layout.names))]
        # Arrow would drop a byte order mark that starts a value at the start of a chunk.
        data = codecs.BOM_UTF8 + self.data if bytes(self.data[:3]) == codecs.BOM_UTF8 else self.data
        records = arrow_csv.read_csv(
            pa.py_buffer(data),
            arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            arrow_csv.ParseOptions(
                delimiter=self.layout.delimiter,
                ignore_empty_lines=False,
                invalid_row_handler=collect_row,
            ),
            arrow_csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
        return records, ragged_rows

    def _find_lines(
        self, row_count: int, ragged_rows: list[arrow_csv.InvalidRow]
    ) -> tuple[_LineNumbers, _LineNumbers]:
        """Return the first line of each regular row, and of each ragged row."""
        is_regular = np.ones(row_count + len(ragged_rows), np.bool_)
        is_regular[[row.number - 1 for row in ragged_rows]] = False
        lines = self.first_line + np.arange(len(is_regular))
        if len(is_regular) != self.line_count:
            data = np.frombuffer(self.data, np.uint8)
            starts = quotes.find_row_ends(data, self.layout.delimiter)[:-1]
            lines[1:] = self.first_line + np.searchsorted(
                quotes.find_line_ends(data), starts, "right"
            )
        return lines[is_regular], lines[~is_regular]

    def _select_named_columns(self, records: pa.Table) -> pa.Table:
        names = self.layout.names
        indices = [index for index, name in enumerate(names) if name]
        return records.select(indices).rename_columns([names[index] for index in indices])

    def _add_ragged_rows(
        self, batch: TextBatch, ragged_rows: list[arrow_csv.InvalidRow], lines: _LineNumbers
    ) -> TextBatch:
        """Add the rows that differ only by trailing delimiters, and reject the others.

        A row may not be longer than both the header and the regular rows: an unquoted delimiter
        in a row whose last cell is empty would look the same.
        """
        names, header, delimiter = self.layout.names, self.layout.header, self.layout.delimiter
        max_cell_count, column_names = max(len(names), len(header.cells)), [*filter(None, names)]
        accepted: dict[int, list[str]] = {}
        rejected: dict[int, list[str]] = {}
        reasons = []
        for line, row in zip(lines.tolist(), ragged_rows, strict=True):
            if not row.text.strip(f' \t\x1a"{delimiter}'):
                continue
            cells = _split_row(row.text, delimiter)
            if header.width <= len(cells) <= max_cell_count and (
                not any(cells[header.width :])
                and (cells[header.width - 1] or len(cells) == max_cell_count)
            ):
                accepted[line] = cells
                continue
            last_index = len(column_names) - 1
            rejected[line] = [*cells[:last_index], delimiter.join(cells[last_index:])]
            expected = "the header has" if len(names) == len(header.cells) else "most rows have"
            reasons.append(f"the row has {row.actual_columns} cells, but {expected} {len(names)}")
        if rejected:
            rows = _build_table(list(rejected.values()), column_names)
            batch = replace(
                batch, malformed_rows=[RejectedRows(list(rejected), pa.array(reasons), rows)]
            )
        if not accepted:
            return batch
        rows = _build_table(list(accepted.values()), batch.table.column_names)
        all_lines = np.append(batch.find_lines(), list(accepted))
        order = np.argsort(all_lines)
        table = pa.concat_tables([batch.table, rows]).take(order)
        return replace(batch, table=table, find_lines=lambda: all_lines[order])

    def _reject_surplus_cells(self, batch: TextBatch) -> TextBatch:
        """Where only the rows have a trailing delimiter, reject those whose cells have shifted."""
        header_cell_count = len(self.layout.header.cells)
        columns = batch.table.columns
        if len(columns) <= header_cell_count:
            return batch
        masks = [column.is_valid() for column in columns[header_cell_count:]]
        if self.layout.delimiter == ",":  # as from `Smith, Bo` in a row without that delimiter
            masks += [pc.starts_with(column, " ").fill_null(False) for column in columns[1:]]
        mask = reduce(pc.or_, masks).to_numpy()
        return self._reject_rows(
            batch, mask, f"the row has more cells than the header's {header_cell_count}"
        )

    def _reject_rows(self, batch: TextBatch, mask: NDArray[np.bool_], reason: str) -> TextBatch:
        """Move the rows in `mask` to `malformed_rows`.

        Any surplus cells are joined into the last named column.
        """
        if not mask.any():
            return batch
        rows, last_index = batch.table.filter(mask), self.layout.header.width - 1
        if any(column.null_count < len(rows) for column in rows.columns[last_index + 1 :]):
            joined = pc.binary_join_element_wise(
                *rows.columns[last_index:], self.layout.delimiter, null_handling="replace"
            )
            rows = rows.set_column(last_index, "", joined)
        reasons = pa.repeat(reason, len(rows))
        rejects = RejectedRows(batch.find_lines()[mask], reasons, self._select_named_columns(rows))
        return replace(batch.filter_rows(~mask), malformed_rows=[*batch.malformed_rows, rejects])

    def _check_unnamed_columns(
        self, records: pa.Table, find_lines: Callable[[], _LineNumbers]
    ) -> None:
        for index, (name, column) in enumerate(zip(self.layout.names, records, strict=True)):
            if not name and column.null_count < len(column):
                line = find_lines()[pc.index(column.is_valid(), True).as_py()]
                # A pivot table or an Analysis Workspace table leaves its first column unnamed.
                advice = "" if index else " Also remove any rows of totals."
                raise FileFormatError(
                    f"Column {index + 1} has a value on "
                    f"{format_line_location(self.member, int(line))}, but no name in the header. "
                    f"Name the column, or remove it.{advice}"
                )

    def _is_utf8(self) -> bool:
        offsets = pa.py_buffer(np.array([0, len(self.data)], np.int32))
        array = pa.Array.from_buffers(pa.string(), 1, [None, offsets, pa.py_buffer(self.data)])
        try:
            array.validate(full=True)
        except pa.ArrowInvalid:
            return False
        return True

    def _check_quotes(self) -> None:
        data = np.frombuffer(self.data, np.uint8)
        offset = quotes.find_malformed_quote(data, self.layout.delimiter)
        if offset is not None:
            line = self.first_line + quotes.count_lines(data[:offset])
            raise FileFormatError(
                f"A value on {format_line_location(self.member, line)} opens a quote and does not "
                "close it properly, so its row has no clear end. Inside quotes, write a quote as "
                '"".'
            )

    def _may_hold_rows(self, column: pa.ChunkedArray) -> bool:
        """Return False for a column without line breaks, or whose delimiters are punctuation."""
        data, layout = text.get_value_bytes(text.to_contiguous_array(column)), self.layout
        if data.min(initial=255) > ord("\r"):
            return False
        if len(layout.names) == 1 or layout.header.is_spaced:
            return True
        is_delimiter = data == ord(layout.delimiter)
        return bool(is_delimiter[-1] or (is_delimiter[:-1] & (data[1:] != ord(" "))).any())

    def _check_multiline_values(self) -> None:
        """Raise `AmbiguousFileError` if two unescaped quotes appear to join several rows."""
        layout, data = self.layout, np.frombuffer(self.data, np.uint8)
        indices = quotes.find_merged_rows(
            data, layout.delimiter, len(layout.names), layout.header.is_spaced
        )
        if indices:
            first_line, last_line = (self.first_line + index for index in indices)
            raise AmbiguousFileError(
                f"A quote on {format_line_location(self.member, first_line)} and one on line "
                f"{last_line} enclose lines that are whole rows of the table. Only if they are "
                "rows, remove both quotes. If they are one value, save the file as xlsx."
            )


def _split_row(row: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([row], delimiter=delimiter))
    except csv.Error:
        return [row]


def _build_table(rows: list[list[str]], names: list[str]) -> pa.Table:
    """Return `rows` padded or truncated to the columns `names`, with null for empty cells."""
    columns = [
        pa.array([row[index] or None if index < len(row) else None for row in rows], pa.string())
        for index in range(len(names))
    ]
    return pa.table(columns, names=names)
