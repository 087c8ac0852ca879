"""An on-disk index of row hashes, which compares any number of rows in bounded memory.

Hashes are stored in runs, each sorted into buckets by the first bits of the hash. Equal hashes are
in the same bucket of every run, so a comparison reads one range of buckets at a time.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from standpipe.fanout.rows.row_sets import RowIndices, RowMask, to_numpy_mask
from standpipe.tabular.hashes import HASH_DTYPE, HashArray, to_arrow
from standpipe.tabular.parallel import map_in_order
from standpipe.tabular.spool import ByteSpan, Spool

_ENTRY = np.dtype([("row", np.int64), ("hash", HASH_DTYPE)])
_BUCKET_COUNT = 1 << 12
_RUN_ROWS = 1 << 18
_SLICE_ROWS = 1 << 16  # an Arrow hash table of this size fits in the CPU cache

_Entries = NDArray[np.void]


class HashedRows(NamedTuple):
    """A batch of row indices with the hash of each row."""

    row_indices: RowIndices
    hashes: HashArray


class HashIndex:
    """Row hashes on disk, with set operations that return row masks."""

    def __init__(self, batches: Iterable[HashedRows]) -> None:
        self._spool = Spool()
        self._runs = list(map_in_order(self._store_run, _group_into_runs(batches)))
        """For each run, the spool offset of each bucket and of the end of the last one."""

    def __len__(self) -> int:
        return sum(int(run[-1] - run[0]) for run in self._runs) // _ENTRY.itemsize

    def find_duplicates(self, row_count: int) -> RowMask:
        """Return a mask, of length `row_count`, of the rows whose hash recurs in a later row."""

        def find_rows(buckets: range) -> RowIndices:
            entries = self._read_buckets(buckets)
            encoded = pc.dictionary_encode(to_arrow(entries["hash"]))
            groups, last_rows = (
                encoded.indices.to_numpy(),
                np.zeros(len(encoded.dictionary), np.int64),
            )
            np.maximum.at(last_rows, groups, entries["row"])
            return np.extract(entries["row"] < last_rows[groups], entries["row"])

        return _build_mask(row_count, find_rows, self._split_buckets(self))

    def find_absent_from(self, other: HashIndex, row_count: int) -> RowMask:
        """Return a mask, of length `row_count`, of the rows whose hash is not in `other`."""

        def find_rows(buckets: range) -> RowIndices:
            entries, other_entries = self._read_buckets(buckets), other._read_buckets(buckets)
            is_found = pc.is_in(to_arrow(entries["hash"]), to_arrow(other_entries["hash"]))
            return np.extract(~to_numpy_mask(is_found), entries["row"])

        return _build_mask(row_count, find_rows, self._split_buckets(other))

    def find_paired_with(self, other: HashIndex, mask: RowMask) -> RowMask:
        """Return the rows in `mask` that pair with an equal hash in `other`, earliest first.

        Each hash in `other` pairs with at most one row, so this is a multiset intersection.
        """

        def find_rows(buckets: range) -> RowIndices:
            entries = self._read_buckets(buckets)
            entries = entries[mask[entries["row"]]]
            combined = np.concatenate([entries["hash"], other._read_buckets(buckets)["hash"]])
            encoded = pc.dictionary_encode(to_arrow(combined))
            groups, other_groups = np.split(encoded.indices.to_numpy(), [len(entries)])
            other_counts = np.bincount(other_groups, minlength=len(encoded.dictionary))
            order = np.argsort(groups, kind="stable")  # equal hashes are stored in row order
            groups = groups[order]
            ranks = np.arange(len(groups)) - np.searchsorted(groups, groups)
            return np.extract(ranks < other_counts[groups], entries["row"][order])

        return _build_mask(len(mask), find_rows, self._split_buckets(other))

    def read_hashes(self, mask: RowMask) -> Iterator[HashArray]:
        """Yield the hashes of the rows in `mask`, in unspecified order."""
        for run in self._runs:
            entries = np.frombuffer(
                self._spool.read_bytes(_get_span(run, range(_BUCKET_COUNT))), _ENTRY
            )
            yield entries["hash"][mask[entries["row"]]]

    def _store_run(self, batches: list[HashedRows]) -> RowIndices:
        row_indices, hashes = map(np.concatenate, zip(*batches, strict=True))
        buckets = hashes.view(np.uint16)[:: HASH_DTYPE.itemsize // 2] % _BUCKET_COUNT
        order, entries = np.argsort(buckets, kind="stable"), np.empty(len(row_indices), _ENTRY)
        entries["row"], entries["hash"] = row_indices.take(order), hashes.take(order)
        sizes = _ENTRY.itemsize * np.bincount(buckets, minlength=_BUCKET_COUNT)
        start = self._spool.add(entries.view(np.uint8).data).start
        return np.cumsum(np.append(start, sizes))

    def _split_buckets(self, other: HashIndex) -> list[range]:
        """Split the buckets into ranges of about `_SLICE_ROWS` rows of the larger index."""
        row_count = max(self._spool.size, other._spool.size) // _ENTRY.itemsize
        step = max(1, _BUCKET_COUNT // (1 + row_count // _SLICE_ROWS))
        return [
            range(_BUCKET_COUNT)[start : start + step] for start in range(0, _BUCKET_COUNT, step)
        ]

    def _read_buckets(self, buckets: range) -> _Entries:
        chunks = (self._spool.read_bytes(_get_span(run, buckets)) for run in self._runs)
        return np.frombuffer(b"".join(chunks), _ENTRY)


def _group_into_runs(batches: Iterable[HashedRows]) -> Iterator[list[HashedRows]]:
    pending, row_count = [], 0
    for batch in batches:
        pending.append(batch)
        if (row_count := row_count + len(batch.row_indices)) >= _RUN_ROWS:
            yield pending
            pending, row_count = [], 0
    if row_count:
        yield pending


def _get_span(run: RowIndices, buckets: range) -> ByteSpan:
    return ByteSpan(int(run[buckets.start]), int(run[buckets.stop] - run[buckets.start]))


def _build_mask(
    row_count: int, find_rows: Callable[[range], RowIndices], bucket_ranges: list[range]
) -> RowMask:
    mask = np.zeros(row_count, np.bool_)
    for row_indices in map_in_order(find_rows, bucket_ranges):
        mask[row_indices] = True
    return mask
