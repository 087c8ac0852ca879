"""Athena views that convert Avro timestamps and flatten Google Analytics tables."""

from dataclasses import dataclass, replace

from standpipe.export.hive.catalog import ExportedTable
from standpipe.export.hive.ddl import GENERATED_MARKER
from standpipe.warehouse.schema import Schema, SchemaNode, walk_schema

_ATHENA_TYPES = {"STRING": "varchar", "BYTES": "varbinary", "INT64": "bigint", "FLOAT64": "double"}
_ATHENA_TYPES |= {"BOOL": "boolean", "DATE": "date", "TIME": "bigint", "TIMESTAMP": "timestamp"}
# A repeated record, the column that marks its table as Google Analytics', and a prefix.
_FLATTENED_ARRAYS = (("hits", "fullvisitorid", "hit"), ("event_params", "event_name", "param"))
VIEW_SUFFIXES = ("view", *(array for array, *_ in _FLATTENED_ARRAYS))


@dataclass(frozen=True)
class AthenaView:
    """The name, columns and SELECT statement of a view."""

    name: str
    columns: Schema
    sql: str


def build_views(catalog_name: tuple[str, str], table: ExportedTable) -> list[AthenaView]:
    """Return the views that apply to `table`.

    An Avro table with timestamps gets a view that converts them. A Google Analytics table gets a
    view with one row for each hit or event parameter.
    """
    source = f'"{catalog_name[0]}"."{catalog_name[1]}" AS t'
    key_columns = (SchemaNode(table.partition_key, "STRING"),) if table.partition_key else ()
    table_columns = [
        (column, f't."{column.name.lower()}"') for column in (*table.columns, *key_columns)
    ]
    is_avro = table.file_format == "avro"

    def build_view(
        suffix: str, selected: list[tuple[SchemaNode, str]], from_clause: str
    ) -> AthenaView:
        columns = ",\n".join(
            f'  {_convert_timestamps(node, sql) if is_avro else sql} AS "{node.name.lower()}"'
            for node, sql in selected
        )
        nodes = tuple(node for node, _ in selected)
        return AthenaView(
            f"{catalog_name[1]}_{suffix}", nodes, f"SELECT\n{columns}\nFROM {from_clause}"
        )

    views = (
        [build_view("view", table_columns, source)]
        if is_avro and _has_timestamp(table.columns)
        else []
    )
    columns = {column.name.lower(): column for column in table.columns}
    for array, marker_column, prefix in _FLATTENED_ARRAYS:
        if (
            marker_column in columns
            and (node := columns.get(array))
            and node.repeated
            and node.fields
        ):
            item_columns = _flatten_fields(
                node.fields, prefix, "u.item[1]", expand_records=array == "event_params"
            )
            names = {column.name.lower() for column, _ in item_columns}
            other_columns = [
                selection
                for selection in table_columns
                if selection[0] is not node and selection[0].name.lower() not in names
            ]
            # Engines differ on whether UNNEST expands a record to columns. None expands an array.
            unnest = f'UNNEST(transform(t."{array}", it -> ARRAY[it])) AS u (item)'
            views.append(
                build_view(array, other_columns + item_columns, f"{source}\nCROSS JOIN {unnest}")
            )
    return views


def build_view_script(database: str, views: list[AthenaView]) -> str:
    """Return a SQL script that creates or replaces `views` in `database`."""
    statements = (
        f'\nCREATE OR REPLACE VIEW "{database}"."{view.name}" AS\n{view.sql};\n' for view in views
    )
    return f"-- {GENERATED_MARKER} Views for Athena.\n" + "".join(statements)


def build_sample_query(
    catalog_name: tuple[str, str], views: list[AthenaView], partition_filter: str | None
) -> str:
    """Return a query for ten rows of the last of `views`, or of the table if there is none."""
    relation = views[-1].name if views else catalog_name[1]
    where = f" WHERE {partition_filter}" if partition_filter else ""
    return f'SELECT * FROM "{catalog_name[0]}"."{relation}"{where} LIMIT 10'


def format_sql_type(node: SchemaNode) -> str:
    """Return the type of `node` in Athena's query syntax, which differs from its DDL syntax."""
    if node.repeated:
        return f"array({format_sql_type(replace(node, repeated=False))})"
    if node.fields:
        fields = ", ".join(
            f'"{field.name.lower()}" {format_sql_type(field)}' for field in node.fields
        )
        return f"row({fields})"
    return (
        f"decimal({node.digits[0]},{node.digits[1]})" if node.digits else _ATHENA_TYPES[node.type]
    )


def _flatten_fields(
    fields: Schema, prefix: str, expression: str, expand_records: bool
) -> list[tuple[SchemaNode, str]]:
    columns = []
    for node in fields:
        path = f'{expression}."{node.name.lower()}"'
        if expand_records and node.fields and not node.repeated:
            columns += _flatten_fields(node.fields, prefix, path, expand_records=False)
        else:
            columns.append((replace(node, name=f"{prefix}_{node.name}"), path))
    return columns


def _has_timestamp(schema: Schema) -> bool:
    return any(node.type == "TIMESTAMP" for _, node in walk_schema(schema))


def _convert_timestamps(node: SchemaNode, expr: str, depth: int = 0) -> str:
    """Return SQL that converts the microsecond values in `expr` to timestamps."""
    if not _has_timestamp((node,)):
        return expr
    if node.repeated:
        item = _convert_timestamps(replace(node, repeated=False), f"e{depth}", depth + 1)
        return f"transform({expr}, e{depth} -> {item})"
    if node.fields:
        parts = (
            _convert_timestamps(field, f'{expr}."{field.name.lower()}"', depth)
            for field in node.fields
        )
        return f"IF({expr} IS NOT NULL, CAST(ROW({', '.join(parts)}) AS {format_sql_type(node)}))"
    instant = f"from_unixtime_nanos(CAST({expr} AS decimal(38,0)) * 1000)"
    return f"CAST({instant} AT TIME ZONE 'UTC' AS timestamp(3))"
