"""Measures each feature as a command, a Python call and a flow, and at ten times the rows."""

import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

import duckdb

from benchmarks import breadth_inputs as inputs
from benchmarks.marketing_cloud import serve_account
from benchmarks.measure import (
    BENCHMARK_DIRECTORY,
    ROUND_COUNT,
    STANDPIPE_COMMAND,
    WORK_DIRECTORY,
    Command,
    Timing,
    time_command,
)
from standpipe.cli.demo.local_servers import run_prefect_server
from standpipe.ingest.ledger_entry import LedgerEntry
from standpipe.ingest.loading.ledger import Ledger
from standpipe.ingest.loading.periods import Period
from standpipe.sandbox.samples import SESSIONS_SQL
from standpipe.warehouse.duckdb.warehouse import DuckDbWarehouse
from standpipe.warehouse.table_name import TableName

SpecSettings = dict[str, Any]

_MAX_FLOW_SECONDS, _MAX_FLOW_FRACTION = 2, 0.1
_MAX_TENFOLD_TIME_RATIO, _MAX_TENFOLD_MEMORY_RATIO = 12, 1.25
_violations: list[str] = []
_ALLOW_REJECTS = {"max_rejected": 10**9}
_ROW_COUNT_KEYS = {"ingest": ("deliveries", "loaded"), "export": ("pieces", "rows")}
_ROW_COUNT_KEYS |= {"fanout": ("targets", "delivered")}


def measure_gzip() -> None:
    _measure_ingest("gzip", (1_000, 1_000_000), inputs.create_gzip_report)


def measure_sftp() -> None:
    from tests.servers import sftp
    from tests.servers.sftp_openssh import OpenSshBackend

    with (
        tempfile.TemporaryDirectory(dir=WORK_DIRECTORY) as work_directory,
        sftp.run_server(
            Path(work_directory), partial(OpenSshBackend().run_server, allow_keys=True)
        ) as server,
    ):
        for name in ("username", "host_key", "private_key"):
            os.environ[f"STANDPIPE_SFTP_{name.upper()}"] = getattr(server, name)

        def serve_report(row_count: int) -> str:
            (server.directory / f"{row_count}.zip").hardlink_to(inputs.create_report(row_count))
            return f"{server.url}/{row_count}.zip"

        _measure_ingest("SFTP", (1_000, 1_000_000), serve_report, settle_seconds=0)


