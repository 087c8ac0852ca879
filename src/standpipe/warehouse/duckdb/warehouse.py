"""The embedded warehouse: one DuckDB file, in which a dataset is a schema."""

import glob
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, override

import duckdb
import pyarrow as pa

from standpipe.errors import ConfigError, StandpipeError
from standpipe.storage.base import Location
from standpipe.storage.local import LocalStorage
from standpipe.warehouse.base import (
    Column,
    StagedTable,
    TableExpiry,
    Warehouse,
    create_missing_table_error,
)
from standpipe.warehouse.duckdb.database_file import open_database, prepare_wal
from standpipe.warehouse.duckdb.memory import DDL_BATCH_SIZE, MemoryLimits
from standpipe.warehouse.sql import DuckDbDialect
from standpipe.warehouse.table_name import TableName

_DUCKDB_TYPES = {
    "STRING": "VARCHAR",
    "INT64": "BIGINT",
    "NUMERIC": "DECIMAL(38,9)",
    "FLOAT64": "DOUBLE",
    "BOOL": "BOOLEAN",
    "DATE": "DATE",
    "DATETIME": "TIMESTAMP",
    "TIMESTAMP": "TIMESTAMP WITH TIME ZONE",
}
_TYPES_BY_DUCKDB_TYPE = {
    duckdb_type: name for name, duckdb_type in _DUCKDB_TYPES.items()
} | dict.fromkeys(["TINYINT", "SMALLINT", "INTEGER", "HUGEINT"], "INT64")
_RESERVED_DATABASE_NAMES = {"", "main", "memory", "system", "temp"}
# Match the message, because an error that passes through Arrow loses its class.
_ERROR_KIND_PATTERN = re.compile(r"([A-Za-z ]+) Error(?=: )")
_SYSTEM_ERROR_KINDS = frozenset({"IO", "Out of Memory", "Permission"})
# Once rows are read, the added kinds may quote one, as when a JSON path comes from a column.
_SAFE_PLANNING_ERROR_KINDS = _SYSTEM_ERROR_KINDS | {
    "Binder",
    "Catalog",
    "Extension Autoloading",
    "Parser",
    "Syntax",
}
_BATCH_ROW_COUNT = 32_768


