"""An export run: find what changed, extract and copy it newest first, publish, and clean up."""

import time
from collections import defaultdict
from contextlib import closing, nullcontext
from datetime import date
from functools import partial

from standpipe.errors import ConfigError, StandpipeError
from standpipe.export import schema_evolution
from standpipe.export.freshness import get_freshness_alerts
from standpipe.export.hive.catalog import ExportCatalog, ManifestCatalog
from standpipe.export.hive.glue import GlueCatalog
from standpipe.export.hive.publisher import ExportPublisher
from standpipe.export.hive.schema_files import sync_glue_views, write_schema_files
from standpipe.export.query_ids import find_journaled_query_id
from standpipe.export.result import ExportResult, PartitionOutcome
from standpipe.export.run_scope import get_run_scope
from standpipe.export.spec import ExportSpec
from standpipe.export.transfers import TransferManager
from standpipe.runtime import progress
from standpipe.runtime.connections import Connections
from standpipe.runtime.executor import Executor, capture_failure
from standpipe.runtime.formatting import format_bytes
from standpipe.runtime.workload import Workload
from standpipe.state import journal
from standpipe.state.layout import StateDirectory
from standpipe.state.leases import acquire_exclusive_lease, acquire_lease, acquire_part_lease
from standpipe.state.records import compute_fingerprint
from standpipe.state.run_history.recorder import record_runs
from standpipe.storage.base import Location, MultipartStorage
from standpipe.storage.multipart_copy import MultipartCopier
from standpipe.warehouse.base import Warehouse, create_missing_table_error
from standpipe.warehouse.extractor import SourcePartition
from standpipe.warehouse.extractor_factory import create_extractor
from standpipe.warehouse.table_name import TableName

# Enough for extracts to run while earlier ones are copied.
_MAX_PARALLEL_PARTITIONS = 8


@record_runs(get_run_scope)
def run(spec: ExportSpec, connections: Connections, executor: Executor) -> ExportResult:
    """Export the new and changed partitions of the source to `spec.to`."""
    started_at = time.monotonic()
    state, root = connections.open_state(spec), resolve_destination(spec, connections)
    assert isinstance(root.storage, MultipartStorage)
    result = ExportResult(source=spec.table or "the query", to=str(root), dry_run=spec.dry_run)
    if executor.is_dispatched(spec):
        return result
    warehouse = connections.open_warehouse(spec, read_only=True)
    key = get_state_key(spec, root)
    run_lease = (
        acquire_part_lease(state, key, spec.month, spec.dry_run)
        if spec.month
        else acquire_exclusive_lease(state, key, spec.dry_run)
    )

    with run_lease as held_lease, closing(warehouse):
        partitions = list_source_partitions(spec, warehouse)
        acquire_catalog_lease = partial(acquire_lease, state, f"{key}/catalog", spec.dry_run)
        with acquire_catalog_lease() if spec.month else nullcontext():
            catalog = open_catalog(spec, root, connections)
        journaled_query_id = find_journaled_query_id(state, key)
        publisher = ExportPublisher(
            spec,
            catalog,
            root,
            held_lease,
            acquire_catalog_lease,
            warehouse.name,
            journaled_query_id,
        )
        outdated = publisher.select_outdated(partitions)
        removed_names = _list_removed_partitions(spec, catalog, partitions)
        publisher.validate_partitions(outdated)
        result.estimated_bytes = sum(partition.size_bytes for partition in outdated)
        result.egress_price = spec.egress_price
        result.estimated_dollars = result.estimated_bytes / 1e9 * spec.egress_price
        _check_transfer_limit(spec, result)
        if not spec.month:
            journal.save_settings(state, key, spec)
        result.unchanged = len(partitions) - len(outdated)

        if spec.dry_run:
            result.pieces = [
                PartitionOutcome(
                    name=_get_task_name(partition, spec),
                    outcome="due",
                    rows=partition.row_count,
                    bytes=partition.size_bytes,
                )
                for partition in outdated
            ]
        elif executor.try_dispatch(
            _estimate_workload(spec, outdated), _split_by_month(spec, outdated, not catalog.table)
        ):
            return result
        else:
            previous_columns = catalog.table.columns if catalog.table else ()
            progress.set_task_count(len(outdated), "partition")
            with MultipartCopier(root.storage, executor.stop) as copier:
                transfers = TransferManager(
                    create_extractor(warehouse),
                    copier,
                    spec.format,
                    root,
                    staging=state / StateDirectory.STAGING / key,
                    checkpoints=state / StateDirectory.CHECKPOINTS / key,
                )
                selected_names = (
                    {partition.name for partition in partitions} if spec.month else None
                )
                transfers.recover_checkpoints(
                    outdated, publisher.get_tracked_directories(), selected_names
                )
                export_partition = partial(_export_partition, spec, catalog, transfers, publisher)
                jobs = [
                    partial(
                        executor.run_task,
                        _get_task_name(partition, spec),
                        partial(export_partition, partition),
                    )
                    for partition in outdated
                ]
                result.pieces = executor.run_parallel(jobs, _MAX_PARALLEL_PARTITIONS)
            result.bytes_moved = sum(outcome.bytes for outcome in result.pieces)
            if previous_columns and catalog.table:
                result.new_fields = schema_evolution.list_added_fields(
                    previous_columns, catalog.table.columns
                )
            if not spec.month:
                publisher.prune_partitions(removed_names)
                result.files_deleted = publisher.clean_up()
                result.schema_files = write_schema_files(catalog, spec.catalog_name, root)
                if isinstance(catalog, GlueCatalog):
                    result.views, result.query = sync_glue_views(catalog, spec.catalog_name)
        result.pieces += [PartitionOutcome(name=name, outcome="pruned") for name in removed_names]
        if not (spec.month or (spec.dry_run and outdated)):
            result.alerts = get_freshness_alerts(spec, catalog, state, key)
    result.seconds = time.monotonic() - started_at
    return result


