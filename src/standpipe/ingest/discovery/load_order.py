"""The load order of the files that one run discovers.

Copying a directory reorders modification times, so the dates in the files' paths take precedence.
"""

from collections import defaultdict
from datetime import timedelta

from standpipe.ingest.loading.pending import PendingDelivery
from standpipe.ingest.loading.periods import find_range_in_name
from standpipe.ingest.path_dates import PathDates, compare_paths, find_path_dates, get_path_pattern
from standpipe.ingest.spec import IngestSpec


def order_backlog(deliveries: list[PendingDelivery], spec: IngestSpec) -> list[PendingDelivery]:
    """Return the deliveries in load order, and advance each `delivered_at` that contradicts it.

    Files without dates in their paths keep their positions by time.
    """
    by_time = sorted(deliveries, key=lambda delivery: (delivery.delivered_at, delivery.file))
    dates = _find_all_dates([delivery.file for delivery in deliveries])
    dated_deliveries = [delivery for delivery in by_time if delivery.file in dates]
    dated_deliveries.sort(key=lambda delivery: [period or () for period in dates[delivery.file]])
    series: defaultdict[str | None, list[PendingDelivery]] = defaultdict(list)
    for delivery in dated_deliveries:
        url = delivery.file
        series_key = spec.find_source(url) if spec.source_from else get_path_pattern(url)
        series[series_key].append(delivery)
    for series_deliveries in series.values():
        _align_times(series_deliveries, dates)
    by_dates = iter(dated_deliveries)
    return [next(by_dates) if delivery.file in dates else delivery for delivery in by_time]


def _find_all_dates(urls: list[str]) -> dict[str, PathDates]:
    """Return the dates of the paths that have any, day first unless that is invalid for one."""
    dates = {url: find_path_dates(url, is_day_first=True) for url in urls}
    if None in dates.values():
        dates = {url: find_path_dates(url, is_day_first=False) for url in urls}
    return {url: path_dates for url, path_dates in dates.items() if path_dates and any(path_dates)}


def _align_times(series: list[PendingDelivery], dates: dict[str, PathDates]) -> None:
    """Advance each new file's time past its predecessor's in `series`, which is sorted by date."""
    previous, previous_original_time = series[0], series[0].delivered_at
    for delivery in series[1:]:
        original_time, is_new = delivery.delivered_at, not delivery.spec
        is_later = (
            compare_paths(delivery.file, previous.file) > 0
            or original_time >= previous_original_time
        )
        is_too_early = is_later and delivery.delivered_at < previous.delivered_at
        if is_new and is_too_early and _may_overlap(delivery, previous):
            delivery.delivered_at = previous.delivered_at + timedelta(microseconds=1)
        span, previous_span = dates[delivery.file].name, dates[previous.file].name
        # A correction inside the span of `previous` does not become the next file's predecessor.
        if not (span and previous_span and span.end < previous_span.end):
            previous, previous_original_time = delivery, original_time


def _may_overlap(first: PendingDelivery, second: PendingDelivery) -> bool:
    first_range, second_range = find_range_in_name(first.name), find_range_in_name(second.name)
    return not (first_range and second_range) or first_range.overlaps(second_range)
