"""Decide whether a later version of a file replaces an earlier one that was held or failed.

Adobe reuses names, so a later version may also be the next day's report, which replaces nothing.
Only the content distinguishes the two cases.
"""

import sys
from contextlib import suppress
from pathlib import Path

from standpipe.errors import BadFileError
from standpipe.ingest.archive import ArchivedVersion, ArchiveError, ByteRelation
from standpipe.ingest.context import IngestContext
from standpipe.ingest.identity.row_hashes import count_missing_rows
from standpipe.ingest.ledger_entry import LedgerEntry
from standpipe.ingest.loading.history import LoadedDelivery
from standpipe.ingest.loading.pending import PendingDelivery
from standpipe.ingest.loading.periods import Grain, get_span, intersect_periods, subtract_periods
from standpipe.ingest.loading.staging import StagedReport
from standpipe.ingest.path_dates import has_day_in_name
from standpipe.state.records import compute_fingerprint
from standpipe.storage.base import File


def is_replaced_by_later_version(
    context: IngestContext, delivery: PendingDelivery, listed_file: File | None
) -> bool:
    """Return whether the path's latest version starts with the delivery's bytes or restates it.

    `listed_file` is the file that is now at the path. A negative result is cached in the pending
    record.
    """
    if not delivery.spec or not (
        later_version := _find_later_version(context, delivery, listed_file)
    ):
        return False
    loaded = (
        context.history.loaded_deliveries.get(later_version.delivery_id)
        if isinstance(later_version, LedgerEntry)
        else None
    )
    comparison_key = compute_fingerprint(
        later_version.file_version, loaded.revision if loaded else None
    )
    if delivery.compared_with == comparison_key:
        return False
    with suppress(ArchiveError), context.open_temp_directory() as directory:
        path = context.archive.fetch_archived(delivery, directory)
        if context.archive.compare_bytes(path, later_version) in {
            ByteRelation.EQUAL,
            ByteRelation.IS_PREFIX,
        }:
            return True
        if loaded and loaded.has_rows and _is_restated(context, delivery, path, loaded):
            return True
    delivery.compared_with = comparison_key
    context.pending.save(delivery)
    return False


def _find_later_version(
    context: IngestContext, delivery: PendingDelivery, listed_file: File | None
) -> ArchivedVersion | None:
    if delivery.is_committed(context.history):  # by a concurrent run
        return None
    if listed_file and (
        current := context.history.entries_by_version.get((delivery.file, listed_file.version))
    ):
        return current
    versions: list[ArchivedVersion] = [*context.history.list_versions(delivery.file)[-1:]]
    versions += [
        version for version in context.pending.list_versions(delivery.file) if version.file_hash
    ]
    later_versions = (
        version for version in versions if version.first_seen_at > delivery.first_seen_at
    )
    return max(later_versions, key=lambda version: version.first_seen_at, default=None)


def _is_restated(
    context: IngestContext, delivery: PendingDelivery, path: Path, later: LoadedDelivery
) -> bool:
    """Return whether `later` covers the delivery's periods or, if undated, has its valid rows."""
    # Latin-1 decodes any bytes, which is enough to read the dates of a wrongly encoded file.
    for encoding in (context.spec.encoding, "latin-1"):
        spec = context.spec.model_copy(update={"max_rejected": sys.maxsize, "encoding": encoding})
        with suppress(BadFileError), context.open_temp_directory() as directory:
            staged = context.stage_file(
                path, delivery.name, directory, spec, delivery.first_seen_at
            )
            if staged.period or any(staged.rejected_starts):
                return _covers_all_rows(later.entry, staged)
            if staged.row_count:
                later_path = context.archive.fetch_archived(later.entry, directory)
                return (
                    count_missing_rows(path, later_path, staged.report.settings)
                    <= staged.rejects.row_count
                )
    # No row is readable. A day in its name still says which delivery it was, unless it is hourly.
    return has_day_in_name(delivery.file) and later.entry.grain is not Grain.HOUR


def _covers_all_rows(later_entry: LedgerEntry, staged: StagedReport) -> bool:
    """Return whether `later_entry` covers the periods of all staged rows, rejected or not."""
    periods, grain = list(staged.coverage), staged.report.grain
    if grain:
        periods += [grain.get_period(start) for start in staged.rejected_starts if start]
    if named_range := staged.report.named_range:
        return not subtract_periods(intersect_periods(periods, [named_range]), later_entry.coverage)
    if not later_entry.period or subtract_periods(periods, later_entry.coverage):
        return False
    # A row whose date is unreadable may be for the day that the next rolling window has dropped.
    return None not in staged.rejected_starts or later_entry.period.end <= get_span(periods).end
