"""Formats raw cell values as the user sees them. Each formatter takes many cells of one type."""

from collections.abc import Callable
from datetime import timedelta
from decimal import Decimal
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from standpipe.tabular.text import (
    contains_any_byte,
    convert_to_text,
    get_value_bytes,
    get_value_offsets,
    rewrite_values,
    slice_bytes,
    to_contiguous_array,
)
from standpipe.tabular.xlsx.xml_parsing import parse_raw_values

CellFormatter = Callable[[pa.Array], pa.Array]

_EXACT_DIGITS = 15
_HOUR_MS, _DAY_MS = 3_600_000, 86_400_000
_ERROR_VALUE_REASON = "shows an error, such as #N/A. Correct the cell."
_MIN_TIMESTAMP, _MAX_TIMESTAMP = np.array(["0001-01-01", "9999-12-31T23:59:59.999"], "M8[ms]")


class FormatToken(NamedTuple):
    """A token of a code's format: a literal, or a digit placeholder with its text when unfilled."""

    text: str
    is_placeholder: bool = False


class LostValueError(Exception):
    """A cell's value cannot be recovered. The caller adds the cell reference to the message."""

    def __init__(self, cell_index: int, reason: str) -> None:
        super().__init__(reason)
        self.cell_index = cell_index


def raise_lost_value(reason: str, raw_values: pa.Array) -> pa.Array:
    """Raise `LostValueError` for the first cell. With `reason` bound, this is a formatter."""
    raise LostValueError(0, reason)


raise_error_value: CellFormatter = partial(raise_lost_value, _ERROR_VALUE_REASON)


def format_blanks(raw_values: pa.Array) -> pa.Array:
    """Return an empty string for each value."""
    return pa.repeat("", len(raw_values))


def format_booleans(raw_values: pa.Array) -> pa.Array:
    """Return each value as `true` or `false`."""
    return parse_raw_values(raw_values, pa.bool_()).cast(pa.string())


def format_iso_dates(raw_values: pa.Array) -> pa.Array:
    """Format dates that are stored in ISO 8601 like those that are stored as serial numbers."""
    text = pc.replace_substring_regex(raw_values, r"(?:\.0+)?Z?$", "", max_replacements=1)
    text = pc.replace_substring_regex(text, r"(\.\d{3})$", r"\1000")
    text = pc.replace_substring_regex(text, r"^([\d-]{10})T00:00(:00)?$", r"\1")
    return pc.replace_substring_regex(text, r"^([\d-]{10})T", r"\1 ")


def format_by_group(
    groups: NDArray[np.int64], get_formatter: Callable[[int], CellFormatter], raw_values: pa.Array
) -> pa.Array:
    """Format each value with the formatter that `get_formatter` returns for its group."""
    texts = raw_values
    for group in np.unique(groups).tolist():
        mask = groups == group
        try:
            texts = pc.replace_with_mask(texts, mask, get_formatter(group)(raw_values.filter(mask)))
        except LostValueError as error:
            error.cell_index = int(np.flatnonzero(mask)[error.cell_index])
            raise
    return texts


def format_numbers(decimal_separator: str, raw_values: pa.Array) -> pa.Array:
    """Format numbers in positional notation, with at most 15 significant digits.

    Raises `LostValueError` for a number with more than 15 integer digits.
    """
    values = parse_raw_values(raw_values, pa.float64())
    _check_values(
        np.abs(values.to_numpy()) < 10**_EXACT_DIGITS,
        f"is a number of more than {_EXACT_DIGITS} digits, of which Excel has lost the last. "
        "Export that column as text.",
    )
    digits = to_contiguous_array(convert_to_text(pa.table({"number": values}))[0])
    is_long = pc.greater(pc.binary_length(digits), _EXACT_DIGITS)
    digits = rewrite_values(digits, pc.or_(is_long, contains_any_byte(digits, b"e")), _round_number)
    return pc.replace_substring(digits, ".", decimal_separator)


def _round_number(number: str) -> str:
    """Round to 15 significant digits, as Excel shows 0.30000000000000004 as 0.3."""
    return f"{Decimal(f'{float(number):.{_EXACT_DIGITS}g}'):f}"


