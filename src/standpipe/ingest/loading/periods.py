"""Periods and grains: set operations, and parsing from `Date` cells and file names."""

import re
from bisect import bisect_right
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from enum import StrEnum
from operator import attrgetter
from typing import NamedTuple, override

from standpipe.tabular import dates
from standpipe.tabular.dates import DateNotation
from standpipe.tabular.month_names import translate_date

_DAY = r"((?:19|20)\d\d)[-_.]?(\d\d)[-_.]?(\d\d)"
_RANGE_IN_NAME = re.compile(rf"(?<!\d){_DAY}(?:[ _]*(?:-|\u2013|to)[ _]*|[ _]){_DAY}(?!\d)", re.I)
_HOUR = re.compile(r"(.+?),? hour (\d\d?)")
_WEEK = re.compile(r"week \d+,? \d{4}")
_MONTH = re.compile(r"([a-z]+)\.?[ -](\d{4})")
_ISO_MONTH = re.compile(r"(\d{4})-(\d\d)")
_QUARTER = re.compile(r"(?:([1-4])(?:st|nd|rd|th) quarter|q([1-4])),? (\d{4})")


class Grain(StrEnum):
    """The length of time that one row of a report covers."""

    HOUR = "hour"
    DAY = "day"
    WEEK = "week"
    """Adobe counts weeks from the start of the request, so a label gives no date."""
    MONTH = "month"
    QUARTER = "quarter"
    YEAR = "year"

    def get_period(self, timestamp: datetime) -> Period:
        """Return the period of this grain that contains `timestamp`. For `WEEK`, return its day."""
        if self is Grain.HOUR:
            start = timestamp.replace(minute=0, second=0, microsecond=0)
            return Period(start, start + timedelta(hours=1))
        if month_count := {Grain.MONTH: 1, Grain.QUARTER: 3, Grain.YEAR: 12}.get(self):
            start_month_index = (timestamp.month - 1) // month_count * month_count
            year_offset, end_month_index = divmod(start_month_index + month_count, 12)
            start = datetime(timestamp.year, start_month_index + 1, 1)
            return Period(start, datetime(timestamp.year + year_offset, end_month_index + 1, 1))
        return Period.from_days(timestamp.date(), timestamp.date())


class Period(NamedTuple):
    """The half-open interval from `start` to `end`, in the report suite's local time."""

    start: datetime
    end: datetime

    @classmethod
    def from_days(cls, first_day: date, last_day: date) -> Period:
        """Return the period from `first_day` to `last_day`, both inclusive."""
        return cls(
            datetime.combine(first_day, time()), datetime.combine(last_day, time()) + timedelta(1)
        )

    @property
    def last_day(self) -> date:
        """The last date in the period."""
        return (self.end - timedelta(microseconds=1)).date()

    def overlaps(self, other: Period) -> bool:
        """Return whether the two periods share any time."""
        return self.start < other.end and other.start < self.end

    @override
    def __str__(self) -> str:
        if self.start.hour or self.end.hour:
            return f"{self.start:%Y-%m-%d %H:%M} to {self.end:%Y-%m-%d %H:%M}"
        first, last = self.start.date(), self.last_day
        return str(first) if first == last else f"{first} to {last}"


def merge_periods(periods: Iterable[Period]) -> list[Period]:
    """Return the same time as sorted periods that neither overlap nor touch."""
    merged: list[Period] = []
    for period in sorted(periods):
        if merged and period.start <= merged[-1].end:
            merged[-1] = Period(merged[-1].start, max(merged[-1].end, period.end))
        else:
            merged.append(period)
    return merged


def subtract_periods(periods: Iterable[Period], excluded: Iterable[Period]) -> list[Period]:
    """Return the parts of `periods` that are outside `excluded`, merged."""
    gaps, remaining = merge_periods(excluded), []
    for start, end in merge_periods(periods):
        index = bisect_right(gaps, start, key=attrgetter("end"))
        while index < len(gaps) and gaps[index].start < end:
            if start < gaps[index].start:
                remaining.append(Period(start, gaps[index].start))
            start = gaps[index].end
            index += 1
        if start < end:
            remaining.append(Period(start, end))
    return remaining


def intersect_periods(periods: list[Period], bounds: Iterable[Period]) -> list[Period]:
    """Return the parts of `periods` that are inside `bounds`, merged."""
    return subtract_periods(periods, subtract_periods(periods, bounds))


def get_span(periods: list[Period]) -> Period:
    """Return the shortest period that contains all of `periods`."""
    return Period(min(start for start, _ in periods), max(end for _, end in periods))


def format_periods(periods: list[Period]) -> str:
    """Format the first three periods, and count the others."""
    text = ", ".join(map(str, periods[:3]))
    return f"{text} and {len(periods) - 3:,} more" if len(periods) > 3 else text


def compare_periods(first: Period | None, second: Period | None) -> int:
    """Return 1 if `first` is the later window, -1 if `second` is, and 0 if they have no order.

    A later window ends later and starts no earlier, as rolling and month-to-date windows do. A
    period inside another may be a correction of it or an earlier report, so it has no order.
    """
    if not (first and second):
        return 0
    if first.end > second.end and first.start >= second.start:
        return 1
    return -1 if second.end > first.end and second.start >= first.start else 0


def find_range_in_name(name: str) -> Period | None:
    """Return the date range in a file's name, or None.

    A single date does not count, because it may be the day of delivery.
    """
    if match := _RANGE_IN_NAME.search(name):
        numbers = [int(part) for part in match.groups()]
        with suppress(ValueError):
            first_day, last_day = date(*numbers[:3]), date(*numbers[3:])
            return Period.from_days(first_day, last_day) if first_day <= last_day else None
    return None


def parse_date_label(label: str, notation: DateNotation) -> tuple[Grain, datetime | None] | None:
    """Return a `Date` cell's grain and start, or None if it is invalid. A week has no start."""
    text = " ".join(label.lower().split())
    if _WEEK.fullmatch(text):
        return Grain.WEEK, None
    with suppress(KeyError, ValueError):
        grain, start = _parse_label_start(label, text, notation)
        if start and not start.tzinfo and 1970 <= start.year < 9999:
            return grain, start
    return None


def _parse_label_start(
    label: str, text: str, notation: DateNotation
) -> tuple[Grain, datetime | None]:
    if match := _HOUR.fullmatch(text):
        day = dates.parse_datetime(match[1], notation)
        return Grain.HOUR, day and day.replace(hour=int(match[2]))
    if match := _QUARTER.fullmatch(text):
        return Grain.QUARTER, datetime(int(match[3]), 3 * int(match[1] or match[2]) - 2, 1)
    english_text = translate_date(text, notation.locale) if notation.locale else text
    if match := _MONTH.fullmatch(english_text):
        return Grain.MONTH, datetime(int(match[2]), dates.MONTH_NUMBERS[match[1]], 1)
    if match := _ISO_MONTH.fullmatch(text):
        return Grain.MONTH, datetime(int(match[1]), int(match[2]), 1)
    if re.fullmatch(r"\d{4}", text):
        return Grain.YEAR, datetime(int(text), 1, 1)
    timestamp = dates.parse_datetime(label, notation)
    if notation.date_format and not re.search("%[djx]", notation.date_format):
        return Grain.MONTH, timestamp
    return Grain.HOUR if timestamp and timestamp.time() != time() else Grain.DAY, timestamp
