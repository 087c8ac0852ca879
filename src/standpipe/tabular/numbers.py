"""Parses columns of numbers in the formats that people and spreadsheets write.

Each parser returns null for a value that cannot be converted without loss.
"""

from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from standpipe.tabular.batch import AmbiguousValueError
from standpipe.tabular.rounded_numbers import find_rounded_integers
from standpipe.tabular.text import get_value_bytes, get_value_offsets

_MAX_SAFE_LENGTH = 18
_PADDING = " \t\u00a0\u202f"
_CURRENCY = "[$€£¥]"
_GROUPED_DIGITS = r"[1-9]\d{0,2}(?:GROUP\d{3})+|\d*"
_TRUE_WORDS, _FALSE_WORDS = ["1", "true", "t", "yes", "y"], ["0", "false", "f", "no", "n"]


@dataclass(frozen=True)
class NumberNotation:
    """The settings and context that determine how a file's numbers are parsed."""

    decimal_mark: str | None = None
    delimiter: str = ","


def parse_integers(text: pa.Array, notation: NumberNotation) -> pa.Array:
    """Parse `text` as 64-bit integers. A value that a spreadsheet has rounded is null."""
    if _are_digits(text):
        return _cast_or_null(text, pa.int64())
    if (is_rounded := find_rounded_integers(text)) is not None:
        text = pc.if_else(is_rounded, None, text)
    return _cast_or_null(
        _cast_to_decimal(_normalize_formatted(text, notation, is_count=True), 19, 0), pa.int64()
    )


def parse_decimals(
    text: pa.Array, notation: NumberNotation, scale: int, arrow_type: pa.DataType
) -> pa.Array:
    """Parse `text` as the decimal type `arrow_type`, allowing at most `scale` decimal places."""
    # Most metrics are small integers, which parse four times as fast through an integer cast.
    if len(get_value_bytes(text)) < 4 * len(text) and _are_digits(text):
        with suppress(pa.ArrowInvalid):
            return _uint32_to_decimal(text.cast(pa.uint32()), arrow_type)
    return _cast_to_decimal(
        normalize_numbers(text, notation), arrow_type.precision - arrow_type.scale, scale
    ).cast(arrow_type)


def parse_floats(text: pa.Array, notation: NumberNotation) -> pa.Array:
    """Parse `text` as finite 64-bit floats."""
    values = _cast_or_null(normalize_numbers(text, notation), pa.float64())
    return pc.if_else(pc.is_finite(values), values, None)


def parse_booleans(text: pa.Array) -> pa.Array:
    """Parse words such as `true`, `no` and `1` as booleans, ignoring case."""
    words = pc.utf8_lower(pc.utf8_trim(text, _PADDING))
    word_indices = pc.index_in(words, pa.array(_TRUE_WORDS + _FALSE_WORDS))
    return pc.less(word_indices, len(_TRUE_WORDS))


def normalize_numbers(text: pa.Array, notation: NumberNotation) -> pa.Array:
    """Return text like `-1234.5`, without group separators or currency symbols."""
    point_is_decimal = notation.decimal_mark == "point" or (
        notation.decimal_mark is None and notation.delimiter != ";"
    )
    other_bytes = get_value_bytes(text).tobytes().translate(None, b".0123456789")
    is_normalized = not other_bytes or (
        not other_bytes.strip(b"-") and not pc.ends_with(text, "-").true_count
    )
    if point_is_decimal and is_normalized:
        return text
    return _normalize_formatted(text, notation, is_count=False)


def expand_exponents(values: pa.Array) -> pa.Array:
    """Rewrite the output of `normalize_numbers` in positional notation."""
    if get_value_bytes(values).max(initial=0) <= ord("9"):
        return values
    encoded = pc.dictionary_encode(values)
    expanded = [f"{Decimal(value):f}" for value in encoded.dictionary.to_pylist()]
    return pa.array(expanded, pa.string()).take(encoded.indices)


def _are_digits(text: pa.Array) -> bool:
    return bool((get_value_bytes(text) - ord("0")).max(initial=0) <= 9)  # lower bytes wrap around


def _uint32_to_decimal(integers: pa.Array, arrow_type: pa.DataType) -> pa.Array:
    """Convert by writing the scaled value into the low half of each 128-bit decimal.

    With up to nine decimal places, a scaled 32-bit integer fits in 64 bits.
    """
    validity, values = integers.buffers()
    halves = np.zeros((len(integers), 2), np.uint64)
    np.multiply(
        np.frombuffer(values, np.uint32, len(integers)),
        np.uint64(10**arrow_type.scale),
        halves[:, 0],
    )
    return pa.Array.from_buffers(arrow_type, len(integers), [validity, pa.py_buffer(halves)])


