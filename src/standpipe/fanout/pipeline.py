"""The fan-out pipeline: read the source once, authenticate, and send to targets in parallel."""

import time
from contextlib import ExitStack, closing, suppress
from functools import partial
from itertools import chain

from standpipe.errors import BadFileError, ChangedError, StandpipeError
from standpipe.fanout import expiry, last_sends
from standpipe.fanout.audience.appends import compute_source_id
from standpipe.fanout.default_state import bind_default_state
from standpipe.fanout.freshness import require_fresh_tables
from standpipe.fanout.inbox.processor import InboxProcessor
from standpipe.fanout.lookups import TargetLookup, add_expected_field_names, group_lookups
from standpipe.fanout.open_sources import wait_for_writer
from standpipe.fanout.outbox import OutputFileWriter
from standpipe.fanout.result import FanoutResult, TargetOutcome
from standpipe.fanout.rows.row_errors import RowErrors
from standpipe.fanout.rows.spooled_rows import MALFORMED_REASON, SpooledRows
from standpipe.fanout.run_scope import get_run_scope
from standpipe.fanout.sending.plans import SendPlanner, format_unmatched_reason
from standpipe.fanout.source_query import build_source_query
from standpipe.fanout.spec import FanoutSpec
from standpipe.fanout.target_sync.context import SyncContext
from standpipe.fanout.target_sync.sync import TargetSync
from standpipe.fanout.targets import FanoutTarget
from standpipe.fanout.units import MAX_PARALLEL_TARGETS, UnitRegistry
from standpipe.fanout.unresolved_rows import SendIdentity, update_unresolved_rows
from standpipe.fanout.workload import estimate_workload
from standpipe.runtime import progress
from standpipe.runtime.connections import Connections
from standpipe.runtime.downloads import ensure_local_file
from standpipe.runtime.executor import Executor, capture_failure, log_and_suppress_errors
from standpipe.state.layout import StateDirectory
from standpipe.state.records import compute_fingerprint
from standpipe.state.run_history.recorder import record_runs, update_run_record
from standpipe.state.run_history.scope import normalize_url
from standpipe.storage.base import Location
from standpipe.storage.local import create_temporary_directory
from standpipe.tabular.cell_patterns import normalize_name
from standpipe.tabular.delimited.header import HeaderError

_NO_UNIT_TARGET = FanoutTarget("no-unit", "rows")


@record_runs(get_run_scope)
def run(spec: FanoutSpec, connections: Connections, executor: Executor) -> FanoutResult:
    """Send the source to every target, or process the inbox, and return the outcomes.

    To keep memory flat with many targets, the entry point calls `limit_malloc_arenas` first.
    """
    start_time = time.monotonic()
    result, state = FanoutResult(dry_run=spec.dry_run), connections.open_state(spec)
    outbox = (
        connections.resolve_url(spec.outbox).require_writable()
        if spec.outbox
        else state / StateDirectory.REJECTS / "fanout"
    )
    with UnitRegistry(spec, connections, executor) as units:
        if spec.inbox:
            inbox = connections.resolve_url(spec.inbox).require_writable()
            result = InboxProcessor(spec, inbox, state, outbox, units, executor).process_files()
        elif not executor.try_dispatch(estimate_workload(spec, connections)):
            targets = units.resolve_targets(spec.to)
            source, lookups = _read_source_and_look_up_targets(spec, targets, units, executor)
            with closing(SendPlanner(source, spec)) as planner:
                result.targets = _send_to_targets(
                    spec, planner, lookups, units, state, outbox, executor
                )
    result.seconds = time.monotonic() - start_time
    return result


def _read_source_and_look_up_targets(
    spec: FanoutSpec, targets: list[FanoutTarget], units: UnitRegistry, executor: Executor
) -> tuple[SpooledRows, list[TargetLookup]]:
    """Return the source's rows and a lookup for each target.

    The source is read during authentication. It is read again if its header can only be identified
    from the names of the targets' fields.
    """
    source = None
    with executor.run_in_background(partial(units.authenticate, targets)), suppress(HeaderError):
        source = _read_source(spec, units.connections)
    lookups = executor.run_parallel(
        [partial(TargetLookup, target, units) for target in targets], MAX_PARALLEL_TARGETS
    )
    spec = add_expected_field_names(spec, lookups)
    if source and spec.source and any(lookup.extension for lookup in lookups):
        expected_names = set(map(normalize_name, spec.expected_names))
        if source.header and expected_names.isdisjoint(map(normalize_name, source.header)):
            source = None
    return source or _read_source(spec, units.connections), lookups