class DuckDbWarehouse(Warehouse):
    """The DuckDB file at `path`, which is opened on first use."""

    def __init__(self, path: Path, read_only: bool = False) -> None:
        self._path, self._read_only = path, read_only
        self.url, self.name = str(path), path.stem
        self._exit_stack = ExitStack()
        self._memory_limits: MemoryLimits | None = None

    @cached_property
    @override
    def sql(self) -> DuckDbDialect:
        name = self._path.name.partition(".")[0]
        return DuckDbDialect(f"{name}_db" if name.lower() in _RESERVED_DATABASE_NAMES else name)

    @override
    def get_columns(self, table: TableName) -> list[Column] | None:
        if table.project:
            raise ConfigError(f"{table} names a project. Set `warehouse` to bigquery://PROJECT.")
        cursor = self._execute(
            f"read {table}",
            "SELECT column_name, data_type, comment FROM duckdb_columns() "
            "WHERE database_name = current_database() "
            f"AND lower(schema_name) = {self.sql.quote_string(table.dataset.lower())} "
            f"AND lower(table_name) = {self.sql.quote_string(table.name.lower())} ORDER BY "
            "column_index",
        )
        return [_parse_column(*row) for row in cursor.fetchall()] or None

    @override
    def create_table(
        self, table: TableName, columns: Sequence[Column], partition_by: str | None = None
    ) -> None:
        if self.get_columns(table):
            return
        column_definitions = ", ".join(
            f"{self.sql.quote_identifier(column.name)} {_DUCKDB_TYPES[column.type]}"
            for column in columns
        )
        # A wide table takes several transactions, so it gets its final name in the last one.
        temporary_table = table.with_name(f"_standpipe_draft_{table.name}")
        statements = [
            f"CREATE SCHEMA IF NOT EXISTS {self.sql.quote_dataset(table)}",
            f"CREATE OR REPLACE TABLE {self.sql.quote_table(temporary_table)} "
            f"({column_definitions})",
            *self._build_comment_statements(temporary_table, columns),
            f"ALTER TABLE {self.sql.quote_table(temporary_table)} RENAME TO "
            f"{self.sql.quote_identifier(table.name)}",
        ]
        for start in range(0, len(statements), DDL_BATCH_SIZE):
            self._commit_with_memory_retry(
                f"create {table}", *statements[start : start + DDL_BATCH_SIZE]
            )

    @override
    def get_expiry(self, table: TableName) -> TableExpiry:
        return TableExpiry()

    @override
    def remove_expiry(self, table: TableName) -> None:
        """Do nothing, because DuckDB tables never expire."""

    @override
    def is_empty(self, table: TableName) -> bool:
        return not self.run_query(f"SELECT 1 FROM {self.sql.quote_table(table)} LIMIT 1")

    @override
    def add_columns(self, table: TableName, columns: Sequence[Column]) -> None:
        add_column_sql = f"ALTER TABLE {self.sql.quote_table(table)} ADD COLUMN"
        for start in range(0, len(columns), DDL_BATCH_SIZE):
            batch = columns[start : start + DDL_BATCH_SIZE]
            self._commit_with_memory_retry(
                f"add columns to {table}",
                *(
                    f"{add_column_sql} {self.sql.quote_identifier(column.name)} "
                    f"{_DUCKDB_TYPES[column.type]}"
                    for column in batch
                ),
                *self._build_comment_statements(table, batch),
            )

    @override
    def run_query(self, statement: str) -> list[dict[str, Any]]:
        with self.open_reader(statement) as reader:
            rows: list[dict[str, Any]] = reader.read_all().to_pylist()
        return rows

    @override
    def run_transaction(self, statements: Sequence[str]) -> None:
        self._commit_with_memory_retry("commit", *statements)

    @contextmanager
    @override
    def stage_files(
        self,
        table: TableName,
        columns: Sequence[Column],
        parquet_paths: Sequence[Path],
        staging_location: Location,
    ) -> Iterator[StagedTable]:
        # A temporary view avoids writing each row twice, and cannot outlive a crash.
        view = TableName("main", table.name, "temp")
        files = ", ".join(self.sql.quote_string(glob.escape(str(path))) for path in parquet_paths)
        self._set_memory_limits(MemoryLimits.for_table(len(columns)))
        self._execute(
            "stage the rows",
            f"CREATE OR REPLACE TEMP VIEW {self.sql.quote_identifier(view.name)} AS "
            f"FROM read_parquet([{files}], hive_partitioning = false)",
        )
        try:
            cursor = self._execute(
                "count the staged rows", f"SELECT count(*) FROM {self.sql.quote_table(view)}"
            )
            yield StagedTable(view, cursor.fetchall()[0][0])
        finally:
            with suppress(duckdb.Error):
                self._connection.execute(f"DROP VIEW {self.sql.quote_table(view)}")

    @override
    def stream_query(self, statement: str, max_bytes_billed: int) -> Iterator[pa.RecordBatch]:
        with self.open_reader(self.validate_select(statement)) as batches:
            yield pa.RecordBatch.from_pylist([], batches.schema)
            yield from batches

    @override
    def build_select_all(self, table: TableName) -> str:
        if not self.get_columns(table):
            raise create_missing_table_error(table, self.url)
        return self.sql.build_select_all(table)

    @override
    def get_last_modified(self, table: TableName) -> datetime:
        raise ConfigError("DuckDB does not record when a table changed, so `fresh` needs BigQuery.")

    @override
    def dry_run_query(self, statement: str) -> None:
        self._execute("run the query", f"DESCRIBE {self.validate_select(statement)}")

    @override
    def check_write_access(self, table: TableName) -> None:
        LocalStorage().check_write_access(str(self._path.parent))

    def list_tables(self, sibling: TableName) -> list[str]:
        """Return the names of the tables and views in the dataset of `sibling`."""
        cursor = self._execute(
            f"list {sibling.dataset}",
            "SELECT table_name FROM information_schema.tables "
            "WHERE table_catalog = current_database() "
            f"AND lower(table_schema) = {self.sql.quote_string(sibling.dataset.lower())}",
        )
        return [name for (name,) in cursor.fetchall()]

    def validate_select(self, statement: str) -> str:
        """Return `statement` without its semicolon. Raise `ConfigError` unless it is one SELECT."""
        with self._translate_errors("read the query"):
            statements = self._connection.extract_statements(statement)
        if [parsed.type for parsed in statements] != [duckdb.StatementType.SELECT]:
            raise ConfigError("`query` must be one SELECT statement.")
        return str(statements[0].query).strip().removesuffix(";")

    @contextmanager
    def open_reader(self, statement: str) -> Iterator[pa.RecordBatchReader]:
        """Yield a reader of the rows of `statement`. Only this method is thread-safe."""
        with self._translate_errors("run the query"), self._connection.cursor() as cursor:
            cursor.execute(f"USE {self.sql.quote_identifier(self.sql.database)}")
            relation = cursor.sql(statement)
            with self._translate_errors("run the query", _SYSTEM_ERROR_KINDS):
                yield _open_interruptible_reader(cursor, relation)

    @override
    def close(self) -> None:
        self._exit_stack.close()

    @cached_property
    def _connection(self) -> duckdb.DuckDBPyConnection:
        return self._exit_stack.enter_context(open_database(self._path, self.sql, self._read_only))

    def _build_comment_statements(self, table: TableName, columns: Sequence[Column]) -> list[str]:
        target, sql = self.sql.quote_table(table), self.sql
        return [
            f"COMMENT ON COLUMN {target}.{sql.quote_identifier(column.name)} IS "
            f"{sql.quote_string(column.description)}"
            for column in columns
            if column.description
        ]

    def _set_memory_limits(self, limits: MemoryLimits) -> None:
        if limits != self._memory_limits:  # setting a limit is slower than loading a small file
            self._execute("limit the memory", limits.to_sql())
            self._memory_limits = limits

    def _commit_with_memory_retry(self, action: str, *statements: str) -> None:
        """Commit `statements`, and retry with a higher memory limit while that may help."""
        with self._translate_errors(action):
            while True:
                try:
                    return self._commit(statements)
                except duckdb.Error as error:
                    if not (
                        larger_limits := self._memory_limits
                        and self._memory_limits.increase_for_error(error)
                    ):
                        raise
                    self._set_memory_limits(larger_limits)

    def _commit(self, statements: Sequence[str]) -> None:
        connection = self._connection
        if not self._read_only:
            prepare_wal(self._path)
        try:
            connection.execute(";\n".join(["BEGIN", *statements, "COMMIT"]))
        except BaseException:
            with suppress(duckdb.Error):
                self._connection.rollback()
            raise

    def _execute(self, action: str, statement: str) -> duckdb.DuckDBPyConnection:
        with self._translate_errors(action):
            return self._connection.execute(statement)

    @contextmanager
    def _translate_errors(
        self, action: str, safe_kinds: frozenset[str] = _SAFE_PLANNING_ERROR_KINDS
    ) -> Iterator[None]:
        """Translate errors into `StandpipeError`. Only those of `safe_kinds` keep their message."""
        try:
            yield
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            reason = str(error).partition("\n")[0]
            kind = _ERROR_KIND_PATTERN.match(reason)
            if not kind and isinstance(error, OSError):
                raise
            if not (kind and kind[1] in safe_kinds):
                reason = (
                    f"{kind[0] if kind else type(error).__name__}. Its message may quote a row, "
                    "so it is omitted. Check the input values and the free disk space."
                )
            raise StandpipeError(f"Cannot {action} in {self._path}: {reason}") from None
        except RuntimeError as error:
            if str(error) == "Query interrupted":  # how DuckDB reports Ctrl-C
                raise KeyboardInterrupt from None
            raise


def _open_interruptible_reader(
    cursor: duckdb.DuckDBPyConnection, relation: duckdb.DuckDBPyRelation
) -> pa.RecordBatchReader:
    """Start the query in a worker thread, so that this thread can interrupt it.

    DuckDB ignores signals until Arrow has its first batch.
    """
    with ThreadPoolExecutor(1, "standpipe-query") as pool:
        try:
            return pool.submit(relation.to_arrow_reader, _BATCH_ROW_COUNT).result()
        except KeyboardInterrupt:
            cursor.interrupt()
            raise


def _parse_column(name: str, duckdb_type: str, comment: str | None) -> Column:
    if decimal_match := re.fullmatch(r"DECIMAL\(\d+,(\d+)\)", duckdb_type):
        return Column(name, "NUMERIC", comment, min(int(decimal_match[1]), 9))
    return Column(name, _TYPES_BY_DUCKDB_TYPE.get(duckdb_type, duckdb_type), comment)