def format_zero_padded(
    digit_count: int, formatter: CellFormatter, raw_values: pa.Array
) -> pa.Array:
    """Apply `formatter`, and pad the integer part with zeros to at least `digit_count` digits."""
    parts = pc.extract_regex(formatter(raw_values), r"(?P<sign>-?)(?P<integer>\d+)(?P<rest>.*)")
    sign, digits, suffix = parts.flatten()
    return pc.binary_join_element_wise(sign, pc.ascii_lpad(digits, digit_count, "0"), suffix, "")


def format_codes(
    template: list[FormatToken], default_formatter: CellFormatter, raw_values: pa.Array
) -> pa.Array:
    """Format codes with `template`, such as the postcode 21341234 as 02134-1234.

    A number with a sign or a fraction is not a code, so `default_formatter` formats it.
    """
    digits = format_numbers(".", raw_values)
    is_code = pc.ascii_is_decimal(digits).to_numpy(zero_copy_only=False)
    digit_counts = np.diff(get_value_offsets(digits)) * is_code
    return format_by_group(
        digit_counts,
        lambda digit_count: (
            partial(_apply_template, template, digit_count) if digit_count else default_formatter
        ),
        digits,
    )


def _apply_template(template: list[FormatToken], digit_count: int, digits: pa.Array) -> pa.Array:
    """Fill the placeholders from the right. The first placeholder takes all remaining digits."""
    placeholder_count = sum(token.is_placeholder for token in template)
    for token in reversed(template):
        placeholder_count -= token.is_placeholder
        if token.is_placeholder and digit_count:
            digit_count = digit_count - 1 if placeholder_count else 0
        elif token.text:
            digits = pc.binary_replace_slice(digits, digit_count, digit_count, token.text)
    return pc.ascii_trim_whitespace(digits)


def format_dates(is_1904: bool, raw_values: pa.Array) -> pa.Array:
    """Format serial numbers as a date, a time of day or both, depending on the value."""
    serials = _parse_days(raw_values)
    days, fractions = np.divmod(serials, 1)
    if not is_1904:
        days += (serials > 0) & (serials < 60)  # Excel counts a 29 February 1900
    milliseconds = np.round(fractions * 86_400 * 1_000).astype(np.int64)
    epoch = np.datetime64("1904-01-01" if is_1904 else "1899-12-30", "ms")
    timestamps = epoch + (days.astype(np.int64) * _DAY_MS + milliseconds).astype("m8[ms]")
    _check_values(
        (timestamps >= _MIN_TIMESTAMP) & (timestamps <= _MAX_TIMESTAMP), _ERROR_VALUE_REASON
    )
    is_time = (serials >= 0) & (serials < 1) & (milliseconds < _DAY_MS)
    # Each text has the form `2026-04-03 09:30:00.000000`.
    timestamp_texts = pa.array(timestamps.astype("M8[us]")).cast(pa.string())
    lengths = np.select(
        [milliseconds % 1_000 > 0, is_time | (milliseconds % _DAY_MS > 0)], [26, 19], 10
    )
    starts = get_value_offsets(timestamp_texts)[:-1].astype(np.intp)
    return slice_bytes(
        get_value_bytes(timestamp_texts).tobytes(), starts + 11 * is_time, starts + lengths
    )


def format_durations(raw_values: pa.Array) -> pa.Array:
    """Format numbers of days as durations with unbounded hours, such as -36:00:00."""
    milliseconds = np.round(_parse_days(raw_values) * _DAY_MS).astype(np.int64)
    hours, remainder = np.divmod(np.abs(milliseconds), _HOUR_MS)
    minutes_and_seconds = pc.binary_replace_slice(
        format_dates(False, pa.array(remainder / _DAY_MS).cast(pa.string())), 0, 2, ""
    )
    signs = pc.if_else(milliseconds < 0, "-", "")
    return pc.binary_join_element_wise(
        signs, pa.array(hours).cast(pa.string()), minutes_and_seconds, ""
    )


def _parse_days(raw_values: pa.Array) -> NDArray[np.float64]:
    days: NDArray[np.float64] = parse_raw_values(raw_values, pa.float64()).to_numpy()
    _check_values(np.abs(days) < timedelta.max.days, _ERROR_VALUE_REASON)
    return days


def _check_values(is_valid: NDArray[np.bool_], reason: str) -> None:
    if not is_valid.all():
        raise LostValueError(int(is_valid.argmin()), reason)