def _send_to_targets(
    spec: FanoutSpec,
    planner: SendPlanner,
    lookups: list[TargetLookup],
    units: UnitRegistry,
    state: Location,
    outbox: Location,
    executor: Executor,
) -> list[TargetOutcome]:
    """Sync all targets in parallel, record their outcomes, and clean up files and checkpoints."""
    source_name, targets = spec.source_name or "query", [lookup.target for lookup in lookups]
    row_counts_by_unit, unmatched_rows = planner.count_rows_by_unit(
        sorted({target.unit for target in targets})
    )
    source_id = compute_source_id(planner.source, spec)
    update_run_record(accounts=units.accounts, source_id=source_id)
    targets_by_id = {lookup.target_id: lookup.target for lookup in lookups if lookup.target_id}
    # A conflict stops all targets before any row is sent.
    bind_default_state(spec, state, targets_by_id)

    def run_sync(sync: TargetSync) -> TargetOutcome:
        target, outcome = sync.context.target, sync.reporter.outcome
        with capture_failure(outcome), ExitStack() as stack:
            with capture_failure(outcome):
                sync.run(units.connections, stack)
            account = units.get_account(target.unit)
            identity = SendIdentity(account, source_id, sync.reporter.continued_source_ids)
            last_sends.record_send(spec, state, target, None, outcome, identity)
        return outcome

    syncs = []
    for group in group_lookups(lookups):
        target = group.primary.target
        unit_names = {lookup.target.unit for lookup in group.lookups}
        target_row_count = (
            sum(map(row_counts_by_unit.__getitem__, unit_names))
            if spec.split_by
            else row_counts_by_unit[target.unit]
        )
        outcome = TargetOutcome(
            name=str(target),
            read=target_row_count,
            unknown=target_row_count,
            max_rejected=spec.max_rejected,
        )
        outcome.skipped_rows = planner.source.skipped_rows
        output_writer = OutputFileWriter(outbox, target, source_name)
        syncs.append(TargetSync(SyncContext(spec, group, planner, state), output_writer, outcome))
    progress.set_task_count(len(syncs), "target")
    jobs = [
        partial(executor.run_task, sync.reporter.outcome.name, partial(run_sync, sync))
        for sync in syncs
    ]
    outcomes = executor.run_parallel(jobs, MAX_PARALLEL_TARGETS)
    continued_ids_by_target = {
        str(sync.context.target): list(sync.reporter.continued_source_ids) for sync in syncs
    }
    if any(continued_ids_by_target.values()):
        update_run_record(continued_source_ids=continued_ids_by_target)
    if spec.split_by:
        unmatched_outcome = TargetOutcome(name="(no unit)")
        if unmatched_rows or planner.source.malformed_count:
            unmatched_outcome = _reject_unmatched_rows(
                spec,
                planner.source,
                unmatched_rows,
                OutputFileWriter(outbox, _NO_UNIT_TARGET, source_name),
            )
            outcomes.append(unmatched_outcome)
        if not spec.dry_run:
            row_count = planner.source.row_count + planner.source.malformed_count
            unmatched_outcome = unmatched_outcome.model_copy(update={"read": row_count})
            config_id = compute_fingerprint(spec.config and normalize_url(spec.config))
            identity = SendIdentity(
                config_id, source_id, tuple(chain(*continued_ids_by_target.values()))
            )
            with log_and_suppress_errors("record the rows that name no unit"):
                update_unresolved_rows(
                    spec, state, _NO_UNIT_TARGET, unmatched_outcome, identity, sorted(spec.to)
                )
    expiry.delete_expired_files(
        spec, state, outbox, [*targets, *([_NO_UNIT_TARGET] if spec.split_by else [])]
    )
    if spec.dry_run:
        return outcomes
    # If any target failed, all checkpoints are kept, so that a rerun sends only the missing rows.
    if not any(outcome.problem for outcome in outcomes):
        is_successful = all(outcome.is_tolerated for outcome in outcomes)
        with log_and_suppress_errors("remove the checkpoints"):
            for sync in syncs:
                sync.clean_up(is_successful)
    return outcomes


def _reject_unmatched_rows(
    spec: FanoutSpec,
    source: SpooledRows,
    unmatched_rows: RowErrors,
    output_writer: OutputFileWriter,
) -> TargetOutcome:
    """Reject the rows that `split_by` assigns to no unit, including malformed rows."""
    row_count = len(unmatched_rows) + source.malformed_count
    outcome = TargetOutcome(
        name="(no unit)", read=row_count, rejected=row_count, max_rejected=spec.max_rejected
    )
    counts_by_reason = {
        format_unmatched_reason(spec): len(unmatched_rows),
        MALFORMED_REASON: source.malformed_count,
    }
    outcome.reasons = {reason: count for reason, count in counts_by_reason.items() if count}
    if not spec.dry_run:
        outcome.rejects = output_writer.write_rows("rejects", source, [unmatched_rows], True)
    return outcome


def _read_source(spec: FanoutSpec, connections: Connections) -> SpooledRows:
    if spec.source:
        return _read_file(connections.resolve_url(spec.source), spec)
    with closing(connections.open_warehouse(spec, read_only=True)) as warehouse:
        require_fresh_tables(spec, warehouse)
        query = build_source_query(spec, warehouse)
        return SpooledRows.from_batches(warehouse.stream_query(query, spec.max_bytes_billed), query)


def _read_file(location: Location, spec: FanoutSpec) -> SpooledRows:
    if file := location.stat():
        wait_for_writer(file)
    if not (file := location.stat()):
        raise StandpipeError(f"There is no file {location}. Check the path.")
    with create_temporary_directory() as directory:
        try:
            source = SpooledRows.from_file(ensure_local_file(file, directory), str(location), spec)
        except BadFileError as error:
            error.args = (f"{location.name}: {error}",)  # the class still names the cause
            raise
    if location.stat() != file:
        raise ChangedError(f"{location} changed while it was read, so nothing was sent.")
    return source
