"""Warehouse tables as JSON, which can be restored into DuckDB and into BigQuery."""

import duckdb

from tests.fixtures import EmbeddedBackend
from tests.stored_formats.directories import read_json, write_json

_DUCKDB_TYPES = {
    "STRING": "VARCHAR",
    "INT64": "BIGINT",
    "NUMERIC": "DECIMAL(38,9)",
    "DATE": "DATE",
    "DATETIME": "TIMESTAMP",
    "TIMESTAMP": "TIMESTAMP WITH TIME ZONE",
}
_BIGQUERY_TYPES = {duckdb_type: name for name, duckdb_type in _DUCKDB_TYPES.items()}


def save_tables(database_path, directory):
    """Write each table of a DuckDB file as its columns, and its rows with values as text."""
    with duckdb.connect(database_path) as database:
        database.execute("SET TimeZone = 'UTC'")
        for (table,) in database.execute("SELECT table_name FROM duckdb_tables()").fetchall():
            column_rows = database.execute(
                "SELECT column_name, data_type, comment FROM duckdb_columns() "
                "WHERE table_name = ? ORDER BY column_index",
                [table],
            ).fetchall()
            columns = [
                {"name": name, "type": _BIGQUERY_TYPES[duckdb_type], "description": description}
                for name, duckdb_type, description in column_rows
            ]
            cursor = database.execute(f"SELECT COLUMNS(*)::VARCHAR FROM data.{table}")
            rows = cursor.to_arrow_table().to_pylist()
            write_json(directory / f"{table}.json", {"columns": columns, "rows": rows})


def restore_tables(directory, warehouse, rewrite=str):
    """Create the saved tables in a `warehouse` fixture. `rewrite` is applied to each value."""
    restore = _restore_in_duckdb if isinstance(warehouse, EmbeddedBackend) else _restore_in_bigquery
    for path in sorted(directory.glob("*.json")):
        table = read_json(path)
        rows = [[value and rewrite(value) for value in row.values()] for row in table["rows"]]
        restore(warehouse, path.stem, table["columns"], rows)


def _restore_in_duckdb(warehouse, name, columns, rows):
    table = f"{warehouse.dataset}.{name}"
    fields = ", ".join(f'"{column["name"]}" {_DUCKDB_TYPES[column["type"]]}' for column in columns)
    with duckdb.connect(warehouse.url) as database:
        database.execute(f"CREATE SCHEMA IF NOT EXISTS {warehouse.dataset}")
        database.execute(f"CREATE TABLE {table} ({fields})")
        for column in columns:
            if column["description"]:
                comment = column["description"].replace("'", "''")
                database.execute(f"""COMMENT ON COLUMN {table}."{column["name"]}" IS '{comment}'""")
        database.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(columns))})", rows)


def _restore_in_bigquery(warehouse, name, columns, rows):
    from google.cloud import bigquery

    client = warehouse.google.bigquery
    client.create_dataset(warehouse.dataset, exists_ok=True)
    schema = [
        bigquery.SchemaField(column["name"], column["type"], description=column["description"])
        for column in columns
    ]
    table = bigquery.Table(f"{client.project}.{warehouse.dataset}.{name}", schema)
    if any(field.name == "date" for field in schema):
        table.time_partitioning = bigquery.TimePartitioning(field="date")
    client.create_table(table)
    names = ", ".join(f"`{field.name}`" for field in schema)
    literals = (", ".join(map(_format_literal, row, columns, strict=True)) for row in rows)
    values = ", ".join(f"({row})" for row in literals)
    warehouse.run_sql(f"INSERT INTO {{dataset}}.{name} ({names}) VALUES {values}")


def _format_literal(value, column):
    return f"CAST({'NULL' if value is None else repr(value)} AS {column['type']})"
