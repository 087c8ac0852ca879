"""Row counts by period, which the `max_shrink` guard and `rows_removed` are computed from."""

import re
from bisect import bisect_right
from collections import Counter
from operator import attrgetter

from standpipe.ingest.loading.periods import Grain, Period, merge_periods, parse_date_label
from standpipe.tabular.dates import DateNotation

type RowKey = Period | str | None
"""A row's hour, day, month, quarter or year; a week's label; or None for a row without a date."""
type RowCounts = Counter[RowKey]


def parse_row_key(label: str | None, notation: DateNotation, grain: Grain | None = None) -> RowKey:
    """Return the key of a date label that is stored as text. `grain` overrides the label's own."""
    if not (label and (parsed := parse_date_label(label, notation))):
        return None
    label_grain, start = parsed
    if start:
        return (grain or label_grain).get_period(start)
    return "Week {}, {}".format(*map(int, re.findall(r"\d+", label)))


def select_counts(counts: RowCounts, periods: list[Period]) -> RowCounts:
    """Drop the counts of dated rows outside `periods`. Without periods, all counts stay."""
    bounds = merge_periods(periods)

    def is_selected(key: RowKey) -> bool:
        if not (bounds and isinstance(key, Period)):
            return True
        index = bisect_right(bounds, key.start, key=attrgetter("end"))
        return index < len(bounds) and bounds[index].overlaps(key)

    return Counter({key: count for key, count in counts.items() if is_selected(key)})


def regroup_counts(counts: RowCounts, grain: Grain | None) -> RowCounts:
    """Sum the counts by `grain`, or into one total under None if there is no grain."""
    regrouped: RowCounts = Counter()
    for key, count in counts.items():
        new_key = grain.get_period(key.start) if grain and isinstance(key, Period) else None
        regrouped[new_key] += count
    return regrouped
