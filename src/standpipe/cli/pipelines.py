"""The commands that run a pipeline directly on the engine, without a Prefect server."""

from decimal import Decimal
from typing import Annotated

from cyclopts import Parameter, validators

from standpipe.cli import output
from standpipe.cli.options import JsonFlag, with_settings
from standpipe.export.spec import ExportSpec
from standpipe.fanout.spec import FanoutSpec
from standpipe.ingest.spec import IngestSpec, PreviewSpec
from standpipe.project.registry import EXPORT, FANOUT, INGEST, RunFunction
from standpipe.runtime.results import ExitCode, Result
from standpipe.runtime.spec import Spec
lazy from standpipe.cli import progress
lazy from standpipe.fanout.rows.memory import limit_malloc_arenas
lazy from standpipe.ingest.preview import preview_file
lazy from standpipe.runtime.connections import Connections
lazy from standpipe.runtime.executor import Executor
lazy from standpipe.runtime.formatting import format_skipped_rows


@with_settings(IngestSpec, positional="source")
def ingest(spec: IngestSpec, *, json: JsonFlag = False) -> int:
    """Load Adobe Analytics Data Warehouse deliveries into a table.

    $ standpipe ingest Report.zip --table adobe.pages --dry-run

    $ standpipe ingest sftp://adobe@ftp.example.com/reports --table adobe.pages
    """
    return _run_pipeline(_run_ingest, spec, json)


def _run_ingest(spec: IngestSpec, connections: Connections, executor: Executor) -> Result:
    """Run the ingest. A `source` that names one file implies `retry`, in case it has failed."""
    is_single_file = bool(spec.source and connections.resolve_url(spec.source).stat())
    spec = spec.model_copy(update={"retry": spec.retry or is_single_file})
    return INGEST.run(spec, connections, executor)


@with_settings(ExportSpec, positional="table")
def export(spec: ExportSpec, *, json: JsonFlag = False) -> int:
    """Sync a warehouse table to S3 or to a local directory, for Athena and Hive.

    $ standpipe export adobe.pages --to lake/pages --format parquet

    $ standpipe export 'analytics.events_*' --to s3://lake/events --glue analytics.events
    """
    return _run_pipeline(EXPORT.run, spec, json)


@with_settings(FanoutSpec, positional="source")
def fanout(spec: FanoutSpec, *, json: JsonFlag = False) -> int:
    """Send a file or a query to Marketing Cloud data extensions, and account for every row.

    $ standpipe fanout audience.csv --config gs://secrets/units --to '*/Audience'

    $ standpipe fanout --table crm.vips --config units --to brand-a/VIPs --changes-only
    """
    limit_malloc_arenas()
    return _run_pipeline(FANOUT.run, spec, json)


@with_settings(PreviewSpec, positional="source")
def preview(
    spec: PreviewSpec,
    *,
    rows: Annotated[
        int, Parameter(help="The number of rows to show.", validator=validators.Number(gte=0))
    ] = 10,
    json: JsonFlag = False,
) -> int:
    """Show how a file will be read: its columns, their types and the first rows.

    $ standpipe preview Report.zip
    """
    with progress.show_progress(), Connections() as connections:
        result = preview_file(connections.resolve_url(spec.source), spec, rows)
    if json:
        print(result.model_dump_json(ensure_ascii=True))
    elif result.columns:
        columns = [[column.header or "", column.name, column.type] for column in result.columns]
        output.print_table([["header", "column", "type"], *columns])
        print()
        cells = [list(map(_format_cell, row.values())) for row in result.rows]
        output.print_table([[column.name for column in result.columns], *cells])
        for line in format_skipped_rows(result.skipped_rows):
            print(line)
    else:
        print("The file is empty.")
    if result.problem:
        output.print_message(result.problem)
    return ExitCode.FAILED if result.problem else ExitCode.SUCCESS


def _format_cell(cell: object) -> str:
    if isinstance(cell, Decimal):
        return f"{cell:f}"
    return "" if cell is None else str(cell)


def _run_pipeline[S: Spec](run: RunFunction[S], spec: S, as_json: bool) -> int:
    """Call `run` with a progress display, print its result, and return the exit code."""
    output.print_message(spec.location_summary)
    with progress.show_progress(), Connections() as connections:
        result = run(spec, connections, Executor())
    return output.print_result(result, as_json)
