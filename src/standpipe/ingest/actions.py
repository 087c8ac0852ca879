"""The `deliveries` actions on one delivery: retry, release, skip and retract."""

from contextlib import closing
from dataclasses import replace

from standpipe.errors import ConfigError, StandpipeError
from standpipe.ingest.context import IngestContext, get_state_key, open_context
from standpipe.ingest.loading.history import LedgerHistory
from standpipe.ingest.loading.ledger import Ledger
from standpipe.ingest.loading.loader import DeliveryLoader
from standpipe.ingest.loading.pending import PendingDelivery, PendingStore
from standpipe.ingest.recovery.retraction import retract_delivery
from standpipe.ingest.result import DeliveryOutcome, IngestResult
from standpipe.ingest.spec import IngestSpec
from standpipe.runtime.connections import Connections
from standpipe.runtime.pipeline_status import ID_LENGTH, DeliveryAction, format_commands
from standpipe.storage.file_glob import may_match_url


def find_item_ids(spec: IngestSpec, connections: Connections, prefix: str) -> dict[str, bool]:
    """Return the ids that start with `prefix`, and whether each file is from `spec.source`."""
    with closing(connections.open_warehouse(spec, read_only=True)) as warehouse:
        entries = Ledger(warehouse, spec.table_name).history.entries
    pending = PendingStore(
        connections.open_state(spec), get_state_key(spec, warehouse), dry_run=True
    )
    urls_by_id = {entry.delivery_id: entry.file for entry in entries}
    urls_by_id |= {delivery.key: delivery.file for delivery in pending.list_all()}
    source = connections.resolve_url(spec.source) if spec.source else None
    return {
        file_id: bool(source and may_match_url(source, url))
        for file_id, url in urls_by_id.items()
        if file_id.startswith(prefix)
    }


def apply_action(
    spec: IngestSpec, connections: Connections, action: DeliveryAction, file_id: str
) -> IngestResult:
    """Apply `action` to one delivery. A release uses `spec.on_overlap`."""
    spec = spec.model_copy(update={"retry": True})
    if "://" not in spec.warehouse and not connections.resolve_url(spec.warehouse).stat():
        raise ConfigError(
            f"The warehouse {spec.warehouse} does not exist, so nothing changed. Run this command "
            "in the directory in which the ingest ran."
        )
    with open_context(spec, connections) as context:
        context.target.require_rows()
        loaded = context.history.loaded_deliveries.get(file_id)
        pending = {delivery.key: delivery for delivery in context.pending.list_all()}.get(file_id)
        if action == "retract":
            if not loaded or loaded.is_retracted:
                raise ConfigError(f"{file_id} is not loaded, so there is nothing to retract.")
            outcomes = retract_delivery(context, loaded)
        elif loaded and not loaded.is_retracted:
            raise ConfigError(
                f"{file_id} is loaded. The only action for a loaded delivery is `retract`."
            )
        elif action == "skip":
            if not pending:
                raise ConfigError(f"{file_id} is already skipped or retracted.")
            outcomes = [DeliveryLoader(context).skip_delivery(pending)]
        else:
            delivery = pending or _find_excluded_delivery(context.history, file_id)
            if action == "release" and spec.on_overlap == "hold":
                raise ConfigError(
                    "A release needs an overlap policy. Set `on_overlap` to fill, replace or "
                    "append."
                )
            context = replace(context, spec=spec.inherit_row_settings(delivery.settings))
            loader = DeliveryLoader(
                context, is_released=action == "release", allows_retracted=not pending
            )
            outcomes = [_load_from_archive(context, loader, delivery, file_id)]
    return IngestResult(table=spec.table, dry_run=spec.dry_run, deliveries=outcomes)


def _load_from_archive(
    context: IngestContext, loader: DeliveryLoader, delivery: PendingDelivery, file_id: str
) -> DeliveryOutcome:
    if not context.archive.get_location(delivery).stat():
        raise StandpipeError(
            f"{delivery.name} is not in the archive. Pass the file's path to `standpipe run`."
        )
    outcome = loader.load_delivery(delivery, delivery.name)
    if outcome.outcome == "held" and not loader.is_released:
        (outcome.note,) = format_commands(
            file_id[:ID_LENGTH], "release --on-overlap replace|append|fill"
        )
    return outcome


def _find_excluded_delivery(history: LedgerHistory, file_id: str) -> PendingDelivery:
    """Return a skipped or retracted file as a pending delivery, or raise `ConfigError`."""
    for entry in reversed(history.entries):
        if entry.delivery_id == file_id and entry.event in {"skipped", "retracted"}:
            return PendingDelivery.from_entry(entry)
    raise ConfigError(f"{file_id} was resolved by another run or command. Run `standpipe status`.")
