"""Ingests continue from the ledgers, archives and pending records of format 1."""

from datetime import UTC, datetime, timedelta

import pytest

from standpipe.errors import StandpipeError
from standpipe.ingest.ledger_entry import FORMAT, LEDGER_COLUMNS
from standpipe.warehouse.bigquery.warehouse import BigQueryWarehouse
from standpipe.warehouse.duckdb.warehouse import DuckDbWarehouse
from tests.ingest.harness import REPLACE_BY_PATH, IngestHarness, build_daily_report
from tests.stored_formats.ingest_state import PAGES, TRANSFORM

STORED_PAGES = ["replacing"] * 3 + ["partly_replaced"] * 2 + ["restored"] * 2


@pytest.fixture
def open_table(cli, warehouse, format_1_ingest):
    def create_harness(table):
        harness = IngestHarness(cli, warehouse, format_1_ingest.source_directory / table)
        harness.table = f"{warehouse.dataset}.{table}"
        return harness

    return create_harness


def read_ledger(warehouse, columns="*"):
    return warehouse.run_sql(
        f"SELECT {columns} FROM {{dataset}}._standpipe_ledger_pages ORDER BY revision, event"
    )


def get_status(harness):
    result = harness.cli(
        "status", harness.table, "--state", harness.warehouse.state, "--json", "--last", 99
    )
    (pipeline,) = result.json["pipelines"]
    return pipeline


def get_ids(harness):
    status = get_status(harness)
    ids = {row["file"]: row["id"] for row in status["recent"]}
    ids |= {blocked_file["name"]: blocked_file["id"] for blocked_file in status["stuck"]}
    return {role: ids.get(name) for role, name in PAGES.items()}


def list_pages(harness):
    return [page for _, page in harness.read_rows("date, page")]


def test_status_and_dry_run_read_format_1_without_changing_it(open_table, warehouse):
    harness, before = open_table("pages"), read_ledger(warehouse)
    status = get_status(harness)
    assert {row["file"]: row["condition"] for row in status["recent"]} == {
        PAGES["replaced"]: "replaced",
        PAGES["partly_replaced"]: "partly replaced",
        PAGES["replacing"]: "loaded",
        PAGES["restored"]: "loaded",
        PAGES["retracted"]: "retracted",
        PAGES["skipped"]: "skipped",
    }
    assert {
        blocked_file["name"]: blocked_file["condition"] for blocked_file in status["stuck"]
    } == {
        PAGES["held"]: "held",
        PAGES["failed"]: "failed",
    }
    result = harness.ingest("--dry-run", exit_code=1)
    assert [delivery["outcome"] for delivery in result["deliveries"]] == ["held", "failed"]
    assert result["unchanged"] == 7
    assert read_ledger(warehouse) == before


def test_migration_adds_columns_and_keeps_every_entry(open_table, warehouse):
    stored_columns = ", ".join(
        name for name in warehouse.get_columns("_standpipe_ledger_pages") if name != "format"
    )
    harness, before = open_table("pages"), read_ledger(warehouse, stored_columns)
    harness.ingest(exit_code=1)
    assert list(warehouse.get_columns("_standpipe_ledger_pages")) == [
        column.name for column in LEDGER_COLUMNS
    ]
    assert read_ledger(warehouse, stored_columns) == before
    formats = set(read_ledger(warehouse, "event = 'head', format"))
    assert formats == {(False, 1), (True, FORMAT)}
    assert list_pages(harness) == STORED_PAGES


def test_interrupted_migration_is_finished_by_the_next_run(open_table, monkeypatch):
    def fail(*_):
        raise StandpipeError("Interrupted.")

    harness = open_table("visitors")
    with monkeypatch.context() as patches:
        for warehouse_type in (DuckDbWarehouse, BigQueryWarehouse):
            patches.setattr(warehouse_type, "run_transaction", fail)
        assert harness.ingest_for_problem() == "Interrupted."
    assert harness.ingest()["unchanged"] == 1
    assert TRANSFORM in harness.ingest("--reload", exit_code=2)["problem"]


def test_ledger_of_a_newer_format_is_rejected(open_table, warehouse):
    warehouse.run_sql(
        f"UPDATE {{dataset}}._standpipe_ledger_pages SET format = {FORMAT + 1} WHERE TRUE"
    )
    assert "written by a newer Standpipe" in open_table("pages").ingest_for_problem()


