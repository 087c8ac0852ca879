"""Decide which of two overlapping deliveries is later, from their times, paths and periods."""

from dataclasses import dataclass

from standpipe.ingest.ledger_entry import LedgerEntry
from standpipe.ingest.loading.candidate import CandidateDelivery
from standpipe.ingest.loading.history import LoadedDelivery
from standpipe.ingest.loading.periods import compare_periods
from standpipe.ingest.path_dates import compare_paths


@dataclass(frozen=True)
class DeliveryPrecedence:
    """Whether a candidate is later than a loaded delivery."""

    is_later: bool
    conflict: str | None = None
    """How the hints disagree. The candidate then counts as later only if it is released."""


def find_precedence(
    candidate: CandidateDelivery, loaded: LoadedDelivery, is_resend: bool
) -> DeliveryPrecedence:
    """Order a candidate and a loaded delivery by their times, and report conflicting hints.

    `is_resend` means that the candidate's rows were loaded before and have been replaced since.
    """
    entry, old_entry = candidate.entry, loaded.entry
    name_order = compare_paths(entry.file, old_entry.file)
    if entry.delivered_at == loaded.delivered_at and name_order:
        return DeliveryPrecedence(is_later=name_order > 0)
    row_order = compare_periods(entry.period, old_entry.period)
    is_same_path = entry.file == old_entry.file
    conflict = None
    if entry.delivered_at >= loaded.delivered_at:
        if name_order < 0:
            conflict = "its modification time is later, but its path has earlier dates"
        elif is_same_path and entry.first_seen_at < old_entry.first_seen_at:
            conflict = "its modification time is later, but that file overwrote it"
        elif not name_order and row_order < 0 and _has_same_length(entry, old_entry):
            conflict = "its modification time is later, but it is an earlier rolling window"
        elif not name_order and is_resend and not candidate.previous_version:
            conflict = "its modification time is later, but its rows were delivered before"
        return DeliveryPrecedence(is_later=True, conflict=conflict)

    if name_order > 0:
        conflict = "its modification time is earlier, but its path has later dates"
    elif is_same_path and entry.first_seen_at > old_entry.first_seen_at:
        conflict = "its modification time is earlier, but it overwrote that file"
    elif not name_order and row_order > 0 and _has_same_length(entry, old_entry):
        conflict = "its modification time is earlier, but it is a later rolling window"
    elif not name_order and row_order >= 0 and entry.first_seen_at > loaded.loaded_at:
        conflict = "its modification time is earlier, but it arrived later"
    return DeliveryPrecedence(is_later=bool(conflict), conflict=conflict)


def _has_same_length(first: LedgerEntry, second: LedgerEntry) -> bool:
    assert first.period
    assert second.period
    return first.period.end - first.period.start == second.period.end - second.period.start
