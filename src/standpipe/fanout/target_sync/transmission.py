"""Send a target's prepared requests, and record their results in the state store."""

from collections.abc import Collection
from contextlib import AbstractContextManager
from dataclasses import dataclass

from standpipe.errors import StandpipeError
from standpipe.fanout.audience import snapshots
from standpipe.fanout.audience.append_log import AppendLog
from standpipe.fanout.inbox import file_order
from standpipe.fanout.sending.checkpoints import Checkpoint
from standpipe.fanout.sending.resumption import (
    delete_finished_checkpoints,
    resume_or_create_checkpoint,
)
from standpipe.fanout.sending.routes import RouteSelector
from standpipe.fanout.sending.sender import RequestSender
from standpipe.fanout.sending.unsent_rows import count_unsent_rows
from standpipe.fanout.sending.untracked_requests import (
    OVERWRITE_RISK,
    UntrackedRequests,
    fingerprint_content,
)
from standpipe.fanout.target_sync.context import SyncContext
from standpipe.fanout.target_sync.preparation import PreparedMirror, PreparedSync
from standpipe.fanout.target_sync.reporting import OutcomeReporter
from standpipe.runtime import progress
from standpipe.state import leases
from standpipe.state.layout import StateDirectory
from standpipe.state.leases import Lease


