"""Recompute a delivery's periods among a subset of deliveries, for retractions and reloads."""

from collections.abc import Callable

from standpipe.errors import StandpipeError
from standpipe.ingest.loading.guards import is_divisible
from standpipe.ingest.loading.history import LedgerHistory, LoadedDelivery
from standpipe.ingest.loading.periods import Period, intersect_periods, subtract_periods


def find_restorable_periods(
    history: LedgerHistory,
    loaded: LoadedDelivery,
    bounds: list[Period],
    is_included: Callable[[LoadedDelivery], bool],
) -> list[Period]:
    """Return the replaced periods in `bounds` that can be restored to a delivery.

    Only the deliveries for which `is_included` is true can supersede it.
    """
    entry = loaded.entry
    lost_periods = subtract_periods(intersect_periods(entry.claim, bounds), loaded.claimed_periods)
    if not (lost_periods and entry.period and is_active(history, loaded, is_included)):
        return []
    for other in history.find_overlapping(entry.period):
        if other is not loaded and is_included(other) and is_active(history, other, is_included):
            lost_periods = subtract_periods(lost_periods, _list_periods_lost_to(loaded, other))
    if not is_divisible(entry, lost_periods):
        raise StandpipeError(
            f"{entry.name} would be restored for only part of {entry.period}, and its rows cannot "
            "be split by their Date. Retract the later deliveries first."
        )
    return lost_periods


def is_active(
    history: LedgerHistory, loaded: LoadedDelivery, is_included: Callable[[LoadedDelivery], bool]
) -> bool:
    """Return whether a delivery is neither withdrawn nor fully replaced by an included one."""
    return not (loaded.is_withdrawn or has_replacement(history, loaded, is_included))


def has_replacement(
    history: LedgerHistory, loaded: LoadedDelivery, is_included: Callable[[LoadedDelivery], bool]
) -> bool:
    """Return whether an included delivery that is not withdrawn has replaced all of this one."""
    # A withdrawn replacement may have been replaced in turn.
    visited, replacement_ids = {loaded.entry.delivery_id}, list(loaded.replaced_by)
    while replacement_ids:
        replacement = history.loaded_deliveries[replacement_ids.pop()]
        if is_included(replacement) and not replacement.is_withdrawn:
            return True
        visited.add(replacement.entry.delivery_id)
        replacement_ids += set(replacement.replaced_by) - visited
    return False


def may_overlap(first: LoadedDelivery, second: LoadedDelivery) -> bool:
    """Return whether two deliveries may both have rows for a period: the later was appended."""
    return max(first, second, key=lambda loaded: loaded.revision).entry.on_overlap == "append"


def _list_periods_lost_to(loaded: LoadedDelivery, other: LoadedDelivery) -> list[Period]:
    """Return the periods in which `other` takes precedence over `loaded`."""
    if may_overlap(loaded, other):
        return []
    first, second = sorted([loaded, other], key=lambda delivery: delivery.revision)
    is_second_later = (
        second.entry.on_overlap != "fill" and second.delivered_at >= first.delivered_at
    )
    if loaded is (second if is_second_later else first):
        return other.periods
    return other.entry.claim if other is second else other.entry.coverage
