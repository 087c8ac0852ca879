"""The guard against a table whose expiry would delete the rows that are loaded into it."""

from datetime import UTC, date, datetime, time

import pyarrow.compute as pc
import pyarrow.parquet as pq

from standpipe.ingest.loading.pending import HeldError
from standpipe.ingest.loading.periods import Period
from standpipe.ingest.loading.plan import RowInsertion
from standpipe.runtime import durations
from standpipe.warehouse.base import Column, TableExpiry
from standpipe.warehouse.sql import SqlValue
from standpipe.warehouse.table_name import TableName


def check_expiry(
    table: TableName,
    expiry: TableExpiry,
    insertion: RowInsertion,
    metadata_values: dict[Column, SqlValue],
) -> None:
    """Raise `HeldError` if the table expires, or if a row's partition has expired already.

    `metadata_values` are the values of the columns that Standpipe adds to each row.
    """
    if expiry.table_expires_at:
        raise HeldError(
            f"{table} expires on {durations.format_timestamp(expiry.table_expires_at)}, with all "
            f"its rows. Run ALTER TABLE {table} SET OPTIONS (expiration_timestamp = NULL), and "
            "run again."
        )
    if not (expiry.partition_ttl and expiry.partition_column):
        return
    earliest_day = _find_earliest_day(insertion, expiry.partition_column, metadata_values)
    if not earliest_day:
        return
    expires_at = datetime.combine(earliest_day, time(), UTC) + expiry.partition_ttl
    if expires_at <= datetime.now(UTC):
        raise HeldError(
            f"The partitions of {table} expire after {expiry.partition_ttl.days} days, so BigQuery "
            f"would delete the rows for {earliest_day} at once. Run ALTER TABLE {table} SET "
            "OPTIONS (partition_expiration_days = NULL) and run again, or skip the delivery."
        )


def _find_earliest_day(
    insertion: RowInsertion, column: str, metadata_values: dict[Column, SqlValue]
) -> date | None:
    entry, staged, periods = insertion
    values: list[object]
    if column == entry.date_column:
        values = [key.start for key in staged.count_rows(periods) if isinstance(key, Period)]
    elif any(report_column.name == column for report_column in staged.report.columns):
        values = [
            pc.min(pq.read_table(part_path, columns=[column])[0]).as_py()
            for part_path in staged.part_paths
        ]
    else:
        values = [
            value
            for metadata_column, value in metadata_values.items()
            if metadata_column.name == column
        ]
    days = (value for value in values if isinstance(value, date))
    return min((day.date() if isinstance(day, datetime) else day for day in days), default=None)
