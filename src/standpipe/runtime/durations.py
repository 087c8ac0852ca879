"""Durations in settings, such as 36h, and the formatting of timestamps."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated

from pydantic import AfterValidator

_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
# A capital M alone may mean months.
_DURATION = re.compile(
    r"(\d{1,5}(?:\.\d+)?) ?((?-i:m)|min(?:ute)?s?|h(?:rs?|ours?)?|d(?:ays?)?|w(?:eeks?)?)", re.I
)


def parse_duration(duration: str) -> timedelta:
    """Parse text such as `90m` or `36h`. Raise `ValueError` if it is invalid or zero."""
    if not (match := _DURATION.fullmatch(duration.strip())) or not float(match[1]):
        raise ValueError("must be a duration, such as 90m, 36h, 8d or 2w")
    return timedelta(**{_UNITS[match[2][0].lower()]: float(match[1])})


def is_older_than(timestamp: datetime, duration: str) -> bool:
    """Return whether more than `duration` has elapsed since `timestamp`."""
    return datetime.now(UTC) - timestamp > parse_duration(duration)


def format_timestamp(timestamp: datetime) -> str:
    """Format `timestamp` as `YYYY-MM-DD HH:MM UTC`."""
    return f"{timestamp.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def _validate_duration(duration: str) -> str:
    parse_duration(duration)
    return duration


Duration = Annotated[str, AfterValidator(_validate_duration)]
