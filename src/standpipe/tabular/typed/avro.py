"""Reads the records of an Avro container file, block by block."""

import lzma
import zlib
from collections.abc import Iterable, Iterator
from compression import zstd
from functools import partial
from itertools import batched
from operator import itemgetter
from typing import IO, Any, Final

import cramjam
import fastavro
import pyarrow as pa
from fastavro.schema import SchemaParseException

from standpipe.errors import FileFormatError
from standpipe.tabular.column_types import get_column_type
from standpipe.tabular.settings import MAX_BATCH_CELLS
from standpipe.tabular.typed.base import TypedFormat, TypedRows, check_nesting
from standpipe.tabular.typed.cell_formatting import format_objects

_CODECS = ("null", "deflate", "snappy", "zstandard", "bzip2", "xz")
_MAX_CELLS = MAX_BATCH_CELLS // 10  # each is a Python object
_PRIMITIVE_TYPES = {
    "null": pa.null(),
    "boolean": pa.bool_(),
    "int": pa.int64(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "string": pa.string(),
    "enum": pa.string(),
}
_LOGICAL_TYPES = {
    ("int", "date"): pa.date32(),
    ("int", "time-millis"): pa.time64("us"),
    ("long", "time-micros"): pa.time64("us"),
    ("long", "timestamp-millis"): pa.timestamp("ms", "UTC"),
    ("long", "timestamp-micros"): pa.timestamp("us", "UTC"),
    ("long", "timestamp-nanos"): pa.timestamp("ns", "UTC"),
    ("long", "local-timestamp-millis"): pa.timestamp("ms"),
    ("long", "local-timestamp-micros"): pa.timestamp("us"),
    ("long", "local-timestamp-nanos"): pa.timestamp("ns"),
    ("string", "uuid"): None,
}
_MAX_DECIMAL_DIGITS = 76

type _AvroRecord = dict[str, Any]


def _read_file(file: IO[bytes], chunk_bytes: int) -> TypedRows:
    reader = fastavro.block_reader(file)
    if reader.codec not in _CODECS:
        raise FileFormatError(
            f"The Avro file's codec cannot be read. Write it with one of {', '.join(_CODECS)}."
        )
    named_schemas: dict[str, Any] = {}
    schema = fastavro.parse_schema(reader.writer_schema, named_schemas)
    if not isinstance(schema, dict) or not schema.get("fields"):
        raise FileFormatError("The Avro file does not hold records. Write one record for each row.")
    list_children = partial(_list_children, named_schemas)
    check_nesting(list_children(schema), list_children)
    names = [field["name"] for field in schema["fields"]]
    field_branches = [_list_branches(named_schemas, field["type"]) for field in schema["fields"]]
    arrow_types = list(map(_get_arrow_type, field_branches))
    column_types = list(map(_get_column_type, field_branches, arrow_types, strict=True))
    chunks = _read_records(reader, chunk_bytes, max(_MAX_CELLS // max(len(names), 1), 1))
    return TypedRows(names, column_types, map(partial(_build_table, names, arrow_types), chunks))


def _list_branches(named_schemas: dict[str, Any], schema: Any) -> list[dict[str, Any]]:
    """Return the types other than null that a value of `schema` can have."""
    branches = schema if isinstance(schema, list) else [schema]
    definitions = [
        branch if isinstance(branch, dict) else named_schemas.get(branch, {"type": branch})
        for branch in branches
    ]
    return [definition for definition in definitions if definition["type"] != "null"]


def _list_children(named_schemas: dict[str, Any], schema: Any) -> list[Any]:
    """Return the schemas that are nested directly in `schema`."""
    children = []
    for branch in _list_branches(named_schemas, schema):
        children += [field["type"] for field in branch.get("fields", [])]
        children += [branch[key] for key in ("items", "values") if key in branch]
    return children


def _get_arrow_type(branches: list[dict[str, Any]]) -> pa.DataType | None:
    """Return the Arrow type, or None for values that are formatted as JSON, like mixed unions."""
    if not branches:
        return pa.null()
    if len(branches) > 1:
        return None
    (schema,) = branches
    type_name, logical_type = schema["type"], schema.get("logicalType")
    if logical_type == "decimal" and type_name in {"bytes", "fixed"}:
        if schema["precision"] > _MAX_DECIMAL_DIGITS:
            return None
        return pa.decimal256(schema["precision"], schema.get("scale", 0))
    return _LOGICAL_TYPES.get((type_name, logical_type or ""), _PRIMITIVE_TYPES.get(type_name))


def _get_column_type(branches: list[dict[str, Any]], arrow_type: pa.DataType | None) -> str | None:
    logical_types = [branch.get("logicalType") for branch in branches]
    if logical_types == ["datetime"]:  # BigQuery's, which is a string in ISO 8601
        return "DATETIME"
    return "STRING" if arrow_type is None else get_column_type(arrow_type)


def _read_records(
    blocks: Iterable[Any], chunk_bytes: int, max_rows: int
) -> Iterator[list[_AvroRecord]]:
    """Yield the records in lists of about `chunk_bytes` or `max_rows`."""
    records: list[_AvroRecord] = []
    byte_count = 0.0
    for block in blocks:
        record_bytes = max(len(block.bytes_.getvalue()) / max(block.num_records, 1), 1)
        group_size = min(int(chunk_bytes / record_bytes) + 1, max_rows)
        for group in batched(block, group_size, strict=False):
            records += group
            byte_count += record_bytes * len(group)
            if byte_count >= chunk_bytes or len(records) >= max_rows:
                yield records
                records, byte_count = [], 0
        if block.bytes_.read(1):
            raise ValueError("A block holds more records than it states.")
    if records:
        yield records


def _build_table(
    names: list[str], arrow_types: list[pa.DataType | None], records: list[_AvroRecord]
) -> pa.Table:
    columns = []
    for name, arrow_type in zip(names, arrow_types, strict=True):
        values = list(map(itemgetter(name), records))
        columns.append(
            format_objects(values) if arrow_type is None else pa.array(values, arrow_type)
        )
    return pa.table(columns, names=names)


AVRO_FORMAT: Final = TypedFormat(
    "Avro",
    _read_file,
    (
        ArithmeticError,
        EOFError,
        LookupError,
        MemoryError,  # from a corrupt length
        OSError,
        RecursionError,
        SchemaParseException,
        TypeError,
        ValueError,
        cramjam.DecompressionError,
        lzma.LZMAError,
        zlib.error,
        zstd.ZstdError,
    ),
)