def test_each_action_continues_from_format_1(open_table):
    harness = open_table("pages")
    ids = get_ids(harness)
    assert harness.run_action("release", *REPLACE_BY_PATH, file_id=ids["held"])["rows_removed"] == 2
    harness.run_action("skip", file_id=ids["failed"])
    harness.run_action("retract", file_id=ids["replacing"])
    expected = ["replaced"] * 2 + ["partly_replaced"] + ["held"] * 2 + ["restored"] * 2
    assert list_pages(harness) == expected
    harness.run_action("release", *REPLACE_BY_PATH, file_id=ids["retracted"])
    harness.write_file("Pages_20260109-20260109.csv", build_daily_report(9, 9, "new"))
    assert harness.ingest_for_outcomes() == ["loaded"]
    harness.ingest("--reload")
    assert list_pages(harness) == [*expected[:-1], "retracted", "retracted", "new"]


def test_touched_files_of_format_1_are_duplicates(open_table):
    harness = open_table("pages")
    for role in ("replaced", "retracted", "skipped"):
        harness.write_file(PAGES[role], (harness.directory / PAGES[role]).read_text(), hour=5000)
    outcomes = harness.ingest_for_outcomes(exit_code=1)
    assert sorted(outcomes) == ["duplicate"] * 3 + ["failed", "held"]
    assert list_pages(harness) == STORED_PAGES


def test_snapshot_of_format_1_is_identified_by_its_rows_and_extended(open_table):
    harness = open_table("products")
    text = (harness.directory / "Products.csv").read_text()
    harness.write_file("Resent.csv", text.replace("\n", "\r\n"), hour=5000)
    assert harness.ingest_for_outcomes() == ["duplicate"]
    harness.write_file("Products.csv", text + "sock,5\n", hour=5001)
    assert harness.ingest()["rows_removed"] == 2
    assert harness.read_rows("units") == [(1,), (2,), (3,), (4,), (5,)]


def test_reload_of_format_1_needs_the_transform_that_the_journal_had(open_table):
    harness = open_table("visitors")
    hashed = harness.read_rows("email")
    for options in (["--reload", "--dry-run"], ["--reload"]):
        assert TRANSFORM in harness.ingest(*options, exit_code=2)["problem"]
        harness.ingest()  # which overwrites the journal
    harness.ingest("--reload", "--transform", TRANSFORM)
    assert harness.read_rows("email") == hashed


def test_truncated_archive_of_format_1_is_rejected(open_table, warehouse):
    harness = open_table("products")
    for name, content in warehouse.read_files("archive").items():
        if name.endswith("Products.csv"):
            warehouse.write_file(name, b"".join(content.splitlines(True)[:-1]))
    assert "does not match its recorded hash" in harness.ingest_for_problem("--reload")
    assert len(harness.read_rows("units")) == 4


def test_reload_repairs_suites_that_erased_each_other_in_format_1(open_table):
    harness = open_table("regions")
    assert harness.read_rows("_source, page") == [("default", "uk")] * 2
    harness.ingest("--reload", "--source-from", "folder")
    assert harness.read_rows("_source, page") == [("uk", "uk")] * 2 + [("us", "us")] * 2


@pytest.mark.parametrize("warehouse", ["cloud"], indirect=True)
def test_migration_removes_the_ledgers_inherited_expiry(open_table, warehouse, google):
    ledger = google.bigquery.get_table(f"{warehouse.dataset}._standpipe_ledger_products")
    ledger.expires = datetime.now(UTC) + timedelta(30)
    assert google.bigquery.update_table(ledger, ["expires"]).expires
    open_table("products").ingest()
    assert google.bigquery.get_table(ledger.reference).expires is None


def test_reload_of_format_1_detects_a_transform_that_the_journal_lacks(open_table, warehouse):
    harness = open_table("visitors")
    hashed = harness.read_rows("email")
    for name, content in warehouse.read_files("journal").items():
        warehouse.write_file(
            name, content.replace(f'"transform":"{TRANSFORM}"'.encode(), b'"max_rejected":0')
        )
    assert "values of email are not those in Visitors.csv" in harness.ingest_for_problem("--reload")
    assert harness.read_rows("email") == hashed
    harness.ingest("--reload", "--transform", "none")
    assert harness.read_rows("email") == [("ada@example.com",), ("bob@example.com",)]
