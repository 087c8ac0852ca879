"""The state of one leased table, and the steps that loads, reloads and retractions share."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from standpipe.errors import StandpipeError
from standpipe.ingest.archive import DeliveryArchive
from standpipe.ingest.formats.data_warehouse.report import TypedReport
from standpipe.ingest.ledger_entry import LedgerEntry
from standpipe.ingest.loading.candidate import build_delivery_id
from standpipe.ingest.loading.history import LedgerHistory, LoadedDelivery
from standpipe.ingest.loading.ledger import Ledger
from standpipe.ingest.loading.pending import PendingStore
from standpipe.ingest.loading.plan import CommitPlan
from standpipe.ingest.loading.staging import StagedReport, stage_report
from standpipe.ingest.loading.target_table import TargetTable
from standpipe.ingest.result import DeliveryOutcome, SkippedFile
from standpipe.ingest.spec import ROW_SETTINGS, IngestSpec
from standpipe.runtime import progress
from standpipe.runtime.connections import Connections
from standpipe.runtime.formatting import format_count
from standpipe.state import journal
from standpipe.state.layout import StateDirectory
from standpipe.state.leases import acquire_lease
from standpipe.storage.base import Location
from standpipe.storage.file_glob import may_match_url
from standpipe.storage.local import create_temporary_directory
from standpipe.warehouse.base import Warehouse

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class IngestContext:
    """The spec, target table and state stores of a run that holds the table's lease."""

    spec: IngestSpec
    source: Location | None
    state: Location
    state_key: str
    """The table's name in the state store."""
    warehouse_url: str
    target: TargetTable
    pending: PendingStore
    archive: DeliveryArchive

    @property
    def history(self) -> LedgerHistory:
        """The target table's ledger entries, indexed."""
        return self.target.history

    @property
    def rejects_directory(self) -> Location:
        """The directory of the table's rejects files."""
        return self.state / StateDirectory.REJECTS / self.state_key

    def is_selected(self, url: str) -> bool:
        """Return whether `source` would select the file at `url`."""
        return bool(self.source and may_match_url(self.source, url))

    def open_temp_directory(self) -> AbstractContextManager[Path]:
        """Return a temporary directory, on the state store's file system if that is local."""
        return create_temporary_directory(
            None if self.spec.dry_run else self.state / StateDirectory.STAGING / self.state_key
        )

    def stage_file(
        self, path: Path, name: str, directory: Path, spec: IngestSpec, first_seen_at: datetime
    ) -> StagedReport:
        """Read and validate the file at `path` with `spec`, and write its rows to `directory`."""
        report = TypedReport(path, name, spec, self.target.columns, first_seen_at)
        reader = report.reader
        with progress.track_step(
            f"Reading {name}", lambda: reader.position, reader.size, is_primary=True
        ):
            return stage_report(report, directory, spec.max_rejected)

    def stage_archived(
        self, loaded: LoadedDelivery, directory: Path, spec: IngestSpec
    ) -> StagedReport:
        """Stage a loaded delivery again from its verified archived file.

        Raise `StandpipeError` if `spec` gives it another period than it was loaded for, or another
        grain although it is partly replaced.
        """
        old_entry = loaded.entry
        path = self.archive.fetch_archived(old_entry, directory)
        max_rejected = max(spec.max_rejected, old_entry.rows_rejected)
        tolerant_spec = spec.model_copy(update={"max_rejected": max_rejected})
        staged = self.stage_file(
            path, old_entry.name, directory, tolerant_spec, old_entry.first_seen_at
        )
        # Format 1 has no file hash, but its delivery id is a hash of the unpacked content.
        digest = staged.report.reader.format_1_digest
        if not old_entry.file_hash and old_entry.delivery_id != build_delivery_id(
            old_entry.source, digest, staged
        ):
            raise self.archive.build_corruption_error(old_entry)
        has_grain_conflict = old_entry.grain != staged.report.grain and not loaded.is_intact
        if old_entry.period and (staged.period != old_entry.period or has_grain_conflict):
            raise StandpipeError(
                f"{old_entry.name} was loaded for {old_entry.period}, but now reads as "
                f"{staged.period}. Use the date settings that loaded it."
            )
        return staged

    def commit_delivery(
        self, entry: LedgerEntry, staged: StagedReport, plan: CommitPlan, outcome: DeliveryOutcome
    ) -> None:
        """Store a delivery's rejects, commit its plan, and copy its counts to `outcome`."""
        if entry.rows_rejected and not self.spec.dry_run:
            rejects_location = self.rejects_directory / f"{entry.delivery_id}.csv"
            rejects_location.upload_file(staged.rejects.path)
            outcome.rejects = str(rejects_location)
            outcome.add_note(
                f"{format_count(entry.rows_rejected, 'rejected row')}: see {rejects_location}"
            )
        outcome.new_columns = self.target.commit(entry, plan, self.spec.get_fingerprint())
        outcome.outcome = "superseded" if staged.row_count and not entry.rows_loaded else "loaded"
        outcome.delivery_id = entry.delivery_id
        outcome.loaded, outcome.superseded = entry.rows_loaded, entry.rows_superseded
        outcome.rejected = entry.rows_rejected
        outcome.rows_removed += entry.rows_removed or 0
        outcome.relabelled = {
            field.column.name: (field.previous_header, field.header)
            for field in staged.report.fields
            if field.previous_header
        }
        if not (self.target.columns or outcome.read):
            outcome.add_note(
                "The file has no rows. The first delivery that has rows creates the table."
            )
        if outcome.new_columns:
            log.info("%s adds new columns: %s.", outcome.name, ", ".join(outcome.new_columns))


