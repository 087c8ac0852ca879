"""Row hashes and the hash index agree with reference implementations."""

import hashlib
from collections import Counter
from unittest import mock

import numpy as np
import pyarrow as pa
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from hypothesis import given
from hypothesis import strategies as st

from standpipe.fanout.rows import hash_index
from standpipe.fanout.rows.hash_index import HashedRows, HashIndex
from standpipe.tabular import hashes

KEY = bytes(range(16))
# A small alphabet that includes the tag bytes, and lengths on each side of every boundary.
lengths = st.sampled_from([0, 1, 14, 15, 16, 30, 31, 254, 255, 256, 1000])
cells = st.none() | st.builds(str.ljust, st.text("a\0\x0f\x10\x11é", max_size=3), lengths)
tables = st.integers(1, 3).flatmap(lambda width: st.lists(st.tuples(*[cells] * width), min_size=1))
batches = st.lists(st.lists(st.integers(0, 40)), max_size=6)


def hash_rows(rows, key=KEY):
    """Hash `rows` from sliced arrays, because the reader's columns may be slices."""
    columns = [pa.array(["before", *column], pa.string())[1:] for column in zip(*rows, strict=True)]
    return hashes.hash_rows(columns, key).tolist()


def encode_blocks(cell):
    if cell is None:
        return bytes(15) + b"\x11"
    if len(data := cell.encode()) > 255:
        return hashlib.blake2b(data, digest_size=15, key=KEY).digest() + b"\x12"
    encoded = b""
    while len(data) > 15:
        encoded, data = encoded + data[:15] + b"\x10", data[15:]
    return encoded + data.ljust(15, b"\0") + bytes([len(data)])


def compute_cbc_mac(row):
    aes = Cipher(algorithms.AES(KEY), modes.CBC(bytes(16))).encryptor()
    return aes.update(b"".join(map(encode_blocks, row)))[-16:]


def build_index(batches):
    offsets = np.cumsum([0, *map(len, batches)])
    return HashIndex(
        HashedRows(
            offset + np.arange(len(batch)),
            hashes.hash_rows([pa.array(map(str, batch), "str")], KEY),
        )
        for offset, batch in zip(offsets, batches, strict=False)
    )


@given(tables)
def test_row_hash_equals_cbc_mac_of_row(rows):
    assert hash_rows(rows) == list(map(compute_cbc_mac, rows))


@given(tables)
def test_hashes_are_equal_only_for_same_row_and_key(rows):
    assert len(set(hash_rows(rows) + hash_rows(rows, bytes(16)))) == 2 * len(set(rows))


def test_row_hash_is_stable():
    """A different value would invalidate every stored snapshot."""
    assert (
        hash_rows([("007", None, "é" * 20, "x" * 300)])[0].hex()
        == "f4405478e163aef53f5b86258366de92"
    )


@given(batches, batches, st.integers(1, 30))
def test_hash_index_matches_python_sets_for_any_run_and_slice_size(
    left_batches, right_batches, size
):
    values, right_values = (
        [value for batch in left_batches for value in batch],
        {value for batch in right_batches for value in batch},
    )
    with mock.patch.multiple(hash_index, _RUN_ROWS=size, _SLICE_ROWS=size):
        index = build_index(left_batches)
        repeated = index.find_duplicates(len(values))
        absent = index.find_absent_from(build_index(right_batches), len(values))
    assert repeated.tolist() == [
        value in values[position + 1 :] for position, value in enumerate(values)
    ]
    assert absent.tolist() == [value not in right_values for value in values]
    stored = Counter(row_hash for run in index.read_hashes(absent) for row_hash in run.tolist())
    assert stored == Counter(
        compute_cbc_mac([str(value)]) for value in values if value not in right_values
    )
