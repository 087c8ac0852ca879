import io
import json

import fastavro
import pytest

from standpipe.export.query_ids import compute_query_id
from standpipe.runtime.connections import Connections


@pytest.mark.parametrize("file_format", ["avro", "parquet"])
def test_google_analytics_sample_is_exported_completely(each_lake, shared_data, file_format):
    each_lake.warehouse.load_parquet("t", shared_data / "ga/ga_sample.parquet")
    result = each_lake.export("t", "--format", file_format)

    (sessions,) = each_lake.read_rows().values()
    assert len(sessions) == result["pieces"][0]["rows"] == 2_556
    assert sum(len(session["hits"]) for session in sessions) == 13_233
    assert len({session["fullVisitorId"] for session in sessions}) == 2_293
    (data,) = each_lake.read_files("data").values()
    assert result["bytes_moved"] == len(data)
    if file_format == "avro":
        assert fastavro.reader(io.BytesIO(data)).codec == "snappy"
    names = {url.rpartition("/")[2] for url in each_lake.read_files("schema")}
    assert names == {"t.avsc", "t.hive.sql", "t.athena.sql", "t.views.sql"}
    assert (
        each_lake.warehouse.read_files("staging")
        == each_lake.warehouse.read_files("checkpoints")
        == {}
    )


def test_glue_columns_are_lower_case_and_avro_literal_keeps_case(lake):
    lake.warehouse.run_sql(
        "CREATE TABLE {dataset}.t (visitId INT64 OPTIONS (description = 'It\\'s; a\\nvisit'), "
        "hits ARRAY<STRUCT<hitNumber INT64, `at` TIMESTAMP>>)"
    )
    lake.warehouse.run_sql("INSERT INTO {dataset}.t (visitId) VALUES (1)")
    result = lake.export("t")
    descriptor = lake.get_glue_table()["StorageDescriptor"]
    assert descriptor["Columns"] == [
        {"Name": "visitid", "Type": "bigint", "Comment": "It's; a visit"},
        {"Name": "hits", "Type": "array<struct<hitnumber:bigint,at:bigint>>"},
    ]
    literal = descriptor["SerdeInfo"]["Parameters"]["avro.schema.literal"]
    assert [field["name"] for field in json.loads(literal)["fields"]] == ["visitId", "hits"]
    assert "timestamp-micros" not in literal
    assert lake.get_glue_table("t_view")["TableType"] == "VIRTUAL_VIEW"
    assert result["query"] == f'SELECT * FROM "{lake.database}"."t_view" LIMIT 10'


def test_only_changed_shards_are_exported_and_intraday_tables_are_skipped(each_lake):
    for day in range(1, 6):
        each_lake.create_shard(day, f"{day} AS n")
    each_lake.warehouse.run_sql("CREATE TABLE {dataset}.t_intraday_20260106 AS SELECT 6 AS n")
    assert list(each_lake.export_and_get_outcomes("t_*")) == [
        f"2026-01-0{day}" for day in (5, 4, 3, 2, 1)
    ]
    assert each_lake.export_and_get_outcomes("t_*") == {}
    each_lake.warehouse.run_sql("UPDATE {dataset}.t_20260102 SET n = 20 WHERE TRUE")
    assert each_lake.export_and_get_outcomes("t_*") == {"2026-01-02": "exported"}
    assert [n for _, (n,) in sorted(each_lake.read_numbers().items())] == [1, 20, 3, 4, 5]


def test_unchanged_source_starts_no_job_and_writes_nothing(lake, bigquery_guard, aws):
    lake.create_shard(1, "1 AS n, TIMESTAMP '2026-01-01' AS seen")
    lake.export("t_*")
    job_count, call_count = len(bigquery_guard.jobs), len(aws.guard.list_calls())
    assert lake.export("t_*")["unchanged"] == 1
    assert bigquery_guard.jobs[job_count:] == []
    assert all(
        name.startswith(("Get", "Head", "List")) for name, _ in aws.guard.list_calls()[call_count:]
    )


def test_since_and_until_are_inclusive(each_lake):
    for day in range(1, 5):
        each_lake.create_shard(day)
    bounds = ["--since", "2026-01-02", "--until", "2026-01-03"]
    assert list(each_lake.export_and_get_outcomes("t_*", *bounds)) == ["2026-01-03", "2026-01-02"]


