import io

import grpc
import pytest
from google.cloud import bigquery
from google.cloud.bigquery_storage_v1 import BigQueryReadClient


@pytest.fixture
def run_sql(google, dataset):
    google.bigquery.create_dataset(dataset)
    return lambda sql: list(google.bigquery.query_and_wait(sql.format(d=dataset)))


def get_partitions(run_sql):
    view = "`test-project`.`{d}`.INFORMATION_SCHEMA.PARTITIONS"
    return {
        row.partition_id: row for row in run_sql(f"SELECT * FROM {view} WHERE table_name = 't'")
    }


def test_table_metadata_changes_only_on_write(google, dataset, run_sql):
    def load_rows():
        config = bigquery.LoadJobConfig(schema=[bigquery.SchemaField("n", "INTEGER")])
        file = io.BytesIO(b"1\n2\n")
        google.bigquery.load_table_from_file(file, f"{dataset}.t", job_config=config).result()

    def get_metadata():
        table = google.bigquery.get_table(f"{dataset}.t")
        return table.modified, table.num_rows, table.num_bytes

    load_rows()
    snapshots = [get_metadata()]
    run_sql("CREATE TABLE {d}.other AS SELECT * FROM {d}.t; INSERT {d}.other SELECT * FROM {d}.t")
    assert get_metadata() == snapshots[0]
    load_rows()
    snapshots.append(get_metadata())
    for statement in (
        "UPDATE {d}.t SET n = 3 WHERE n = 2",
        "BEGIN TRANSACTION; DELETE FROM `test-project.{d}.t` WHERE n = 1; COMMIT TRANSACTION",
        "MERGE {d}.t USING {d}.other ON FALSE WHEN NOT MATCHED THEN INSERT ROW",
        "TRUNCATE TABLE {d}.t",
        "CREATE OR REPLACE TABLE {d}.t AS SELECT 1 AS n",
    ):
        run_sql(statement)
        snapshots.append(get_metadata())
    modified_times, row_counts, sizes = map(list, zip(*snapshots, strict=True))
    assert modified_times == sorted(set(modified_times))
    assert row_counts == [2, 4, 4, 2, 6, 0, 1]
    assert sizes == [8 * row_count for row_count in row_counts]


def test_modified_time_changes_only_for_changed_partition(run_sql):
    run_sql("CREATE TABLE {d}.t (day DATE, n INT64) PARTITION BY day")
    run_sql("INSERT {d}.t VALUES ('2024-01-01', 1), ('2024-01-02', 2)")
    before = get_partitions(run_sql)
    run_sql("ALTER TABLE {d}.t ADD COLUMN added STRING; UPDATE {d}.t SET n = 3 WHERE n = 2")
    after = get_partitions(run_sql)
    assert after["20240101"].last_modified_time == before["20240101"].last_modified_time
    assert after["20240102"].last_modified_time > before["20240102"].last_modified_time
    assert after["20240102"].total_logical_bytes > 0


def test_partitions_view_lists_integer_ranges(google, dataset, run_sql):
    # The emulator treats PARTITION BY RANGE_BUCKET as partitioning by day.
    table = bigquery.Table(f"{google.project}.{dataset}.t", [bigquery.SchemaField("n", "INTEGER")])
    table.range_partitioning = bigquery.RangePartitioning(bigquery.PartitionRange(5, 25, 10), "n")
    google.bigquery.create_table(table)
    run_sql("INSERT {d}.t VALUES (5), (14), (15), (25), (NULL)")
    row_counts = {name: row.total_rows for name, row in get_partitions(run_sql).items()}
    assert row_counts == {"5": 2, "15": 1, "__UNPARTITIONED__": 1, "__NULL__": 1}


def test_list_tables_is_paginated(google, dataset, run_sql):
    for index in range(4):
        google.bigquery.create_table(f"{dataset}.t{index}")
    pages = google.bigquery.list_tables(dataset, page_size=1000).pages
    assert [page.num_items for page in pages] == [3, 1]


def test_guard_adds_streaming_buffer_to_selected_table(google, dataset, run_sql, bigquery_guard):
    run_sql("CREATE TABLE {d}.t (n INT64)")
    assert not google.bigquery.get_table(f"{dataset}.t").streaming_buffer
    bigquery_guard.streaming.add(f"{dataset}.t")
    assert google.bigquery.get_table(f"{dataset}.t").streaming_buffer


def test_storage_read_api_is_served_at_emulator_host(google, dataset, run_sql):
    run_sql("CREATE TABLE {d}.t AS SELECT 1 AS n")
    with grpc.insecure_channel(google.env["BIGQUERY_STORAGE_EMULATOR_HOST"]) as channel:
        transport = BigQueryReadClient.get_transport_class("grpc")(channel=channel)
        reader = BigQueryReadClient(transport=transport)
        rows = google.bigquery.list_rows(f"{dataset}.t").to_arrow(bqstorage_client=reader)
    assert rows.to_pylist() == [{"n": 1}]
