import random
from pathlib import Path

import pytest

from standpipe.errors import StandpipeError
from standpipe.export.hive.glue import GlueCatalog
from standpipe.export.query_ids import compute_query_id
from standpipe.warehouse.bigquery.extractor import BigQueryExtractor
from standpipe.warehouse.extractor import ExtractResult
from tests.export.avro_files import build_avro_file
from tests.export.harness import ExportHarness

SCHEMA = [{"name": "n", "type": "INTEGER"}, {"name": "noise", "type": "BYTES"}]


def list_extract_jobs(guard):
    return [job for job in guard.jobs if "extract" in job]


@pytest.fixture
def multi_file_extracts(lake, monkeypatch):
    """Replace the emulator's one small extract file with several, and record each extract."""
    rng, extract_locations = random.Random(1), []
    rows = [{"n": n, "noise": rng.randbytes(4_000)} for n in range(3_020)]
    contents = [rows[:10], rows[10:20], [], rows[20:]]

    def extract(self, partition, file_format, text_columns, output_directory):
        for index, part in enumerate(contents):
            (output_directory / f"{index:012}.avro").write(build_avro_file(SCHEMA, part))
        (output_directory / "000000000009.avro").write(b"")
        extract_locations.append(output_directory)
        return ExtractResult(
            output_directory.list_files(), partition.row_count, partition.source_version
        )

    monkeypatch.setattr(BigQueryExtractor, "extract", extract)
    lake.create_shard(1, "n, b'' AS noise FROM UNNEST(GENERATE_ARRAY(0, 3019)) AS n")
    return extract_locations


def list_open_uploads(lake):
    return lake.aws.s3.list_multipart_uploads(Bucket=lake.url.split("/")[2]).get("Uploads", [])


def test_large_and_empty_files_are_copied_with_multipart_upload(lake, multi_file_extracts, aws):
    assert lake.export("t_*")["pieces"][0]["rows"] == 3_020
    assert [name for name, _ in aws.guard.list_calls()].count("UploadPart") == 3
    assert len(lake.read_files("data")) == 5


def test_interrupted_copy_skips_files_already_copied(lake, multi_file_extracts, aws):
    aws.guard.refuse("CompleteMultipartUpload")
    aws.guard.refuse("AbortMultipartUpload")
    assert "AccessDenied" in lake.export_and_get_problem("t_*")
    copied_urls = set(lake.read_files("data"))
    assert len(list_open_uploads(lake)) == 1
    assert 0 < len(copied_urls) < 5

    aws.guard.reset()
    lake.export("t_*")
    written = {
        f"s3://{lake.url.split('/')[2]}/{key}"
        for name, key in aws.guard.list_calls()
        if name == "PutObject"
    }
    assert len(multi_file_extracts) == 1
    assert not written & copied_urls
    assert (list_open_uploads(lake), lake.warehouse.read_files("staging")) == ([], {})
    assert len(lake.read_files("data")) == 5


def test_interrupted_copy_of_outdated_extract_is_deleted(lake, aws):
    lake.create_shard(1)
    aws.guard.refuse("CreateTable")
    lake.export_and_get_problem("t_*")
    (abandoned,) = lake.read_files("data")
    aws.guard.reset()
    lake.create_shard(1, "2 AS n")
    lake.export("t_*")
    assert abandoned not in lake.read_files("data")
    assert lake.read_numbers() == {"2026-01-01": [2]}


def test_corrupted_download_is_not_uploaded(lake, multi_file_extracts, gcs_guard):
    gcs_guard.corrupt = lambda name: name.endswith("3.avro")
    assert "damaged" in lake.export_and_get_problem("t_*")
    assert not any(url.endswith("3.avro") for url in lake.read_files("data"))
    assert list_open_uploads(lake) == []
    gcs_guard.corrupt = None
    lake.export("t_*")
    assert len(lake.read_files("data")) == 5


def test_files_with_missing_rows_are_not_published(lake, multi_file_extracts):
    lake.warehouse.run_sql("INSERT INTO {dataset}.t_20260101 (n) VALUES (-1)")
    assert "counts 3,021 rows, but the files hold 3,020" in lake.export_and_get_problem("t_*")
    assert lake.read_files() == lake.warehouse.read_files("staging") == {}