def _normalize_formatted(text: pa.Array, notation: NumberNotation, is_count: bool) -> pa.Array:
    """Normalize numbers, or raise `AmbiguousValueError` if the decimal mark is ambiguous."""
    encoded = pc.dictionary_encode(text)
    values = _strip_formatting(encoded.dictionary)
    point_values = _normalize_with_separators(values, ".", ",")
    comma_values = _normalize_with_separators(values, ",", ".")
    if notation.decimal_mark:
        normalized = point_values if notation.decimal_mark == "point" else comma_values
        return normalized.take(encoded.indices)
    # `1,234` and `1.234` are valid with either mark. A comma-delimited file implies a decimal
    # point, and a count has no fraction. A decimal comma is assumed only in a semicolon file.
    values_differ = pc.not_equal(point_values, comma_values).fill_null(False)
    has_comma = pc.match_substring(values, ",")
    if notation.delimiter == ";":
        is_ambiguous = values_differ
    else:
        comma_only = pc.and_(point_values.is_null(), comma_values.is_valid())
        is_certain = (
            has_comma if is_count else pc.or_(pc.invert(has_comma), notation.delimiter == ",")
        )
        is_ambiguous = pc.or_(comma_only, pc.and_not(values_differ, is_certain))
    if (row_index := pc.index(is_ambiguous.take(encoded.indices), True).as_py()) >= 0:
        raise AmbiguousValueError(
            row_index,
            "its comma or point may group thousands or start a fraction. Set `decimal_mark`.",
        )
    return pc.coalesce(point_values, comma_values).take(encoded.indices)


def _strip_formatting(values: pa.Array) -> pa.Array:
    """Remove padding and currency symbols, and normalize signs and full-width characters."""
    is_ascii_or_fullwidth = pc.match_substring_regex(values, "^[ -~\uff01-\uff5e]+$")
    values = pc.if_else(is_ascii_or_fullwidth, pc.utf8_normalize(values, "NFKC"), values)
    values = pc.replace_substring(pc.utf8_trim(values, _PADDING), "\u2212", "-")
    for pattern, replacement in (
        (r"^\((.*)\)$", r"-\1"),
        (f"^([-+]?){_CURRENCY}[{_PADDING}]?|[{_PADDING}]?{_CURRENCY}$", r"\1"),
        (r"^\+([\d.,])", r"\1"),
        (r"^([\d.,]+)-$", r"-\1"),
    ):
        values = pc.replace_substring_regex(values, pattern, replacement)
    return values


def _normalize_with_separators(
    values: pa.Array, decimal_separator: str, group_separator: str
) -> pa.Array:
    """Normalize the values that are numbers with these separators. The others become null."""
    group_pattern = f"[{group_separator}'\u2019{_PADDING}]"
    pattern = (
        f"^-?(?:{_GROUPED_DIGITS.replace('GROUP', group_pattern)})"
        f"(?:[{decimal_separator}]\\d*)?(?:[eE][-+]?\\d{{1,3}})?$"
    )
    is_valid = pc.and_(
        pc.match_substring_regex(values, pattern), pc.match_substring_regex(values, r"^[^eE]*\d")
    )
    normalized = pc.replace_substring(
        pc.replace_substring_regex(values, group_pattern, ""), decimal_separator, "."
    )
    return pc.if_else(is_valid, normalized, None)


def _cast_to_decimal(values: pa.Array, integer_digits: int, scale: int) -> pa.Array:
    """Cast to a decimal, with null for values that do not fit.

    Arrow's cast overflows silently on long digit strings, so those are removed first.
    """
    values = expand_exponents(values)
    if np.diff(get_value_offsets(values)).max(initial=0) > _MAX_SAFE_LENGTH:
        is_in_range = pc.match_substring_regex(
            values, rf"^-?0*\d{{0,{integer_digits}}}(\.\d{{0,{scale}}}0*)?$"
        )
        trimmed = pc.replace_substring_regex(values, rf"(\.\d{{{scale}}})0+$", r"\1")
        values = pc.if_else(is_in_range, trimmed, None)
    return _cast_or_null(values, pa.decimal128(integer_digits + scale, scale))


def _cast_or_null(values: pa.Array, arrow_type: pa.DataType) -> pa.Array:
    """Cast `values`, bisecting to find the invalid ones, because one fails Arrow's entire cast."""
    try:
        return values.cast(arrow_type)
    except pa.ArrowInvalid:
        if len(values) == 1:
            return pa.nulls(1, arrow_type)
    midpoint = len(values) // 2
    return pa.concat_arrays(
        [_cast_or_null(values[:midpoint], arrow_type), _cast_or_null(values[midpoint:], arrow_type)]
    )
