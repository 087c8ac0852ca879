"""Quotes identifiers and literals for each warehouse, so that user input never becomes SQL.

Standpipe's own statements use only syntax that both warehouses support. Only the quoting differs.
"""

import json
from abc import ABC, abstractmethod
from datetime import date, datetime
from typing import override

from standpipe.warehouse.table_name import TableName

SqlValue = str | int | date | datetime | None


class SqlDialect(ABC):
    """One warehouse's rules for quoting identifiers and literals."""

    timestamp_type: str
    """The name of the type for a timestamp with a time zone."""

    @abstractmethod
    def quote_identifier(self, identifier: str) -> str:
        """Return `identifier` as a quoted identifier."""

    @abstractmethod
    def quote_string(self, text: str) -> str:
        """Return `text` as a string literal."""

    def quote_table(self, table: TableName) -> str:
        """Return the quoted, qualified name of `table`."""
        return ".".join(
            self.quote_identifier(part)
            for part in (table.project, table.dataset, table.name)
            if part
        )

    def quote_dataset(self, table: TableName) -> str:
        """Return the quoted, qualified name of the dataset of `table`."""
        return self.quote_table(table).rpartition(".")[0]

    def build_select_all(self, table: TableName) -> str:
        """Return a query that selects every row and column of `table`."""
        return f"SELECT * FROM {self.quote_table(table)}"

    def format_literal(self, value: SqlValue) -> str:
        """Return `value` as a SQL literal of the matching type."""
        match value:
            case str():
                return self.quote_string(value)
            case datetime():
                return (
                    f"{self.timestamp_type if value.tzinfo else 'DATETIME'} "
                    f"'{value.isoformat(' ')}'"
                )
            case date():
                return f"DATE '{value}'"
            case _:
                return json.dumps(value).upper()


class GoogleSqlDialect(SqlDialect):
    """BigQuery's dialect, whose string escapes are a superset of JSON's."""

    timestamp_type = "TIMESTAMP"

    @override
    def quote_identifier(self, identifier: str) -> str:
        return "`" + self.quote_string(identifier)[1:-1].replace("`", "\\`") + "`"

    @override
    def quote_string(self, text: str) -> str:
        return json.dumps(text, ensure_ascii=False)


class DuckDbDialect(SqlDialect):
    """DuckDB's dialect, which qualifies each table with `database` by default."""

    timestamp_type = "TIMESTAMPTZ"

    def __init__(self, database: str) -> None:
        self.database = database

    @override
    def quote_identifier(self, identifier: str) -> str:
        return '"' + identifier.replace('"', '""') + '"'

    @override
    def quote_string(self, text: str) -> str:
        return "'" + text.replace("'", "''").replace("\0", "\ufffd") + "'"

    @override
    def quote_table(self, table: TableName) -> str:
        # Without the database, a schema that has the same name as a database is ambiguous.
        return super().quote_table(
            TableName(table.dataset, table.name, table.project or self.database)
        )


GOOGLE_SQL = GoogleSqlDialect()
