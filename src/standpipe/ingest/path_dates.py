"""The dates in a file's path: a hint of its order, and the part that varies between deliveries."""

import re
from contextlib import suppress
from datetime import datetime, timedelta
from functools import lru_cache
from typing import NamedTuple

from standpipe.ingest.loading.periods import Period, compare_periods
from standpipe.tabular.dates import MONTH_NUMBERS

_YEAR = r"(?P<year>(?:19|20)\d\d)"
_MONTH_NAME = (
    rf"(?<![a-z])(?P<month>{'|'.join(sorted(MONTH_NUMBERS, key=len, reverse=True))})(?![a-z])"
)
# Four digits after a separator could be a store's number, so they do not count as a time.
_TIME = (
    r"(?:(?:t?|[_ -](?!\d{4}(?!\d)))(?P<hour>[01]\d|2[0-3])[-:.h_]?(?P<minute>[0-5]\d)"
    r"(?:[-:._]?(?P<second>[0-5]\d))?z?|(?:t|/hour=)(?P<bare_hour>[01]\d|2[0-3]))?"
)
# A bare year or six digits could be a store's or a suite's number, so neither counts as a date.
_DATE_PATTERNS = [
    re.compile(rf"(?<!\d){pattern}(?!\d)")
    for pattern in (
        rf"{_YEAR}(?P<sep>[-_./]?)(?P<month>0[1-9]|1[0-2])(?P=sep)(?P<day>[0-3]\d){_TIME}",
        rf"{_YEAR}/month=(?P<month>\d\d?)(?:/day=(?P<day>\d\d?){_TIME})?",
        rf"{_YEAR}(?P<sep>[-./])(?P<month>\d\d?)(?P=sep)(?P<day>\d\d?)",
        rf"(?P<day>\d\d?)[-_. ]?{_MONTH_NAME}[-_., ]*{_YEAR}",
        rf"{_MONTH_NAME}[-_. ]?(?:(?P<day>\d\d?)[-_., ]+)?{_YEAR}",
        rf"(?P<is_ambiguous>)(?P<day>\d\d?)(?P<sep>[-_.])(?P<month>\d\d?)(?P=sep){_YEAR}",
        rf"{_YEAR}[-_./](?P<month>0[1-9]|1[0-2])",
    )
]
# Adobe zips a report only when it is large, so one report's files differ in these.
_FORMAT_SUFFIXES = re.compile(
    r"(\.(csv|tsv|tab|txt|json|jsonl|xlsx|parquet|avro|zip|gz|zst))+$", re.IGNORECASE
)
_WORD = re.compile(r"[A-Z]?[^\W\d_A-Z]+|[A-Z]+(?![a-z])")
_DATE_PLACEHOLDER = "\0"
# Enough to tell two snapshots apart, though not to let one file replace another.
_POSSIBLE_DATES = re.compile(r"(?<!\d)(?:20\d\d(?:0[1-9]|1[0-2])|(?<=\x00[_ -])\d{4})(?!\d)")


class PathDates(NamedTuple):
    """The span from the first date or time to the last, in a file's name and in its directories."""

    name: Period | None
    directory: Period | None


class _ParsedText(NamedTuple):
    pattern: str
    """The text with `_DATE_PLACEHOLDER` in place of each date."""
    spans: dict[bool, Period | None]
    """The span of its dates by `is_day_first`, for each order in which all are valid."""
    tokens: tuple[str, ...]
    """Every possible date or time, including those that `pattern` keeps."""
    has_day: bool


def find_path_dates(url: str, is_day_first: bool) -> PathDates | None:
    """Return a path's dates, or None if one is invalid in the order that `is_day_first` gives."""
    directory, name = _parse_path(url)
    if is_day_first not in name.spans or is_day_first not in directory.spans:
        return None
    return PathDates(name.spans[is_day_first], directory.spans[is_day_first])


def get_path_pattern(url: str) -> str:
    """Return the path without its dates and its format's suffixes."""
    directory, name = _parse_path(url)
    return f"{directory.pattern}/{_FORMAT_SUFFIXES.sub('', name.pattern)}"


