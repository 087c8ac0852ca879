"""The target table, and the transaction that commits each delivery to it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property

from standpipe.errors import ChangedError, SchemaMismatchError, StandpipeError
from standpipe.ingest.formats.data_warehouse.columns import (
    DELIVERED_AT_COLUMN,
    DELIVERY_ID_COLUMN,
    METADATA_COLUMNS,
    RANGE_END_COLUMN,
    RANGE_START_COLUMN,
    SOURCE_COLUMN,
)
from standpipe.ingest.ledger_entry import LedgerEntry
from standpipe.ingest.loading.expiry import check_expiry
from standpipe.ingest.loading.history import LedgerHistory
from standpipe.ingest.loading.ledger import CONFLICT_MESSAGE, Ledger
from standpipe.ingest.loading.periods import Period, subtract_periods
from standpipe.ingest.loading.plan import CommitPlan, RowDeletion, RowInsertion
from standpipe.ingest.loading.row_counts import RowCounts, select_counts
from standpipe.ingest.loading.staging import StagedReport
from standpipe.ingest.loading.table_queries import TableQueries
from standpipe.runtime import progress
from standpipe.state.leases import Lease
from standpipe.state.records import compute_fingerprint
from standpipe.storage.base import Location
from standpipe.warehouse.base import Column, TableExpiry, Warehouse
from standpipe.warehouse.sql import SqlValue
from standpipe.warehouse.table_name import TableName


class TargetTable:
    """The table that an ingest loads, with its ledger.

    Without a lease it only simulates commits, so that a dry run plans as a real run would.
    """

    def __init__(
        self,
        warehouse: Warehouse,
        table: TableName,
        ledger: Ledger,
        lease: Lease | None,
        staging_location: Location,
    ) -> None:
        self._warehouse, self._lease, self._staging_location = warehouse, lease, staging_location
        self.table, self.ledger, self._sql = table, ledger, warehouse.sql
        self._stored_columns = warehouse.get_columns(table) or []
        self.columns = list(self._stored_columns)
        self.queries = TableQueries(warehouse, table, self._stored_columns)
        self._may_have_foreign_rows = bool(self._stored_columns)
        self._simulated_counts: dict[str, RowCounts] = {}
        self._simulated_foreign_deletions: list[Period] = []

    @property
    def history(self) -> LedgerHistory:
        """The ledger's entries, indexed."""
        return self.ledger.history

    def require_rows(self) -> None:
        """Raise `StandpipeError` if the table is missing or empty but its ledger lists rows."""
        if not any(loaded.has_rows for loaded in self.history.loaded_deliveries.values()):
            return
        if not self._stored_columns or self._warehouse.is_empty(self.table):
            raise StandpipeError(
                f"{self.table} is missing or empty, but its ledger lists deliveries. Set `reload` "
                f"to rebuild it from the archive, with no date range, or drop {self.ledger.table} "
                "too to start with an empty table."
            )

    def count_rows(
        self, deletions: list[RowDeletion], label_column: str | None = None
    ) -> dict[str, RowCounts]:
        """Count the rows that each deletion would remove, by delivery id."""
        simulated = self._simulated_counts
        stored_deletions = [
            deletion for deletion in deletions if deletion.entry.delivery_id not in simulated
        ]
        return self.queries.count_rows(stored_deletions, label_column) | {
            entry.delivery_id: select_counts(simulated[entry.delivery_id], periods)
            for entry, periods in deletions
            if entry.delivery_id in simulated
        }

    def count_delivery_rows(self, entry: LedgerEntry) -> int:
        """Count one delivery's rows in the table."""
        loaded = self.history.loaded_deliveries[entry.delivery_id]
        if not loaded.has_rows:
            return 0
        counts = self.count_rows([RowDeletion(entry, loaded.periods)])
        return counts.get(entry.delivery_id, Counter()).total()

    def count_foreign_rows(self, entry: LedgerEntry) -> RowCounts:
        """Count the rows that Standpipe did not load, in the entry's claim or without a date."""
        remaining = subtract_periods(entry.claim, self._simulated_foreign_deletions)
        if not (remaining and self._may_have_foreign_rows):
            return Counter()
        return select_counts(self.queries.count_foreign_rows(entry), remaining)

    def commit(self, entry: LedgerEntry, plan: CommitPlan, settings_fingerprint: str) -> list[str]:
        """Apply the plan and add the entry in one transaction. Return the table's new columns."""
        new_columns = []
        for insertion in plan.insertions:
            check_expiry(self.table, self._expiry, insertion, _get_metadata_values(insertion))
            new_columns += self._add_columns(insertion.staged, is_replacing=bool(entry.replaced))
        if not self._lease:
            self._simulate_commit(entry, plan)
            return new_columns
        with progress.track_step(f"Loading {entry.name}"), ExitStack() as staging_tables:
            inserts = [
                self._build_insert(
                    insertion,
                    self._load_staging_table(insertion, settings_fingerprint, staging_tables),
                )
                for insertion in plan.insertions
            ]
            self.commit_entry(entry, [*self.queries.build_delete(entry, plan), *inserts])
        return new_columns

    def commit_entry(self, entry: LedgerEntry, statements: Sequence[str] = ()) -> None:
        """Commit a ledger entry in one transaction with the `statements` that it describes."""
        if self._lease:
            self.ledger.create()
            self._lease.check()
            try:
                self._warehouse.run_transaction([*self.ledger.build_statements(entry), *statements])
            except StandpipeError as error:
                self._handle_commit_error(entry, error)
        self.ledger.apply_entry(entry)

    @contextmanager
    def clean_up_staging(self) -> Iterator[None]:
        """Delete a killed run's staged files on entry, and its staging tables on exit.

        The tables are dropped last because this run may reuse them.
        """
        leftover_keys = {
            file.location.relative_to(self._staging_location).partition("/")[0]
            for file in self._staging_location.list_files()
        }
        self._staging_location.delete_directory()
        try:
            yield
        finally:
            with suppress(StandpipeError):  # a table that is not dropped expires
                for key in filter(str.isalnum, leftover_keys):
                    self._warehouse.drop_staged_table(self._get_staging_table(key))

    def _get_staging_table(self, key: str) -> TableName:
        return self.table.with_name(f"_standpipe_staging_{key}")

    @cached_property
    def _expiry(self) -> TableExpiry:
        return self._warehouse.get_expiry(self.table)

    def _simulate_commit(self, entry: LedgerEntry, plan: CommitPlan) -> None:
        for inserted_entry, staged, _ in plan.insertions:
            self._simulated_counts[inserted_entry.delivery_id] = staged.row_counts
        self._simulated_foreign_deletions += plan.foreign_periods
        self.ledger.apply_entry(entry)

    def _add_columns(self, staged: StagedReport, is_replacing: bool) -> list[str]:
        """Create the table, or add its missing columns. Return the new report column names."""
        existing_types = {column.name.lower(): column.type for column in self.columns}
        for column in METADATA_COLUMNS:
            if existing_types.get(column.name, column.type) != column.type:
                raise StandpipeError(f"{self.table}.{column.name} must be {column.type}.")
        new_columns = [
            column for column in staged.report.columns if column.name.lower() not in existing_types
        ]
        self._check_same_report(staged, is_replacing)
        missing_columns = [
            *new_columns,
            *(column for column in METADATA_COLUMNS if column.name not in existing_types),
        ]
        if missing_columns and self._lease:
            if existing_types:
                self._warehouse.add_columns(self.table, missing_columns)
            else:
                date_column = staged.report.date_column
                self._warehouse.create_table(
                    self.table, missing_columns, date_column.name if date_column else None
                )
            self._stored_columns += missing_columns
        self.columns += missing_columns
        return [column.name for column in new_columns] if existing_types else []

    def _load_staging_table(
        self, insertion: RowInsertion, settings_fingerprint: str, stack: ExitStack
    ) -> TableName:
        """Load an insertion's Parquet files into a staging table, and verify its row count."""
        entry, staged, _ = insertion
        columns = staged.report.columns
        key = compute_fingerprint(
            str(self.table),
            entry.delivery_id,
            self.ledger.revision,
            settings_fingerprint,
            *(f"{column.name}:{column.type}" for column in columns),
        )
        staging_table = stack.enter_context(
            self._warehouse.stage_files(
                self._get_staging_table(key),
                columns,
                staged.part_paths,
                self._staging_location / key,
            )
        )
        if staging_table.row_count != staged.row_count:
            raise StandpipeError(
                f"The report has {staged.row_count:,} rows, but the warehouse loaded "
                f"{staging_table.row_count:,}. Nothing was committed."
            )
        return staging_table.table

    def _check_same_report(self, staged: StagedReport, is_replacing: bool) -> None:
        """Raise `SchemaMismatchError` if the report seems to be a different one from the table's.

        It must share a column other than the date and, to replace rows, a STRING column. Any two
        reports may share a date and a metric such as visits, so only dimensions distinguish them.
        """
        date_columns = {field.column.name for field in staged.report.fields if field.is_date}
        table_columns = [column for column in self.columns if not column.name.startswith("_")]
        table_types, report_types = (
            {
                column.name: column.type
                for column in columns
                if column.name not in date_columns or not self.history.loaded_deliveries
            }
            for columns in (table_columns, staged.report.columns)
        )
        dimensions = [
            {name for name, column_type in column_types.items() if column_type == "STRING"}
            for column_types in (table_types, report_types)
        ]
        is_unrelated = table_types and report_types and not table_types.keys() & report_types.keys()
        if is_unrelated or (is_replacing and all(dimensions) and not dimensions[0] & dimensions[1]):
            raise SchemaMismatchError(
                f"The report has no {'column' if is_unrelated else 'dimension'} in common with "
                f"{self.table}, so it seems to be another report. Narrow the source with a "
                "pattern, or name the columns in `columns`."
            )

    def _handle_commit_error(self, entry: LedgerEntry, error: StandpipeError) -> None:
        """Return if the commit succeeded and only its response was lost, and otherwise raise."""
        with suppress(StandpipeError):
            if self.ledger.is_committed(entry):
                return
            self.ledger.refresh()
        # The ledger's SQL ERROR() call and BigQuery's own conflict are reported only as text.
        if CONFLICT_MESSAGE in str(error) or "concurrent update" in str(error):
            raise ChangedError(
                f"Nothing was committed, because {CONFLICT_MESSAGE}. Run again."
            ) from error
        raise error

    def _build_insert(self, insertion: RowInsertion, staging_table: TableName) -> str:
        entry, staged, periods = insertion
        metadata_values = _get_metadata_values(insertion)
        column_names = [self._sql.quote_identifier(column.name) for column in staged.report.columns]
        target_list = ", ".join(
            [
                *column_names,
                *(self._sql.quote_identifier(column.name) for column in metadata_values),
            ]
        )
        select_list = ", ".join(
            [*column_names, *map(self._sql.format_literal, metadata_values.values())]
        )
        where = self.queries.build_period_filter(entry, periods, staged)
        return (
            f"INSERT INTO {self._sql.quote_table(self.table)} ({target_list}) "
            f"SELECT {select_list} FROM {self._sql.quote_table(staging_table)} WHERE {where}"
        )


def _get_metadata_values(insertion: RowInsertion) -> dict[Column, SqlValue]:
    """Return the values of the columns that Standpipe adds to each row."""
    entry, staged, _ = insertion
    metadata_values: dict[Column, SqlValue] = {
        SOURCE_COLUMN: entry.source,
        DELIVERY_ID_COLUMN: entry.delivery_id,
        DELIVERED_AT_COLUMN: entry.delivered_at,
    }
    if named_range := staged.report.named_range:
        metadata_values[RANGE_START_COLUMN] = named_range.start.date()
        metadata_values[RANGE_END_COLUMN] = named_range.last_day
    return metadata_values
