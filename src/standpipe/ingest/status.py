"""The status of an ingest: its latest deliveries, held and failed files, and missing days."""

from collections import defaultdict
from contextlib import closing

from standpipe.errors import StandpipeError
from standpipe.ingest.context import get_state_key
from standpipe.ingest.freshness import get_freshness_alerts
from standpipe.ingest.ledger_entry import LedgerEntry
from standpipe.ingest.loading.history import LedgerHistory
from standpipe.ingest.loading.ledger import Ledger
from standpipe.ingest.loading.pending import PendingDelivery, PendingStore
from standpipe.ingest.loading.periods import Period
from standpipe.ingest.loading.target_table import TargetTable
from standpipe.ingest.spec import IngestSpec
from standpipe.runtime import durations
from standpipe.runtime.connections import Connections
from standpipe.runtime.pipeline_status import (
    ID_LENGTH,
    BlockedFile,
    PipelineStatus,
    find_date_gaps,
    format_commands,
)


def collect_status(
    spec: IngestSpec, connections: Connections, pipeline_status: PipelineStatus, recent_count: int
) -> None:
    """Populate `pipeline_status` with the table's status and `recent_count` latest deliveries."""
    state = connections.open_state(spec)
    with closing(connections.open_warehouse(spec, read_only=True)) as warehouse:
        ledger, state_key = Ledger(warehouse, spec.table_name), get_state_key(spec, warehouse)
        target = TargetTable(warehouse, spec.table_name, ledger, None, state)
        try:
            target.require_rows()
            pipeline_status.missing = _find_missing_days(target)
        except StandpipeError as error:
            pipeline_status.alerts.append(str(error))
    history = ledger.history
    latest_entries = {
        entry.delivery_id: entry for entry in history.entries if entry.event == "skipped"
    }
    latest_entries |= {
        delivery_id: loaded.entry for delivery_id, loaded in history.loaded_deliveries.items()
    }
    entries = sorted(latest_entries.values(), key=lambda entry: entry.delivered_at, reverse=True)
    pipeline_status.headline = f"Into {spec.table}. Deliveries: {len(entries):,}."
    pipeline_status.recent = [_describe_entry(entry, history) for entry in entries[:recent_count]]
    pending = PendingStore(state, state_key, dry_run=True)
    for delivery in pending.list_all():
        reason = delivery.problem or pending.find_crash_problem(delivery, delivery.spec)
        if reason and not delivery.is_committed(history):
            pipeline_status.stuck.append(_describe_unresolved(delivery, reason))
    if spec.source:
        pipeline_status.alerts += get_freshness_alerts(
            spec, history, connections.resolve_url(spec.source), state, state_key
        )


def _find_missing_days(target: TargetTable) -> dict[str, list[str]]:
    """Return each source's days without rows, between its first and its last."""
    periods: defaultdict[str | None, list[Period]] = defaultdict(list)
    dated_entries: dict[tuple[object, ...], LedgerEntry] = {}
    for loaded in target.history.loaded_deliveries.values():
        entry = loaded.entry
        if not (entry.grain and entry.label_column):
            periods[entry.source] += loaded.periods  # totals have no dates but their range
        elif loaded.has_rows:
            dated_entries[entry.source, entry.label_column, entry.grain] = entry
    entries_by_column = {
        (entry.label_column, entry.grain): entry for entry in dated_entries.values()
    }
    for (column, grain), entry in entries_by_column.items():
        for source, source_periods in target.queries.list_periods(entry).items():
            if (source, column, grain) in dated_entries:
                periods[source] += source_periods
    missing_days = {
        str(source): find_date_gaps(
            (period.start.date(), period.last_day) for period in source_periods
        )
        for source, source_periods in periods.items()
    }
    return {source: days for source, days in sorted(missing_days.items()) if days}


def _describe_entry(entry: LedgerEntry, history: LedgerHistory) -> dict[str, str | int | None]:
    """Return a delivery's row in the status output."""
    loaded = history.loaded_deliveries.get(entry.delivery_id)
    if not loaded or loaded.is_retracted:
        condition = "retracted" if loaded else "skipped"
    elif loaded.is_intact:
        condition = "loaded"
    else:
        condition = "partly replaced" if loaded.periods else "replaced"
    return {
        "id": entry.delivery_id[:ID_LENGTH],
        "file": entry.name,
        "source": entry.source,
        "delivered": durations.format_timestamp(entry.delivered_at),
        "period": str(entry.period) if entry.period else None,
        "rows": entry.rows_loaded + entry.rows_superseded,
        "rejected": entry.rows_rejected,
        "condition": condition,
    }


def _describe_unresolved(delivery: PendingDelivery, reason: str) -> BlockedFile:
    """Return a held or failed file's status, with the commands that resolve it."""
    file_id = delivery.key[:ID_LENGTH]
    release_actions = [
        f"release --on-overlap {on_overlap}" for on_overlap in ("replace", "append", "fill")
    ]
    return BlockedFile(
        id=file_id,
        name=delivery.name,
        condition="held" if delivery.held else "failed",
        why=reason,
        commands=format_commands(
            file_id, *(release_actions if delivery.held else ["retry"]), "skip"
        ),
    )