def are_sibling_paths(first_url: str, second_url: str) -> bool:
    """Return whether words replace others, as in `us/Pages.csv` and `uk/Pages.csv`.

    A copy's name adds a word or counts up a number instead, and a new name shares no word.
    """
    (first_directory, first_words), (second_directory, second_words) = (
        _split_words(url) for url in (first_url, second_url)
    )
    if first_words == second_words:
        is_same_depth = first_directory.count("/") == second_directory.count("/")
        return is_same_depth and first_directory != second_directory
    return len(first_words) == len(second_words) and not set(first_words).isdisjoint(second_words)


def _split_words(url: str) -> tuple[str, list[str]]:
    """Return the pattern of the directory, and the words of the name other than `Monday` etc."""
    directory, _, name = get_path_pattern(url).rpartition("/")
    return directory, [word for word in _WORD.findall(name) if not word.endswith("day")]


def compare_paths(first_url: str, second_url: str) -> int:
    """Return 1 if the first path has the later dates, -1 if the second has, and otherwise 0.

    The names decide. Directories count only if the names have equal dates or none.
    """
    orders = set()
    for is_day_first in (True, False):
        first, second = (find_path_dates(url, is_day_first) for url in (first_url, second_url))
        if first and second and first.name != second.name:
            orders.add(compare_periods(first.name, second.name))
        elif first and second:
            orders.add(compare_periods(first.directory, second.directory))
    return orders.pop() if len(orders) == 1 else 0


def has_other_dates(first_url: str, second_url: str) -> bool:
    """Return whether two names have different dates or, if neither has any, two directories."""
    first_directory, first_name = _parse_path(first_url)
    second_directory, second_name = _parse_path(second_url)
    first, second = first_name.tokens, second_name.tokens
    if not (first or second):
        first, second = first_directory.tokens, second_directory.tokens
    return bool(first and second and first != second)


def has_dated_name(url: str) -> bool:
    """Return whether the file's name contains a possible date or time."""
    return bool(_parse_path(url)[1].tokens)


def has_day_in_name(url: str) -> bool:
    """Return whether the file's name has a day in it, so that no other day's report reuses it."""
    return _parse_path(url)[1].has_day


def _parse_path(url: str) -> tuple[_ParsedText, _ParsedText]:
    """Parse a URL's directory and its file name, in that order."""
    directory, _, name = url.rpartition("/")
    return _parse_text(directory), _parse_text(name)


@lru_cache(maxsize=1024)
def _parse_text(text: str) -> _ParsedText:
    parsed_dates: list[dict[bool, datetime | None]] = []
    matches: list[re.Match[str]] = []

    def mask_date(match: re.Match[str]) -> str:
        fields = swapped = match.groupdict()
        if fields.get("is_ambiguous") is not None:
            swapped = fields | {"day": fields["month"], "month": fields["day"]}
        by_order = {True: _to_datetime(fields), False: _to_datetime(swapped)}
        if not any(by_order.values()):
            return match[0]
        parsed_dates.append(by_order)
        matches.append(match)
        return _DATE_PLACEHOLDER * len(match[0])

    # Matching ignores case, but `US/` and `us/` stay two directories.
    masked = "".join(char.lower() if char.isascii() else char for char in text)
    for date_format in _DATE_PATTERNS:
        masked = date_format.sub(mask_date, masked)
    characters = list(text)
    for start, end in sorted((match.span() for match in matches), reverse=True):
        characters[start:end] = _DATE_PLACEHOLDER
    spans: dict[bool, Period | None] = {}
    for is_day_first in (True, False):
        timestamps = [
            timestamp for by_order in parsed_dates if (timestamp := by_order[is_day_first])
        ]
        if len(timestamps) == len(parsed_dates):
            spans[is_day_first] = (
                Period(min(timestamps), max(timestamps) + timedelta(seconds=1))
                if timestamps
                else None
            )
    tokens = [str(by_order[True] or by_order[False]) for by_order in parsed_dates]
    tokens += _POSSIBLE_DATES.findall(masked)
    has_day = any(match.groupdict().get("day") for match in matches)
    return _ParsedText("".join(characters), spans, tuple(tokens), has_day)


def _to_datetime(fields: dict[str, str | None]) -> datetime | None:
    month = fields["month"] or ""
    with suppress(ValueError):
        return datetime(
            int(fields["year"] or 0),
            MONTH_NUMBERS.get(month) or int(month),
            int(fields.get("day") or 1),
            int(fields.get("hour") or fields.get("bare_hour") or 0),
            int(fields.get("minute") or 0),
            int(fields.get("second") or 0),
        )
    return None
