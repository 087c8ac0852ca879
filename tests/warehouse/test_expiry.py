from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from google.cloud import bigquery

from standpipe.runtime.connections import Connections
from standpipe.runtime.spec import Spec
from standpipe.warehouse.base import Column, TableExpiry
from standpipe.warehouse.table_name import TableName
from tests.ingest.harness import IngestHarness

TTL = timedelta(days=60)
OLD_REPORT = "Date,Page\n2020-01-01,home\n"


def open_warehouse(backend):
    with Connections() as connections:
        return closing(connections.open_warehouse(Spec(warehouse=backend.url)))


@pytest.fixture
def client(cloud):
    """A BigQuery client, for a dataset that has both kinds of default expiry."""
    dataset = bigquery.Dataset(f"{cloud.google.project}.{cloud.dataset}")
    ttl_ms = TTL // timedelta(milliseconds=1)
    dataset.default_table_expiration_ms = dataset.default_partition_expiration_ms = ttl_ms
    cloud.google.bigquery.create_dataset(dataset)
    return cloud.google.bigquery


def create_user_table(client, dataset, partition_column="date"):
    schema = [bigquery.SchemaField("date", "DATE")]
    table = bigquery.Table(f"{client.project}.{dataset}.pages", schema)
    table.time_partitioning = bigquery.TimePartitioning(field=partition_column)
    client.create_table(table)
    return TableName(dataset, "pages")


def assert_nothing_expires(client, cloud):
    tables = [client.get_table(f"{cloud.dataset}.{name}") for name in cloud.list_tables()]
    assert [(table.expires, table.labels) for table in tables] == [(None, {})] * 2
    partitioning = client.get_table(f"{cloud.dataset}.pages").time_partitioning
    assert (partitioning.field, partitioning.expiration_ms) == ("date", None)
    assert cloud.run_sql("SELECT page FROM {dataset}.pages") == [("home",)]


def test_table_and_ledger_do_not_inherit_the_default_expiry(cli, client, cloud, tmp_path):
    harness = IngestHarness(cli, cloud, tmp_path / "drop")
    harness.write_file("1.csv", OLD_REPORT)
    harness.ingest()
    assert_nothing_expires(client, cloud)


def test_next_run_completes_an_interrupted_creation(cli, client, cloud, bigquery_guard, tmp_path):
    harness = IngestHarness(cli, cloud, tmp_path / "drop")
    harness.write_file("1.csv", OLD_REPORT)
    bigquery_guard.refuse_table_updates = True
    harness.ingest(exit_code=1)
    bigquery_guard.refuse_table_updates = False
    with open_warehouse(cloud) as warehouse:
        assert warehouse.get_expiry(TableName.parse(harness.table)) == TableExpiry()
    harness.ingest("--dry-run")
    assert client.get_table(harness.table).time_partitioning.expiration_ms
    harness.ingest()
    assert_nothing_expires(client, cloud)


@pytest.mark.parametrize("partition_column", ["date", None])
def test_user_table_keeps_its_expiry_until_remove_expiry(client, cloud, partition_column):
    table = create_user_table(client, cloud.dataset, partition_column)
    with open_warehouse(cloud) as warehouse:
        warehouse.create_table(table, [Column("date", "DATE")], "date")
        warehouse.run_transaction([f"DELETE FROM {warehouse.sql.quote_table(table)} WHERE TRUE"])
        expiry = warehouse.get_expiry(table)
        assert (expiry.partition_column, expiry.partition_ttl) == (partition_column, TTL)
        assert abs(expiry.table_expires_at - datetime.now(UTC) - TTL) < timedelta(hours=1)
        warehouse.remove_expiry(table)
        assert warehouse.get_expiry(table) == TableExpiry(partition_column=partition_column)


def test_proxy_deletes_expired_partitions(client, cloud):
    table = create_user_table(client, cloud.dataset)
    cloud.run_sql(f"INSERT INTO {table} VALUES (DATE '2020-01-01'), (CURRENT_DATE())")
    assert cloud.run_sql(f"SELECT COUNT(*) FROM {table}") == [(1,)]


def test_missing_table_has_no_expiry(warehouse):
    table = TableName(warehouse.dataset, "missing")
    with open_warehouse(warehouse) as opened_warehouse:
        opened_warehouse.remove_expiry(table)
        assert opened_warehouse.get_expiry(table) == TableExpiry()