def measure_many_files() -> None:
    _measure_ingest(
        "files of 200 rows",
        (2_000, 100_000),
        lambda row_count: inputs.create_small_reports(row_count // 200),
    )


def measure_wide_table() -> None:
    _measure_ingest(
        "1,000 columns", (100, 20_000), lambda row_count: inputs.create_report(row_count, 1_000)
    )


def measure_transform() -> None:
    import_path = "benchmarks.breadth_inputs:add_channel"
    _measure_ingest("a transform", (1_000, 1_000_000), inputs.create_report, transform=import_path)


def measure_rejects() -> None:
    _measure_ingest(
        "half rejected", (1_000, 1_000_000), inputs.create_half_invalid_report, 2, **_ALLOW_REJECTS
    )
    _measure_fanout(
        "half rejected",
        (1_000, 1_000_000),
        inputs.create_half_invalid_audience,
        2,
        **_ALLOW_REJECTS,
    )


def measure_json_lines() -> None:
    _measure_ingest("JSON Lines", (1_000, 1_000_000), inputs.create_json_audience)
    _measure_fanout("JSON Lines", (1_000, 1_000_000), inputs.create_json_audience)


def measure_xlsx() -> None:
    _measure_ingest("xlsx", (1_000, 100_000), inputs.create_xlsx_audience)
    _measure_fanout("xlsx", (1_000, 100_000), inputs.create_xlsx_audience)


def measure_nested_export() -> None:
    for file_format in ("avro", "parquet"):
        _measure_feature(
            "export",
            f"nested, as {file_format}",
            (2_000, 200_000),
            partial(_prepare_export, file_format),
        )


def measure_status() -> None:
    for delivery_count in (10, 10_000):
        with _create_warehouse_path() as path:
            _fill_ledger(path, delivery_count)
            spec = {"source": "drop", "table": "adobe.pages", "warehouse": str(path)}
            deployment = {"name": "a", "entrypoint": "standpipe.flows.ingest:ingest"}
            text = json.dumps({"deployments": [deployment | {"parameters": {"spec": spec}}]})
            (file := path.with_name("prefect.yaml")).write_text(text)
            runs = [
                time_command([*STANDPIPE_COMMAND, "status", "--file", file])
                for _ in range(ROUND_COUNT)
            ]
            assert all(f"Deliveries: {delivery_count:,}." in stdout for _, stdout in runs)
            _print_row(
                "status, deliveries",
                delivery_count,
                Timing.from_runs([timing for timing, _ in runs]),
                "|",
            )


CASES = [
    measure_gzip,
    measure_sftp,
    measure_many_files,
    measure_wide_table,
    measure_transform,
    measure_rejects,
    measure_json_lines,
    measure_xlsx,
    measure_nested_export,
]
CASES += [measure_status]


@contextmanager
def set_up_suite() -> Iterator[None]:
    with (
        tempfile.TemporaryDirectory() as home,
        run_prefect_server(Path(home), with_ui=False) as settings,
    ):
        os.environ.update(settings, PYTHONPATH=str(BENCHMARK_DIRECTORY.parent))
        header = "| | Rows | Command, s | Its peak, MB | Python, s | A flow adds, s |"
        print(f"\n{header}\n|---|--:|--:|--:|--:|--:|")
        yield
    if _violations:
        raise SystemExit("\n".join(["Missed:", *_violations]))


def _measure_ingest(
    title: str,
    row_counts: tuple[int, int],
    get_source: Callable[[int], object],
    divisor: int = 1,
    **settings: Any,
) -> None:
    def prepare_spec(row_count: int) -> AbstractContextManager[SpecSettings]:
        return nullcontext(
            {"source": str(get_source(row_count)), "table": "adobe.pages", **settings}
        )

    _measure_feature("ingest", title, row_counts, prepare_spec, divisor)


def _measure_fanout(
    title: str,
    row_counts: tuple[int, int],
    get_source: Callable[[int], Path],
    divisor: int = 1,
    **settings: Any,
) -> None:
    @contextmanager
    def prepare_spec(row_count: int) -> Iterator[SpecSettings]:
        with serve_account(inputs.create_audience(row_count), 0):
            base_spec = {
                "source": str(get_source(row_count)),
                "config": str(WORK_DIRECTORY / "units"),
                **settings,
            }
            yield base_spec | {"to": ["u1/Audience"]}

    _measure_feature("fanout", title, row_counts, prepare_spec, divisor)


@contextmanager
def _prepare_export(file_format: str, row_count: int) -> Iterator[SpecSettings]:
    with _create_warehouse_path() as path:
        with duckdb.connect(path) as database:
            sessions = f"SELECT s.* FROM ({SESSIONS_SQL}) AS s, range({row_count // 2_000})"
            database.execute(f"CREATE SCHEMA ga; CREATE TABLE ga.sessions AS {sessions}")
        yield {"table": "ga.sessions", "to": "lake", "format": file_format, "warehouse": str(path)}


def _measure_feature(
    pipeline: str,
    title: str,
    row_counts: tuple[int, int],
    prepare_spec: Callable[[int], AbstractContextManager[SpecSettings]],
    divisor: int = 1,
) -> None:
    """Measure one feature. Of every `divisor` input rows, one must be delivered."""
    name, call = f"{pipeline}, {title}", [sys.executable, BENCHMARK_DIRECTORY / "breadth_call.py"]
    for row_count in row_counts:
        with prepare_spec(row_count) as spec:
            calls = [[*call, mode, pipeline, json.dumps(spec)] for mode in ("python", "flow")]
            baseline, python, flow = _time_commands(
                pipeline,
                [_build_command(pipeline, spec), *calls],
                row_count // divisor,
                ROUND_COUNT,
            )
        overhead = flow.seconds - python.seconds
        _print_row(name, row_count, baseline, f"{python.seconds:.2f} | {overhead:.2f}")
        if overhead > max(_MAX_FLOW_SECONDS, _MAX_FLOW_FRACTION * python.seconds):
            _violations.append(f"{name}: a flow adds {overhead:.1f} s to {row_count:,} rows.")
    with prepare_spec(row_count := 10 * row_counts[-1]) as spec:
        (tenfold,) = _time_commands(
            pipeline, [_build_command(pipeline, spec)], row_count // divisor, 1
        )
    _print_row(name, row_count, tenfold, "|")
    time_ratio, memory_ratio = (
        tenfold.seconds / baseline.seconds,
        tenfold.megabytes / baseline.megabytes,
    )
    if time_ratio > _MAX_TENFOLD_TIME_RATIO or memory_ratio > _MAX_TENFOLD_MEMORY_RATIO:
        _violations.append(
            f"{name}: ten times the rows take {time_ratio:.1f}x and {memory_ratio:.2f}x the memory."
        )


def _time_commands(
    pipeline: str, commands: list[Command], row_count: int, round_count: int
) -> list[Timing]:
    """Return each command's timing. Only that of the CLI includes process start-up."""
    runs: list[list[Timing]] = [[] for _ in commands]
    for _ in range(round_count):
        for command, command_runs in zip(commands, runs, strict=True):
            timing, stdout = time_command(command)
            result, (outcomes_key, count_key) = json.loads(stdout), _ROW_COUNT_KEYS[pipeline]
            assert sum(outcome[count_key] for outcome in result[outcomes_key]) == row_count, stdout
            command_runs.append(Timing(result.get("call", timing.seconds), timing.megabytes))
    return list(map(Timing.from_runs, runs))


def _print_row(name: str, row_count: int, timing: Timing, extra_cells: str) -> None:
    cells = f"{timing.seconds:.2f} | {timing.megabytes:.0f} | {extra_cells}"
    print(f"| {name} | {row_count:,} | {cells} |", flush=True)


def _build_command(pipeline: str, spec: SpecSettings) -> Command:
    settings = dict(spec)
    arguments = [pipeline, settings.pop("table" if pipeline == "export" else "source"), "--json"]
    for name, value in settings.items():
        arguments += [f"--{name.replace('_', '-')}", value[0] if isinstance(value, list) else value]
    return [*STANDPIPE_COMMAND, *arguments]


@contextmanager
def _create_warehouse_path() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=WORK_DIRECTORY) as directory:
        yield Path(directory, "warehouse.duckdb")


def _fill_ledger(path: Path, delivery_count: int) -> None:
    """Record deliveries from six report suites that each deliver one day at a time."""
    ledger = Ledger(warehouse := DuckDbWarehouse(path), TableName("adobe", "pages"))
    ledger.create()
    inserts = []
    for index in range(delivery_count):
        day = datetime(2020, 1, 1) + timedelta(index // 6)
        period = Period(day, day + timedelta(1))
        entry = LedgerEntry(
            **dict.fromkeys(["delivery_id", "file", "file_version", "archive"], f"{index:024x}"),
            source=f"suite{index % 6}",
            delivered_at=day.replace(tzinfo=UTC),
            period_start=period.start,
            period_end=period.end,
            first_seen_at=day.replace(tzinfo=UTC),
            claim=[period],
            coverage=[period],
            kept=[period],
            rows_loaded=1,
        )
        inserts.append(ledger.build_statements(entry)[-1])
        ledger.apply_entry(entry)
    warehouse.run_transaction(inserts)
    warehouse.close()