def test_table_changed_during_extract_is_unfinished(lake, bigquery_guard):
    def insert_during_extract(job):
        if "extract" in job:
            bigquery_guard.after_job = None
            lake.warehouse.run_sql("INSERT INTO {dataset}.t_20260101 VALUES (2)")

    lake.create_shard(1)
    bigquery_guard.after_job = insert_during_extract
    assert lake.export_and_get_outcomes("t_*") == {"2026-01-01": "unfinished"}
    assert lake.read_numbers() == {"2026-01-01": [1, 2]}
    assert lake.export_and_get_outcomes("t_*") == {"2026-01-01": "exported"}
    assert lake.export_and_get_outcomes("t_*") == {}


def test_table_with_streaming_buffer_is_unfinished(lake, bigquery_guard):
    lake.create_shard(1)
    bigquery_guard.streaming.add(f"{lake.database}.t_20260101")
    for _ in range(2):
        assert lake.export_and_get_outcomes("t_*") == {"2026-01-01": "unfinished"}
    bigquery_guard.streaming.clear()
    assert lake.export_and_get_outcomes("t_*") == {"2026-01-01": "exported"}


def test_error_in_glue_batch_response_fails_only_that_partition(lake, aws, bigquery_guard):
    lake.create_shard(1)
    lake.create_shard(2)
    aws.guard.fail_partitions(["2026-01-01"])
    assert "Glue refused the partition 2026-01-01" in lake.export_and_get_problem("t_*")
    assert list(lake.read_numbers()) == ["2026-01-02"]
    aws.guard.reset()
    assert lake.export("t_*")["bytes_moved"] == 0
    assert len(list_extract_jobs(bigquery_guard)) == len(lake.read_numbers()) == 2


def test_interrupted_prune_deletes_no_live_file(lake, aws):
    lake.create_shard(1)
    lake.create_shard(2)
    lake.export("t_*")
    lake.warehouse.run_sql("DROP TABLE {dataset}.t_20260101")
    aws.guard.refuse("BatchDeletePartition")
    lake.export_and_get_problem("t_*", "--prune")
    aws.guard.reset()
    lake.export("t_*", "--grace-hours", "0")
    assert lake.read_numbers() == {"2026-01-01": [1], "2026-01-02": [1]}


@pytest.fixture
def glue_lake(cli, embedded, aws, aws_guard, s3_bucket):
    """An export from DuckDB to S3 and Glue."""
    embedded.dataset = s3_bucket.replace("-", "_")
    return ExportHarness(cli, embedded, f"s3://{s3_bucket}/lake", aws)


def export_with_lost_response(lake, operation, *arguments):
    lake.aws.guard.reset()
    lake.aws.guard.lose_reply(operation)
    lake.export(*arguments)
    first_call, retried_call, *_ = (
        call for call in lake.aws.guard.list_calls() if call[0] == operation
    )
    assert first_call == retried_call


@pytest.mark.parametrize("operation", ["CreateDatabase", "CreateTable", "BatchCreatePartition"])
def test_glue_create_succeeds_after_lost_response(glue_lake, operation):
    glue_lake.create_shard(1)
    export_with_lost_response(glue_lake, operation, "t_*")
    assert glue_lake.read_numbers() == {"2026-01-01": [1]}


@pytest.mark.parametrize(
    "operation", ["UpdateTable", "BatchUpdatePartition", "BatchDeletePartition"]
)
def test_glue_update_and_delete_succeed_after_lost_response(glue_lake, operation):
    glue_lake.create_shard(1)
    glue_lake.create_shard(2)
    glue_lake.export("t_*")
    glue_lake.create_shard(1, "2 AS n, 3 AS added")
    glue_lake.warehouse.run_sql("DROP TABLE {dataset}.t_20260102")
    export_with_lost_response(glue_lake, operation, "t_*", "--prune")
    assert glue_lake.read_numbers() == {"2026-01-01": [2]}


def test_glue_view_writes_succeed_after_lost_response(glue_lake, aws):
    timestamp_arguments = ("", "--query", "SELECT 1 AS n, TIMESTAMPTZ '2026-01-01' AS seen")
    glue_lake.export(*timestamp_arguments)
    aws.glue.delete_table(DatabaseName=glue_lake.database, Name="t_view")
    export_with_lost_response(glue_lake, "CreateTable", *timestamp_arguments)
    assert glue_lake.get_glue_table("t_view")["TableType"] == "VIRTUAL_VIEW"
    replace_options = ("--replace-query", compute_query_id(timestamp_arguments[2]))
    export_with_lost_response(
        glue_lake, "DeleteTable", "", "--query", "SELECT 1 AS n", *replace_options
    )
    tables = aws.glue.get_tables(DatabaseName=glue_lake.database)["TableList"]
    assert [table["Name"] for table in tables] == ["t"]


