"""BigQuery's table and partition expiry never silently deletes loaded rows."""

from datetime import UTC, date, datetime, timedelta

import pytest
from google.cloud import bigquery

from tests.ingest.harness import IngestHarness, build_daily_report

DAY_MS = 86_400_000


@pytest.fixture
def ingest_harness(cli, cloud, tmp_path):
    return IngestHarness(cli, cloud, tmp_path / "drop")


def create_table(ingest_harness, partition_column=None, expires=None):
    client = ingest_harness.warehouse.google.bigquery
    client.create_dataset(ingest_harness.warehouse.dataset, exists_ok=True)
    columns = {"date": "DATE", "page": "STRING", "shipped": "DATE"}
    schema = [bigquery.SchemaField(name, column_type) for name, column_type in columns.items()]
    table = bigquery.Table(f"{client.project}.{ingest_harness.table}", schema)
    table.expires = expires
    if partition_column:
        table.time_partitioning = bigquery.TimePartitioning(
            field=partition_column, expiration_ms=60 * DAY_MS
        )
    client.create_table(table)


def test_new_table_and_ledger_do_not_inherit_the_datasets_expiry(ingest_harness, google):
    dataset = bigquery.Dataset(f"{google.project}.{ingest_harness.warehouse.dataset}")
    dataset.default_table_expiration_ms = dataset.default_partition_expiration_ms = 60 * DAY_MS
    google.bigquery.create_dataset(dataset, exists_ok=True)
    ingest_harness.write_file("R.csv", build_daily_report(1, 2, "a"))
    ingest_harness.ingest()
    assert ingest_harness.read_pages() == "aa"
    for name in ingest_harness.warehouse.list_tables():
        assert (
            google.bigquery.get_table(f"{ingest_harness.warehouse.dataset}.{name}").expires is None
        )


@pytest.mark.parametrize("column", ["date", "shipped"])
def test_delivery_with_an_expired_partition_is_held(ingest_harness, column):
    create_table(ingest_harness, partition_column=column)
    today = date.today()
    ingest_harness.write_file("new.csv", f"Date,Page,Shipped\n{today},a,{today}\n")
    ingest_harness.write_file("old.csv", "Date,Page,Shipped\n2026-01-01,b,2026-01-01\n")
    loaded, held = ingest_harness.ingest(exit_code=1)["deliveries"]
    assert (loaded["outcome"], held["outcome"]) == ("loaded", "held")
    assert "would delete the rows for 2026-01-01 at once" in held["problem"]
    ingest_harness.release("--on-overlap", "append", exit_code=1)
    assert ingest_harness.read_pages() == "a"


def test_delivery_into_an_expiring_table_is_held(ingest_harness):
    create_table(ingest_harness, expires=datetime.now(UTC) + timedelta(30))
    ingest_harness.write_file("R.csv", build_daily_report(1, 1))
    assert "expiration_timestamp = NULL" in ingest_harness.ingest_for_problem()
    assert ingest_harness.read_rows("page") == []
