"""Reads JSON arrays and JSON Lines as one row per object, preserving the text of numbers."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from standpipe.errors import AmbiguousFileError, BadFileError, LimitExceededError
from standpipe.tabular.batch import MISSING_VALUE, TablePart, TextBatch
from standpipe.tabular.json import cell_extraction
from standpipe.tabular.json.cell_extraction import JsonCells
from standpipe.tabular.json.chunking import JsonChunk, format_record_location, iter_json_chunks
from standpipe.tabular.json.envelope import unwrap_envelope
from standpipe.tabular.json.wrapper import check_not_wrapper
from standpipe.tabular.parallel import map_in_order
from standpipe.tabular.settings import MAX_BATCH_CELLS, MAX_COLUMNS, ReadSettings
from standpipe.tabular.spool import ByteSpan, Spool
from standpipe.tabular.text import fold_name


def split_json(
    blocks: Iterator[bytes],
    is_array: bool,
    member: str | None,
    settings: ReadSettings,
    chunk_bytes: int,
) -> TablePart | None:
    """Return the header and chunks of a JSON text, or None if no record has a key.

    Any record may add a column, so the cells are spooled to disk until all columns are known.
    """
    if not is_array:
        blocks, is_array = unwrap_envelope(blocks, settings.expected_names)
    spool, header, record_count = Spool(), _HeaderBuilder(member), 0
    spooled_chunks: list[tuple[ByteSpan, range]] = []
    json_chunks = check_not_wrapper(iter_json_chunks(blocks, is_array, member, chunk_bytes))
    for cells in map_in_order(partial(_parse_chunk, settings.decimal_separator), json_chunks):
        table = pa.table(
            {
                "record": cells.record_indices,
                "column": header.assign_columns(cells, record_count),
                "value": cells.values,
            }
        )
        spooled_chunks.append(
            (spool.add_table(table), range(record_count, record_count + cells.record_count))
        )
        record_count += cells.record_count
    if not (names := header.names):
        return None
    max_rows = MAX_BATCH_CELLS // len(names)  # short records may each have other keys
    chunks = (
        partial(
            _build_batch, spool, span, records[offset : offset + max_rows], offset, names, member
        )
        for span, records in spooled_chunks
        for offset in range(0, len(records), max_rows)
    )
    return TablePart(names, chunks)


class _HeaderBuilder:
    """Collects column names. Keys that differ only in case and spacing share the first's name."""

    def __init__(self, member: str | None) -> None:
        self._member = member
        self.names: list[str] = []
        self._column_indices: dict[str, int] = {}

    def assign_columns(self, cells: JsonCells, first_record_index: int) -> NDArray[np.int16]:
        """Return the column index of each cell, adding new keys to the header."""
        key_columns = np.array(list(map(self._get_or_add_column, cells.keys)), np.int16)
        columns = key_columns[cells.key_indices]
        if len(set(key_columns)) < len(key_columns):
            self._check_key_collisions(cells, columns, first_record_index)
        return columns

    def _get_or_add_column(self, key: str) -> int:
        column_index = self._column_indices.setdefault(fold_name(key), len(self.names))
        if column_index == MAX_COLUMNS:
            raise LimitExceededError(f"The records have more than {MAX_COLUMNS:,} keys, the limit.")
        if column_index == len(self.names):
            self.names.append(" ".join(key.split()))
        return column_index

    def _check_key_collisions(
        self, cells: JsonCells, columns: NDArray[np.int16], first_record_index: int
    ) -> None:
        """Raise `AmbiguousFileError` if two different keys of one record map to the same column."""
        cell_indices = cells.record_indices.astype(np.int64) * MAX_COLUMNS + columns
        order = np.argsort(cell_indices, kind="stable")
        key_ids = pa.array(cells.keys).dictionary_encode().indices.to_numpy()[cells.key_indices]
        collisions = (np.diff(cell_indices[order]) == 0) & (np.diff(key_ids[order]) != 0)
        if collisions.any():
            pair = order[collisions.argmax() :][:2]
            record_index = cells.record_indices[pair[0]]
            # Keys may be data, such as e-mail addresses, so they are counted and not quoted.
            first, second = pair - np.searchsorted(cells.record_indices, record_index) + 1
            raise AmbiguousFileError(
                f"{format_record_location(self._member, first_record_index + record_index)} has "
                f"two keys that differ only in case or spacing: its keys {first} and {second}. "
                "Rename or remove one."
            )


def _parse_chunk(decimal_separator: str, chunk: JsonChunk | BadFileError) -> JsonCells:
    if isinstance(chunk, BadFileError):
        raise chunk
    return cell_extraction.parse_cells(chunk, decimal_separator)


def _build_batch(
    spool: Spool,
    span: ByteSpan,
    record_range: range,
    record_offset: int,
    names: list[str],
    member: str | None,
) -> TextBatch:
    """Pivot the spooled cells of `record_range` into a batch with one column for each name."""
    cells, row_count = spool.read_table(span), len(record_range)
    start, end = np.searchsorted(
        cells["record"].to_numpy(), [record_offset, record_offset + row_count]
    )
    cells = cells[start:end]
    grid_indices = (
        cells["column"].to_numpy().astype(np.intp) * row_count
        + cells["record"].to_numpy()
        - record_offset
    )
    grid = np.zeros(len(names) * row_count, np.int32)
    # If a record repeats a key, the last value wins, as in most parsers.
    np.maximum.at(grid, grid_indices, np.arange(1, len(cells) + 1, dtype=np.int32))
    values = pa.concat_arrays([pa.array([MISSING_VALUE]), *cells["value"].chunks])
    table = pa.table(
        [values.take(value_indices) for value_indices in grid.reshape(-1, row_count)], names=names
    )
    is_sparse = not grid.all()
    return TextBatch(
        table, lambda: record_range.start + 1 + np.arange(row_count), member, is_sparse=is_sparse
    )
