"""Computes a keyed hash of each row, vectorized over columns.

The hash is AES as a CBC-MAC, because one call encrypts a block of every row. The libraries' column
hashes are either several times slower (MD5), or let two edits in a row cancel out.

Each cell becomes blocks of 15 zero-padded bytes and a tag byte: the payload length, or one of the
`_TAG_*` values. So no row's blocks are a prefix of another's, as a CBC-MAC requires.
"""

import hashlib
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

from standpipe.tabular import text

HASH_DTYPE, HASH_ARROW_TYPE = np.dtype("V16"), pa.binary(16)
HashArray = NDArray[np.void]
_Blocks = NDArray[np.uint8]
_Indices = NDArray[np.int64]

_PAYLOAD_BYTES = 15
_TAG_CONTINUED, _TAG_NULL, _TAG_DIGEST = 16, 17, 18
_MASKS = np.tri(_TAG_CONTINUED + 1, 16, -1, np.uint8) * np.uint8(0xFF)
# Each block costs a round of calls, so a longer cell is replaced by one block with its digest.
_MAX_INLINE_BYTES = 17 * _PAYLOAD_BYTES


def hash_rows(columns: Sequence[pa.Array], key: bytes) -> HashArray:
    """Return the keyed hash of each row of the text `columns`.

    Hashes are comparable only if they were computed from the same number of columns.
    """
    aes = Cipher(algorithms.AES(key), modes.ECB()).encryptor()
    state = np.zeros(len(columns[0]), HASH_DTYPE)
    for column in columns:
        for row_indices, blocks in _iter_blocks(column, key):
            blocks ^= state[row_indices].view(np.uint8).reshape(blocks.shape)
            state[row_indices] = np.frombuffer(aes.update(blocks.ravel().data), HASH_DTYPE)
    return state


def to_arrow(hashes: HashArray) -> pa.Array:
    """Return `hashes` as an Arrow array of 16-byte binary values."""
    buffer = pa.py_buffer(np.ascontiguousarray(hashes))
    return pa.Array.from_buffers(HASH_ARROW_TYPE, len(hashes), [None, buffer])


def from_arrow(hashes: pa.Array) -> HashArray:
    """Return a NumPy view of an Arrow array of hashes."""
    return np.frombuffer(
        hashes.buffers()[1], HASH_DTYPE, len(hashes), HASH_DTYPE.itemsize * hashes.offset
    )


def _iter_blocks(cells: pa.Array, key: bytes) -> Iterator[tuple[slice | _Indices, _Blocks]]:
    """Yield row indices with each cell's first block, then with any second block, and so on."""
    offsets = text.get_value_offsets(cells).astype(np.int64)
    data = np.append(text.get_value_bytes(cells), np.zeros(HASH_DTYPE.itemsize, np.uint8))
    sliding_windows = np.ndarray(len(data) - _PAYLOAD_BYTES, HASH_DTYPE, data, strides=1)

    def build_blocks(starts: _Indices, sizes: _Indices) -> _Blocks:
        tags = np.minimum(sizes, _TAG_CONTINUED)
        blocks: _Blocks = sliding_windows[starts].view(np.uint8).reshape(-1, HASH_DTYPE.itemsize)
        blocks &= _MASKS.take(tags, axis=0)
        blocks[:, _PAYLOAD_BYTES] = tags
        return blocks

    starts, sizes = offsets[:-1] - offsets[0], np.diff(offsets)
    null_indices = np.flatnonzero(cells.is_null()) if cells.null_count else slice(0)
    sizes[null_indices] = 0
    first_blocks = build_blocks(starts, sizes)
    first_blocks[null_indices, _PAYLOAD_BYTES] = _TAG_NULL
    if (long_indices := np.flatnonzero(sizes > _MAX_INLINE_BYTES)).size:
        first_blocks[long_indices] = _build_digest_blocks(cells.take(long_indices), key)
        sizes[long_indices] = 0
    yield slice(None), first_blocks

    row_indices, consumed_bytes = np.flatnonzero(sizes > _PAYLOAD_BYTES), _PAYLOAD_BYTES
    while row_indices.size:
        remaining_sizes = sizes[row_indices] - consumed_bytes
        yield row_indices, build_blocks(starts[row_indices] + consumed_bytes, remaining_sizes)
        row_indices = row_indices[remaining_sizes > _PAYLOAD_BYTES]
        consumed_bytes += _PAYLOAD_BYTES


def _build_digest_blocks(cells: pa.Array, key: bytes) -> _Blocks:
    digests = b"".join(
        hashlib.blake2b(cell, digest_size=_PAYLOAD_BYTES, key=key).digest() + bytes([_TAG_DIGEST])
        for cell in cells.cast(pa.binary()).to_pylist()
    )
    return np.frombuffer(digests, np.uint8).reshape(-1, HASH_DTYPE.itemsize)
