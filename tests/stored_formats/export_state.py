"""The exports of format 1, all from DuckDB: to directories, and to S3 with Glue."""

from contextlib import contextmanager

from tests.fixtures import EmbeddedBackend
from tests.stored_formats.directories import (
    FIXTURE_DIRECTORY,
    WORK_DIRECTORY,
    list_files,
    read_json,
    restore_directory,
)

WAREHOUSE = EmbeddedBackend(WORK_DIRECTORY / "export")
LAKE_DIRECTORY = WORK_DIRECTORY / "export/lake"
BUCKET, DATABASE = "standpipe-format-1", "format_1"
QUERY = "SELECT n FROM data.t_20260101"


def create_shard(day, number):
    """Create a one-row shard with a record, an array and a decimal."""
    WAREHOUSE.run_sql(
        f"CREATE OR REPLACE TABLE {{dataset}}.t_202601{day:02} AS SELECT {number} AS n, "
        "STRUCT('web' AS medium, [1, 2] AS scores) AS visit, CAST(1.5 AS NUMERIC) AS revenue"
    )


def restore_export():
    """Restore the source tables, the state and the exported directories."""
    restore_directory("export", "state")
    restore_directory("export", "lake")
    for day, number in {1: 1, 2: 20, 3: 3}.items():
        create_shard(day, number)


@contextmanager
def restore_glue(aws):
    """Restore the bucket and the Glue database, and delete both afterwards."""
    aws.s3.create_bucket(Bucket=BUCKET)
    aws.glue.create_database(DatabaseInput={"Name": DATABASE})
    try:
        for key, path in list_files(FIXTURE_DIRECTORY / "export/bucket").items():
            aws.s3.put_object(Bucket=BUCKET, Key=key, Body=path.read_bytes())
        for name, stored in read_json(FIXTURE_DIRECTORY / "export/glue.json").items():
            aws.glue.create_table(DatabaseName=DATABASE, TableInput=stored["table"])
            if stored["partitions"]:
                aws.glue.batch_create_partition(
                    DatabaseName=DATABASE, TableName=name, PartitionInputList=stored["partitions"]
                )
        yield
    finally:
        aws.glue.delete_database(Name=DATABASE)
        for entry in aws.s3.list_objects_v2(Bucket=BUCKET).get("Contents", []):
            aws.s3.delete_object(Bucket=BUCKET, Key=entry["Key"])
        aws.s3.delete_bucket(Bucket=BUCKET)
