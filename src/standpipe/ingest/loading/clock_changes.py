"""The wall-clock hours that occur twice when clocks are set back."""

import zoneinfo
from datetime import datetime, timedelta
from functools import cache

from standpipe.ingest.ledger_entry import LedgerEntry
from standpipe.ingest.loading.periods import Grain, Period


def find_repeated_hour(entry: LedgerEntry) -> Period | None:
    """Return an hourly delivery's first hour if some time zone repeats it on that date.

    The delivery may then hold only the second occurrence, and another delivery the first. The
    report suite's time zone is unknown, so all zones count.
    """
    if entry.grain is not Grain.HOUR or not entry.claim:
        return None
    first_hour = Grain.HOUR.get_period(entry.claim[0].start)
    starts_at_midnight = first_hour.start.hour == 0 and entry.claim != [first_hour]
    return first_hour if not starts_at_midnight and _is_repeated_hour(first_hour.start) else None


def _is_repeated_hour(hour_start: datetime) -> bool:
    timestamp = hour_start + timedelta(minutes=45)  # one zone repeats only half an hour
    return any(
        timestamp.replace(tzinfo=zone).timestamp()
        < timestamp.replace(tzinfo=zone, fold=1).timestamp()
        for zone in _load_time_zones()
    )


@cache
def _load_time_zones() -> list[zoneinfo.ZoneInfo]:
    return [zoneinfo.ZoneInfo(name) for name in zoneinfo.available_timezones()]
