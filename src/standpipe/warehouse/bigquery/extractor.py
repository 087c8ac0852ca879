"""Extracts BigQuery tables, shards, partitions and query results to files in GCS."""

from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from datetime import date
from typing import Any, override

from google.api_core.exceptions import BadRequest, Conflict, NotFound
from google.cloud import bigquery

from standpipe.errors import ConfigError, StandpipeError
from standpipe.storage.base import File, Location
from standpipe.storage.gcs import GcsBucket
from standpipe.storage.google import translate_errors
from standpipe.warehouse.bigquery.clients import TIMEOUT_SECONDS
from standpipe.warehouse.bigquery.fields import DEFAULT_NUMERIC_DIGITS, to_schema
from standpipe.warehouse.bigquery.partitions import describe_partition
from standpipe.warehouse.bigquery.warehouse import BigQueryWarehouse
from standpipe.warehouse.extractor import (
    ExtractFormat,
    Extractor,
    ExtractResult,
    SourcePartition,
    parse_shard_days,
)
from standpipe.warehouse.schema import SchemaNode, walk_schema
from standpipe.warehouse.sql import GOOGLE_SQL
from standpipe.warehouse.table_name import TableName

# BigQuery has no error code for this restriction of EXPORT DATA.
_META_TABLE_ERROR_TEXT = "cannot reference meta table"
_TEXT_CONVERSIONS = {"JSON": "TO_JSON_STRING({})", "GEOGRAPHY": "ST_ASTEXT({})"}


