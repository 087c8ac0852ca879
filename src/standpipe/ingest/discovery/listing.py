"""Classify listed files as due, incomplete, unchanged or skipped."""

from collections import deque
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from standpipe.ingest.context import IngestContext
from standpipe.ingest.discovery.file_filter import (
    find_exclusion_reason,
    find_name_skip_reason,
    select_by_header,
)
from standpipe.ingest.discovery.load_order import order_backlog
from standpipe.ingest.ledger_entry import LedgerEntry
from standpipe.ingest.loading.pending import PendingDelivery
from standpipe.ingest.result import SkippedFile
from standpipe.state.layout import StateDirectory
from standpipe.state.records import compute_fingerprint
from standpipe.storage.base import File
from standpipe.storage.file_glob import FileGlob
from standpipe.storage.local import get_local_path, is_file_stable
from standpipe.storage.open_files import find_open_for_writing, wait_for_growth

_RECENT_ENTRY_COUNT = 100


@dataclass
class DiscoveryResult:
    """The classification of a source's files for one run."""

    due: deque[PendingDelivery] = field(default_factory=deque)
    """The deliveries to load, in load order."""
    listed_files: dict[str, File] = field(default_factory=dict)
    """By URL, the current version of each path that is due."""
    listed_urls: set[str] = field(default_factory=set)
    """The URLs of all listed files."""
    retimed: list[PendingDelivery] = field(default_factory=list)
    """The new deliveries whose `delivered_at` another run could not derive from the file."""
    removed_entries: list[LedgerEntry] = field(default_factory=list)
    """The latest deliveries whose files are no longer listed, latest first."""
    incomplete: list[File] = field(default_factory=list)
    """Files that are still being written."""
    unchanged_count: int = 0
    skipped: list[SkippedFile] = field(default_factory=list)
    unchecked: list[File] = field(default_factory=list)
    """The skipped files whose headers could not be checked, because there is no table yet."""


def discover_files(
    context: IngestContext, selection: FileGlob, files: list[File], pending: list[PendingDelivery]
) -> DiscoveryResult:
    """Classify the listed `files` and the `pending` deliveries."""
    result, committed_versions = DiscoveryResult(), context.history.entries_by_version
    due = {(delivery.file, delivery.file_version): delivery for delivery in pending}
    pending_urls = {delivery.file for delivery in pending}
    new_files, skip_reasons = [], {}
    for file in files:
        url = str(file.location)
        if url in pending_urls:
            result.listed_files[url] = file
        if (url, file.version) in committed_versions:
            result.unchanged_count += 1
        elif selection.single_file or (url, file.version) in due:
            new_files.append(file)
        elif reason := find_exclusion_reason(context, selection, file):
            name = file.location.relative_to(selection.directory)
            result.skipped.append(SkippedFile(name=name, reason=reason))
        elif reason := find_name_skip_reason(selection, file):
            skip_reasons[file] = reason
        else:
            new_files.append(file)
    for file in select_by_header(context, list(skip_reasons)):
        new_files.append(file)
        del skip_reasons[file]
    result.unchecked = [] if context.target.columns else list(skip_reasons)
    result.skipped += [
        SkippedFile(name=file.location.relative_to(selection.directory), reason=reason)
        for file, reason in skip_reasons.items()
    ]

    result.listed_urls = urls = {str(file.location) for file in files}
    result.removed_entries = [
        entry
        for entry in reversed(context.history.entries[-_RECENT_ENTRY_COUNT:])
        if entry.event == "loaded" and entry.file not in urls and selection.matches_url(entry.file)
    ]
    incomplete = _find_incomplete(
        new_files, bool(selection.single_file), context.spec.settle_seconds
    )
    result.incomplete = [file for file in new_files if file in incomplete]
    now, new_deliveries = datetime.now(UTC), []
    for index, file in enumerate(sorted(new_files, key=lambda file: file.modified)):
        key = str(file.location), file.version
        if file in incomplete:
            due.pop(key, None)
            continue
        result.listed_files[key[0]] = file
        if key not in due:
            # Files with times in the future count as delivered now, in the order of those times.
            latest_time = now + timedelta(microseconds=index)
            due[key] = _create_delivery(file, context.state_key, now, latest_time)
            new_deliveries.append(due[key])
    result.due.extend(order_backlog(list(due.values()), context.spec))
    result.retimed = [
        delivery
        for delivery in new_deliveries
        if delivery.delivered_at != result.listed_files[delivery.file].modified
    ]
    return result


def _create_delivery(
    file: File, state_key: str, now: datetime, latest_time: datetime
) -> PendingDelivery:
    url, modified = str(file.location), file.modified.astimezone(UTC)
    directory = f"{modified:%Y/%m/%dT%H%M%SZ}-{compute_fingerprint(url, file.version)}"
    return PendingDelivery(
        file=url,
        file_version=file.version,
        file_size=file.size,
        delivered_at=min(modified, latest_time),
        first_seen_at=now,
        archive=f"{StateDirectory.ARCHIVE}/{state_key}/{directory}/{file.location.name}",
    )


def _find_incomplete(files: list[File], is_named: bool, settle_seconds: float) -> set[File]:
    """Return the files that are growing or open for writing.

    The caller has already waited for a named file to be closed.
    """
    open_files = find_open_for_writing(files)
    recent_files = wait_for_growth(
        (file for file in files if file not in open_files), settle_seconds
    )
    local_files = [file for file in files if get_local_path(file.location) and not is_named]
    return open_files | {file for file in (*recent_files, *local_files) if not is_file_stable(file)}
