"""Preflight checks of a fan-out's stores, source, business units and targets."""

from contextlib import closing
from datetime import UTC, datetime, timedelta

from standpipe.clients.sfmc import data_extensions
from standpipe.clients.sfmc.api import ApiClient
from standpipe.clients.sfmc.scopes import IMPORT_SCOPES, READ_SCOPES, WRITE_SCOPES, format_scopes
from standpipe.errors import StandpipeError
from standpipe.fanout.inbox.settings import validate_inbox
from standpipe.fanout.rows import mapping
from standpipe.fanout.rows.spooled_rows import SpooledRows
from standpipe.fanout.rows.validation import is_always_imported
from standpipe.fanout.sending.imports.directory import ImportDirectory
from standpipe.fanout.source_query import build_source_query
from standpipe.fanout.spec import FanoutSpec
from standpipe.fanout.targets import FanoutTarget
from standpipe.fanout.units import UnitRegistry
from standpipe.runtime.connections import Connections
from standpipe.runtime.executor import Executor
from standpipe.runtime.preflight import PreflightChecker
from standpipe.warehouse.base import Warehouse
from standpipe.warehouse.table_name import TableName

_MAX_THROTTLE_MINUTES = 1
_SECRET_TTL, _EXPIRY_WARNING_PERIOD = timedelta(days=180), timedelta(days=14)


def run_preflight(spec: FanoutSpec, connections: Connections, checker: PreflightChecker) -> None:
    """Run all preflight checks for `spec`, and record the findings in `checker`."""
    checker.check_state(spec, connections)
    for setting, url in {"inbox": spec.inbox, "outbox": spec.outbox}.items():
        if url:
            checker.check_writable(setting, url, connections)
    if spec.inbox:
        with checker.run_check(
            "use `inbox`", "Create that directory, with `state` and `outbox` outside it."
        ):
            validate_inbox(
                *map(connections.resolve_url, [spec.inbox, spec.state, spec.outbox or spec.state])
            )
    columns = _check_source(spec, connections, checker)
    spec = spec.model_copy(update={"wait_minutes": min(spec.wait_minutes, _MAX_THROTTLE_MINUTES)})
    with (
        checker.run_check("find the business units", "Check `config`, `unit_blocks` and `to`."),
        UnitRegistry(spec, connections, Executor()) as units,
    ):
        targets = units.resolve_targets(spec.target_patterns)
        units.authenticate(targets)
        for name in sorted({target.unit for target in targets}):
            unit_targets = [target for target in targets if target.unit == name]
            _check_unit(name, unit_targets, columns, spec, units, checker)


def _check_source(
    spec: FanoutSpec, connections: Connections, checker: PreflightChecker
) -> list[str]:
    """Check the source, and return a query's or table's column names, or [] if unknown."""
    if spec.source:
        with checker.run_check("find `source`", "Check the URL and its read permission."):
            if not connections.resolve_url(spec.source).stat():
                raise StandpipeError(f"There is no file {spec.source}.")
    elif not spec.inbox:
        fix = "Check the SQL. Grant bigquery.jobUser on the project, and dataViewer on the dataset."
        with (
            checker.run_check(f"read {spec.table or '`query`'}", fix) as finding,
            closing(connections.open_warehouse(spec, read_only=True)) as warehouse,
        ):
            query = build_source_query(spec, warehouse)
            warehouse.dry_run_query(query)
            for table in spec.fresh:
                warehouse.get_last_modified(TableName.parse(table))
            try:
                return _read_column_names(warehouse, query, spec.max_bytes_billed)
            except StandpipeError as error:
                finding.note = f"The source's columns were not compared with the fields. {error}"
                finding.fix = "Remove any comment after the query's final semicolon."
    return []


def _read_column_names(warehouse: Warehouse, query: str, max_bytes_billed: int) -> list[str]:
    """Run `query` with LIMIT 0, which scans nothing."""
    statement = f"SELECT * FROM (\n{query.strip().removesuffix(';')}\n) LIMIT 0"
    batches = list(warehouse.stream_query(statement, max_bytes_billed))
    return list(batches[0].schema.names)


def _check_unit(
    name: str,
    targets: list[FanoutTarget],
    columns: list[str],
    spec: FanoutSpec,
    units: UnitRegistry,
    checker: PreflightChecker,
) -> None:
    fix = "Fix the unit's credentials, or its package's access in Setup, under Installed Packages."
    with checker.run_check(f"authenticate as {name}", fix):
        api = units.create_api(name)
        if missing_scopes := api.session.get_missing_scopes(READ_SCOPES | WRITE_SCOPES):
            raise StandpipeError(f"The installed package lacks {format_scopes(missing_scopes)}.")
    if not checker.has_last_check_passed:
        return
    _check_secret_expiry(api, checker)
    for target in targets:
        if "*" not in target.key:
            _check_target(api, target, columns, spec, checker)
    _check_import(api, spec, units.connections, checker)


def _check_target(
    api: ApiClient,
    target: FanoutTarget,
    columns: list[str],
    spec: FanoutSpec,
    checker: PreflightChecker,
) -> None:
    extension = None
    with checker.run_check(f"find {target}", "Use the external key, not the name, in `to`."):
        extension = data_extensions.find_extension(api, target.key)
        if not (extension or spec.create):
            raise StandpipeError("There is no such data extension.")
    if extension and columns:
        fix = "Change the query or the data extension, or set `rename` or `ignore_columns`."
        with checker.run_check(f"match the columns to {target}", fix):
            header_only = SpooledRows("query", columns)
            mapping.find_split_column(header_only, spec)
            mapping.map_columns(header_only, extension, spec)


def _check_import(
    api: ApiClient, spec: FanoutSpec, connections: Connections, checker: PreflightChecker
) -> None:
    session = api.session
    always_imports = is_always_imported(spec)
    if not (session.credentials.file_location or always_imports):
        return
    with checker.run_check(
        f"reach the File Location of {session.name}", "Fix file_location in the unit's credentials."
    ):
        ImportDirectory(session, connections).check_access()
    if always_imports or (spec.route == "auto" and spec.is_idempotent):
        fix = "Grant the installed package Read and Execute on Automations."
        with checker.run_check(f"the import scopes of {session.name}", fix) as finding:
            if missing_scopes := session.get_missing_scopes(IMPORT_SCOPES):
                problem = f"The installed package lacks {format_scopes(missing_scopes)}"
                if always_imports:
                    raise StandpipeError(f"{problem}.")
                finding.note = f"{problem}, so a run above `import_above_rows` will fail."


def _check_secret_expiry(api: ApiClient, checker: PreflightChecker) -> None:
    if not (created_on := api.session.credentials.secret_created):
        return
    fix = "Stage and activate a new secret in its package. Update client_secret and secret_created."
    with checker.run_check(f"the secret of {api.session.name}", fix) as finding:
        expiry = created_on + _SECRET_TTL
        if expiry - datetime.now(UTC).date() <= _EXPIRY_WARNING_PERIOD:
            finding.note = f"The client secret expires on {expiry}."
