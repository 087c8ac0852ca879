"""The ingest pipeline: acquire the table's lease, discover new files and load them in order."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial

from standpipe.errors import ConfigError, StandpipeError
from standpipe.ingest.context import IngestContext, open_context
from standpipe.ingest.discovery.listing import DiscoveryResult, discover_files
from standpipe.ingest.freshness import get_freshness_alerts
from standpipe.ingest.loading.loader import DeliveryLoader
from standpipe.ingest.loading.pending import PendingDelivery
from standpipe.ingest.result import DeliveryOutcome, IngestResult
from standpipe.ingest.run_scope import get_run_scope
from standpipe.ingest.spec import ROW_SETTINGS, IngestSpec
from standpipe.ingest.transform import TransformHook
from standpipe.runtime import progress
from standpipe.runtime.connections import Connections
from standpipe.runtime.executor import Executor, log_and_suppress_errors
from standpipe.runtime.workload import Workload
from standpipe.state import journal
from standpipe.state.run_history.recorder import record_runs
from standpipe.storage.base import File, Location
from standpipe.storage.file_glob import FileGlob
from standpipe.storage.open_files import wait_until_closed
lazy from standpipe.ingest.recovery.reload import DeliveryReloader

_DISK_FACTOR = 2  # the file and its Parquet
_MAX_WRITER_PAUSE = timedelta(hours=1)


@record_runs(get_run_scope)
def run(spec: IngestSpec, connections: Connections, executor: Executor) -> IngestResult:
    """Load the new files of `spec.source`, or with `spec.reload` the archived ones."""
    start_time = time.monotonic()
    result = IngestResult(table=spec.table, dry_run=spec.dry_run)
    if executor.is_dispatched(spec):
        return result
    if spec.transform:
        TransformHook(spec.transform)  # raise for an invalid import path before any download
    with open_context(spec, connections) as context:
        if context.source:
            result = _load_new_files(context, context.source, executor, result)
        else:
            result.deliveries = _reload_deliveries(context, executor)
    result.seconds = time.monotonic() - start_time
    return result


def _load_new_files(
    context: IngestContext, source: Location, executor: Executor, result: IngestResult
) -> IngestResult:
    """Discover and load the files of `source`, and return `result` with their outcomes."""
    spec = context.spec
    selection = FileGlob.from_location(source)
    if selection.single_file and wait_until_closed(selection.single_file, spec.settle_seconds):
        selection = FileGlob.from_location(source)
    context.target.require_rows()
    # A run on one named file must not overwrite the recorded source and freshness settings.
    preserved_settings = ("source", "expect_every", "retired") if selection.single_file else ()
    journal.save_settings(context.state, context.state_key, spec, preserved_settings)
    pending = _list_pending(context, selection)
    discovery = discover_files(context, selection, selection.list_files(), pending)
    if spec.known_sources_only:
        _check_known_sources(context, discovery.due)
    files_to_read = _list_files_to_read(context, discovery)
    if executor.try_dispatch(Workload.from_files(spec.table, spec, files_to_read, _DISK_FACTOR)):
        return result
    deliveries = _load_deliveries(context, selection, discovery, executor)
    skipped = discovery.skipped
    if discovery.unchecked and context.target.columns:
        # This run has created the table, so there is now a header to compare with.
        rechecked_names = {
            file.location.relative_to(selection.directory) for file in discovery.unchecked
        }
        second_discovery = discover_files(context, selection, discovery.unchecked, [])
        deliveries += _load_deliveries(context, selection, second_discovery, executor)
        skipped = [
            *(file for file in skipped if file.name not in rechecked_names),
            *second_discovery.skipped,
        ]
    if not spec.dry_run:
        context.archive.delete_expired(spec, context.state_key, context.pending.list_all())
        spec.delete_expired("rejects", context.rejects_directory)
    return result.model_copy(
        update={
            "deliveries": deliveries,
            "unchanged": discovery.unchanged_count,
            "skipped": sorted(skipped, key=lambda file: file.name),
            "alerts": get_freshness_alerts(
                spec, context.history, source, context.state, context.state_key
            ),
        }
    )


def _list_pending(context: IngestContext, selection: FileGlob) -> list[PendingDelivery]:
    """Return the selection's pending deliveries. Delete the records of committed ones."""
    pending = []
    for delivery in context.pending.list_all():
        if delivery.is_committed(context.history):
            context.pending.delete(delivery)
        elif selection.matches_url(delivery.file):
            pending.append(delivery)
    return pending


