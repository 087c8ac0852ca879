"""The BigQuery warehouse, through the official client."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, override

import pyarrow as pa
from google.api_core.exceptions import BadRequest, NotFound
from google.auth.credentials import Credentials
from google.cloud import bigquery

from standpipe.errors import ConfigError, StandpipeError
from standpipe.storage.base import Location
from standpipe.storage.google import translate_errors
from standpipe.warehouse.base import (
    Column,
    StagedTable,
    TableExpiry,
    Warehouse,
    create_missing_table_error,
)
from standpipe.warehouse.bigquery.clients import (
    TIMEOUT_SECONDS,
    create_read_client,
    create_rest_client,
    format_job_error,
)
from standpipe.warehouse.bigquery.expiry import (
    PENDING_LABELS,
    clear_expiry,
    is_removal_pending,
    read_expiry,
)
from standpipe.warehouse.bigquery.fields import to_bigquery_fields, to_column
from standpipe.warehouse.bigquery.load_jobs import BigQueryLoad
from standpipe.warehouse.sql import GOOGLE_SQL
from standpipe.warehouse.table_name import TableName


class BigQueryWarehouse(Warehouse):
    """The datasets of a BigQuery project. New datasets are created in `location`."""

    sql = GOOGLE_SQL

    def __init__(self, project: str, credentials: Credentials, location: str | None) -> None:
        self.client = create_rest_client(project, credentials)
        self._credentials, self._location = credentials, location
        self._locations_by_dataset: dict[str, str] = {}
        self._pending_expiry_removals: set[TableName] = set()
        """Tables whose creation was interrupted. `run_transaction` completes it; reads do not."""
        self.url, self.name = f"bigquery://{project}", project

    @override
    def get_columns(self, table: TableName) -> list[Column] | None:
        metadata = self.get_table(table)
        return [to_column(field) for field in metadata.schema] if metadata else None

    @override
    def create_table(
        self, table: TableName, columns: Sequence[Column], partition_by: str | None = None
    ) -> None:
        definition = bigquery.Table(self.get_table_id(table), to_bigquery_fields(columns))
        definition.labels = dict(PENDING_LABELS)
        if partition_by:
            definition.time_partitioning = bigquery.TimePartitioning(field=partition_by)
        with translate_errors(f"create {table}"):
            try:
                self.get_dataset_location(table)
            except NotFound:
                dataset = bigquery.Dataset(self.get_dataset_id(table))
                dataset.location = self._location
                self.client.create_dataset(dataset, exists_ok=True, timeout=TIMEOUT_SECONDS)
            metadata = self.client.create_table(definition, exists_ok=True, timeout=TIMEOUT_SECONDS)
            if is_removal_pending(metadata):
                clear_expiry(self.client, metadata)
        self._pending_expiry_removals.discard(table)

    @override
    def get_expiry(self, table: TableName) -> TableExpiry:
        metadata = self.get_table(table)
        return (
            read_expiry(metadata)
            if metadata and not is_removal_pending(metadata)
            else TableExpiry()
        )

    @override
    def remove_expiry(self, table: TableName) -> None:
        if metadata := self.get_table(table):
            with translate_errors(f"remove the expiry of {table}"):
                clear_expiry(self.client, metadata)
        self._pending_expiry_removals.discard(table)

    @override
    def is_empty(self, table: TableName) -> bool:
        # Unlike a query, this is free, and a table that requires a partition filter allows it.
        with translate_errors(f"read {table}"):
            rows = self.client.list_rows(self.get_table_id(table), max_results=1)
            return next(iter(rows), None) is None

    @override
    def add_columns(self, table: TableName, columns: Sequence[Column]) -> None:
        with translate_errors(f"add columns to {table}"):
            metadata = self.client.get_table(self.get_table_id(table), timeout=TIMEOUT_SECONDS)
            metadata.schema = [*metadata.schema, *to_bigquery_fields(columns)]
            self.client.update_table(metadata, ["schema"], timeout=TIMEOUT_SECONDS)

    @override
    def run_query(self, statement: str) -> list[dict[str, Any]]:
        with translate_errors(f"run a query in {self.url}"):
            rows = self.client.query_and_wait(statement, api_timeout=TIMEOUT_SECONDS)
            return [dict(row) for row in rows]

    @override
    def run_transaction(self, statements: Sequence[str]) -> None:
        for table in list(self._pending_expiry_removals):
            self.remove_expiry(table)
        script = ";\n".join(["BEGIN TRANSACTION", *statements, "COMMIT TRANSACTION"])
        with translate_errors(f"commit in {self.url}"):
            self.client.query(script, timeout=TIMEOUT_SECONDS).result()

    @contextmanager
    @override
    def stage_files(
        self,
        table: TableName,
        columns: Sequence[Column],
        parquet_paths: Sequence[Path],
        staging_location: Location,
    ) -> Iterator[StagedTable]:
        try:
            (staging_location / "table").write(str(table).encode())
            with translate_errors(f"load {table}"):
                staging_table = bigquery.Table(
                    self.get_table_id(table), to_bigquery_fields(columns)
                )
                load = BigQueryLoad(
                    self.client,
                    staging_table,
                    self.get_dataset_location(table),
                    parquet_paths,
                    staging_location,
                )
                job = load.run(partial(self._has_row_count, table))
            yield StagedTable(table, job.output_rows or 0)
        finally:
            # What cannot be deleted now expires, or the next run cleans it up.
            with suppress(StandpipeError):
                self.drop_staged_table(table)
                staging_location.delete_directory()

    @override
    def drop_staged_table(self, table: TableName) -> None:
        with translate_errors(f"drop {table}"):
            self.client.delete_table(
                self.get_table_id(table), not_found_ok=True, timeout=TIMEOUT_SECONDS
            )

    @override
    def stream_query(self, statement: str, max_bytes_billed: int) -> Iterator[pa.RecordBatch]:
        scanned_bytes = self.dry_run_query(statement).total_bytes_processed or 0
        if scanned_bytes > max_bytes_billed:
            raise StandpipeError(
                f"The query would scan {scanned_bytes:,} bytes, and `max_bytes_billed` allows "
                f"{max_bytes_billed:,}. Narrow the query, or raise the limit."
            )
        config = bigquery.QueryJobConfig(maximum_bytes_billed=max_bytes_billed)
        with translate_errors("run the query"):
            rows = self.run_user_query(statement, config).result()
            if not rows.total_rows:
                yield pa.record_batch(
                    {field.name: pa.array([], pa.string()) for field in rows.schema}
                )
                return
            reader = create_read_client(self._credentials)
            # One stream preserves the row order, and a short queue bounds memory use.
            yield from rows.to_arrow_iterable(reader, max_queue_size=2, max_stream_count=1)

    def run_user_query(
        self, statement: str, config: bigquery.QueryJobConfig | None = None
    ) -> bigquery.QueryJob:
        """Run a user's statement to completion, and omit error text that may quote a row."""
        job = self.client.query(statement, config, timeout=TIMEOUT_SECONDS)
        self.wait_for_user_query(job, statement)
        return job

    def wait_for_user_query(self, job: bigquery.QueryJob, statement: str) -> None:
        """Wait for the `job` that runs `statement`, and omit error text that may quote a row."""
        with suppress(BadRequest):
            job.result()
            return
        # A dry run reads no rows, so its error message is safe to report in full.
        self.client.query(statement, bigquery.QueryJobConfig(dry_run=True), timeout=TIMEOUT_SECONDS)
        raise StandpipeError(
            f"The query failed in the job {job.job_id}: {format_job_error(job.error_result)}"
        )

    @override
    def build_select_all(self, table: TableName) -> str:
        self._require_table(table)
        return GOOGLE_SQL.build_select_all(table)

    @override
    def dry_run_query(self, statement: str) -> bigquery.QueryJob:
        """Dry-run a user's SELECT, and return the job, which reports its schema and its cost."""
        config = bigquery.QueryJobConfig(dry_run=True, use_query_cache=False)
        with translate_errors("run the query"):
            job = self.client.query(statement, config, timeout=TIMEOUT_SECONDS)
        if job.statement_type != "SELECT":
            raise ConfigError("`query` must be one SELECT statement.")
        return job

    @override
    def check_write_access(self, table: TableName) -> None:
        statement = (
            f"CREATE TABLE {GOOGLE_SQL.quote_table(table.with_name('_standpipe_check'))} (n INT64)"
        )
        config = bigquery.QueryJobConfig(dry_run=True)
        with translate_errors(f"create tables in {table.dataset}"):
            try:
                self.get_dataset_location(table)
            except NotFound:
                statement = f"CREATE SCHEMA {GOOGLE_SQL.quote_dataset(table)}"
            self.client.query(statement, config, timeout=TIMEOUT_SECONDS)

    @override
    def get_last_modified(self, table: TableName) -> datetime:
        metadata = self._require_table(table)
        if metadata.table_type != "TABLE":
            raise ConfigError(
                f"{table} is not a stored table, so BigQuery does not record when its rows "
                "changed. Set `fresh` to the tables that it reads."
            )
        # Streamed rows do not update the table's modification time immediately.
        oldest_buffered_at = (
            metadata.streaming_buffer and metadata.streaming_buffer.oldest_entry_time
        )
        modified_at: datetime = max(filter(None, [metadata.modified, oldest_buffered_at]))
        return modified_at

    def get_table(self, table: TableName) -> bigquery.Table | None:
        """Return the metadata of `table`, or None if it does not exist."""
        with translate_errors(f"read {table}"), suppress(NotFound):
            metadata = self.client.get_table(self.get_table_id(table), timeout=TIMEOUT_SECONDS)
            if is_removal_pending(metadata):
                self._pending_expiry_removals.add(table)
            return metadata
        return None

    def get_dataset_location(self, table: TableName) -> str:
        """Return the location of `table`'s dataset, where its jobs run and are looked up."""
        dataset_id = self.get_dataset_id(table)
        if dataset_id not in self._locations_by_dataset:
            metadata = self.client.get_dataset(dataset_id, timeout=TIMEOUT_SECONDS)
            self._locations_by_dataset[dataset_id] = metadata.location
        return self._locations_by_dataset[dataset_id]

    def get_dataset_id(self, table: TableName) -> str:
        """Return the id of `table`'s dataset as PROJECT.DATASET."""
        return f"{table.project or self.client.project}.{table.dataset}"

    def get_table_id(self, table: TableName) -> str:
        """Return the id of `table` as PROJECT.DATASET.TABLE."""
        return f"{self.get_dataset_id(table)}.{table.name}"

    @override
    def close(self) -> None:
        self.client.close()

    def _require_table(self, table: TableName) -> bigquery.Table:
        if not (metadata := self.get_table(table)):
            raise create_missing_table_error(table, self.url)
        return metadata

    def _has_row_count(self, table: TableName, row_count: int | None) -> bool:
        count_query = f"SELECT COUNT(*) AS n FROM {GOOGLE_SQL.quote_table(table)}"
        return bool(self.get_table(table)) and self.run_query(count_query)[0]["n"] == row_count
