"""Helpers for Arrow string columns: conversion from typed values, and access to their buffers."""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import types

from standpipe.errors import SchemaMismatchError


def convert_to_text(table: pa.Table | pa.RecordBatch) -> pa.Table:
    """Return typed columns as the text that the reader would produce from a file.

    A timestamp with a time zone is converted to UTC and keeps a `Z` suffix.
    """
    names = table.schema.names
    columns = [
        _convert_column(to_contiguous_array(column), name)
        for name, column in zip(names, table.columns, strict=True)
    ]
    return pa.table(columns, names=names)


def fold_name(name: str) -> str:
    """Return a column name case-folded and with its whitespace collapsed, for matching."""
    return " ".join(name.split()).casefold()


def to_contiguous_array(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return `column` as a single array, combining its chunks if it has several."""
    if isinstance(column, pa.ChunkedArray):
        return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return column


def join_columns(columns: Sequence[pa.Array | pa.ChunkedArray]) -> pa.Array:
    """Return each row as one string, which differs whenever a cell does. A null counts as empty."""
    cells = [
        pc.replace_substring(column, "\x1f", "\x1f\x1e") if len(columns) > 1 else column
        for column in columns
    ]
    return to_contiguous_array(
        pc.binary_join_element_wise(*cells, "", "\x1f ", null_handling="replace")
    )


def slice_bytes(
    text: bytes,
    starts: NDArray[np.intp],
    ends: NDArray[np.intp],
    is_null: NDArray[np.bool_] | None = None,
) -> pa.Array:
    """Return the ranges of `text` as a string array, without validating their UTF-8.

    The ranges must be in ascending order and must not overlap.
    """
    bounds = np.zeros(2 * len(starts) + 1, np.int32)
    bounds[1::2], bounds[2::2] = starts, ends
    buffers = [None, pa.py_buffer(bounds), pa.py_buffer(text)]
    with_gaps = pa.Array.from_buffers(pa.string(), len(bounds) - 1, buffers)
    return with_gaps.take(pa.array(np.arange(1, len(bounds), 2, dtype=np.int32), mask=is_null))


def contains_any_byte(text: pa.Array, characters: bytes) -> pa.Array:
    """Return a mask of the values that contain any byte of `characters`.

    If few values do, this is much faster than a regular expression.
    """
    value_bytes, bounds = get_value_bytes(text), get_value_offsets(text)
    mask = np.zeros(len(text), np.bool_)
    match_offsets = np.flatnonzero(
        reduce(np.logical_or, (value_bytes == character for character in characters))
    )
    mask[np.searchsorted(bounds, bounds[0] + match_offsets, "right") - 1] = True
    return pa.array(mask)


def rewrite_values(text: pa.Array, mask: pa.Array, rewrite: Callable[[str], str]) -> pa.Array:
    """Replace the values in `mask` by calling `rewrite` once for each distinct one.

    This is for the rare values that only Python can format.
    """
    if not mask.true_count:
        return text
    selected = text.filter(mask).dictionary_encode()
    replacements = pa.array(list(map(rewrite, selected.dictionary.to_pylist())), pa.string())
    return pc.replace_with_mask(text, mask, replacements.take(selected.indices))


def get_value_offsets(text: pa.Array) -> NDArray[np.int32]:
    """Return the start offset of each value in the data buffer, and the end offset of the last."""
    if not len(text):
        return np.zeros(1, np.int32)
    return np.frombuffer(text.buffers()[1], np.int32, len(text) + 1, 4 * text.offset)


def get_value_bytes(text: pa.Array) -> NDArray[np.uint8]:
    """Return a view of the concatenated bytes of all values."""
    bounds = get_value_offsets(text)
    return np.frombuffer(text.buffers()[2] or b"", np.uint8)[bounds[0] : bounds[-1]]


def _convert_column(values: pa.Array, column_name: str) -> pa.Array:
    if types.is_dictionary(values.type):
        values = values.dictionary_decode()
    arrow_type = values.type
    if types.is_nested(arrow_type) or types.is_binary(arrow_type) or types.is_interval(arrow_type):
        raise SchemaMismatchError(
            f"The column {column_name} is {arrow_type}, not a plain value. Cast it to text."
        )
    if types.is_floating(arrow_type):
        values = pc.if_else(pc.is_nan(values), None, values)
        # Arrow would format a large id as 1.2345678901e+10.
        is_integral = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2.0**53))
        digits = pc.if_else(is_integral, values, None).cast(pa.int64()).cast(pa.string())
        return pc.coalesce(digits, values.cast(pa.string()))
    if types.is_timestamp(arrow_type):
        values = values.cast(pa.timestamp("us", arrow_type.tz and "UTC"), safe=False)
    text = values.cast(pa.string())
    if types.is_decimal(arrow_type) or types.is_timestamp(arrow_type) or types.is_time(arrow_type):
        text = pc.replace_substring_regex(text, r"(?:(\.\d*[1-9])0*|\.0*)(Z?)$", r"\1\2")
        text = pc.replace_substring_regex(text, r"^0E-\d+$", "0")
    return pc.if_else(pc.equal(text, ""), None, text)