def populate_outcome(outcome: DeliveryOutcome, entry: LedgerEntry, staged: StagedReport) -> None:
    """Copy a staged delivery's id, period, size and read counts to `outcome`."""
    reader = staged.report.reader
    outcome.source, outcome.delivery_id = entry.source, entry.delivery_id
    outcome.period = str(entry.period) if entry.period else None
    outcome.read, outcome.bytes = staged.read_count, reader.size
    outcome.skipped_rows = dict(reader.skipped_rows)
    outcome.skipped_members = [
        SkippedFile(name=name, reason=reason) for name, reason in reader.skipped_members
    ]


def get_state_key(spec: IngestSpec, warehouse: Warehouse) -> str:
    """Return the table's path prefix in the state store."""
    return f"ingest/{warehouse.name}/{spec.table}"


@contextmanager
def open_context(spec: IngestSpec, connections: Connections) -> Iterator[IngestContext]:
    """Acquire the table's lease, and read its ledger and its pending records."""
    source = connections.resolve_url(spec.source) if spec.source and not spec.reload else None
    state = connections.open_state(spec)
    warehouse = connections.open_warehouse(spec, read_only=spec.dry_run)
    state_key, table = get_state_key(spec, warehouse), spec.table_name
    # Acquire the lease before the warehouse opens, or two runs could deadlock.
    with acquire_lease(state, state_key, spec.dry_run) as held_lease, closing(warehouse):
        ledger = Ledger(warehouse, table, partial(_get_last_row_settings, state, state_key))
        if not spec.dry_run:
            ledger.migrate()
        staging_location = state / StateDirectory.STAGING / state_key
        target = TargetTable(
            warehouse, table, ledger, None if spec.dry_run else held_lease, staging_location
        )
        with nullcontext() if spec.dry_run else target.clean_up_staging():
            pending = PendingStore(state, state_key, spec.dry_run)
            archive = DeliveryArchive(state, spec.dry_run)
            yield IngestContext(
                spec, source, state, state_key, warehouse.url, target, pending, archive
            )


def _get_last_row_settings(state: Location, state_key: str) -> dict[str, Any]:
    settings = journal.find_settings(state, state_key) or {}
    return {name: value for name, value in settings.items() if name in ROW_SETTINGS}