class BigQueryExtractor(Extractor):
    """Extracts whole tables with extract jobs, which are free, and the rest with EXPORT DATA."""

    def __init__(self, warehouse: BigQueryWarehouse) -> None:
        self._warehouse, self._client = warehouse, warehouse.client

    @override
    def list_partitions(self, table: TableName) -> list[SourcePartition] | None:
        if not (metadata := self._warehouse.get_table(table)):
            return None
        if metadata.table_type == "TABLE" and (
            metadata.time_partitioning or metadata.range_partitioning
        ):
            return self._describe_partitions(table, metadata)
        return [self._describe_table(table, metadata)]

    @override
    def list_shards(
        self, prefix: TableName, is_selected: Callable[[date], bool]
    ) -> list[SourcePartition] | None:
        names = []
        with translate_errors(f"list the tables of {prefix.dataset}"), suppress(NotFound):
            dataset_id = self._warehouse.get_dataset_id(prefix)
            tables = self._client.list_tables(dataset_id, page_size=1000, timeout=TIMEOUT_SECONDS)
            names = [item.table_id for item in tables]
        days_by_name = parse_shard_days(names, prefix.name)

        def describe_shard(name: str) -> SourcePartition | None:
            table, day = prefix.with_name(name), days_by_name[name]
            if not (metadata := self._warehouse.get_table(table)):
                return None
            return replace(self._describe_table(table, metadata), name=str(day), days=(day, day))

        with ThreadPoolExecutor(8) as pool:
            partitions = pool.map(
                describe_shard, [name for name, day in days_by_name.items() if is_selected(day)]
            )
            return [partition for partition in partitions if partition] if days_by_name else None

    @override
    def describe_query(self, statement: str) -> SourcePartition:
        statement = statement.strip().removesuffix(";")
        job = self._warehouse.dry_run_query(statement)
        return SourcePartition(
            to_schema(job.schema or []), job.total_bytes_processed or 0, query=statement
        )

    @override
    def extract(
        self,
        partition: SourcePartition,
        file_format: ExtractFormat,
        text_columns: list[str],
        output_directory: Location,
    ) -> ExtractResult:
        if not isinstance(output_directory.storage, GcsBucket):
            raise ConfigError("BigQuery extracts only to GCS. Set `state` to a gs:// URL.")
        if partition.table and not partition.query and not text_columns:
            files = self._extract_table(partition.table, file_format, output_directory)
            metadata = self._warehouse.get_table(partition.table)
            if (
                metadata
                and self._describe_table(partition.table, metadata).source_version
                == partition.source_version
            ):
                return ExtractResult(files, partition.row_count or 0, partition.source_version)
            # The table changed, so these files have no known row count. EXPORT DATA reports one.
            output_directory.delete_directory()
            return replace(
                self._export_data(partition, file_format, text_columns, output_directory),
                source_version=None,
            )
        return self._export_data(partition, file_format, text_columns, output_directory)

    def _describe_table(self, table: TableName, metadata: bigquery.Table) -> SourcePartition:
        """Describe a whole table or view as one partition."""
        select_all = GOOGLE_SQL.build_select_all(table)
        if metadata.table_type != "TABLE":
            return replace(
                self.describe_query(select_all), table=table, schema=to_schema(metadata.schema)
            )
        partition = SourcePartition(
            to_schema(metadata.schema),
            metadata.num_bytes or 0,
            table,
            row_count=metadata.num_rows or 0,
        )
        if metadata.streaming_buffer:  # an extract job may omit buffered rows
            return replace(partition, query=select_all)
        # A query may write NUMERIC(10,2) as plain NUMERIC, and all shards need the same schema.
        if any(
            node.digits not in {None, DEFAULT_NUMERIC_DIGITS}
            for _, node in walk_schema(partition.schema)
        ):
            partition = replace(partition, query=select_all)
        return replace(
            partition,
            source_version=_format_source_version(
                metadata.modified, partition.row_count, partition.size_bytes
            ),
        )

    def _describe_partitions(
        self, table: TableName, metadata: bigquery.Table
    ) -> list[SourcePartition]:
        """Describe each partition of `table`, summing its storage tiers in INFORMATION_SCHEMA."""
        dataset = ".".join(
            map(GOOGLE_SQL.quote_identifier, [metadata.project, metadata.dataset_id])
        )
        rows_by_partition_id: dict[str, list[dict[str, Any]]] = defaultdict(list)
        for row in self._warehouse.run_query(
            f"SELECT * FROM {dataset}.INFORMATION_SCHEMA.PARTITIONS "
            f"WHERE table_name = {GOOGLE_SQL.format_literal(table.name)} AND partition_id IS NOT "
            "NULL"
        ):
            rows_by_partition_id[row["partition_id"]].append(row)
        rows_by_partition_id.pop("__STREAMING_UNPARTITIONED__", None)
        if metadata.time_partitioning and not metadata.time_partitioning.field:
            rows_by_partition_id.pop("__UNPARTITIONED__", None)  # recently streamed rows
        schema, partitions = to_schema(metadata.schema), []
        for partition_id, tier_rows in rows_by_partition_id.items():
            description = describe_partition(metadata, partition_id)
            row_count = sum(row["total_rows"] or 0 for row in tier_rows)
            size_bytes = sum(row.get("total_logical_bytes") or 0 for row in tier_rows)
            modified = max(row.get("last_modified_time") or metadata.modified for row in tier_rows)
            query = f"{GOOGLE_SQL.build_select_all(table)} WHERE {description.condition}"
            source_version = _format_source_version(modified, row_count, size_bytes)
            partitions.append(
                SourcePartition(
                    schema,
                    size_bytes,
                    table,
                    query,
                    description.name,
                    description.days,
                    row_count,
                    source_version,
                )
            )
        # No source version includes buffered rows yet, and most belong to the newest partition.
        if metadata.streaming_buffer and partitions:
            newest = max(partitions, key=lambda candidate: candidate.days or (date.min,))
            partitions[partitions.index(newest)] = replace(newest, source_version=None)
        return partitions

    def _extract_table(
        self,
        table: TableName,
        file_format: ExtractFormat,
        output_directory: Location,
        location: str | None = None,
    ) -> list[File]:
        config = bigquery.ExtractJobConfig(
            destination_format=file_format.upper(), compression="SNAPPY"
        )
        if file_format == "avro":
            config.use_avro_logical_types = True
        job_id = f"standpipe_extract_{output_directory.name}"
        with translate_errors(f"extract {table}"):
            job_options: dict[str, Any] = {
                "location": location or self._warehouse.get_dataset_location(table)
            }
            table_id = self._warehouse.get_table_id(table)
            destination_uri = str(output_directory / f"*.{file_format}")
            with suppress(Conflict):  # the client sent the request twice
                self._client.extract_table(
                    table_id, destination_uri, job_id, job_config=config, **job_options
                )
            job = self._client.get_job(job_id, **job_options)
            assert isinstance(job, bigquery.ExtractJob)
            job.result()
        return _list_extracted_files(output_directory, sum(job.destination_uri_file_counts or []))

    def _export_data(
        self,
        partition: SourcePartition,
        file_format: ExtractFormat,
        text_columns: list[str],
        output_directory: Location,
    ) -> ExtractResult:
        query = _build_export_query(partition, text_columns)
        destination_uri = str(output_directory / f"*.{file_format}")
        options = (
            f"uri = {GOOGLE_SQL.format_literal(destination_uri)}, "
            f"format = '{file_format.upper()}', compression = 'SNAPPY', overwrite = true"
        )
        if file_format == "avro":
            options += ", use_avro_logical_types = true"
        with translate_errors(f"export {partition.table or 'the query'}"):
            job = self._try_export_statement(f"EXPORT DATA OPTIONS ({options}) AS {query}")
            if job is None:
                return self._extract_query_result(query, file_format, output_directory)
            job.reload(timeout=TIMEOUT_SECONDS)
        # The client has no property for these statistics.
        statistics = job._properties["statistics"]["query"].get("exportDataStatistics", {})
        row_count = int(statistics.get("rowCount", 0))
        # Rows in a streaming buffer are exported, but the source version does not count them yet.
        source_version = partition.source_version if row_count == partition.row_count else None
        return ExtractResult(
            _list_extracted_files(output_directory, int(statistics.get("fileCount", 0))),
            row_count,
            source_version,
        )

    def _try_export_statement(self, statement: str) -> bigquery.QueryJob | None:
        """Run an EXPORT DATA `statement`. Return None if BigQuery rejects a meta table in it."""
        job: bigquery.QueryJob | None = None
        try:
            job = self._client.query(statement, timeout=TIMEOUT_SECONDS)
            self._warehouse.wait_for_user_query(job, statement)
        except (BadRequest, StandpipeError) as error:
            bigquery_error = error if isinstance(error, BadRequest) else job and job.error_result
            if _META_TABLE_ERROR_TEXT not in str(bigquery_error):
                raise
            return None
        return job

    def _extract_query_result(
        self, query: str, file_format: ExtractFormat, output_directory: Location
    ) -> ExtractResult:
        """Run `query` and extract its result table, which may hold at most 10 GB.

        This is the fallback for wildcard tables and INFORMATION_SCHEMA, which EXPORT DATA rejects.
        """
        job = self._warehouse.run_user_query(query)
        result_table = TableName(
            job.destination.dataset_id, job.destination.table_id, job.destination.project
        )
        files = self._extract_table(result_table, file_format, output_directory, job.location)
        return ExtractResult(files, job.result().total_rows or 0, None)