def resolve_destination(spec: ExportSpec, connections: Connections) -> Location:
    """Return the location of `spec.to`, which is the export's root."""
    return connections.resolve_url(spec.to.rstrip("/") or "/")


def get_state_key(spec: ExportSpec, root: Location) -> str:
    """Return the key of this export's lease, journal record, staging and checkpoints."""
    return f"export/{spec.glue or compute_fingerprint(root)}"


def _export_partition(
    spec: ExportSpec,
    catalog: ExportCatalog,
    transfers: TransferManager,
    publisher: ExportPublisher,
    partition: SourcePartition,
) -> PartitionOutcome:
    outcome = PartitionOutcome(name=_get_task_name(partition, spec))
    with capture_failure(outcome):
        if partition.name in catalog.foreign_partitions:
            raise StandpipeError(
                f"Partition {partition.name} of {spec.glue} was not created by Standpipe, so it "
                "is not replaced. To export it, drop that partition in Glue."
            )
        copied = transfers.copy_partition(partition)
        publication = copied.publication
        outcome.rows, outcome.files = publication.rows, publication.files.count
        outcome.bytes = copied.bytes_moved
        publisher.publish_partition(partition, copied)
        outcome.outcome = "exported"
        outcome.location = f"{transfers.root / publication.files.directory}/"
        if partition.row_count is not None and not publication.source_version:
            outcome.outcome = "unfinished"
            outcome.note = (
                "The source is still changing, or has rows in its streaming buffer. Later runs "
                "export the rest."
            )
        transfers.clean_up_extract(copied.extract_name)
    return outcome


def list_source_partitions(spec: ExportSpec, warehouse: Warehouse) -> list[SourcePartition]:
    """Return the source's partitions that pass the date filter, newest first."""
    extractor = create_extractor(warehouse)
    partitions: list[SourcePartition] | None
    if not spec.table:
        partitions = [extractor.describe_query(spec.query or "")]
    elif spec.table.endswith("*"):
        partitions = extractor.list_shards(
            TableName.parse(spec.table[:-1]), lambda day: spec.includes_days((day, day))
        )
    else:
        partitions = extractor.list_partitions(TableName.parse(spec.table))
    if partitions is None:
        raise create_missing_table_error(spec.table, warehouse.url)
    if spec.expect_every and any(partition.row_count is None for partition in partitions):
        raise ConfigError("`expect_every` needs a table: a view or a query is exported every time.")
    if spec.has_date_filter and partitions and not any(partition.days for partition in partitions):
        raise ConfigError(
            "`since`, `until` and `month` need date shards or a table partitioned by time."
        )
    selected = [partition for partition in partitions if spec.includes_days(partition.days)]
    return sorted(
        selected,
        key=lambda partition: (partition.days or (date.min,), partition.name),
        reverse=True,
    )


def _estimate_workload(spec: ExportSpec, outdated: list[SourcePartition]) -> Workload:
    """Return the workload. For a view or a query, the scanned bytes do not predict its size."""
    is_size_known = all(partition.row_count is not None for partition in outdated)
    return Workload(
        spec.source_name,
        spec,
        sum(partition.size_bytes for partition in outdated) if is_size_known else None,
    )


def _split_by_month(
    spec: ExportSpec, outdated: list[SourcePartition], is_new_table: bool
) -> list[Workload]:
    """Split a backfill into monthly workloads that can run in parallel, newest first."""
    partitions_by_month = defaultdict(list)
    for partition in outdated:
        if partition.days:
            partitions_by_month[f"{partition.days[0]:%Y-%m}"].append(partition)
    parts = [
        Workload(
            f"{spec.table} {month}",
            spec.model_copy(update={"month": month, "prune": False}),
            sum(partition.size_bytes for partition in partitions),
            content_ids=frozenset(str(partition.name) for partition in partitions),
        )
        for month, partitions in partitions_by_month.items()
    ]
    # The partition key must differ from every month's column names, which no single month's run can
    # see.
    has_key_column = any(
        column.name.lower() == "dt" for partition in outdated for column in partition.schema
    )
    return parts if len(parts) > 1 and not (is_new_table and has_key_column) else []


def open_catalog(spec: ExportSpec, root: Location, connections: Connections) -> ExportCatalog:
    """Return the Glue catalog if `spec.glue` is set, or else the manifest under `root`."""
    if spec.glue:
        return GlueCatalog(connections.create_aws_client("glue"), spec.catalog_name)
    return ManifestCatalog(root / "_standpipe.json")


def _list_removed_partitions(
    spec: ExportSpec, catalog: ExportCatalog, partitions: list[SourcePartition]
) -> list[str]:
    """With `spec.prune`, return the selected partitions that are no longer in the source."""
    source_names = {partition.name for partition in partitions}
    return [
        name
        for name, publication in sorted(catalog.partitions.items())
        if spec.prune and name not in source_names and spec.includes_days(publication.days)
    ]


def _check_transfer_limit(spec: ExportSpec, result: ExportResult) -> None:
    """Raise `StandpipeError` if the estimated size in `result` exceeds `spec.max_bytes`."""
    if result.estimated_bytes > spec.max_bytes:
        raise StandpipeError(
            f"This run would move {result.estimate_text}. `max_bytes` allows "
            f"{format_bytes(spec.max_bytes)}. Raise it, or export fewer days with `since` and "
            "`until`."
        )


def _get_task_name(partition: SourcePartition, spec: ExportSpec) -> str:
    return partition.name or spec.source_name
