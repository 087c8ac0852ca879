from datetime import date

import pytest
from google.cloud import bigquery

from standpipe.warehouse.bigquery.partitions import describe_partition


def build_table(column_type, field="p"):
    table = bigquery.Table("project.dataset.t", [bigquery.SchemaField("p", column_type)])
    if column_type == "INTEGER":
        bounds = bigquery.PartitionRange(start=0, end=25, interval=10)
        table.range_partitioning = bigquery.RangePartitioning(bounds, "p")
    else:
        table.time_partitioning = bigquery.TimePartitioning(field=field)
    return table


@pytest.mark.parametrize(
    ("column_type", "partition_id", "name", "start", "end", "last_day"),
    [
        ("DATE", "2024", "2024", "DATE '2024-01-01'", "DATE '2025-01-01'", date(2024, 12, 31)),
        ("DATE", "202602", "2026-02", "DATE '2026-02-01'", "DATE '2026-03-01'", date(2026, 2, 28)),
        (
            "DATETIME",
            "2026010123",
            "2026-01-01-23",
            "DATETIME '2026-01-01 23:00:00'",
            "DATETIME '2026-01-02 00:00:00'",
            date(2026, 1, 1),
        ),
        ("INTEGER", "10", "10", "10", "20", None),
        ("INTEGER", "20", "20", "20", "25", None),
    ],
)
def test_describe_partition_returns_name_condition_and_days(
    column_type, partition_id, name, start, end, last_day
):
    partition = describe_partition(build_table(column_type), partition_id)
    assert (partition.name, partition.condition) == (name, f"`p` >= {start} AND `p` < {end}")
    assert (partition.days and partition.days[1]) == last_day


def test_unpartitioned_condition_selects_values_outside_range():
    assert (
        describe_partition(build_table("INTEGER"), "__UNPARTITIONED__").condition
        == "`p` < 0 OR `p` >= 25"
    )


def test_ingestion_time_condition_uses_pseudocolumn():
    assert describe_partition(build_table("DATE", None), "20260101").condition == (
        "_PARTITIONTIME >= TIMESTAMP '2026-01-01 00:00:00+00:00' "
        "AND _PARTITIONTIME < TIMESTAMP '2026-01-02 00:00:00+00:00'"
    )
