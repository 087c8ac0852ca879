"""The demo's three flow runs. Each reads its destination back and fails if rows are missing."""

import csv
import os
import secrets
from datetime import date
from pathlib import Path
from typing import Any

import duckdb
import fastavro
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker

from standpipe.blocks import FtpLogin, MarketingCloudUnit
from standpipe.cli.demo.local_servers import HOST, run_ftp_server
from standpipe.errors import StandpipeError
from standpipe.export.spec import ExportSpec
from standpipe.fanout.spec import FanoutSpec
from standpipe.flows.export import export
from standpipe.flows.fanout import fanout
from standpipe.flows.ingest import ingest
from standpipe.ingest.spec import IngestSpec
from standpipe.sandbox import Sandbox, samples

_DAY_COUNT, _ROWS_PER_DAY, _SUBSCRIBER_COUNT = 7, 2_000, 20_000


def run_demo_flows(directory: Path) -> None:
    """Run the ingest, export and fan-out flows, with all files under `directory`."""
    storage_settings = {
        "warehouse": str(directory / "warehouse.duckdb"),
        "state": str(directory / "state"),
    }
    try:
        for step in (_run_ingest, _run_export, _run_fanout):
            step(directory, storage_settings)
    finally:
        # Flush Prefect's background logs and events before its server stops.
        APILogWorker.drain_all()
        EventsWorker.drain_all()
    print("\nEvery row arrived once.")


def _run_ingest(directory: Path, storage_settings: dict[str, Any]) -> None:
    print("\ningest: a zipped Adobe report, from FTP into DuckDB", flush=True)
    (ftp_directory := directory / "ftp").mkdir()
    samples.write_report(ftp_directory / "Report.zip", date(2026, 1, 1), _DAY_COUNT, _ROWS_PER_DAY)
    os.utime(ftp_directory / "Report.zip", (1_767_900_000,) * 2)  # too old to be an active upload
    password = secrets.token_hex(8)
    FtpLogin.model_validate({"host": HOST, "username": "adobe", "password": password}).save("adobe")
    with run_ftp_server(ftp_directory, "adobe", password) as url:
        spec = IngestSpec(source=url, table="adobe.pages", server_block="adobe", **storage_settings)
        print(f"  first run   {ingest(spec).format_headline()}")
        print(f"  second run  {ingest(spec).format_headline()}")
    with duckdb.connect(storage_settings["warehouse"]) as database:
        query = "SELECT count(*), min(date), max(date), min(account_id_v3_evar3) FROM adobe.pages"
        ((row_count, first, last, account),) = database.execute(query).fetchall()
    print(
        f"  read back   {row_count:,} rows from {first} to {last}; the first account is {account}"
    )
    _require_complete(row_count == _DAY_COUNT * _ROWS_PER_DAY, "adobe.pages")


def _run_export(directory: Path, storage_settings: dict[str, Any]) -> None:
    print("\nexport: a nested Google Analytics table, to Avro and DDL", flush=True)
    with duckdb.connect(storage_settings["warehouse"]) as database:
        database.execute(f"CREATE SCHEMA ga; CREATE TABLE ga.sessions AS {samples.SESSIONS_SQL}")
        (expected_counts,) = database.execute(
            "SELECT count(*), sum(len(hits)) FROM ga.sessions"
        ).fetchall()
    result = export(ExportSpec(table="ga.sessions", to=str(directory / "lake"), **storage_settings))
    print(f"  run         {result.format_headline().replace(f'{directory}{os.sep}', '')}")
    sessions: list[Any] = []
    for path in (directory / "lake/data").rglob("*.avro"):
        with path.open("rb") as file:
            sessions += fastavro.reader(file)
    hit_count = sum(len(session["hits"]) for session in sessions)
    schema_files = ", ".join(
        sorted(schema_file.name for schema_file in (directory / "lake/schema").iterdir())
    )
    print(f"  read back   {len(sessions):,} sessions with {hit_count:,} hits")
    print(f"  schema      {schema_files}")
    _require_complete((len(sessions), hit_count) == expected_counts, "the Avro files")


def _run_fanout(directory: Path, storage_settings: dict[str, Any]) -> None:
    print("\nfanout: one audience file, to three simulated business units", flush=True)
    samples.write_audience(audience_path := directory / "audience.csv", _SUBSCRIBER_COUNT)
    with audience_path.open(newline="") as file:
        expected_emails = {row["SubscriberKey"]: row["Email"] for row in csv.DictReader(file)}
    with Sandbox() as sandbox:
        units = [sandbox.add_unit(name) for name in samples.BRANDS]
        for unit in units:
            unit.add_data_extension("Audience", samples.AUDIENCE_FIELDS)
            MarketingCloudUnit.model_validate(unit.credentials).save(unit.name)
        blocks = {unit.name: unit.name for unit in units}
        spec = FanoutSpec(
            source=str(audience_path), to=["*/Audience"], unit_blocks=blocks, **storage_settings
        )
        print(f"  run         {fanout(spec).format_headline()}")
    for unit in units:
        rows = unit.data_extensions["Audience"].rows()
        print(f"  read back   {unit.name}/Audience holds {len(rows):,} rows")
        _require_complete(
            {row["SubscriberKey"]: row["Email"] for row in rows} == expected_emails, unit.name
        )


def _require_complete(is_complete: bool, destination: str) -> None:
    if not is_complete:
        raise StandpipeError(f"The rows read back from {destination} differ from the rows sent.")
