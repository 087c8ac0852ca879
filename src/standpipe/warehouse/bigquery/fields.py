"""Converts BigQuery's schema fields to and from columns and the schema tree."""

from collections.abc import Iterable, Sequence
from typing import Final

from google.cloud import bigquery

from standpipe.warehouse.base import Column
from standpipe.warehouse.schema import Schema, SchemaNode

DEFAULT_NUMERIC_DIGITS: Final = (38, 9)
_TYPES_BY_LEGACY_NAME = {
    "INTEGER": "INT64",
    "FLOAT": "FLOAT64",
    "BOOLEAN": "BOOL",
    "STRUCT": "RECORD",
}


def to_bigquery_fields(columns: Sequence[Column]) -> list[bigquery.SchemaField]:
    """Convert `columns` to schema fields, truncating descriptions to 1,024 characters."""
    return [
        bigquery.SchemaField(
            column.name, column.type, description=(column.description or "")[:1024]
        )
        for column in columns
    ]


def to_column(field: bigquery.SchemaField) -> Column:
    """Convert a top-level schema field to a `Column`, with a scale of at most 9."""
    type_name = _get_type_name(field)
    scale = 9 if field.precision is None else min(field.scale or 0, 9)
    type_name = f"ARRAY<{type_name}>" if field.mode == "REPEATED" else type_name
    return Column(field.name, type_name, field.description or None, scale)


def to_schema(fields: Iterable[bigquery.SchemaField]) -> Schema:
    """Convert `fields` and their nested fields to a schema tree."""
    nodes = []
    for field in fields:
        type_name = _get_type_name(field)
        digits = (field.precision, field.scale or 0) if field.precision else DEFAULT_NUMERIC_DIGITS
        nodes.append(
            SchemaNode(
                field.name,
                type_name,
                to_schema(field.fields),
                repeated=field.mode == "REPEATED",
                digits=digits if type_name == "NUMERIC" else None,
                description=field.description or None,
            )
        )
    return tuple(nodes)


def _get_type_name(field: bigquery.SchemaField) -> str:
    type_name: str = field.field_type
    return _TYPES_BY_LEGACY_NAME.get(type_name, type_name)
