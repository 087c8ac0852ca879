"""Writes a sheet's cells as the CSV that a spreadsheet would save, including blank rows."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from standpipe.tabular.batch import build_too_long_error
from standpipe.tabular.settings import MAX_ROW_BYTES
from standpipe.tabular.spool import ByteSpan, Spool
from standpipe.tabular.text import (
    contains_any_byte,
    get_value_bytes,
    get_value_offsets,
    to_contiguous_array,
)
from standpipe.tabular.xlsx.sheet import SheetCells

_BLOCK_BYTES = 1 << 20


def write_csv_blocks(cell_batches: Iterator[SheetCells]) -> Iterator[bytes]:
    """Yield the cells as blocks of CSV, with each non-blank row padded to the widest."""
    # A sheet's declared width is often wrong, so rows are spooled until the widest is known.
    spool, spans, width, last_row = Spool(), list[ByteSpan](), 0, 0
    for cells in cell_batches:
        spans += map(spool.add_table, _format_lines(cells, last_row))
        width, last_row = max(width, int(cells.columns.max())), cells.rows[-1]
    for span in spans:
        lines, widths = map(to_contiguous_array, spool.read_table(span).columns)
        padding_counts = width - widths.to_numpy()
        for start, end in _split_row_ranges(padding_counts):
            commas = pc.binary_repeat(",", padding_counts[start:end])
            yield get_value_bytes(
                pc.binary_join_element_wise(lines[start:end], commas, "\r\n", "")
            ).tobytes()


def _format_lines(cells: SheetCells, last_row: int) -> Iterator[pa.Table]:
    """Yield tables of each row's CSV text and width.

    The text starts with the blank rows above the row, and ends at its last non-empty cell.
    """
    texts, indices = _quote_cells(cells.texts.dictionary), cells.texts.indices.to_numpy()
    row_gaps = np.diff(cells.rows, prepend=last_row)
    bounds = np.append(np.flatnonzero(row_gaps), len(row_gaps)).astype(np.int32)
    comma_counts = np.where(row_gaps, cells.columns - 1, np.diff(cells.columns, prepend=0))
    # Many cells can repeat one shared string, so the XML's size says nothing about a row's.
    sizes = np.add.reduceat(np.diff(get_value_offsets(texts))[indices] + comma_counts, bounds[:-1])
    if sizes.max() > MAX_ROW_BYTES:
        raise build_too_long_error(f"Row {cells.rows[bounds[sizes.argmax()]]}")
    for start, end in _split_row_ranges(sizes):
        cell_slice, starts = slice(bounds[start], bounds[end]), bounds[start:end]
        prefixed_cells = pc.binary_join_element_wise(
            pc.binary_repeat(",", comma_counts[cell_slice]), texts.take(indices[cell_slice]), ""
        )
        rows = pa.ListArray.from_arrays(bounds[start : end + 1] - cell_slice.start, prefixed_cells)
        blank_lines = pc.binary_repeat("\r\n", row_gaps[starts] - 1)
        lines = pc.binary_join_element_wise(blank_lines, pc.binary_join(rows, ""), "")
        yield pa.table({"line": lines, "width": cells.columns[bounds[start + 1 : end + 1] - 1]})


def _quote_cells(texts: pa.Array) -> pa.Array:
    # A bare space after a comma would be parsed as part of the delimiter.
    needs_quotes = pc.or_(contains_any_byte(texts, b',"\r\n'), pc.starts_with(texts, " "))
    doubled = pc.replace_substring(texts.filter(needs_quotes), '"', '""')
    return pc.replace_with_mask(
        texts, needs_quotes, pc.binary_join_element_wise('"', doubled, '"', "")
    )


def _split_row_ranges(sizes: NDArray[np.int64]) -> Iterator[tuple[int, int]]:
    """Return index ranges that group rows of these `sizes` into blocks of about `_BLOCK_BYTES`."""
    boundaries = np.flatnonzero(np.diff(np.cumsum(sizes) // _BLOCK_BYTES)) + 1
    return pairwise([0, *boundaries.tolist(), len(sizes)])
