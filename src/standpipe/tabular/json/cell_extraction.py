"""Extracts the keys and values of a JSON chunk by slicing its text, without a Python loop."""

from dataclasses import dataclass
from decimal import Decimal

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from standpipe.tabular.json.chunking import (
    PARSE_ERRORS,
    JsonChunk,
    find_unquoted_bytes,
    get_depth_changes,
)
from standpipe.tabular.text import contains_any_byte, rewrite_values, slice_bytes

_DECODER = msgspec.json.Decoder(float_hook=msgspec.Raw)


@dataclass(frozen=True)
class JsonCells:
    """One entry for each key of each record, in document order."""

    record_count: int
    keys: list[str]
    """The distinct keys, to which `key_indices` refers."""
    key_indices: NDArray[np.int32]
    record_indices: NDArray[np.int32]
    values: pa.Array


def parse_cells(chunk: JsonChunk, decimal_separator: str) -> JsonCells:
    """Return the cells of `chunk`, or raise `FileFormatError` naming its first invalid record."""
    try:
        return _extract_cells(chunk.to_compact_json(), decimal_separator)
    except PARSE_ERRORS:
        raise chunk.build_parse_error() from None


def _extract_cells(text: bytes, decimal_separator: str) -> JsonCells:
    data = np.frombuffer(text, np.uint8)
    token_offsets = find_unquoted_bytes(text, b"[]{},:")
    depth_changes = get_depth_changes(data[token_offsets])
    # A closing bracket has the same depth as its opening bracket.
    depths = np.cumsum(depth_changes, dtype=np.int8) + (depth_changes < 0)
    starts = token_offsets[depths == 0] + 1
    if (data[starts] != ord("{")).any():
        raise ValueError("A record is not a JSON object.")
    # What remains alternates: a key lies before each colon, and a value after it.
    token_offsets = token_offsets[depths == 1]
    colon_indices = np.flatnonzero(data[token_offsets] == ord(":"))
    colons = token_offsets[colon_indices]
    keys = slice_bytes(text, token_offsets[colon_indices - 1] + 1, colons).dictionary_encode()
    key_counts = np.diff(np.searchsorted(colons, starts), append=len(colons))
    return JsonCells(
        record_count=len(starts),
        keys=list(map(_DECODER.decode, keys.dictionary.to_pylist())),
        key_indices=keys.indices.to_numpy(),
        record_indices=np.repeat(np.arange(len(starts), dtype=np.int32), key_counts),
        values=_extract_values(
            text, colons + 1, token_offsets[colon_indices + 1], decimal_separator
        ),
    )


def _extract_values(
    text: bytes, starts: NDArray[np.intp], ends: NDArray[np.intp], decimal_separator: str
) -> pa.Array:
    """Return strings unquoted, null for null and empty strings, and other values as JSON text."""
    first_bytes = np.frombuffer(text, np.uint8)[starts]
    is_text, is_nested = first_bytes == ord('"'), get_depth_changes(first_bytes) > 0
    is_number = ~is_text & (first_bytes <= ord("9"))
    starts, ends = starts + is_text, ends - is_text
    values = slice_bytes(text, starts, ends, is_null=(starts == ends) | (first_bytes == ord("n")))
    if not text.isascii():
        values.validate(full=True)
    if b"\\" in text:
        is_escaped = contains_any_byte(values, b"\\")
        values = rewrite_values(values, pc.and_(is_escaped, is_text), _unescape_string)
        values = rewrite_values(values, pc.and_(is_escaped, is_nested), _unescape_json)
    if is_number.any():
        numbers = values.filter(is_number)
        has_exponent = contains_any_byte(numbers, b"eE")
        if has_exponent.true_count or decimal_separator != ".":
            numbers = rewrite_values(numbers, has_exponent, _expand_exponent)
            values = pc.replace_with_mask(
                values, is_number, pc.replace_substring(numbers, ".", decimal_separator)
            )
    return values


def _unescape_string(text: str) -> str:
    return str(_DECODER.decode(f'"{text}"'))


def _unescape_json(text: str) -> str:
    return msgspec.json.encode(_DECODER.decode(text)).decode()


def _expand_exponent(number: str) -> str:
    value = Decimal(number)
    return f"{value:f}" if abs(value.adjusted()) < 100 else str(value)