def test_conflict_with_concurrent_glue_write_fails(glue_lake, aws):
    glue_lake.create_shard(1)
    glue_lake.export("t_*")
    catalog, other_catalog = (GlueCatalog(aws.glue, (glue_lake.database, "t")) for _ in range(2))
    publication = catalog.partitions["2026-01-01"]
    other_catalog.put_partitions({"2026-01-02": publication.copy_with(rows=7)})
    with pytest.raises(StandpipeError, match="AlreadyExists"):
        catalog.put_partitions({"2026-01-02": publication})

    def write_concurrently(**_):
        aws.glue.meta.events.unregister("before-call.glue.UpdateTable", write_concurrently)
        other_catalog.put_table(other_catalog.table.copy_with(source="theirs"))

    aws.glue.meta.events.register("before-call.glue.UpdateTable", write_concurrently)
    with pytest.raises(StandpipeError, match="ConcurrentModification"):
        catalog.put_table(catalog.table.copy_with(source="ours"))


def test_many_partitions_respect_glue_batch_limits(glue_lake, embedded):
    lake = glue_lake
    for day in range(1, 30):
        lake.create_shard(day)
    lake.export("t_*")
    lake.create_shard(30, "1 AS n, 2 AS added")
    lake.export("t_*")
    assert {
        len(partition["StorageDescriptor"]["Columns"])
        for partition in lake.get_glue_partitions().values()
    } == {2}
    for day in range(1, 30):
        embedded.run_sql(f"DROP TABLE {{dataset}}.t_202601{day:02}")
    lake.export("t_*", "--prune")
    assert list(lake.get_glue_partitions()) == ["2026-01-30"]


def test_partitioned_table_with_streaming_buffer_is_unfinished(lake, bigquery_guard):
    lake.warehouse.run_sql("CREATE TABLE {dataset}.t (day DATE, n INT64) PARTITION BY day")
    lake.warehouse.run_sql("INSERT INTO {dataset}.t VALUES ('2026-01-01', 1), ('2026-01-02', 2)")
    bigquery_guard.streaming.add(f"{lake.database}.t")
    lake.export("t")
    assert lake.export_and_get_outcomes("t") == {"2026-01-02": "unfinished"}


def test_reverted_glue_location_is_repaired(lake, aws):
    lake.create_shard(1)
    lake.export("t_*")
    old_descriptor = lake.get_glue_partitions()["2026-01-01"]["StorageDescriptor"]
    lake.create_shard(1, "2 AS n")
    lake.export("t_*")
    partition = lake.get_glue_partitions()["2026-01-01"]
    reverted = {
        "Values": partition["Values"],
        "Parameters": partition["Parameters"],
        "StorageDescriptor": old_descriptor,
    }
    aws.glue.update_partition(
        **lake.table_arguments, PartitionValueList=partition["Values"], PartitionInput=reverted
    )
    lake.export("t_*")
    assert lake.read_numbers() == {"2026-01-01": [2]}


def test_deleted_files_are_exported_again(local_lake):
    local_lake.create_shard(1)
    local_lake.export("t_*")
    Path(*local_lake.read_files("data")).unlink()
    local_lake.export("t_*")
    assert local_lake.read_numbers() == {"2026-01-01": [1]}


def test_only_one_concurrent_source_claims_a_destination(local_lake, spawn):
    for day in (1, 2):
        local_lake.create_shard(day, "* FROM UNNEST(GENERATE_ARRAY(1, 50000)) AS n")
    runs = [spawn(*local_lake.build_arguments(f"t_2026010{day}")) for day in (1, 2)]
    assert sorted(run.wait(60) for run in runs) == [0, 2]


def test_glue_location_is_correct_for_bucket_root(cli, embedded, aws, s3_bucket):
    lake = ExportHarness(cli, embedded, f"s3://{s3_bucket}", aws)
    lake.database = lake.table_arguments["DatabaseName"] = s3_bucket.replace("-", "_")
    lake.create_shard(1)
    lake.export("t_*")
    (location,) = lake.get_locations().values()
    prefix = location.removeprefix(f"s3://{s3_bucket}/")
    assert aws.s3.list_objects_v2(Bucket=s3_bucket, Prefix=prefix)["KeyCount"] == 1
