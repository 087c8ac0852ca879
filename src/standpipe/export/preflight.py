"""The preflight checks of an export."""

from contextlib import closing

from standpipe.export.hive.glue import GlueCatalog
from standpipe.export.pipeline import list_source_partitions
from standpipe.export.spec import ExportSpec
from standpipe.runtime.connections import Connections
from standpipe.runtime.preflight import PreflightChecker


def run_preflight(spec: ExportSpec, connections: Connections, checker: PreflightChecker) -> None:
    """Check access to the state store, the source, the destination and the Glue catalog."""
    checker.check_state(spec, connections)
    fix = "Check the name. Grant bigquery.jobUser on the project, and dataViewer on the dataset."
    with (
        checker.run_check(f"read {spec.table or '`query`'}", fix),
        closing(connections.open_warehouse(spec, read_only=True)) as warehouse,
    ):
        for partition in list_source_partitions(spec, warehouse)[:1]:
            if partition.table:  # metadata needs fewer permissions than rows
                warehouse.dry_run_query(
                    partition.query or warehouse.build_select_all(partition.table)
                )
    checker.check_writable("to", spec.to, connections)
    if spec.glue:
        with checker.run_check(f"use {spec.glue} in Glue", "Allow the Glue actions of an export."):
            GlueCatalog(
                connections.create_aws_client("glue"), spec.catalog_name
            ).check_write_access()
