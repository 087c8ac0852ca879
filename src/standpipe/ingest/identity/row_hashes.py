"""Hashes of a file's rows, which ignore its line ends, quoting, comments and order."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from standpipe.state.records import compute_fingerprint
from standpipe.tabular.batch import TextBatch
from standpipe.tabular.reader import TableReader
from standpipe.tabular.settings import ReadSettings
from standpipe.tabular.text import to_contiguous_array
lazy from standpipe.tabular import hashes

type _RowHashes = NDArray[np.uint64]
"""Two 64-bit halves for each row."""


def hash_rows(path: Path, settings: ReadSettings) -> str:
    """Return one hash of the header and the multiset of rows. The ledger stores it."""
    total = np.zeros(2, np.uint64)
    for row_hashes in _iterate_row_hashes(path, settings):
        total += row_hashes.sum(axis=0, dtype=np.uint64)
    return f"{total[0]:016x}{total[1]:016x}"


def count_missing_rows(path: Path, other_path: Path, settings: ReadSettings) -> int:
    """Count the rows of the file at `path` that the file at `other_path` lacks.

    It holds 8 bytes in memory for each row of the first file.
    """
    batches = [row_hashes[:, 0].copy() for row_hashes in _iterate_row_hashes(path, settings)]
    missing = np.concatenate([np.empty(0, np.uint64), *batches])
    for row_hashes in _iterate_row_hashes(other_path, settings):
        missing = missing[~np.isin(missing, row_hashes[:, 0])]
    return len(missing)


def _iterate_row_hashes(path: Path, settings: ReadSettings) -> Iterator[_RowHashes]:
    reader = TableReader(path, settings)
    column_order = sorted(range(len(reader.header)), key=reader.header.__getitem__)
    key = bytes.fromhex(compute_fingerprint(json.dumps(sorted(reader.header)))).ljust(16, b"\0")

    def hash_batch(batch: TextBatch) -> _RowHashes:
        tables = [batch.to_dense().table, *(malformed.rows for malformed in batch.malformed_rows)]
        row_hashes = [
            hashes.hash_rows([_normalize_line_ends(table[index]) for index in column_order], key)
            for table in tables
            if len(table)
        ]
        return (
            np.concatenate([np.empty(0, hashes.HASH_DTYPE), *row_hashes]).view("<u8").reshape(-1, 2)
        )

    return reader.map_batches(hash_batch)


def _normalize_line_ends(column: pa.ChunkedArray) -> pa.Array:
    return to_contiguous_array(pc.replace_substring(column, "\r\n", "\n"))
