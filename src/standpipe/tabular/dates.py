"""Parses dates and times in the formats that people and spreadsheets write."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timezone
from typing import Final

import pyarrow as pa
import pyarrow.compute as pc

from standpipe.tabular.batch import AmbiguousValueError
from standpipe.tabular.date_order import ColumnDateOrder, DateOrder, list_valid_orders
from standpipe.tabular.month_names import ENGLISH_MONTHS, translate_date, translate_month

_MAX_YEARS_AHEAD: Final = 20
MONTH_NUMBERS: Final = {"sept": 9} | {
    variant: number for number, name in enumerate(ENGLISH_MONTHS, 1) for variant in (name, name[:3])
}
_TIME_OF_DAY = re.compile(
    r"(?:t|,? )(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d+))?)? ?([ap]m)? ?(z|utc|[-+]\d\d(?::?\d\d)?)?$"
)
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ")
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)|(\d{4})(\d\d)(\d\d)")
_MONTH_NAME_FIRST = re.compile(r"([a-z]+)\.? (\d\d?)(?:st|nd|rd|th)?,? (\d{4})")
_MONTH_NAME_SECOND = re.compile(r"(\d\d?)(?:st|nd|rd|th|\.)?[- ]([a-z]+)[.,]?[- ](\d{4}|\d\d)")
_NUMERIC_DATE = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)")


@dataclass(frozen=True)
class DateNotation:
    """The settings and context that determine how a column's dates are parsed."""

    date_format: str | None = None
    locale: str | None = None
    column_order: ColumnDateOrder | None = None
    """Resolves the order of day and month. Without it, an ambiguous date is an error."""
    reference_year: int = field(default_factory=lambda: datetime.now(UTC).year)
    """A two-digit year is at most 20 years after this one."""


class _AmbiguousDateError(Exception):
    """A date has more than one interpretation. The message names the setting that resolves it."""


def parse_timestamps(
    text: pa.Array, notation: DateNotation, time_zone: timezone | None
) -> pa.Array:
    """Parse `text` as naive timestamps, with null for invalid values.

    A value with a UTC offset is converted to `time_zone`, and is null if `time_zone` is None.
    """
    timestamp_type = pa.timestamp("us")
    if notation.date_format is None:
        with suppress(pa.ArrowInvalid):
            return text.cast(timestamp_type)
        if time_zone:
            with suppress(pa.ArrowInvalid):
                instants = text.cast(pa.timestamp("us", "UTC"))
                return pc.add(instants.cast(timestamp_type), pa.scalar(time_zone.utcoffset(None)))

    def parse_naive(value: str) -> datetime | None:
        timestamp = parse_datetime(value, notation)
        if timestamp and timestamp.tzinfo:
            with suppress(OverflowError):
                return timestamp.astimezone(time_zone).replace(tzinfo=None) if time_zone else None
            return None
        return timestamp

    values, indices = map_distinct_values(text, parse_naive)
    return pa.array(values, timestamp_type).take(indices)


def map_distinct_values[T](
    text: pa.Array, parse_value: Callable[[str], T]
) -> tuple[list[T], pa.Array]:
    """Apply `parse_value` once to each distinct value of `text`.

    Returns the results and each row's index into them. Raises `AmbiguousValueError` with the first
    row index of an ambiguous date.
    """
    encoded = pc.dictionary_encode(text)
    results = []
    for index, value in enumerate(encoded.dictionary.to_pylist()):
        try:
            results.append(parse_value(value))
        except _AmbiguousDateError as error:
            row_index = pc.index(encoded.indices, index).as_py()
            raise AmbiguousValueError(row_index, str(error)) from None
    return results, encoded.indices


def parse_datetime(value: str, notation: DateNotation) -> datetime | None:
    """Parse one date or timestamp, or return None if `value` is invalid.

    Call it through `map_distinct_values`, which reports the row of an ambiguous date.
    """
    if notation.date_format and (timestamp := _parse_with_format(value.strip(), notation)):
        return timestamp
    text = " ".join(value.lower().split())
    time_match = _TIME_OF_DAY.search(text)
    try:
        day = _parse_date(text[: time_match.start()] if time_match else text, notation)
        return _add_time_of_day(day, *time_match.groups()) if day and time_match else day
    except KeyError, ValueError:
        return None


