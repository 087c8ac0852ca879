"""SQL that selects and counts a target table's rows by delivery and period."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import date, datetime, time

from standpipe.ingest.formats.data_warehouse.columns import DELIVERY_ID_COLUMN, SOURCE_COLUMN
from standpipe.ingest.ledger_entry import LedgerEntry
from standpipe.ingest.loading.periods import Grain, Period, get_span, subtract_periods
from standpipe.ingest.loading.plan import CommitPlan, RowDeletion
from standpipe.ingest.loading.row_counts import RowCounts, RowKey, parse_row_key, select_counts
from standpipe.ingest.loading.staging import StagedReport
from standpipe.tabular.dates import DateNotation
from standpipe.warehouse.base import Column, Warehouse
from standpipe.warehouse.table_name import TableName

_ID_COLUMN = DELIVERY_ID_COLUMN.name
_ALL_TIME = Period(datetime(1900, 1, 1), datetime(9999, 1, 1))


class TableQueries:
    """Builds and runs the queries on one target table."""

    def __init__(self, warehouse: Warehouse, table: TableName, columns: list[Column]) -> None:
        """Keep a reference to `columns`, the table's stored columns. The caller adds new ones."""
        self._warehouse, self._sql, self._columns = warehouse, warehouse.sql, columns
        self._table = warehouse.sql.quote_table(table)

    def build_period_filter(
        self, entry: LedgerEntry, periods: list[Period], staged: StagedReport | None = None
    ) -> str:
        """Return the condition for a delivery's rows in `periods`, in the table or in `staged`."""
        excluded = subtract_periods(entry.coverage, periods)
        if not (excluded and periods):
            return "TRUE"
        if entry.date_column:  # as few ranges as its rows allow
            return self._build_ranges_filter(entry, subtract_periods([get_span(periods)], excluded))
        # Dates that are stored as text have no order, so each label is listed.
        assert entry.label_column
        quoted_name = self._sql.quote_identifier(entry.label_column)
        if staged:
            labels = staged.list_labels()
        else:
            rows = self._warehouse.run_query(
                f"SELECT DISTINCT {quoted_name} AS _date_label FROM {self._table} "
                f"WHERE {_ID_COLUMN} = {self._sql.format_literal(entry.delivery_id)}"
            )
            labels = [row["_date_label"] for row in rows]
        keys = {label: _to_row_key(label, 0, entry) for label in labels}
        selected_keys = select_counts(Counter(filter(None, keys.values())), periods)
        label_literals = [
            self._sql.format_literal(label) for label, key in keys.items() if key in selected_keys
        ]
        return f"{quoted_name} IN ({', '.join(label_literals)})" if label_literals else "FALSE"

    def build_delete(self, entry: LedgerEntry, plan: CommitPlan) -> list[str]:
        """Return the DELETE statement of the plan that commits with `entry`, if it needs one."""
        conditions = [
            f"{_ID_COLUMN} = {self._sql.format_literal(old_entry.delivery_id)} "
            f"AND {self.build_period_filter(old_entry, periods)}"
            for old_entry, periods in plan.deletions
        ]
        deletions = list(plan.deletions)
        if plan.foreign_periods:
            ranges = self._build_ranges_filter(entry, plan.foreign_periods)
            conditions.append(f"{_ID_COLUMN} IS NULL AND {ranges}")
            deletions.append(RowDeletion(entry, plan.foreign_periods))
        if not conditions:
            return []
        where = " OR ".join(f"({condition})" for condition in conditions)
        return [
            f"DELETE FROM {self._table} "
            f"WHERE {self._build_partition_filter(deletions)} AND ({where})"
        ]

    def count_rows(
        self, deletions: list[RowDeletion], label_column: str | None = None
    ) -> dict[str, RowCounts]:
        """Count each deletion's rows by period, using `label_column` or else the entry's own."""
        if not self._get_column_type(_ID_COLUMN):
            return {}
        groups: defaultdict[tuple[object, ...], list[RowDeletion]] = defaultdict(list)
        for deletion in deletions:
            entry = deletion.entry
            groups[entry.label_column, entry.grain, _get_notation(entry)].append(deletion)
        counts = {}
        for group in groups.values():
            first_entry = group[0].entry
            ids = ", ".join(self._sql.format_literal(entry.delivery_id) for entry, _ in group)
            where = f"{self._build_partition_filter(group)} AND {_ID_COLUMN} IN ({ids})"
            counts_by_id = self._count_by_group(
                _ID_COLUMN, label_column or first_entry.label_column, first_entry, where
            )
            for entry, periods in group:
                counts[entry.delivery_id] = select_counts(counts_by_id[entry.delivery_id], periods)
        return counts

    def count_foreign_rows(self, entry: LedgerEntry) -> RowCounts:
        """Count the rows that Standpipe did not load, in the entry's claim or without a date."""
        where = f"{_ID_COLUMN} IS NULL" if self._get_column_type(_ID_COLUMN) else "TRUE"
        column = entry.date_column if self._get_column_type(entry.date_column) else None
        if column:
            ranges = self._build_ranges_filter(entry, [get_span(entry.claim)])
            where += f" AND ({ranges} OR {self._sql.quote_identifier(column)} IS NULL)"
        return select_counts(self._count_by_group(None, column, entry, where)[None], entry.claim)

    def query_min_max(self, entry: LedgerEntry, columns: list[str]) -> dict[str, list[object]]:
        """Return the minimum and the maximum of each column in one delivery's rows."""
        select_list = [
            f"{function}({self._sql.quote_identifier(column)}) AS _{function}_{index}"
            for index, column in enumerate(columns)
            for function in ("min", "max")
        ]
        bounds = self._build_partition_filter([RowDeletion.for_all_rows(entry)])
        (row,) = self._warehouse.run_query(
            f"SELECT {', '.join(select_list)} FROM {self._table} "
            f"WHERE {bounds} AND {_ID_COLUMN} = {self._sql.format_literal(entry.delivery_id)}"
        )
        return {
            column: [row[f"_min_{index}"], row[f"_max_{index}"]]
            for index, column in enumerate(columns)
        }

    def list_periods(self, entry: LedgerEntry) -> dict[str | None, list[Period]]:
        """Return, by source, the periods that have rows in the entry's `label_column`."""
        where = (
            f"{_ID_COLUMN} IS NOT NULL AND "
            f"{self._build_partition_filter([RowDeletion(entry, [_ALL_TIME])])}"
        )
        counts_by_source = self._count_by_group(
            SOURCE_COLUMN.name, entry.label_column, entry, where
        )
        return {
            source: [key for key in counts if isinstance(key, Period)]
            for source, counts in counts_by_source.items()
        }

    def _count_by_group(
        self, group_column: str | None, label_column: str | None, entry: LedgerEntry, where: str
    ) -> defaultdict[str | None, RowCounts]:
        """Count the rows that match `where`, by the value of `group_column` and by period."""
        groups = {"group_value": group_column} if group_column else {}
        if label_column and (column_type := self._get_column_type(label_column)):
            quoted_name = self._sql.quote_identifier(label_column)
            groups["date_label"] = (
                f"CAST({quoted_name} AS DATE)" if column_type == "DATETIME" else quoted_name
            )
            if column_type == "DATETIME":
                groups["date_hour"] = f"EXTRACT(HOUR FROM {quoted_name})"
        # Aliases start with an underscore, so that none can hide a report's column.
        select_list = [f"{expression} AS _{alias}" for alias, expression in groups.items()]
        positions = ", ".join(str(index + 1) for index in range(len(groups)))
        rows = self._warehouse.run_query(
            f"SELECT {', '.join([*select_list, 'COUNT(*) AS _row_count'])} FROM {self._table} "
            f"WHERE {where}{f' GROUP BY {positions}' if groups else ''}"
        )
        counts: defaultdict[str | None, RowCounts] = defaultdict(Counter)
        for row in rows:
            if row["_row_count"]:
                key = _to_row_key(row.get("_date_label"), row.get("_date_hour") or 0, entry)
                counts[row.get("_group_value")][key] += row["_row_count"]
        return counts

    def _build_partition_filter(self, deletions: list[RowDeletion]) -> str:
        """Return one plain range around all deletions, by which BigQuery prunes partitions."""
        column = deletions[0].entry.date_column
        if not column or any(entry.date_column != column for entry, _ in deletions):
            return "TRUE"
        spans = [_align_start(entry, get_span(periods)) for entry, periods in deletions]
        return self._build_range_filter(column, get_span(spans))

    def _build_ranges_filter(self, entry: LedgerEntry, periods: Iterable[Period]) -> str:
        assert entry.date_column
        ranges = [
            self._build_range_filter(entry.date_column, _align_start(entry, period))
            for period in periods
        ]
        return f"({' OR '.join(ranges)})"

    def _build_range_filter(self, column: str, period: Period) -> str:
        name, literal = self._sql.quote_identifier(column), self._sql.format_literal
        if self._get_column_type(column) == "DATE":
            return f"{name} BETWEEN {literal(period.start.date())} AND {literal(period.last_day)}"
        return f"{name} >= {literal(period.start)} AND {name} < {literal(period.end)}"

    def _get_column_type(self, name: str | None) -> str | None:
        return next((column.type for column in self._columns if column.name == name), None)


def _get_notation(entry: LedgerEntry) -> DateNotation:
    """Return the notation with which a delivery's date labels were read."""
    date_format, locale = entry.settings.get("date_format"), entry.settings.get("locale")
    return DateNotation(date_format, locale, reference_year=entry.first_seen_at.year)


def _to_row_key(label: object, hour: int, entry: LedgerEntry) -> RowKey:
    if isinstance(label, str):
        return parse_row_key(label, _get_notation(entry), entry.grain)
    if isinstance(label, date):
        return (entry.grain or Grain.DAY).get_period(datetime.combine(label, time(hour)))
    return None


def _align_start(entry: LedgerEntry, period: Period) -> Period:
    """Move a period's start back to the start of the entry's grain.

    A row for part of a month is dated at the month's start, which is before its period.
    """
    return Period(entry.grain.get_period(period.start).start, period.end) if entry.grain else period
