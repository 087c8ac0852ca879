"""The ledger: a table of deliveries that changes in the same transaction as the target table."""

import json
from collections.abc import Callable
from typing import Any, Final

from standpipe.ingest.ledger_entry import FORMAT, LEDGER_COLUMNS, LedgerEntry
from standpipe.ingest.loading.history import LedgerHistory
from standpipe.state.records import require_supported_format
from standpipe.warehouse.base import Warehouse
from standpipe.warehouse.table_name import TableName

CONFLICT_MESSAGE: Final = "another run has loaded into this table meanwhile"


class Ledger:
    """A table of entries, and one `head` row whose revision each commit increments.

    In BigQuery, transactions that only append never conflict. Two that update the head row do.
    """

    def __init__(
        self,
        warehouse: Warehouse,
        table: TableName,
        get_last_settings: Callable[[], dict[str, Any]] = dict,
    ) -> None:
        """Read the ledger of `table`.

        Format 1 entries have no settings. They get those of `get_last_settings`, which `migrate`
        stores in the head row before a later run can change them.
        """
        self._warehouse, self._sql = warehouse, warehouse.sql
        self._get_last_settings = get_last_settings
        self.table = table.with_name(f"_standpipe_ledger_{table.name}")
        self.refresh()

    def refresh(self) -> None:
        """Read all entries again."""
        self.history = LedgerHistory()
        self._columns = self._warehouse.get_columns(self.table)
        rows = (
            self._warehouse.run_query(self._sql.build_select_all(self.table))
            if self._columns
            else []
        )
        require_supported_format(
            max((row["format"] for row in rows), default=0), FORMAT, self.table
        )
        self._head = next((row for row in rows if row["event"] == "head"), None)
        if self._head and self._head["format"] == 1:
            self._format_1_settings = self._get_last_settings()
        else:
            self._format_1_settings = json.loads((self._head or {}).get("settings") or "{}")
        for row in sorted(rows, key=lambda row: row["revision"]):
            if row["event"] != "head":
                self.history.apply_entry(LedgerEntry.from_row(row, self._format_1_settings))
        self.revision: int = max((row["revision"] for row in rows), default=0)

    def migrate(self) -> None:
        """Upgrade an existing ledger to `FORMAT`. Each step can be repeated after a crash."""
        if not self._columns or (self._head and self._head["format"] == FORMAT):
            return
        existing_names = {column.name for column in self._columns}
        if missing_columns := [
            column for column in LEDGER_COLUMNS if column.name not in existing_names
        ]:
            self._warehouse.add_columns(self.table, missing_columns)
        self._warehouse.remove_expiry(self.table)  # format 1 inherited the dataset's
        settings = self._sql.format_literal(json.dumps(self._format_1_settings))
        self._warehouse.run_transaction(
            [
                f"UPDATE {self._sql.quote_table(self.table)} SET format = {FORMAT}, "
                f"settings = {settings} WHERE event = 'head' AND format < {FORMAT}"
            ]
        )

    def create(self) -> None:
        """Create the ledger and its head row, unless they exist."""
        if self._head:
            return
        self._warehouse.create_table(self.table, LEDGER_COLUMNS)
        table = self._sql.quote_table(self.table)
        self._warehouse.run_transaction(
            [
                f"INSERT INTO {table} (format, revision, event) "
                f"SELECT {FORMAT}, {self.revision}, 'head' FROM (SELECT 1) "
                f"WHERE NOT EXISTS (SELECT 1 FROM {table} WHERE event = 'head')"
            ]
        )
        self._head = {"format": FORMAT}

    def build_statements(self, entry: LedgerEntry) -> list[str]:
        """Return SQL that adds the entry, and fails if the ledger has changed since it was read."""
        table, revision = self._sql.quote_table(self.table), self.revision + 1
        row = entry.to_row(revision)
        return [
            f"UPDATE {table} SET revision = "
            f"IF(revision = {self.revision}, {revision}, ERROR('{CONFLICT_MESSAGE}')) WHERE event "
            "= 'head'",
            f"INSERT INTO {table} ({', '.join(map(self._sql.quote_identifier, row))}) "
            f"VALUES ({', '.join(map(self._sql.format_literal, row.values()))})",
        ]

    def is_committed(self, entry: LedgerEntry) -> bool:
        """Return whether the warehouse has the entry, which shows that its commit succeeded."""
        delivery_id = self._sql.format_literal(entry.delivery_id)
        committed_at = self._sql.format_literal(entry.committed_at)
        return bool(
            self._warehouse.run_query(
                f"SELECT 1 FROM {self._sql.quote_table(self.table)} "
                f"WHERE delivery_id = {delivery_id} AND committed_at = {committed_at}"
            )
        )

    def apply_entry(self, entry: LedgerEntry) -> None:
        """Add a committed entry to `history`."""
        self.revision += 1
        self.history.apply_entry(entry)