def suggest_setting(value: str, notation: DateNotation) -> str:
    """Return a clause that names the setting which may parse `value`, or "" if none would."""
    text = _WEEKDAY.sub("", value.lower().strip())
    words = set(re.findall(r"[^\W\d_]{3,}", text)) - {"hour", "utc"}
    if not (words and re.search(r"\d\d", text)):
        return ""
    if not (notation.locale or words <= MONTH_NUMBERS.keys()):
        return "; if its month name is not English, set `locale`, such as fr"
    if re.fullmatch(r"[^\W\d_]+\.?-\d\d", text):
        return "; if it is a month and a two-digit year, set `date_format` to %b-%y"
    return "; if it is a valid date, set `date_format` to its pattern"


def explain_invalid_dates(text: pa.Array, reason: str, notation: DateNotation) -> pa.Array:
    """Return `reason` and the setting to try for each value of `text` that is not null."""
    reasons, indices = map_distinct_values(
        text, lambda value: reason + suggest_setting(value, notation)
    )
    return pa.array(reasons, pa.string()).take(indices)


def _parse_with_format(text: str, notation: DateNotation) -> datetime | None:
    pattern = notation.date_format or ""
    if notation.locale and "%b" in pattern.lower():
        text = translate_month(text, notation.locale, abbreviate="%b" in pattern)
        pattern = re.sub(r"(%[bB])\.", r"\1", pattern)  # an abbreviation's dot is translated too
    try:
        timestamp = datetime.strptime(text, pattern)
        if "%y" not in pattern:
            return timestamp
        max_year = notation.reference_year + _MAX_YEARS_AHEAD
        return timestamp.replace(year=max_year - (max_year - timestamp.year) % 100)
    except ValueError, re.error:
        return None


def _parse_date(text: str, notation: DateNotation) -> datetime | None:
    if notation.date_format and (day := _parse_with_format(_WEEKDAY.sub("", text), notation)):
        return day
    if notation.locale:
        text = translate_date(text, notation.locale)
    text = _WEEKDAY.sub("", text)
    if match := _YEAR_FIRST.fullmatch(text):
        year, month, day_number = (int(part) for part in match.groups() if part)
        return datetime(year, month, day_number)
    if match := _MONTH_NAME_FIRST.fullmatch(text):
        return datetime(int(match[3]), MONTH_NUMBERS[match[1]], int(match[2]))
    if match := _MONTH_NAME_SECOND.fullmatch(text):
        return datetime(_parse_year(match[3], "%d-%b-%y"), MONTH_NUMBERS[match[2]], int(match[1]))
    if (match := _NUMERIC_DATE.fullmatch(text)) and not notation.date_format:
        first, separator, second = int(match[1]), match[2], int(match[3])
        year = _parse_year(match[4], "%d_%m_%y, %m_%d_%y or %y_%m_%d".replace("_", separator))
        order = _find_order(first, second, year, separator, notation.column_order)
        if order is DateOrder.DAY_FIRST:
            return datetime(year, second, first)
        return datetime(year, first, second)
    return None


def _find_order(
    first: int, second: int, year: int, separator: str, column_order: ColumnDateOrder | None
) -> DateOrder:
    """Return the order of day and month, or raise `_AmbiguousDateError` if it is unknown."""
    orders = list_valid_orders(first, second, year)
    if first == second or not orders:
        return DateOrder.DAY_FIRST
    if separator == ".":
        # Dotted dates are day first. One that is not makes the column's order ambiguous.
        if DateOrder.DAY_FIRST in orders:
            return DateOrder.DAY_FIRST
    elif len(orders) == 1:
        if column_order:
            column_order.record_order(orders[0])
        return orders[0]
    elif column_order and (order := column_order.resolve_order()):
        return order
    raise _AmbiguousDateError(
        f"its day could be the month. Set `date_format` to %d{separator}%m{separator}%Y or "
        f"%m{separator}%d{separator}%Y."
    )


def _parse_year(digits: str, example_patterns: str) -> int:
    if len(digits) == 2:
        raise _AmbiguousDateError(
            f"its year has two digits. Set `date_format`, such as {example_patterns}."
        )
    return int(digits)


def _add_time_of_day(day: datetime, *time_groups: str | None) -> datetime:
    """Return `day` with the time and UTC offset in the groups of a `_TIME_OF_DAY` match."""
    hours, minutes, seconds, fraction, am_pm, offset = time_groups
    hour = int(hours or 0)
    if am_pm and hour <= 12:
        hour = hour % 12 + (12 if am_pm == "pm" else 0)
    time_zone = None
    if offset:
        digits = offset.replace(":", "").ljust(5, "0")
        time_zone = UTC if offset.isalpha() else datetime.strptime(digits, "%z").tzinfo
    return day.replace(
        hour=hour,
        minute=int(minutes or 0),
        second=int(seconds or 0),
        microsecond=int((fraction or "").ljust(6, "0")[:6]),
        tzinfo=time_zone,
    )
