"""One entry of a table's ledger, and its stored form."""

import json
from datetime import UTC, datetime
from typing import Any, Final, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field

from standpipe.ingest.loading.periods import Grain, Period
from standpipe.warehouse.base import Column
from standpipe.warehouse.sql import SqlValue

FORMAT: Final = 2


class _StoredColumn(NamedTuple):
    name: str
    type: str
    """A warehouse type, or JSON for a STRING column that holds JSON."""
    attribute: str


# Stored names never change. To add a column, append it here and raise FORMAT.
_STORED_COLUMNS: Final = (
    _StoredColumn("event", "STRING", "event"),
    _StoredColumn("source", "STRING", "source"),
    _StoredColumn("delivery_id", "STRING", "delivery_id"),
    _StoredColumn("delivered_at", "TIMESTAMP", "delivered_at"),
    _StoredColumn("committed_at", "TIMESTAMP", "committed_at"),
    _StoredColumn("file", "STRING", "file"),
    _StoredColumn("file_version", "STRING", "file_version"),
    _StoredColumn("archive", "STRING", "archive"),
    _StoredColumn("period_start", "DATETIME", "period_start"),
    _StoredColumn("period_end", "DATETIME", "period_end"),
    _StoredColumn("grain", "STRING", "grain"),
    _StoredColumn("date_column", "STRING", "date_column"),
    _StoredColumn("kept", "JSON", "kept"),
    _StoredColumn("replaced", "JSON", "replaced"),
    _StoredColumn("on_overlap", "STRING", "on_overlap"),
    _StoredColumn("restored", "JSON", "restored"),
    _StoredColumn("rows_loaded", "INT64", "rows_loaded"),
    _StoredColumn("rows_rejected", "INT64", "rows_rejected"),
    _StoredColumn("rows_superseded", "INT64", "rows_superseded"),
    _StoredColumn("foreign_rows_deleted", "INT64", "foreign_rows_deleted"),
    # Since format 2:
    _StoredColumn("rows_removed", "INT64", "rows_removed"),
    _StoredColumn("first_seen_at", "TIMESTAMP", "first_seen_at"),
    _StoredColumn("file_size", "INT64", "file_size"),
    _StoredColumn("file_hash", "STRING", "file_hash"),
    _StoredColumn("row_hash", "STRING", "row_hash"),
    _StoredColumn("claim", "JSON", "claim"),
    _StoredColumn("coverage", "JSON", "coverage"),
    _StoredColumn("label_column", "STRING", "label_column"),
    _StoredColumn("replaced_whole", "JSON", "replaced_whole"),
    _StoredColumn("extends", "STRING", "extends"),
    _StoredColumn("is_named", "BOOL", "is_named"),
    _StoredColumn("settings", "JSON", "settings"),
)
LEDGER_COLUMNS: Final = (
    Column("format", "INT64"),
    Column("revision", "INT64"),
    *(
        Column(name, "STRING" if column_type == "JSON" else column_type)
        for name, column_type, _ in _STORED_COLUMNS
    ),
)
FILE_FIELDS: Final = {
    "file",
    "file_version",
    "file_size",
    "file_hash",
    "delivered_at",
    "first_seen_at",
    "archive",
}
"""The attributes that a pending delivery and a ledger entry both have."""


class LedgerEntry(BaseModel):
    """One row of the ledger. Entries are append-only."""

    model_config = ConfigDict(extra="forbid")

    event: Literal["loaded", "duplicate", "reloaded", "skipped", "retracted"] = "loaded"
    source: str
    delivery_id: str
    delivered_at: datetime
    """Orders overlapping deliveries."""
    first_seen_at: datetime
    """Orders the versions of one path."""
    committed_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    file: str
    file_version: str
    file_size: int | None = None
    file_hash: str | None = None
    """The hash of the delivered bytes. None in format 1."""
    row_hash: str | None = None
    """Set only if a comparison with another delivery needed it."""
    archive: str
    """The archived file's path, relative to the state store's root."""
    is_named: bool = False
    """Whether `source` named this one file, so that its path is no evidence of its report."""
    settings: dict[str, Any] = {}
    """The `ROW_SETTINGS` that it was read with."""
    period_start: datetime | None = None
    period_end: datetime | None = None
    claim: list[Period] = []
    """The periods that it restates."""
    coverage: list[Period] = []
    """The part of `claim` for which it has rows."""
    grain: Grain | None = None
    date_column: str | None = None
    """Set if SQL can select the delivery's rows by period."""
    label_column: str | None = None
    """The column that holds its dates or week labels, whatever its type."""
    kept: list[Period] = []
    """The part of `claim` that no later delivery covered when it was loaded."""
    replaced: list[str] = []
    """The deliveries that lost their rows in `kept`."""
    replaced_whole: list[str] = []
    """The deliveries that lost all their rows."""
    extends: str | None = None
    """The delivery in `replaced_whole` whose file was a prefix of this one."""
    on_overlap: str | None = None
    restored: dict[str, list[Period]] = {}
    """For a retraction or a reload, the restored periods by delivery id."""
    rows_loaded: int = 0
    rows_rejected: int = 0
    rows_superseded: int = 0
    rows_removed: int | None = 0
    """None in format 1, which did not count them."""
    foreign_rows_deleted: int = 0

    @property
    def name(self) -> str:
        """The file's name, without its directory."""
        return self.file.rpartition("/")[2]

    @property
    def period(self) -> Period | None:
        """The span of `claim`."""
        start, end = self.period_start, self.period_end
        return Period(start, end) if start and end else None

    @property
    def read_count(self) -> int:
        """The number of rows read: loaded, superseded and rejected."""
        return self.rows_loaded + self.rows_superseded + self.rows_rejected

    def copy_as(self, event: Literal["reloaded", "retracted"], **fields: Any) -> Self:
        """Return a later entry about the same delivery, without this entry's effects on others."""
        effects: dict[str, Any] = {
            "replaced": [],
            "replaced_whole": [],
            "restored": {},
            "extends": None,
        }
        event_fields = {"event": event, "committed_at": datetime.now(UTC), "rows_removed": 0}
        return self.model_copy(update=effects | event_fields | fields)

    def to_row(self, revision: int) -> dict[str, SqlValue]:
        """Return the values of `LEDGER_COLUMNS`."""
        row: dict[str, SqlValue] = {"format": FORMAT, "revision": revision}
        for name, column_type, attribute in _STORED_COLUMNS:
            value = getattr(self, attribute)
            row[name] = (
                json.dumps(value, default=datetime.isoformat) if column_type == "JSON" else value
            )
        return row

    @classmethod
    def from_row(cls, row: dict[str, Any], format_1_settings: dict[str, Any]) -> Self:
        """Parse a stored row of any format. Format 1 rows get `format_1_settings`."""
        fields = {
            attribute: json.loads(row[name]) if column_type == "JSON" else row[name]
            for name, column_type, attribute in _STORED_COLUMNS
            if row.get(name) is not None
        }
        if row["format"] == 1:
            span = [(row["period_start"], row["period_end"])] if row["period_start"] else []
            fields |= {
                "first_seen_at": min(row["delivered_at"], row["committed_at"]),
                "claim": span,
                "coverage": span,
                "label_column": row["date_column"],
                "settings": format_1_settings,
                "rows_removed": None,
            }
        return cls.model_validate(fields)
