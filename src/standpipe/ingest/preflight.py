"""Preflight checks of an ingest's state store, source, table and transform."""

from contextlib import closing

from standpipe.ingest.loading.ledger import Ledger
from standpipe.ingest.loading.target_table import TargetTable
from standpipe.ingest.spec import IngestSpec
from standpipe.ingest.transform import TransformHook
from standpipe.runtime.connections import Connections
from standpipe.runtime.preflight import PreflightChecker
from standpipe.storage.base import WritableStorage
from standpipe.storage.file_glob import FileGlob


def run_preflight(spec: IngestSpec, connections: Connections, checker: PreflightChecker) -> None:
    """Run the ingest's preflight checks, and record their results in `checker`."""
    checker.check_state(spec, connections)
    if spec.source:
        with checker.run_check(
            "read `source`", "Check the URL, the credentials and their read permission."
        ):
            files = FileGlob.from_location(connections.resolve_url(spec.source)).list_files()
            if files and isinstance(files[0].location.storage, WritableStorage):
                files[0].read(0, 1)
    table = spec.table_name
    remedy = f"Grant bigquery.jobUser on the project, and bigquery.dataEditor on {table.dataset}."
    with (
        checker.run_check(f"write to {table}", remedy),
        closing(connections.open_warehouse(spec, read_only=True)) as warehouse,
    ):
        warehouse.check_write_access(table)
        ledger = Ledger(warehouse, table)
        target = TargetTable(warehouse, table, ledger, None, connections.resolve_url(spec.state))
        with checker.run_check(
            f"find the rows of {table}", "Reload the table, or drop its ledger."
        ):
            target.require_rows()
    if spec.transform:
        with checker.run_check(
            "import `transform`", "Install its module in the environment that runs the pipeline."
        ):
            TransformHook(spec.transform)
