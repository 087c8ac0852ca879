"""Renders a schema for Hive: column types, storage classes, the Avro literal and DDL."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Final, Literal

from standpipe.export.hive.catalog import ExportedTable, Publication
from standpipe.warehouse.avro.schema import to_avro_schema
from standpipe.warehouse.schema import SchemaNode

GENERATED_MARKER: Final = "Written by Standpipe."

_HIVE_TYPES = {"STRING": "string", "BYTES": "binary", "INT64": "bigint", "FLOAT64": "double"}
_HIVE_TYPES |= {"BOOL": "boolean", "DATE": "date", "TIME": "bigint"}
_PARTITIONS_PER_STATEMENT = 500  # Athena limits a statement to 256 KB
_IO_PACKAGE = "org.apache.hadoop.hive.ql.io"


@dataclass(frozen=True)
class StorageClasses:
    """The Java classes with which Hive reads and writes one file format."""

    serde: str
    input: str
    output: str


STORAGE_CLASSES: Final = {
    "avro": StorageClasses(
        "org.apache.hadoop.hive.serde2.avro.AvroSerDe",
        f"{_IO_PACKAGE}.avro.AvroContainerInputFormat",
        f"{_IO_PACKAGE}.avro.AvroContainerOutputFormat",
    ),
    "parquet": StorageClasses(
        f"{_IO_PACKAGE}.parquet.serde.ParquetHiveSerDe",
        f"{_IO_PACKAGE}.parquet.MapredParquetInputFormat",
        f"{_IO_PACKAGE}.parquet.MapredParquetOutputFormat",
    ),
}


def format_hive_type(node: SchemaNode, use_timestamps: bool, quote: str = "") -> str:
    """Return the Hive type of `node`.

    Without `use_timestamps`, a timestamp is a bigint of microseconds since 1970. `quote` surrounds
    field names, and must be empty for Glue.
    """
    if node.repeated:
        return f"array<{format_hive_type(replace(node, repeated=False), use_timestamps, quote)}>"
    if node.fields:
        parts = (
            f"{quote}{field.name.lower()}{quote}:{format_hive_type(field, use_timestamps, quote)}"
            for field in node.fields
        )
        return f"struct<{','.join(parts)}>"
    if node.digits:
        return f"decimal({node.digits[0]},{node.digits[1]})"
    if node.type == "TIMESTAMP":
        return "timestamp" if use_timestamps else "bigint"
    return _HIVE_TYPES[node.type]


def format_avro_json(table: ExportedTable) -> str:
    """Return the value of `avro.schema.literal`.

    It preserves the case of names. In lower case, `fullVisitorId` would silently read as NULL.
    """
    return json.dumps(
        to_avro_schema(table.columns, table.avro_name, for_hive=True), separators=(",", ":")
    )


def format_avsc(table: ExportedTable) -> str:
    """Return the content of the table's `.avsc` schema file."""
    return (
        json.dumps(
            {"doc": GENERATED_MARKER, **to_avro_schema(table.columns, table.avro_name)}, indent=2
        )
        + "\n"
    )


def format_location(table: ExportedTable, publication: Publication | None) -> str:
    """Return the URL of the directory of `publication`, or of the data root for None."""
    root = table.to if "://" in table.to else f"file://{table.to}"
    root = root.removesuffix("/")  # the root of a bucket ends in a slash
    return f"{root}/{publication.files.directory if publication else 'data'}/"


def build_ddl(
    engine: Literal["athena", "hive"],
    catalog_name: tuple[str, str],
    table: ExportedTable,
    partitions: Mapping[str, Publication],
) -> str:
    """Return a SQL script that creates the table and sets the location of each partition."""
    # Athena reads Parquet's microsecond timestamps. Hive 2 fails on them, and both misread Avro's.
    use_timestamps = engine == "athena" and table.file_format == "parquet"
    target, classes = f"`{catalog_name[0]}`.`{catalog_name[1]}`", STORAGE_CLASSES[table.file_format]
    columns = [
        f"  `{column.name.lower()}` {format_hive_type(column, use_timestamps, '`')}"
        + (f" COMMENT {_quote_sql(column.description)}" if column.description else "")
        for column in table.columns
    ]
    create_lines = [f"CREATE EXTERNAL TABLE IF NOT EXISTS {target} (", ",\n".join(columns), ")"]
    create_lines += (
        [f"PARTITIONED BY (`{table.partition_key}` string)"] if table.partition_key else []
    )
    create_lines += [f"ROW FORMAT SERDE '{classes.serde}'"]
    if table.file_format == "avro":
        create_lines += [
            f"WITH SERDEPROPERTIES ('avro.schema.literal' = {_quote_sql(format_avro_json(table))})"
        ]
    create_lines += [f"STORED AS INPUTFORMAT '{classes.input}'", f"OUTPUTFORMAT '{classes.output}'"]
    quoted_location = _quote_sql(format_location(table, table.publication))
    create_lines += [f"LOCATION {quoted_location}"]

    statements = [f"CREATE DATABASE IF NOT EXISTS `{catalog_name[0]}`", "\n".join(create_lines)]
    if table.publication:
        statements += [f"ALTER TABLE {target} SET LOCATION {quoted_location}"]
    add_clauses: list[str] = []
    move_statements: list[str] = []
    for value, publication in sorted(partitions.items()):
        partition = f"PARTITION (`{table.partition_key}` = {_quote_sql(value)})"
        location_clause = f"LOCATION {_quote_sql(format_location(table, publication))}"
        add_clauses.append(f"\n  {partition} {location_clause}")
        move_statements += (
            []
            if publication.is_first
            else [f"ALTER TABLE {target} {partition} SET {location_clause}"]
        )
    for start in range(0, len(add_clauses), _PARTITIONS_PER_STATEMENT):
        batch = "".join(add_clauses[start : start + _PARTITIONS_PER_STATEMENT])
        statements.append(f"ALTER TABLE {target} ADD IF NOT EXISTS{batch}")
    statements += move_statements
    header = (
        f"-- {GENERATED_MARKER} Run it after each export, which moves locations.\n"
        "-- When columns were added or partitions pruned, drop the table first. Its files stay.\n"
    )
    return header + "".join(f"\n{statement};\n" for statement in statements)


def _quote_sql(value: str) -> str:
    """Return `value` as a SQL string literal.

    Hive's shells split at `;` and expand `${...}` even in quotes, so both are escaped.
    """
    return "'" + re.sub(r"[\\';$\x00-\x1f]", lambda match: f"\\{ord(match[0]):03o}", value) + "'"
