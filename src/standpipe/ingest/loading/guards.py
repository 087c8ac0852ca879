"""Checks that hold a delivery before it deletes rows without evidence."""

from collections import Counter

from standpipe.ingest.ledger_entry import LedgerEntry
from standpipe.ingest.loading.candidate import CandidateDelivery
from standpipe.ingest.loading.clock_changes import find_repeated_hour
from standpipe.ingest.loading.history import LoadedDelivery
from standpipe.ingest.loading.pending import HeldError
from standpipe.ingest.loading.periods import (
    Grain,
    Period,
    format_periods,
    intersect_periods,
    merge_periods,
)
from standpipe.ingest.loading.plan import RowDeletion
from standpipe.ingest.loading.row_counts import RowCounts, RowKey, regroup_counts
from standpipe.ingest.path_dates import are_sibling_paths, get_path_pattern
from standpipe.ingest.spec import IngestSpec
from standpipe.runtime.formatting import format_count


def check_shrink(
    deleted_counts: list[tuple[Grain | None, RowCounts]],
    grain: Grain | None,
    inserted_counts: RowCounts,
    max_shrink: float,
) -> None:
    """Raise `HeldError` if a period would lose more than `max_shrink` of its rows.

    `deleted_counts` has the deleted rows of each delivery with its grain, and `inserted_counts` has
    the new rows with `grain`. They are compared at the coarsest grain, or as totals if one has no
    dates.
    """
    grains = {grain, *(old_grain for old_grain, counts in deleted_counts if counts)}
    coarsest = None if None in grains else max(filter(None, grains), key=list(Grain).index)
    old_counts = regroup_counts(sum((counts for _, counts in deleted_counts), Counter()), coarsest)
    new_counts = regroup_counts(inserted_counts, coarsest)
    shrunk_keys = [
        key for key, count in old_counts.items() if count - new_counts[key] > max_shrink * count
    ]
    if not shrunk_keys:
        return
    periods = merge_periods(key for key in shrunk_keys if isinstance(key, Period))
    raise HeldError(
        "The delivery would replace "
        f"{format_count(sum(old_counts[key] for key in shrunk_keys), 'row')} for "
        f"{format_periods(periods) or 'its range'} with "
        f"{sum(new_counts[key] for key in shrunk_keys):,}, and `max_shrink` allows a loss of "
        f"{max_shrink:g} of a period's rows. Have the report sent again, or release the delivery "
        "to delete those rows."
    )


def check_truncation(candidate: CandidateDelivery) -> None:
    """Raise `HeldError` if the file may be a stalled upload of the version that it overwrote."""
    if candidate.is_truncated and not candidate.is_released:
        raise HeldError(
            f"Delivery {candidate.entry.name} is a prefix of the previous version of this file, so "
            "its upload may have stalled. Upload the complete file, or release the delivery if it "
            "is complete."
        )


def find_other_path(entry: LedgerEntry, overlapping: list[LoadedDelivery]) -> str | None:
    """Return the path of a delivery that differs from a discovered file's by more than dates."""
    if entry.is_named:
        return None
    pattern = get_path_pattern(entry.file)
    for loaded in overlapping:
        if pattern not in map(get_path_pattern, loaded.paths):
            return loaded.entry.file
    return None


def check_duplicate_path(entry: LedgerEntry, original: LedgerEntry) -> None:
    """Raise `HeldError` if a file with the rows of `original` may be another report suite's."""
    if original.read_count and are_sibling_paths(entry.file, original.file):
        raise HeldError(
            f"Delivery {entry.name} has the same rows as {original.file}, but its path suggests "
            "another report suite. Set `source_from` to `folder` or a regular expression if it is, "
            "and to `single` if all files are one suite's."
        )


def check_repeated_hour(entry: LedgerEntry, overlapping: list[LoadedDelivery]) -> None:
    """Raise `HeldError` if the deliveries may hold different occurrences of one wall-clock hour."""
    for loaded in overlapping:
        shared_periods = intersect_periods(loaded.periods, entry.claim)
        later_entry = max(entry, loaded.entry, key=lambda delivery: delivery.delivered_at)
        if (hour := find_repeated_hour(later_entry)) and any(map(hour.overlaps, shared_periods)):
            raise HeldError(
                f"{entry.name} and {loaded.entry.name} both have the hour from "
                f"{hour.start:%Y-%m-%d %H:%M}, which occurs twice where clocks are set back. "
                "Release the delivery with `on_overlap` set to append if each has its own hour, or "
                "to replace if it restates the other."
            )


def check_repeated_labels(
    candidate: CandidateDelivery, old_entry: LedgerEntry, loaded_labels: set[RowKey]
) -> None:
    """Raise `HeldError` unless the candidate is released and has all of `loaded_labels`."""
    labels = candidate.staged.row_counts.keys()
    is_replacing = candidate.is_released and candidate.entry.on_overlap == "replace"
    if is_replacing and loaded_labels <= labels:
        return
    shared_labels = sorted(map(str, loaded_labels & labels))
    if candidate.entry.grain:
        raise HeldError(
            f"Delivery {candidate.entry.name} covers {shared_labels[0]}, as {old_entry.name} does, "
            "which was loaded without dates. Run once with `reload`, which dates the loaded "
            "deliveries and changes no row."
        )
    problem = (
        f"Delivery {candidate.entry.name} repeats {format_count(len(shared_labels), 'date label')} "
        f"of {old_entry.name}, such as {shared_labels[0]}, and no range in the files' names tells "
        "whether they are the same dates."
    )
    if loaded_labels <= labels:
        raise HeldError(
            f"{problem} Release it with `on_overlap` set to replace if they are, or to append if "
            "they are not."
        )
    raise HeldError(
        f"{problem} That file has other labels too and cannot be replaced in part: retract it "
        "first, or set `on_overlap` to append."
    )


def check_foreign_rows(counts: RowCounts, entry: LedgerEntry, spec: IngestSpec) -> None:
    """Raise `HeldError` if the entry overlaps rows that Standpipe did not load and must keep."""
    if counts[None]:
        raise HeldError(
            f"The table has {counts[None]:,} rows that Standpipe did not load and cannot date, "
            f"so they may cover {entry.period} too. If they do not, set `on_overlap` to append."
        )
    if counts and not (spec.on_overlap == "replace" and spec.replace_foreign_rows):
        raise HeldError(
            f"The table has {counts.total():,} rows for {entry.period} that Standpipe did not "
            "load. To delete them, set `on_overlap` to replace and `replace_foreign_rows` too. To "
            "keep both, set `on_overlap` to append."
        )


def check_divisible(entry: LedgerEntry, selections: list[RowDeletion]) -> None:
    """Raise `HeldError` if one of the deliveries would have to be split within a row."""
    for selected, periods in selections:
        if not is_divisible(selected, periods):
            raise HeldError(
                f"Delivery {entry.name} covers {entry.period}, which overlaps only part of an "
                f"earlier delivery, and the rows for {selected.period} cannot be split there by "
                "their Date. Set `on_overlap` to append to keep both."
            )


def is_divisible(entry: LedgerEntry, periods: list[Period]) -> bool:
    """Return whether each of the delivery's rows is entirely inside or outside `periods`."""
    inner_periods = intersect_periods(entry.coverage, periods)
    if not inner_periods or inner_periods == entry.coverage:
        return True
    if not (entry.label_column and (grain := entry.grain)):
        return False
    outer_edges = {edge for period in entry.coverage for edge in period}
    inner_edges = {edge for period in inner_periods for edge in period} - outer_edges
    return all(grain.get_period(edge).start == edge for edge in inner_edges)
