"""Measures ingest from a zipped report to load-ready files, and into DuckDB."""

import json
import sys
from functools import partial
from pathlib import Path

import duckdb
import pyarrow.parquet as pq

from benchmarks import inputs
from benchmarks.measure import (
    BENCHMARK_DIRECTORY,
    STANDPIPE_COMMAND,
    Command,
    compare_commands,
    install_peer_environment,
)

LONG, WIDE, SMALL, HUGE = (3_400_000, 10), (570_000, 200), (680, 10), (34_000_000, 10)
DLT_VARIANTS = ("dlt, its Arrow reader", "dlt, fed by pyarrow")


def measure_long_report() -> None:
    _measure_conversion(*LONG)


def measure_wide_report() -> None:
    _measure_conversion(*WIDE)


def measure_small_report() -> None:
    _measure_conversion(*SMALL)


def measure_into_duckdb() -> None:
    for row_count, column_count in (LONG, WIDE, SMALL):
        path = inputs.create_report(row_count, column_count)
        commands = {
            "Standpipe": _build_standpipe_command(path),
            **{name: [*_build_peer_command(name, path), "load"] for name in DLT_VARIANTS},
        }
        if (row_count, column_count) == SMALL:
            commands["import pyarrow, duckdb"] = [sys.executable, "-c", "import pyarrow, duckdb"]
        compare_commands(
            f"Into DuckDB: {row_count:,} rows, {column_count} columns",
            commands,
            partial(_check_table, row_count),
        )


def measure_memory() -> None:
    for row_count, column_count in (LONG, HUGE):
        path, title = inputs.create_report(row_count, column_count), f"Memory: {row_count:,} rows"
        compare_commands(
            title,
            {"Standpipe": _build_standpipe_command(path, "--dry-run")},
            partial(_check_files, row_count),
            1,
        )
        compare_commands(
            title,
            {"Standpipe, into DuckDB": _build_standpipe_command(path)},
            partial(_check_table, row_count),
            1,
        )


CASES = [
    measure_long_report,
    measure_wide_report,
    measure_small_report,
    measure_into_duckdb,
    measure_memory,
]


def _measure_conversion(row_count: int, column_count: int) -> None:
    """Measure a dry run, which writes the Parquet files and deletes them before the load job."""
    path = inputs.create_report(row_count, column_count)
    commands = {"Standpipe": _build_standpipe_command(path, "--dry-run")}
    commands |= {
        name: _build_peer_command(name, path)
        for name in ("polars", "duckdb", *DLT_VARIANTS, "pandas")
    }
    compare_commands(
        f"To files: {row_count:,} rows, {column_count} columns",
        commands,
        partial(_check_files, row_count),
    )


def _build_standpipe_command(path: Path, *options: str) -> Command:
    warehouse_options = ["--warehouse", "warehouse.duckdb"]
    return [
        *STANDPIPE_COMMAND,
        "ingest",
        path,
        "--table",
        "adobe.pages",
        *warehouse_options,
        "--json",
        *options,
    ]


def _build_peer_command(name: str, path: Path) -> Command:
    return [install_peer_environment(), BENCHMARK_DIRECTORY / "ingest_peers.py", name, path]


def _check_files(row_count: int, name: str, directory: Path, stdout: str) -> None:
    if name == "Standpipe":
        actual_count = json.loads(stdout)["deliveries"][0]["loaded"]
    elif name == "pandas":
        with (directory / "ready.csv").open("rb") as file:
            actual_count = sum(1 for _ in file) - 1
    else:
        parts = [path for path in directory.rglob("*.parquet") if not path.name.startswith("_dlt")]
        actual_count = sum(pq.read_metadata(path).num_rows for path in parts)
    assert actual_count == row_count, f"{name} has {actual_count} rows"


def _check_table(row_count: int, name: str, directory: Path, stdout: str) -> None:
    if not name.startswith("import"):
        with duckdb.connect(directory / "warehouse.duckdb") as database:
            assert database.sql("SELECT count(*) FROM adobe.pages").fetchall() == [(row_count,)]
