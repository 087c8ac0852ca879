"""Reads the rows of a Parquet file page by page, regardless of the size of its row groups."""

from collections.abc import Iterator
from typing import IO, Final

import pyarrow as pa
import pyarrow.parquet as pq

from standpipe.tabular.column_types import get_column_type
from standpipe.tabular.settings import MAX_BATCH_CELLS, MAX_DEPTH
from standpipe.tabular.typed.base import TypedFormat, TypedRows, check_nesting

_BUFFER_BYTES = 1 << 16  # for each column
# The metadata counts a dictionary's values once, so it can understate a row's size by far.
_MAX_READ_ROWS = 1_024


def _read_file(file: IO[bytes], chunk_bytes: int) -> TypedRows:
    parquet = pq.ParquetFile(
        file,
        buffer_size=_BUFFER_BYTES,
        pre_buffer=False,
        coerce_int96_timestamp_unit="us",  # nanoseconds wrap around outside 1677 to 2262
        page_checksum_verification=True,
        schema_depth_limit=4 * MAX_DEPTH,  # a list takes two levels
    )
    schema = parquet.schema_arrow
    check_nesting(schema.types, _list_children)
    column_types = list(map(get_column_type, schema.types))
    return TypedRows(schema.names, column_types, _read_tables(parquet, chunk_bytes))


def _list_children(arrow_type: pa.DataType) -> list[pa.DataType]:
    return [arrow_type.field(index).type for index in range(arrow_type.num_fields)]


def _read_tables(parquet: pq.ParquetFile, chunk_bytes: int) -> Iterator[pa.Table]:
    max_rows = max(MAX_BATCH_CELLS // parquet.metadata.num_columns, 1)
    batches: list[pa.RecordBatch] = []
    byte_count = row_count = 0
    for batch in _read_batches(parquet, chunk_bytes, min(max_rows, _MAX_READ_ROWS)):
        batches.append(batch)
        byte_count, row_count = byte_count + batch.nbytes, row_count + len(batch)
        if byte_count >= chunk_bytes or row_count >= max_rows:
            yield pa.Table.from_batches(batches)
            batches, byte_count, row_count = [], 0, 0
    if batches:
        yield pa.Table.from_batches(batches)


def _read_batches(
    parquet: pq.ParquetFile, chunk_bytes: int, max_rows: int
) -> Iterator[pa.RecordBatch]:
    row_count = 0
    for index in range(parquet.num_row_groups):
        group = parquet.metadata.row_group(index)
        rows_per_chunk = chunk_bytes * group.num_rows // max(group.total_byte_size, 1)
        batch_size = max(min(rows_per_chunk, max_rows), 1)
        for batch in parquet.iter_batches(batch_size, [index], use_threads=False):
            row_count += len(batch)
            yield _decode_dictionaries(batch)
    if row_count != parquet.metadata.num_rows:
        raise ValueError("The row count of the pages differs from the footer's.")


def _decode_dictionaries(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Decode categorical columns, so that `nbytes` is the size of the rows."""
    for index, field in enumerate(batch.schema):
        if pa.types.is_dictionary(field.type):
            batch = batch.set_column(index, field.name, batch.column(index).dictionary_decode())
    return batch


PARQUET_FORMAT: Final = TypedFormat("Parquet", _read_file, (pa.ArrowException, OSError, ValueError))
