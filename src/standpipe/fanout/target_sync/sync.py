"""The sync of one target: find it, acquire its lease, prepare the requests, and send them."""

from contextlib import ExitStack

from standpipe.clients.sfmc import data_extensions
from standpipe.clients.sfmc.api import ApiClient
from standpipe.clients.sfmc.data_extensions import DataExtension
from standpipe.errors import StandpipeError, UnknownTargetError
from standpipe.fanout.audience import guards, snapshots
from standpipe.fanout.default_state import bind_default_state
from standpipe.fanout.outbox import OutputFileWriter
from standpipe.fanout.result import TargetOutcome
from standpipe.fanout.rows import mapping
from standpipe.fanout.sending.checkpoints import Checkpoint
from standpipe.fanout.sending.routes import RouteSelector
from standpipe.fanout.sending.sender import StillQueuedError
from standpipe.fanout.target_sync.context import SyncContext
from standpipe.fanout.target_sync.preparation import SyncPreparer
from standpipe.fanout.target_sync.reporting import OutcomeReporter
from standpipe.fanout.target_sync.transmission import SyncTransmitter
from standpipe.runtime import progress
from standpipe.runtime.connections import Connections
from standpipe.state import leases
from standpipe.storage.base import Location

_CREATE_CALL_COUNT = 4


class TargetSync:
    """Sends one source to one data extension and records the counts in `outcome`."""

    def __init__(
        self, context: SyncContext, output_writer: OutputFileWriter, outcome: TargetOutcome
    ) -> None:
        self.context = context
        self.reporter = OutcomeReporter(
            context.spec, context.planner.source, output_writer, outcome
        )
        self._transmitter = SyncTransmitter(context, self.reporter)

    @property
    def checkpoint(self) -> Checkpoint | None:
        """The run's checkpoint. The caller deletes it once a rerun has nothing left to resume."""
        return self._transmitter.checkpoint

    def run(self, connections: Connections, stack: ExitStack) -> None:
        """Send the rows, or only estimate the counts in a dry run.

        The target's lease is pushed onto `stack`, so that the caller still holds it while it writes
        its records.
        """
        reporter = self.reporter
        try:
            self._run_steps(connections, stack)
        except StillQueuedError:  # the request of an earlier run may hold any of the rows
            reporter.unsent_count = reporter.unsent_count or 0
            raise
        finally:
            lookups = self.context.group.lookups
            reporter.record_final_counts(sum(lookup.take_call_count() for lookup in lookups))

    def clean_up(self, is_run_successful: bool) -> None:
        """Delete the state that only a retry needs. Call it if no target of the run failed."""
        self._transmitter.clean_up(is_run_successful)

    def _run_steps(self, connections: Connections, stack: ExitStack) -> None:
        context, reporter = self.context, self.reporter
        spec, lookup = context.spec, context.group.primary
        api = lookup.get_api()
        self._check_aliases()
        extension = self._get_or_create_extension(api)
        target_state = context.get_target_state()
        if lookup.target_id:
            bind_default_state(spec, context.state, {target_state.target_id: context.target})
        state_key = target_state.target_id.state_key
        lease = stack.enter_context(leases.acquire_lease(context.state, state_key, spec.dry_run))
        snapshot_directory = snapshots.locate_snapshot(target_state, spec.dry_run)
        if self._needs_current_row_count(extension, snapshot_directory):
            extension = lookup.refresh()
        routes = RouteSelector(api, extension, spec, connections)
        preparer = SyncPreparer(context, reporter, api, extension, routes, lease)
        with progress.track_step(f"Checking rows for {context.target}"):
            prepared = preparer.prepare_sync(snapshot_directory)
        if spec.dry_run:
            departure_sender = prepared.mirror.departure_sender if prepared.mirror else None
            reporter.record_estimate(prepared.row_sender, departure_sender)
            return
        self._transmitter.send_rows(prepared, routes, lease)
        if spec.mode == "overwrite" and prepared.row_sender.rejected:
            expected_count = max(extension.row_count or 0, prepared.row_sender.plan.row_count)
            reporter.outcome.problem = guards.describe_excess_shrink(
                expected_count, reporter.outcome.delivered, spec
            )

    def _check_aliases(self) -> None:
        """Note that several targets are one shared data extension, or raise under `split_by`."""
        if not self.context.group.aliases:
            return
        names = self.context.group.format_names()
        if self.context.spec.split_by:
            raise StandpipeError(
                f"{names} are one shared data extension, so `split_by` cannot keep their rows "
                "apart. Nothing was sent to it. Name it once in `to`, in a run without `split_by`."
            )
        self.reporter.add_note(f"{names} are one shared data extension, which gets the rows once.")

    def _needs_current_row_count(
        self, extension: DataExtension, snapshot_directory: Location
    ) -> bool:
        """Return whether the row count must be read again now that the lease is held."""
        if self.reporter.outcome.created:
            return False
        if self.context.spec.changes_only:
            return (extension.row_count or 0) < snapshots.get_row_count(snapshot_directory)
        return self.context.spec.mode == "overwrite"

    def _get_or_create_extension(self, api: ApiClient) -> DataExtension:
        key, spec, lookup = self.context.target.key, self.context.spec, self.context.group.primary
        if lookup.extension:
            return lookup.extension
        if not spec.create:
            raise UnknownTargetError(
                f"{self.context.target.unit} has no data extension with the external key {key}. "
                "Check the key, which can differ from the name, or set `create`."
            )
        fields = mapping.build_new_fields(self.context.planner.source, spec)
        self.reporter.outcome.created = True
        if spec.dry_run:
            self.reporter.outcome.api_calls += _CREATE_CALL_COUNT
            return DataExtension(key, "", fields)
        lookup.extension = data_extensions.create_extension(api, key, fields, spec.folder_id)
        return lookup.extension