def _list_extracted_files(directory: Location, expected_count: int) -> list[File]:
    """List `directory`, and raise `StandpipeError` unless it holds `expected_count` files."""
    if len(files := directory.list_files()) != expected_count:
        raise StandpipeError(
            f"BigQuery wrote {expected_count} files, but {directory} holds {len(files)}."
        )
    return files


def _format_source_version(modified: object, row_count: int | None, size_bytes: int) -> str:
    """Format a version that includes the sizes, because a delete may not change `modified`."""
    return f"modified {modified}, {row_count} rows, {size_bytes} bytes"


def _build_export_query(partition: SourcePartition, text_columns: list[str]) -> str:
    """Return the SELECT for the rows of `partition`, with `text_columns` cast to text."""
    query = partition.query or (partition.table and GOOGLE_SQL.build_select_all(partition.table))
    assert query
    if not text_columns:
        return query
    columns = [
        _build_text_expression(node)
        if node.name in text_columns
        else GOOGLE_SQL.quote_identifier(node.name)
        for node in partition.schema
    ]
    return f"SELECT {', '.join(columns)} FROM ({query}\n)"


def _build_text_expression(node: SchemaNode) -> str:
    name = GOOGLE_SQL.quote_identifier(node.name)
    cast = _TEXT_CONVERSIONS.get(node.type, "CAST({} AS STRING)").format(name)
    return f"IF({name} IS NULL, NULL, {cast}) AS {name}"