def test_partitioned_table_is_exported_by_partition(lake):
    lake.warehouse.run_sql("CREATE TABLE {dataset}.t (dt DATE, n INT64) PARTITION BY dt")
    lake.warehouse.run_sql(
        "INSERT INTO {dataset}.t VALUES ('2026-01-01', 1), ('2026-01-01', 2), ('2026-01-02', 3), "
        "(NULL, 4), ('1900-01-01', 5)"
    )
    lake.export("t")
    expected = {"2026-01-01": [1, 2], "2026-01-02": [3], "__NULL__": [4], "__UNPARTITIONED__": [5]}
    assert lake.read_numbers() == expected
    assert lake.get_glue_table()["PartitionKeys"] == [{"Name": "partition_dt", "Type": "string"}]
    lake.warehouse.run_sql("DELETE FROM {dataset}.t WHERE n = 2")
    assert list(lake.export_and_get_outcomes("t")) == ["2026-01-01"]


def test_view_is_exported_on_every_run(lake):
    lake.create_shard(1)
    lake.warehouse.run_sql("CREATE VIEW {dataset}.t AS SELECT n + 1 AS n FROM {dataset}.t_20260101")
    for _ in range(2):
        assert list(lake.export_and_get_outcomes("t").values()) == ["exported"]
    assert lake.read_numbers() == {None: [2]}


@pytest.mark.parametrize("size_change", [None, -1, 1], ids=["empty", "shorter", "longer"])
def test_file_with_another_size_is_exported_again(each_lake, size_change):
    each_lake.create_shard(1, "1 AS n")
    each_lake.create_shard(2, "2 AS n")
    each_lake.export("t_*")
    ((url, content),) = each_lake.read_files("data/2026-01-01").items()
    size = len(content) + size_change if size_change else 0
    with Connections() as connections:
        connections.resolve_url(url).write(content[:size].ljust(size))
    assert each_lake.export_and_get_outcomes("t_*") == {"2026-01-01": "exported"}
    assert each_lake.read_numbers() == {"2026-01-01": [1], "2026-01-02": [2]}
    assert each_lake.export_and_get_outcomes("t_*") == {}


def test_query_export_accepts_only_a_select(each_lake):
    each_lake.create_shard(1)
    each_lake.export(
        None, "--query", f"SELECT n * 7 AS n FROM {each_lake.database}.t_20260101 -- why;"
    )
    assert each_lake.read_numbers() == {None: [7]}
    assert "one SELECT" in each_lake.export_and_get_problem(
        None, "--query", f"DROP TABLE {each_lake.database}.t_20260101", exit_code=2
    )
    assert each_lake.warehouse.list_tables() == {"t_20260101"}


def test_empty_table_is_published_without_rows(each_lake):
    each_lake.warehouse.run_sql("CREATE TABLE {dataset}.t (n INT64)")
    each_lake.export("t")
    assert each_lake.read_numbers() == {None: []}


def test_cleanup_deletes_superseded_files_after_grace_period_and_keeps_foreign_files(each_lake):
    each_lake.create_shard(1)
    each_lake.export("t_*")
    (old_url,) = each_lake.read_files("data")
    foreign_url = old_url.rpartition("/")[0] + "/note.txt"
    if each_lake.aws:
        each_lake.aws.s3.put_object(
            Bucket=foreign_url.split("/")[2], Key=foreign_url.split("/", 3)[3], Body=b"mine"
        )
    else:
        open(foreign_url, "w").close()  # noqa: PTH123
    each_lake.create_shard(1, "2 AS n")
    each_lake.export("t_*")
    assert old_url in each_lake.read_files("data")
    assert each_lake.export("t_*", "--grace-hours", "0")["files_deleted"] == 1
    assert old_url not in each_lake.read_files("data")
    assert foreign_url in each_lake.read_files("data")
    assert each_lake.read_numbers() == {"2026-01-01": [2]}
    assert each_lake.export("t_*", "--grace-hours", "0")["files_deleted"] == 0


def test_partition_removed_from_source_stays_until_pruned(each_lake):
    for day in (1, 2, 3):
        each_lake.create_shard(day)
    each_lake.export("t_*")
    for day in (1, 2):
        each_lake.warehouse.run_sql(f"DROP TABLE {{dataset}}.t_2026010{day}")
    assert each_lake.export_and_get_outcomes("t_*") == {}
    assert each_lake.export_and_get_outcomes("t_*", "--prune", "--since", "2026-01-02") == {
        "2026-01-02": "pruned"
    }
    assert sorted(each_lake.read_numbers()) == ["2026-01-01", "2026-01-03"]
    assert len(each_lake.read_files("data")) == 3
    each_lake.export("t_*", "--grace-hours", "0")
    assert len(each_lake.read_files("data")) == 2


