"""Retract a delivery, leaving the table as if the delivery had never been loaded."""

from contextlib import ExitStack
from pathlib import Path

from standpipe.ingest.context import IngestContext
from standpipe.ingest.loading.history import LedgerHistory, LoadedDelivery
from standpipe.ingest.loading.periods import Period, format_periods, intersect_periods
from standpipe.ingest.loading.plan import CommitPlan, RowDeletion, RowInsertion
from standpipe.ingest.recovery.replay import find_restorable_periods, is_active
from standpipe.ingest.result import DeliveryOutcome
from standpipe.runtime.formatting import format_count


def retract_delivery(context: IngestContext, retracted: LoadedDelivery) -> list[DeliveryOutcome]:
    """In one transaction, delete a delivery's rows and restore those that it superseded."""
    old_entry, history = retracted.entry, context.history
    restored = _find_restorations(history, retracted)
    deletions = [RowDeletion(old_entry, retracted.periods)] if retracted.has_rows else []
    outcome = DeliveryOutcome(
        name=old_entry.name,
        file=old_entry.file,
        outcome="retracted",
        delivery_id=old_entry.delivery_id,
        period=format_periods(retracted.periods) or None,
        rows_removed=context.target.count_delivery_rows(old_entry) if deletions else 0,
    )
    if old_entry.foreign_rows_deleted:
        rows_text = format_count(old_entry.foreign_rows_deleted, "row")
        outcome.note = (
            f"The delivery replaced {rows_text} that Standpipe did not load and cannot restore."
        )
    with ExitStack() as temp_directories:
        insertions = [
            _stage_restoration(
                context,
                history.loaded_deliveries[delivery_id],
                periods,
                temp_directories.enter_context(context.open_temp_directory()),
            )
            for delivery_id, periods in restored.items()
            if intersect_periods(periods, history.loaded_deliveries[delivery_id].entry.coverage)
            or not periods
        ]
        entry = old_entry.copy_as(
            "retracted",
            kept=retracted.claimed_periods,
            restored=restored,
            rows_removed=outcome.rows_removed,
        )
        context.target.commit(
            entry, CommitPlan(deletions, insertions), context.spec.get_fingerprint()
        )
    return [outcome, *map(_describe_restoration, insertions)]


def _find_restorations(
    history: LedgerHistory, retracted: LoadedDelivery
) -> dict[str, list[Period]]:
    """Return the periods to restore, by delivery id. An undated delivery is restored in full."""
    old_entry = retracted.entry
    replaced_ids = {
        delivery_id
        for entry in history.entries
        if entry.delivery_id == old_entry.delivery_id
        for delivery_id in (*entry.replaced, *entry.replaced_whole)
    }

    def is_included(loaded: LoadedDelivery) -> bool:
        is_related = (
            loaded.entry.source == old_entry.source or loaded.entry.delivery_id in replaced_ids
        )
        return is_related and loaded is not retracted

    restored = {}
    for delivery_id, loaded in history.loaded_deliveries.items():
        if not is_included(loaded):
            continue
        is_reactivated = bool(loaded.replaced_by) and is_active(history, loaded, is_included)
        bounds = loaded.entry.claim if is_reactivated else retracted.claimed_periods
        periods = find_restorable_periods(history, loaded, bounds, is_included)
        if periods or (is_reactivated and not loaded.entry.period):
            restored[delivery_id] = periods
    return restored


def _stage_restoration(
    context: IngestContext, loaded: LoadedDelivery, periods: list[Period], directory: Path
) -> RowInsertion:
    spec = context.spec.inherit_row_settings(loaded.entry.settings)
    staged = context.stage_archived(loaded, directory, spec)
    return RowInsertion(loaded.entry, staged, periods)


def _describe_restoration(insertion: RowInsertion) -> DeliveryOutcome:
    entry, staged, periods = insertion
    row_count = staged.count_rows(periods).total() if entry.period else staged.row_count
    return DeliveryOutcome(
        name=entry.name,
        file=entry.file,
        outcome="restored",
        delivery_id=entry.delivery_id,
        period=format_periods(intersect_periods(periods, entry.coverage)) or None,
        read=row_count,
        loaded=row_count,
    )
