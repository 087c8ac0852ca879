import base64
import json
from datetime import UTC, datetime

import pytest

from tests.engines import sample
from tests.engines.errors import QueryError

AVRO_PREFIX = "org.apache.hadoop.hive.ql.io.avro.AvroContainer"


def build_storage_descriptor(location):
    return {
        "Columns": [
            {"Name": name, "Type": hive_type} for name, hive_type in sample.COLUMNS.items()
        ],
        "Location": location,
        "InputFormat": f"{AVRO_PREFIX}InputFormat",
        "OutputFormat": f"{AVRO_PREFIX}OutputFormat",
        "SerdeInfo": {
            "SerializationLibrary": "org.apache.hadoop.hive.serde2.avro.AvroSerDe",
            "Parameters": {"avro.schema.literal": json.dumps(sample.SCHEMA)},
        },
    }


def build_athena_view(database):
    view = {
        "originalSql": "SELECT count(day) AS n FROM t",
        "catalog": "awsdatacatalog",
        "schema": database,
        "columns": [{"name": "n", "type": "bigint"}],
    }
    encoded = base64.b64encode(json.dumps(view).encode()).decode()
    return {
        "Name": "v",
        "TableType": "VIRTUAL_VIEW",
        "ViewOriginalText": f"/* Presto View: {encoded} */",
        "ViewExpandedText": "/* Presto View */",
        "Parameters": {"presto_view": "true", "comment": "Presto View"},
        "StorageDescriptor": {"Columns": [{"Name": "n", "Type": "bigint"}], "SerdeInfo": {}},
    }


def test_trino_reads_partitions_and_athena_views(trino, aws, s3_bucket):
    database = s3_bucket.replace("-", "_")
    table = {
        "Name": "t",
        "TableType": "EXTERNAL_TABLE",
        "PartitionKeys": [{"Name": "dt", "Type": "string"}],
        "StorageDescriptor": build_storage_descriptor(f"s3://{s3_bucket}/"),
    }
    aws.glue.create_database(DatabaseInput={"Name": database})
    aws.glue.create_table(DatabaseName=database, TableInput=table)
    aws.glue.create_table(DatabaseName=database, TableInput=build_athena_view(database))
    for name in "abcd":
        aws.s3.put_object(Bucket=s3_bucket, Key=f"{name}/0.avro", Body=sample.build_avro_file())
        partition = {
            "Values": [name],
            "StorageDescriptor": build_storage_descriptor(f"s3://{s3_bucket}/{name}/"),
        }
        aws.glue.create_partition(DatabaseName=database, TableName="t", PartitionInput=partition)

    assert trino.query(f"SELECT * FROM {database}.t WHERE dt = 'b'") == [(*sample.ROW, "b")]
    assert trino.query(f"SELECT n FROM {database}.v") == [(4,)]
    assert trino.query("SELECT TIMESTAMP '2024-01-02 03:04:05.000006', from_unixtime(0)") == [
        (datetime(2024, 1, 2, 3, 4, 5, 6), datetime(1970, 1, 1, tzinfo=UTC))
    ]
    with pytest.raises(QueryError, match="TABLE_NOT_FOUND"):
        trino.query(f"SELECT * FROM {database}.absent")
