"""Compare a file's bytes with the earlier versions of its path."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from standpipe.ingest.archive import ByteRelation
from standpipe.ingest.context import IngestContext
from standpipe.ingest.ledger_entry import LedgerEntry
from standpipe.ingest.loading.history import LedgerHistory, LoadedDelivery
from standpipe.ingest.loading.pending import PendingDelivery
from standpipe.ingest.path_dates import has_other_dates


@dataclass(frozen=True)
class VersionComparison:
    """A file's relation to the previous version of its path."""

    previous: LedgerEntry | None
    """The version that the file overwrote. Earlier states of the same upload do not count."""
    relation: ByteRelation
    extended: LoadedDelivery | None = None
    """The loaded delivery whose bytes the file starts with."""


def compare_with_versions(
    context: IngestContext,
    delivery: PendingDelivery,
    path: Path,
    removed_entries: Sequence[LedgerEntry],
) -> VersionComparison:
    """Compare the local copy at `path` with the ledger's previous version of the delivery's file.

    `removed_entries` are recent deliveries whose files are no longer listed. One of them may be a
    partial upload of this file under a temporary name, such as `R.csv.4711`.
    """
    history, archive = context.history, context.archive
    previous = next(_iterate_earlier_versions(history, delivery), None)
    relation = archive.compare_bytes(path, previous) if previous else ByteRelation.DIFFERENT
    prefix_entry = previous if relation is ByteRelation.EXTENDS else None
    if relation is ByteRelation.DIFFERENT:
        stem = delivery.name.partition(".")[0]
        renamed_entries = (
            entry
            for entry in removed_entries
            if stem in entry.name and not has_other_dates(delivery.file, entry.file)
            if archive.compare_bytes(path, entry) is ByteRelation.EXTENDS
        )
        prefix_entry = next(renamed_entries, None)
    if not prefix_entry:
        return VersionComparison(previous, relation)
    overwritten = _find_overwritten_version(history, delivery, prefix_entry)
    return VersionComparison(
        overwritten, ByteRelation.EXTENDS, _find_active_delivery(history, prefix_entry)
    )


def _iterate_earlier_versions(
    history: LedgerHistory, delivery: PendingDelivery
) -> Iterator[LedgerEntry]:
    """Yield the ledger's entries for the earlier versions of the path, latest first."""
    for entry in reversed(history.list_versions(delivery.file)):
        is_earlier = entry.first_seen_at <= delivery.first_seen_at
        if is_earlier and entry.file_version != delivery.file_version:
            yield entry


def _find_overwritten_version(
    history: LedgerHistory, delivery: PendingDelivery, prefix_entry: LedgerEntry
) -> LedgerEntry | None:
    """Return the path's version before the upload of which `prefix_entry` is a partial state."""
    for entry in _iterate_earlier_versions(history, delivery):
        loaded = history.loaded_deliveries.get(entry.delivery_id)
        if entry.delivery_id != prefix_entry.delivery_id and not (loaded and loaded.is_extended):
            return entry
    return None


def _find_active_delivery(history: LedgerHistory, version: LedgerEntry) -> LoadedDelivery | None:
    loaded = history.loaded_deliveries.get(version.delivery_id)
    if not loaded or loaded.is_retracted or loaded.replaced_by:
        return None
    return loaded if loaded.entry.period or loaded.has_rows else None
