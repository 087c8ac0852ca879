"""Converts a BigQuery partition id to a catalog name and a SQL condition."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta

from google.cloud import bigquery

from standpipe.warehouse.sql import GOOGLE_SQL

# Each value is the id's format, the name's format, and a step that reaches the next partition.
_TIME_UNITS_BY_ID_LENGTH = {
    4: ("%Y", "%Y", timedelta(days=366)),
    6: ("%Y%m", "%Y-%m", timedelta(days=31)),
    8: ("%Y%m%d", "%Y-%m-%d", timedelta(days=1)),
    10: ("%Y%m%d%H", "%Y-%m-%d-%H", timedelta(hours=1)),
}
_PARTITIONED_TIME_RANGE = datetime(1960, 1, 1), datetime(2160, 1, 1)


@dataclass(frozen=True)
class BigQueryPartition:
    """A partition's catalog name, SQL condition and, if it is by time, first and last day."""

    name: str
    condition: str
    days: tuple[date, date] | None = None


def describe_partition(table: bigquery.Table, partition_id: str) -> BigQueryPartition:
    """Return the name, SQL condition and days of the partition `partition_id` of `table`."""
    range_partitioning, time_partitioning = table.range_partitioning, table.time_partitioning
    field = range_partitioning.field if range_partitioning else time_partitioning.field
    column = GOOGLE_SQL.quote_identifier(field) if field else "_PARTITIONTIME"
    column_type = next(
        (schema_field.field_type for schema_field in table.schema if schema_field.name == field),
        "TIMESTAMP",
    )

    def format_bound(bound: int | datetime) -> str:
        if isinstance(bound, int) or column_type == "DATETIME":
            return GOOGLE_SQL.format_literal(bound)
        return GOOGLE_SQL.format_literal(
            bound.date() if column_type == "DATE" else bound.replace(tzinfo=UTC)
        )

    def build_range_condition(start: int | datetime, end: int | datetime) -> str:
        return f"{column} >= {format_bound(start)} AND {column} < {format_bound(end)}"

    if partition_id == "__NULL__":
        return BigQueryPartition(partition_id, f"{column} IS NULL")
    if partition_id == "__UNPARTITIONED__":
        low, high = (
            (range_partitioning.range_.start, range_partitioning.range_.end)
            if range_partitioning
            else _PARTITIONED_TIME_RANGE
        )
        return BigQueryPartition(
            partition_id, f"{column} < {format_bound(low)} OR {column} >= {format_bound(high)}"
        )
    if range_partitioning:
        range_start = int(partition_id)
        range_end = min(
            range_start + range_partitioning.range_.interval, range_partitioning.range_.end
        )
        return BigQueryPartition(partition_id, build_range_condition(range_start, range_end))
    id_format, name_format, step = _TIME_UNITS_BY_ID_LENGTH[len(partition_id)]
    start = datetime.strptime(partition_id, id_format)
    end = datetime.strptime(f"{start + step:{id_format}}", id_format)
    days = start.date(), (end - timedelta(hours=1)).date()
    return BigQueryPartition(f"{start:{name_format}}", build_range_condition(start, end), days)
