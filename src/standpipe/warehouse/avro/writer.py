"""Writes Arrow batches as an Avro file, encoding one column at a time.

fastavro writes the header, and compresses and frames the blocks. It does not encode the rows,
because it accepts only Python objects and tests each against the branches of every union. On
nested rows, that takes about 30 times the CPU time of this module: 8.35 s against 0.26 s for 32,768
rows, with fastavro 1.16. Replace this module with a library if `python -m benchmarks avro_writer`
shows a ratio below 3.
"""

from collections.abc import Iterable, Iterator
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from fastavro.write import Writer
from numpy.typing import NDArray
from pyarrow import types

from standpipe.warehouse.avro.schema import to_avro_schema
from standpipe.warehouse.base import ARROW_TYPES
from standpipe.warehouse.schema import Schema, to_arrow_struct

_ARROW_LEAF_TYPES = ARROW_TYPES | {"DATE": pa.int32(), "TIME": pa.int64(), "TIMESTAMP": pa.int64()}
_ARROW_LEAF_TYPES |= {"DATETIME": pa.string(), "BYTES": pa.binary()}
_SLICE_ROW_COUNT = 4_096  # each nesting level holds a copy of the slice
_BLOCK_BYTES = 1 << 20
_BINARY_TYPE = pa.large_binary()
_EMPTY_BYTES, _ENCODED_ZERO, _ENCODED_ONE = (
    pa.scalar(encoded, _BINARY_TYPE) for encoded in (b"", b"\x00", b"\x02")
)


class _AvroBlock(NamedTuple):
    """The attributes of a block that fastavro's `write_block` reads."""

    num_records: int
    bytes_: BytesIO


def write_avro(batches: Iterable[pa.RecordBatch], schema: Schema, path: Path) -> None:
    """Write `batches` to `path` as an Avro file with Snappy compression.

    `schema` must come from `from_arrow_fields`, so that every field and array item is a union with
    null.
    """
    arrow_schema = pa.schema(to_arrow_struct(schema, _ARROW_LEAF_TYPES))
    with path.open("wb") as file:
        writer = Writer(file, to_avro_schema(schema), codec="snappy")
        for batch in batches:
            columns = batch.cast(arrow_schema).columns
            for start in range(0, len(batch), _SLICE_ROW_COUNT):
                for block in _split_into_blocks(
                    _encode_record(column.slice(start, _SLICE_ROW_COUNT) for column in columns)
                ):
                    writer.write_block(block)
        writer.flush()


def _split_into_blocks(encoded_rows: pa.Array) -> Iterator[_AvroBlock]:
    _, offsets, data = encoded_rows.buffers()
    bounds = np.frombuffer(offsets, np.int64, len(encoded_rows) + 1)
    start = 0
    while start < len(encoded_rows):
        end = min(len(encoded_rows), int(bounds.searchsorted(bounds[start] + _BLOCK_BYTES)))
        yield _AvroBlock(end - start, BytesIO(data[bounds[start] : bounds[end]]))
        start = end


def _encode_record(fields: Iterable[pa.Array]) -> pa.Array:
    return _concatenate(*map(_encode_nullable, fields))


def _encode_nullable(values: pa.Array) -> pa.Array:
    """Encode each value as its union branch index, followed by the value unless it is null."""
    encoded_values = _concatenate(
        _ENCODED_ONE, _encode_values(values.drop_null() if values.null_count else values)
    )
    if not values.null_count:
        return encoded_values
    return pc.replace_with_mask(
        pa.repeat(_ENCODED_ZERO, len(values)), values.is_valid(), encoded_values
    )


def _encode_values(values: pa.Array) -> pa.Array:
    """Encode `values`, none of which may be null, according to their Arrow type."""
    arrow_type = values.type
    if types.is_struct(arrow_type):
        return _encode_record(values.flatten())
    if types.is_list(arrow_type):
        return _encode_array(values)
    if types.is_integer(arrow_type):
        return _encode_long(values)
    if types.is_boolean(arrow_type):
        return _encode_fixed_width(values.cast(pa.uint8()))
    if types.is_floating(arrow_type):
        return _encode_fixed_width(values)
    data = (
        _encode_unscaled_decimal(values)
        if types.is_decimal(arrow_type)
        else values.cast(_BINARY_TYPE)
    )
    return _concatenate(_encode_long(pc.binary_length(data)), data)


def _encode_array(lists: pa.Array) -> pa.Array:
    """Encode each list as a count, its items and a terminating zero, or as one zero if empty."""
    item_counts = lists.value_lengths()
    offsets = pc.subtract(lists.offsets, lists.offsets[0])
    items = pc.binary_join(
        pa.ListArray.from_arrays(offsets, _encode_nullable(lists.flatten())), _EMPTY_BYTES
    )
    return _concatenate(
        _encode_long(item_counts),
        items,
        pc.if_else(item_counts.cast(pa.bool_()), _ENCODED_ZERO, _EMPTY_BYTES),
    )


def _encode_long(values: pa.Array) -> pa.Array:
    """Encode integers as zigzag varints: 7-bit groups, lowest first, with a continuation bit."""
    signed = values.cast(pa.int64()).to_numpy()
    zigzag = ((signed << 1) ^ (signed >> 63)).view(np.uint64)
    shifts = np.arange(0, int(zigzag.max(initial=1)).bit_length(), 7, dtype=np.uint64)
    shifted = zigzag[:, None] >> shifts
    groups = shifted.astype(np.uint8) | (shifted > 0x7F).view(np.uint8) << 7
    return _select_bytes(groups, (shifted > 0) | (shifts == 0))


def _encode_unscaled_decimal(decimals: pa.Array) -> pa.Array:
    """Encode decimals as big-endian two's complement, without redundant leading sign bytes."""
    byte_width = decimals.type.byte_width
    data = np.frombuffer(
        decimals.buffers()[1], np.int8, byte_width * len(decimals), byte_width * decimals.offset
    )
    big_endian = data.reshape(-1, byte_width)[:, ::-1]
    is_significant = np.ones(big_endian.shape, np.bool_)
    is_significant[:, :-1] = big_endian[:, :-1] != big_endian[:, 1:] >> 7
    return _select_bytes(
        big_endian.view(np.uint8), np.logical_or.accumulate(is_significant, axis=1)
    )


def _encode_fixed_width(values: pa.Array) -> pa.Array:
    return values.view(pa.binary(values.type.byte_width)).cast(_BINARY_TYPE)


def _select_bytes(byte_matrix: NDArray[np.uint8], mask: NDArray[np.bool_]) -> pa.Array:
    """Return one binary value for each row of `byte_matrix`, made of the bytes in `mask`."""
    offsets = np.concatenate([[0], mask.sum(axis=1).cumsum()])
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(byte_matrix[mask])]
    return pa.Array.from_buffers(_BINARY_TYPE, len(byte_matrix), buffers)


def _concatenate(*parts: pa.Array | pa.Scalar) -> pa.Array:
    return pc.binary_join_element_wise(*parts, _EMPTY_BYTES)
