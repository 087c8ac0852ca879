"""Extracts DuckDB tables to the same file formats that BigQuery writes."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import override

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from standpipe.errors import StandpipeError
from standpipe.storage.base import Location
from standpipe.storage.local import create_temporary_directory
from standpipe.warehouse.avro.writer import write_avro
from standpipe.warehouse.base import ARROW_TYPES
from standpipe.warehouse.duckdb.warehouse import DuckDbWarehouse
from standpipe.warehouse.extractor import (
    ExtractFormat,
    Extractor,
    ExtractResult,
    SourcePartition,
    parse_shard_days,
)
from standpipe.warehouse.schema import Schema, from_arrow_fields, to_arrow_struct
from standpipe.warehouse.table_name import TableName

_ARROW_LEAF_TYPES = ARROW_TYPES | {"BYTES": pa.binary(), "TIME": pa.time64("us")}
# DuckDB converts these types to Arrow types with a different meaning.
_LOSSY_TYPE_PATTERN = re.compile(r"\b(UHUGEINT|BIGNUM|VARINT|BIT|TIME WITH TIME ZONE)\b")


class DuckDbExtractor(Extractor):
    """Extracts each table, shard or query result to one file."""

    def __init__(self, warehouse: DuckDbWarehouse) -> None:
        self._warehouse = warehouse

    @override
    def list_partitions(self, table: TableName) -> list[SourcePartition] | None:
        if self._warehouse.get_columns(table) is None:
            return None
        return [replace(self.describe_query(self._warehouse.build_select_all(table)), table=table)]

    @override
    def list_shards(
        self, prefix: TableName, is_selected: Callable[[date], bool]
    ) -> list[SourcePartition] | None:
        days_by_name = parse_shard_days(self._warehouse.list_tables(prefix), prefix.name)
        partitions = [
            replace(partition, name=str(day), days=(day, day))
            for name, day in days_by_name.items()
            if is_selected(day)
            for partition in self.list_partitions(prefix.with_name(name)) or []
        ]
        return partitions if days_by_name else None

    @override
    def describe_query(self, statement: str) -> SourcePartition:
        """Describe the query's result, with a hash of its rows as the source version.

        DuckDB records no modification times.
        """
        statement = f"FROM ({self._warehouse.validate_select(statement)}\n)"
        with self._warehouse.open_reader(f"{statement} LIMIT 0") as reader:
            schema = from_arrow_fields(list(reader.schema))
        columns = self._warehouse.run_query(f"DESCRIBE {statement}")
        for column in columns:
            if match := _LOSSY_TYPE_PATTERN.search(column["column_type"]):
                raise StandpipeError(
                    f"Column {column['column_name']} has the type {match[0]}, which cannot be "
                    "exported. Export a query that casts it to VARCHAR."
                )
        (row,) = self._warehouse.run_query(
            "SELECT count(*) AS n, sum(strlen(line)) AS size, sum(hash(line)) AS content "
            f"FROM (SELECT _standpipe_row::VARCHAR AS line FROM ({statement}) _standpipe_row)"
        )
        digest = xxhash.xxh64_hexdigest(repr(schema).encode())
        version = f"content {row['content']}, schema {digest}, {row['n']} rows, {row['size']} bytes"
        return SourcePartition(
            schema,
            int(row["size"] or 0),
            query=statement,
            row_count=row["n"],
            source_version=version,
        )

    @override
    def extract(
        self,
        partition: SourcePartition,
        file_format: ExtractFormat,
        text_columns: list[str],
        output_directory: Location,
    ) -> ExtractResult:
        assert partition.query
        with (
            create_temporary_directory(output_directory) as directory,
            self._warehouse.open_reader(partition.query) as reader,
        ):
            write_file = write_avro if file_format == "avro" else _write_parquet
            write_file(
                _cast_batches(reader, partition.schema), partition.schema, directory / "part"
            )
            (output_directory / f"000000000000.{file_format}").upload_file(directory / "part")
        return ExtractResult(
            output_directory.list_files(), partition.row_count or 0, partition.source_version
        )


def _cast_batches(batches: Iterator[pa.RecordBatch], schema: Schema) -> Iterator[pa.RecordBatch]:
    arrow_schema = pa.schema(to_arrow_struct(schema, _ARROW_LEAF_TYPES))
    for batch in batches:
        batch.validate(full=True)  # a HUGEINT can have one digit more than its decimal
        yield batch.cast(arrow_schema)


def _write_parquet(batches: Iterator[pa.RecordBatch], schema: Schema, path: Path) -> None:
    with pq.ParquetWriter(path, pa.schema(to_arrow_struct(schema, _ARROW_LEAF_TYPES))) as writer:
        for batch in batches:
            writer.write_batch(batch)
