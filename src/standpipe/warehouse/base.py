"""The interface that the pipelines require of a warehouse."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Final

import pyarrow as pa

from standpipe.errors import StandpipeError
from standpipe.storage.base import Location
from standpipe.warehouse.sql import SqlDialect
from standpipe.warehouse.table_name import TableName

ARROW_TYPES: Final = {
    "STRING": pa.string(),
    "INT64": pa.int64(),
    "NUMERIC": pa.decimal128(38, 9),
    "FLOAT64": pa.float64(),
    "BOOL": pa.bool_(),
    "DATE": pa.date32(),
    "DATETIME": pa.timestamp("us"),
    "TIMESTAMP": pa.timestamp("us", "UTC"),
}
"""The types that Standpipe can load, by their BigQuery names."""


@dataclass(frozen=True)
class Column:
    """A top-level column of a table."""

    name: str
    type: str
    """A key of `ARROW_TYPES`, or the warehouse's own name for any other type."""
    description: str | None = None
    scale: int = 9
    """The number of decimal places that a NUMERIC column stores."""


@dataclass(frozen=True)
class StagedTable:
    """A temporary table or view that holds the rows to load."""

    table: TableName
    row_count: int


@dataclass(frozen=True)
class TableExpiry:
    """When the warehouse automatically deletes a table or its partitions."""

    table_expires_at: datetime | None = None
    partition_column: str | None = None
    """None for a table that is partitioned by ingestion time, or not by time."""
    partition_ttl: timedelta | None = None


def create_missing_table_error(table: object, warehouse_url: str) -> StandpipeError:
    """Return the error to raise when `table` does not exist in the warehouse."""
    return StandpipeError(
        f"There is no table {table} in {warehouse_url}. Check its name, and `warehouse`."
    )


class Warehouse(ABC):
    """A SQL warehouse that the pipelines load into, query and extract from."""

    url: str
    name: str
    """Distinguishes this warehouse's records from another's in a shared state store."""

    @property
    @abstractmethod
    def sql(self) -> SqlDialect:
        """The SQL dialect that quotes identifiers and literals for this warehouse."""

    @abstractmethod
    def get_columns(self, table: TableName) -> list[Column] | None:
        """Return the columns of `table`, or None if it does not exist."""

    @abstractmethod
    def create_table(
        self, table: TableName, columns: Sequence[Column], partition_by: str | None = None
    ) -> None:
        """Create the table, and its dataset, unless they exist.

        The table does not inherit the dataset's default table or partition expiry.
        """

    @abstractmethod
    def get_expiry(self, table: TableName) -> TableExpiry:
        """Return the expiry that applies to rows written now. A missing table has none."""

    @abstractmethod
    def remove_expiry(self, table: TableName) -> None:
        """Remove the table and partition expiry, if the table exists and has any."""

    @abstractmethod
    def is_empty(self, table: TableName) -> bool:
        """Return whether `table` has no rows."""

    @abstractmethod
    def add_columns(self, table: TableName, columns: Sequence[Column]) -> None:
        """Append nullable `columns` to `table`."""

    @abstractmethod
    def run_query(self, statement: str) -> list[dict[str, Any]]:
        """Run one statement and return all of its rows. The result must fit in memory."""

    @abstractmethod
    def run_transaction(self, statements: Sequence[str]) -> None:
        """Run `statements` in one transaction."""

    @abstractmethod
    def stage_files(
        self,
        table: TableName,
        columns: Sequence[Column],
        parquet_paths: Sequence[Path],
        staging_location: Location,
    ) -> AbstractContextManager[StagedTable]:
        """Expose the files at `parquet_paths` as a table until the block exits.

        The name `table` must identify the rows, because a retry may reuse what an earlier attempt
        loaded. `staging_location` is not empty while a staged table remains to be dropped.
        """

    def drop_staged_table(self, table: TableName) -> None:  # noqa: B027 - DuckDB's are temporary
        """Drop the staged `table`, if it exists."""

    @abstractmethod
    def stream_query(self, statement: str, max_bytes_billed: int) -> Iterator[pa.RecordBatch]:
        """Yield the rows of a user's SELECT in at least one batch, with constant memory use."""

    @abstractmethod
    def build_select_all(self, table: TableName) -> str:
        """Return a query for `stream_query`, or raise `StandpipeError` if `table` is missing."""

    @abstractmethod
    def get_last_modified(self, table: TableName) -> datetime:
        """Return when `table` last changed, or raise `ConfigError` if that is not recorded."""

    @abstractmethod
    def dry_run_query(self, statement: str) -> object:
        """Raise the error that a user's SELECT would raise, without running it."""

    @abstractmethod
    def check_write_access(self, table: TableName) -> None:
        """Raise if tables cannot be created in the dataset of `table`. Change nothing."""

    @abstractmethod
    def close(self) -> None:
        """Release the warehouse's connections."""