def test_dry_run_and_max_bytes_report_estimate_and_transfer_nothing(lake, bigquery_guard):
    lake.create_shard(1, "n FROM UNNEST(GENERATE_ARRAY(1, 1000)) AS n")
    job_count = len(bigquery_guard.jobs)
    result = lake.export("t_*", "--dry-run", "--egress-price", "0.5")
    assert (result["estimated_bytes"], result["estimated_dollars"]) == (8_000, pytest.approx(4e-6))
    assert "would move up to 8 kB, about $0.00" in lake.export_and_get_problem(
        "t_*", "--max-bytes", "7999"
    )
    assert (lake.read_files(), bigquery_guard.jobs[job_count:]) == ({}, [])


def test_destination_rejects_another_source_or_format(each_lake):
    each_lake.create_shard(1)
    each_lake.export("t_*")
    assert "a separate destination" in each_lake.export_and_get_problem("t_20260101", exit_code=2)
    assert "a separate destination" in each_lake.export_and_get_problem(
        "t_*", "--format", "parquet", exit_code=2
    )


def test_foreign_tables_views_files_and_partitions_are_unchanged(lake, aws):
    lake.create_shard(1, "1 AS n, TIMESTAMP '2026-01-01' AS seen")
    aws.glue.create_database(DatabaseInput={"Name": lake.database})
    for name in ("t", "t_view"):
        aws.glue.create_table(DatabaseName=lake.database, TableInput={"Name": name})
    foreign_tables = lake.get_glue_table(), lake.get_glue_table("t_view")
    assert "was not created by Standpipe" in lake.export_and_get_problem("t_*")
    assert (lake.get_glue_table(), lake.read_files()) == (foreign_tables[0], {})

    aws.glue.delete_table(DatabaseName=lake.database, Name="t")
    aws.s3.put_object(Bucket=lake.url.split("/")[2], Key="lake/schema/t.hive.sql", Body=b"mine")
    lake.export("t_*")
    assert lake.get_glue_table("t_view") == foreign_tables[1]
    assert lake.read_files("schema")[f"{lake.url}/schema/t.hive.sql"] == b"mine"

    descriptor = {"Location": "s3://elsewhere/"}
    aws.glue.create_partition(
        **lake.table_arguments,
        PartitionInput={"Values": ["2026-01-02"], "StorageDescriptor": descriptor},
    )
    lake.create_shard(2)
    assert "was not created by Standpipe, so it is not replaced" in lake.export_and_get_problem(
        "t_*", "--prune"
    )
    assert lake.get_locations()["2026-01-02"] == "s3://elsewhere/"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("1 AS _row, 'a' AS v", "1 AS _row, 'b' AS v"),
        ("1 AS cost, 2 AS paid", "1 AS paid, 2 AS cost"),
        ("CAST(12.34 AS NUMERIC(9, 2)) AS v", "CAST(1.234 AS NUMERIC(9, 3)) AS v"),
    ],
)
def test_any_change_to_a_duckdb_table_is_detected(local_lake, before, after):
    for select in (before, after):
        local_lake.create_shard(1, select)
        assert list(local_lake.export_and_get_outcomes("t_20260101").values()) == ["exported"]


def test_obsolete_view_is_dropped(lake, aws):
    first_query = "SELECT TIMESTAMP '2026-01-01' AS seen"
    lake.export(None, "--query", first_query)
    lake.export(None, "--query", "SELECT 1 AS n", "--replace-query", compute_query_id(first_query))
    assert [
        table["Name"] for table in aws.glue.get_tables(DatabaseName=lake.database)["TableList"]
    ] == ["t"]
    assert not any(url.endswith("views.sql") for url in lake.read_files("schema"))


def test_query_over_wildcard_tables_is_extracted_from_its_result(lake):
    lake.create_shard(1, "1 AS n")
    lake.create_shard(2, "2 AS n")
    lake.export(None, "--query", f"SELECT n FROM `{lake.database}.t_*`")
    assert lake.read_numbers() == {None: [1, 2]}


def test_failed_query_error_contains_no_row_value(lake):
    lake.create_shard(1, "'ada@example.com' AS email")
    query = f"SELECT CAST(email AS INT64) AS n FROM {lake.database}.t_20260101"
    problem = lake.export_and_get_problem(None, "--query", query)
    assert ("The query failed" in problem, "ada@" in problem) == (True, False)