@dataclass
class SyncTransmitter:
    """Sends a `PreparedSync`, and keeps the state that a retry needs until `clean_up`."""

    context: SyncContext
    reporter: OutcomeReporter
    checkpoint: Checkpoint | None = None
    _afresh_content_hashes: Collection[str] = ()

    def send_rows(self, prepared: PreparedSync, routes: RouteSelector, lease: Lease) -> None:
        """Resume or begin a checkpoint, send the departures and rows, and update the state."""
        outcome, row_sender, append = self.reporter.outcome, prepared.row_sender, prepared.append
        target_state = self.context.get_target_state()
        directory = target_state.get_directory(StateDirectory.CHECKPOINTS)
        checkpoints = target_state.find_checkpoints()
        if prepared.mirror and prepared.mirror.members.has_drifted:
            checkpoints = delete_finished_checkpoints(checkpoints)
        content_fingerprint = fingerprint_content(
            prepared.checkpoint_header.rows, prepared.selection, self.context.spec
        )
        untracked_requests = UntrackedRequests(
            target_state.locate_untracked_requests(), content_fingerprint, self.context.spec
        )
        checkpoint = resume_or_create_checkpoint(
            checkpoints,
            directory,
            prepared.checkpoint_header,
            routes,
            untracked_requests,
            self.context.spec,
        )
        may_be_overwritten = not append and untracked_requests.can_overwrite_rows()
        if (
            may_be_overwritten and self.context.spec.inbox
        ):  # once deleted, the file cannot be sent again
            if not checkpoint.has_started:
                checkpoint.delete()
            untracked_requests.mark_reported()
            raise StandpipeError(
                f"{untracked_requests.describe_risk()} The file stays in the inbox."
            )
        self.checkpoint, self.reporter.unsent_count = (
            checkpoint,
            count_unsent_rows(row_sender, checkpoint),
        )
        if checkpoint.has_started or (append and append.recovered_count):
            self.reporter.add_note(
                "This run resumed another run, whose rows count as delivered. Any file of rejects "
                "or unknown rows from that run is out of date: use only this run's files."
            )
        self.context.group.primary.get_api().on_untracked_request = (
            untracked_requests.add_own_request
        )
        self._record_pending_changes(prepared, checkpoint, lease)
        if prepared.mirror:
            # Departures go first, so that a failure in other rows keeps nobody in the audience.
            self._send_departures(prepared.mirror, checkpoint, lease, may_be_overwritten)
        try:
            with self._track_progress("Sending", row_sender, is_primary=True):
                row_sender.send(checkpoint, lease)
            self.reporter.unsent_count = 0  # a row that no request could carry is rejected
        except BaseException:
            self.reporter.unsent_count = count_unsent_rows(row_sender, checkpoint)
            raise
        finally:
            if may_be_overwritten:
                row_sender.mark_all_unknown(OVERWRITE_RISK, self.context.planner.source.row_count)
            outcome.delivered += row_sender.delivered_count
            outcome.rejected += len(row_sender.rejected)
        self.reporter.write_rejects(
            prepared.selection.withheld, row_sender.plan.rejected, row_sender.rejected
        )
        unknown_rows = [row_sender.unknown, *([append.unknown_rows] if append else [])]
        self.reporter.write_unknown_rows(unknown_rows)
        if append:
            append.record_results(checkpoint, row_sender)
            checkpoint.delete()  # a rerun now finds the missing rows from the append log
            self.checkpoint = None
            self._afresh_content_hashes = append.get_open_afresh_hashes()
            return
        if may_be_overwritten:  # its rows stay unconfirmed, and so are sent again next time
            untracked_requests.mark_reported()
            self.reporter.add_note(untracked_requests.describe_risk())
        else:
            self._record_confirmed_rows(prepared, lease)
        senders = [row_sender, *([prepared.mirror.departure_sender] if prepared.mirror else [])]
        if any(sender.has_abandoned_requests for sender in senders):
            untracked_requests.add_own_request()
        if may_be_overwritten:
            checkpoint.delete()  # otherwise a rerun would treat its requests as done
            self.checkpoint = None
        elif prepared.snapshot_diff:
            checkpoint.delete()  # a rerun now finds the missing rows from the snapshot
        else:
            checkpoint.write_marker("all", "done")

    def _record_pending_changes(
        self, prepared: PreparedSync, checkpoint: Checkpoint, lease: Lease
    ) -> None:
        """Update the state before the first request, so that it is valid if the run is killed."""
        target_state = self.context.get_target_state()
        lease.check()
        if prepared.snapshot_diff:
            prepared.snapshot_diff.remove_stale_hashes()
        else:
            snapshots.invalidate_snapshot(target_state.get_directory(StateDirectory.SNAPSHOTS))
        if prepared.append:
            prepared.append.save_pending(checkpoint, prepared.row_sender)
        if prepared.mirror:
            if not self.context.spec.inbox:  # so that an older inbox file is held
                file_order.record_sent_time(
                    self.context.state, target_state.target_id, prepared.checkpoint_header.started
                )
            prepared.mirror.members.add_new_members()
            target_state.locate_legacy_members(self.context.spec.member_field or "").delete()

    def _send_departures(
        self,
        mirror: PreparedMirror,
        checkpoint: Checkpoint,
        lease: Lease,
        may_be_overwritten: bool,
    ) -> None:
        outcome, sender, source = (
            self.reporter.outcome,
            mirror.departure_sender,
            mirror.members.departures,
        )
        try:
            with self._track_progress("Sending departures", sender):
                sender.send(checkpoint, lease, "left-")
        finally:
            if may_be_overwritten:
                sender.mark_all_unknown(OVERWRITE_RISK, source.row_count)
            outcome.departed = sender.delivered_count
            outcome.not_departed = source.row_count - sender.delivered_count
        self.reporter.write_failed_departures(source, sender)

    def _record_confirmed_rows(self, prepared: PreparedSync, lease: Lease) -> None:
        """Update the snapshot and the member list with the results of the requests."""
        row_sender = prepared.row_sender
        lease.check()
        if prepared.snapshot_diff:
            prepared.snapshot_diff.add_confirmed_rows(
                row_sender.plan.rejected, row_sender.rejected, row_sender.unknown
            )
        if prepared.mirror:
            prepared.mirror.members.record_results(prepared.mirror.departure_sender, row_sender)

    def _track_progress(
        self, action: str, sender: RequestSender, is_primary: bool = False
    ) -> AbstractContextManager[None]:
        name = f"{action} to {self.context.target}"
        return progress.track_step(
            name, lambda: sender.delivered_count, sender.plan.row_count, "row", is_primary
        )

    def clean_up(self, is_run_successful: bool) -> None:
        """Delete the state that only a retry needs. Call it if no target of the run failed."""
        if self.checkpoint:
            self.checkpoint.delete()
        if self._afresh_content_hashes and is_run_successful:
            target_state = self.context.get_target_state()
            with leases.acquire_lease(
                self.context.state, target_state.target_id.state_key
            ) as lease:
                log = AppendLog(
                    target_state.get_directory(StateDirectory.APPENDED), lease, dry_run=False
                )
                log.clear_afresh_hashes(self._afresh_content_hashes)
