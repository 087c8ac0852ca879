from uuid import uuid4

import pytest
from botocore.exceptions import ClientError

TABLE = {"Name": "t", "PartitionKeys": [{"Name": "dt", "Type": "string"}]}


@pytest.fixture
def database(aws):
    name = f"database_{uuid4().hex[:12]}"
    aws.glue.create_database(DatabaseInput={"Name": name})
    aws.glue.create_table(DatabaseName=name, TableInput=TABLE)
    return name


@pytest.fixture
def table_arguments(database):
    return {"DatabaseName": database, "TableName": "t"}


def build_partition_keys(values):
    return [{"Values": [str(value)]} for value in values]


def build_column_input(**overrides):
    return {"StorageDescriptor": {"Columns": [{"Name": "a", "Type": "string"} | overrides]}}


@pytest.mark.parametrize(
    ("overrides", "expected_path"),
    [
        ({"Name": "x" * 256}, "Name"),
        ({"Parameters": {"a": "x" * 512_001}}, "Parameters.a"),
        (build_column_input(Type="x" * 131_073), "Type"),
        (build_column_input(Comment="x" * 256), "Comment"),
        (build_column_input(Comment="two\nlines"), "Comment"),
    ],
)
def test_table_over_limits_is_rejected(aws, database, overrides, expected_path):
    with pytest.raises(ClientError, match=f"ValidationException.*{expected_path}'"):
        aws.glue.create_table(DatabaseName=database, TableInput={"Name": "new"} | overrides)


def test_table_at_limits_is_accepted(aws, database):
    table = {"Name": "x" * 255, "Description": "two\nlines", "Parameters": {"a": "x" * 512_000}}
    table |= build_column_input(Type="x" * 131_072, Comment="é\t\N{ROCKET}")
    aws.glue.create_table(DatabaseName=database, TableInput=table)


def test_batch_over_limits_is_rejected(aws, table_arguments):
    with pytest.raises(ClientError, match="limit of 100"):
        aws.glue.batch_create_partition(
            **table_arguments, PartitionInputList=build_partition_keys(range(101))
        )
    with pytest.raises(ClientError, match="limit of 25"):
        aws.glue.batch_delete_partition(
            **table_arguments, PartitionsToDelete=build_partition_keys(range(26))
        )


def test_stale_version_is_rejected(aws, database):
    version = aws.glue.get_table(DatabaseName=database, Name="t")["Table"]["VersionId"]
    aws.glue.update_table(DatabaseName=database, TableInput=TABLE, VersionId=version)
    with pytest.raises(aws.glue.exceptions.ConcurrentModificationException):
        aws.glue.update_table(DatabaseName=database, TableInput=TABLE, VersionId=version)


def test_get_partitions_is_paginated(aws, table_arguments):
    aws.glue.batch_create_partition(
        **table_arguments, PartitionInputList=build_partition_keys(range(7))
    )
    pages = aws.glue.get_paginator("get_partitions").paginate(**table_arguments)
    assert [len(page["Partitions"]) for page in pages] == [3, 3, 1]
    assert (
        aws.glue.batch_get_partition(**table_arguments, PartitionsToGet=build_partition_keys("1"))[
            "UnprocessedKeys"
        ]
        == []
    )


def test_batch_reports_errors_per_partition(aws, table_arguments, aws_guard):
    def get_error_codes(response, key="PartitionValues"):
        return {error[key][0]: error["ErrorDetail"]["ErrorCode"] for error in response["Errors"]}

    aws.glue.batch_create_partition(
        **table_arguments, PartitionInputList=build_partition_keys("ab")
    )
    aws_guard.fail_partitions(["a", "c"])
    failure_code, not_found_code = "InternalServiceException", "EntityNotFoundException"
    response = aws.glue.batch_create_partition(
        **table_arguments, PartitionInputList=build_partition_keys("bcd")
    )
    assert get_error_codes(response) == {"b": "AlreadyExistsException", "c": failure_code}
    entries = [
        {"PartitionValueList": [value], "PartitionInput": {"Values": ["z"]}} for value in "ae"
    ]
    response = aws.glue.batch_update_partition(**table_arguments, Entries=entries)
    assert get_error_codes(response, "PartitionValueList") == {
        "a": failure_code,
        "e": not_found_code,
    }
    response = aws.glue.batch_delete_partition(
        **table_arguments, PartitionsToDelete=build_partition_keys("a")
    )
    assert get_error_codes(response) == {"a": failure_code}
    remaining = aws.glue.get_partitions(**table_arguments)["Partitions"]
    assert [partition["Values"][0] for partition in remaining] == ["a", "b", "d"]


def test_guard_records_and_denies_glue_calls(aws, database, aws_guard):
    aws_guard.refuse("UpdateTable")
    aws.glue.get_table(DatabaseName=database, Name="t")
    with pytest.raises(aws.glue.exceptions.AccessDeniedException):
        aws.glue.update_table(DatabaseName=database, TableInput=TABLE)
    assert aws_guard.list_calls() == [("GetTable", "t"), ("UpdateTable", "t")]