def _list_files_to_read(context: IngestContext, discovery: DiscoveryResult) -> Iterator[File]:
    """Yield each due delivery's file, at the source or in the archive, to size the run."""
    settings_fingerprint = context.spec.get_fingerprint()
    for delivery in discovery.due:
        if delivery.has_failed(settings_fingerprint) and not context.spec.retry:
            continue
        file = discovery.listed_files.get(delivery.file)
        if not file or file.version != delivery.file_version:
            file = context.archive.get_location(delivery).stat()
        if file:
            yield file


def _load_deliveries(
    context: IngestContext, selection: FileGlob, discovery: DiscoveryResult, executor: Executor
) -> list[DeliveryOutcome]:
    """Load the due deliveries in order. Return their outcomes and those of incomplete files."""
    loader = DeliveryLoader(
        context,
        discovery.listed_files,
        discovery.removed_entries,
        bool(selection.single_file),
        discovery.listed_urls,
    )
    while discovery.retimed:
        context.pending.save(discovery.retimed.pop())
    progress.set_task_count(len(discovery.due), "file")
    outcomes: list[DeliveryOutcome] = []
    unresolved: dict[int, PendingDelivery] = {}
    while discovery.due:
        delivery = discovery.due.popleft()  # frees the delivery; only its outcome stays in memory
        name = delivery.file.removeprefix(str(selection.directory)).lstrip("/")
        outcome = executor.run_task(name, partial(loader.load_delivery, delivery, name))
        if outcome.problem:
            unresolved[len(outcomes)] = delivery
        outcomes.append(outcome)
    # A later version, such as the rest of a stalled upload, may have been loaded since.
    for index, delivery in unresolved.items():
        with log_and_suppress_errors(f"compare {delivery.name} with its later version"):
            superseded_outcome = loader.discard_if_replaced(delivery, outcomes[index].name)
            outcomes[index] = superseded_outcome or outcomes[index]
    return outcomes + [_build_waiting_outcome(file, selection) for file in discovery.incomplete]


def _build_waiting_outcome(file: File, selection: FileGlob) -> DeliveryOutcome:
    """Return the outcome of a file that is still being written.

    It fails the run if `source` names the file, or if the file has not changed for
    `_MAX_WRITER_PAUSE`.
    """
    outcome = DeliveryOutcome(
        name=file.location.relative_to(selection.directory), file=str(file.location)
    )
    is_idle = datetime.now(UTC) - file.modified > _MAX_WRITER_PAUSE
    is_stalled = is_idle and file.location.stat() == file
    outcome.set_waiting(
        "The file is still being written. The first run after its writer closes it will load it.",
        is_failure=is_stalled or bool(selection.single_file),
    )
    outcome.is_repeated = is_stalled
    return outcome


def _check_known_sources(context: IngestContext, due: Iterable[PendingDelivery]) -> None:
    """Raise `ConfigError` if a delivery has a source that is not in the ledger.

    A new source overlaps nothing, so a resend under a wrong source would duplicate its rows.
    """
    if not (known_sources := sorted(context.history.sources)):
        return
    for delivery in due:
        if (source := context.spec.find_source(delivery.file)) not in known_sources:
            raise ConfigError(
                f"{delivery.name} would come from a new source, {source}. Rename the file or its "
                f"directory so that `source_from` finds one of {', '.join(known_sources)}."
            )


def _reload_deliveries(context: IngestContext, executor: Executor) -> list[DeliveryOutcome]:
    """Reload the selected deliveries from the archive, and return their outcomes."""
    spec = context.spec
    if not context.history.loaded_deliveries:
        raise StandpipeError(f"There is nothing to reload: {spec.table} has had no deliveries.")
    if spec.since or spec.until:
        context.target.require_rows()
    reloader = DeliveryReloader(context)
    loaded_deliveries = reloader.select_deliveries()
    duplicates = reloader.list_separated_duplicates()
    entries = [*(loaded.entry for loaded in loaded_deliveries), *duplicates]
    files = filter(None, (context.archive.get_location(entry).stat() for entry in entries))
    workload = Workload.from_files(spec.table, spec, files, _DISK_FACTOR)
    if executor.try_dispatch(replace(workload, content_ids=frozenset())):
        return []
    if journal.find_settings(context.state, context.state_key):
        # `deliveries` reads archived files with the recorded settings, so update them.
        preserved_settings = IngestSpec.model_fields.keys() - (ROW_SETTINGS & spec.model_fields_set)
        journal.save_settings(context.state, context.state_key, spec, preserved_settings)
    progress.set_task_count(len(entries), "file")
    tasks = [
        (loaded.entry.name, partial(reloader.reload_delivery, loaded))
        for loaded in loaded_deliveries
    ]
    tasks += [(entry.name, partial(reloader.load_duplicate, entry)) for entry in duplicates]
    return [executor.run_task(name, task) for name, task in tasks]
