"""Hash a target's rows as a multiset, independent of their order, quoting and line endings."""

import json
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from standpipe.fanout.rows.hash_index import HashedRows, HashIndex
from standpipe.fanout.rows.memory import hold_processing_lock
from standpipe.fanout.rows.row_sets import RowIndices, RowSet, to_numpy_mask
from standpipe.fanout.rows.target_rows import TargetRows
from standpipe.state.records import compute_fingerprint
from standpipe.tabular import hashes, text
from standpipe.tabular.batch import MISSING_VALUE, TextBatch
from standpipe.tabular.hashes import HashArray
from standpipe.tabular.spool import ByteSpan, Spool


class _StoredBatch(NamedTuple):
    first_row: int
    last_row: int
    indices_span: ByteSpan
    hashes_span: ByteSpan


class RowContent:
    """The hash of each selected row, spooled to disk.

    The hashes are persisted, so they are a stored format. They cover the cells that are sent, as
    they were read, ordered by field name.
    """

    def __init__(
        self,
        target_rows: TargetRows,
        salt: str,
        rename: dict[str, str],
        field_names: Sequence[str] | None = None,
    ) -> None:
        self.target_rows, self._salt, self._rename = target_rows, salt, rename
        sent_columns = {
            text.fold_name(field_mapping.field.name): field_mapping.column_index
            for field_mapping in target_rows.field_mappings
        }
        renamed = {text.fold_name(old): text.fold_name(new) for old, new in rename.items()}
        header = map(text.fold_name, target_rows.source.header)
        self._positions = column_indices = {
            renamed.get(name, name): index for index, name in enumerate(header)
        } | sent_columns
        self.field_names = names = sorted(sent_columns if field_names is None else field_names)
        self.missing_names = [name for name in names if name not in column_indices]
        """The fields that have no column, not even an ignored one. They count as empty."""
        self.has_other_values = np.zeros(target_rows.source.row_count, np.bool_)
        """A mask of the rows that send a value to a field outside `field_names`."""
        key = bytes.fromhex(compute_fingerprint(salt, json.dumps(names))).ljust(16, b"\0")

        def hash_batch(row_indices: RowIndices, batch: TextBatch) -> HashedRows:
            def read_cells(name: str) -> pa.Array:
                if name in self.missing_names:
                    return pa.nulls(len(row_indices), pa.string())
                return _normalize_cells(batch.table.column(column_indices[name]))

            for name in sent_columns.keys() - names:
                self.has_other_values[row_indices] |= to_numpy_mask(read_cells(name).is_valid())
            columns = list(map(read_cells, names))
            return HashedRows(row_indices, hashes.hash_rows(columns, key))

        self._spool = Spool()
        self._batches: list[_StoredBatch] = []
        hash_sum = np.zeros(2, np.uint64)
        with hold_processing_lock():
            for row_indices, row_hashes in target_rows.map_batches(hash_batch):
                hash_sum += row_hashes.view("<u8").reshape(-1, 2).sum(axis=0, dtype=np.uint64)
                spans = [
                    self._spool.add(array.view(np.uint8).data)
                    for array in (row_indices, row_hashes)
                ]
                self._batches.append(
                    _StoredBatch(int(row_indices[0]), int(row_indices[-1]), *spans)
                )
        self.content_hash = f"{hash_sum[0]:016x}{hash_sum[1]:016x}"

    def project_fields(self, field_names: Sequence[str]) -> RowContent:
        """Return the hashes of the same rows over `field_names`."""
        return RowContent(self.target_rows, self._salt, self._rename, field_names)

    def hash_values(self, rows: RowSet | None = None) -> Iterator[tuple[str, HashArray]]:
        """Yield a field's name with the hashes of its distinct values, for each batch and field."""
        key = bytes.fromhex(compute_fingerprint(self._salt)).ljust(16, b"\0")

        def hash_batch(_: RowIndices, batch: TextBatch) -> list[tuple[str, HashArray]]:
            columns = {
                name: _normalize_cells(batch.table.column(self._positions[name])).drop_null()
                for name in self.field_names
                if name not in self.missing_names
            }
            return [
                (name, hashes.hash_rows([cells.unique()], key))
                for name, cells in columns.items()
                if len(cells)
            ]

        return chain.from_iterable(self.target_rows.map_batches(hash_batch, rows))

    @cached_property
    def hash_index(self) -> HashIndex:
        """The hashes as a `HashIndex`, built on first access."""
        return HashIndex(map(self._read_batch, self._batches))

    def read_all_hashes(self) -> Iterator[HashArray]:
        """Yield the hashes of all selected rows, in batches and in row order."""
        return (self._read_batch(batch).hashes for batch in self._batches)

    def read_hashes(self, row_indices: RowIndices) -> HashArray:
        """Return the hashes of `row_indices`, in that order. All must be selected rows."""
        row_hashes = np.empty(len(row_indices), hashes.HASH_DTYPE)
        min_index, max_index = int(row_indices.min()), int(row_indices.max())
        for batch in self._batches:
            if batch.first_row <= max_index and batch.last_row >= min_index:
                stored = self._read_batch(batch)
                mask = (row_indices >= batch.first_row) & (row_indices <= batch.last_row)
                row_hashes[mask] = stored.hashes[
                    np.searchsorted(stored.row_indices, row_indices[mask])
                ]
        return row_hashes

    def _read_batch(self, batch: _StoredBatch) -> HashedRows:
        row_indices = np.frombuffer(self._spool.read_bytes(batch.indices_span), np.int64)
        return HashedRows(
            row_indices, np.frombuffer(self._spool.read_bytes(batch.hashes_span), hashes.HASH_DTYPE)
        )


def _normalize_cells(column: pa.ChunkedArray) -> pa.Array:
    """Treat an absent JSON key as an empty cell, and CRLF within a cell as LF."""
    cells = pc.if_else(pc.equal(column, MISSING_VALUE), None, column)
    return text.to_contiguous_array(pc.replace_substring(cells, "\r\n", "\n"))
