"""Select and validate a target's rows, and plan its requests. No row is sent here."""

from dataclasses import dataclass
from datetime import UTC, datetime

from standpipe.clients.sfmc.api import ApiClient
from standpipe.clients.sfmc.data_extensions import DataExtension
from standpipe.errors import BadFileError
from standpipe.fanout.audience import guards
from standpipe.fanout.audience.append_log import AppendLog
from standpipe.fanout.audience.appends import AppendOperation
from standpipe.fanout.audience.legacy_appends import recover_legacy_appends
from standpipe.fanout.audience.members import MirrorMembers
from standpipe.fanout.audience.remote_members import RemoteMembers
from standpipe.fanout.audience.snapshots import SnapshotDiff
from standpipe.fanout.fingerprints import fingerprint_requests
from standpipe.fanout.rows import mapping
from standpipe.fanout.rows.content_hashes import RowContent
from standpipe.fanout.rows.target_rows import TargetRows
from standpipe.fanout.sending.checkpoints import Checkpoint, CheckpointHeader
from standpipe.fanout.sending.resumption import (
    wait_for_requests,
)
from standpipe.fanout.sending.routes import RouteSelector
from standpipe.fanout.sending.sender import RequestSender
from standpipe.fanout.target_sync.context import SyncContext
from standpipe.fanout.target_sync.reporting import OutcomeReporter
from standpipe.runtime.formatting import format_count
from standpipe.state.layout import StateDirectory
from standpipe.state.leases import Lease
from standpipe.state.records import compute_fingerprint
from standpipe.storage.base import Location


@dataclass(frozen=True)
class PreparedMirror:
    """A mirror's members, and the sender of the keys that have left its source."""

    members: MirrorMembers
    departure_sender: RequestSender


@dataclass(frozen=True)
class PreparedSync:
    """Everything to send to a target, validated and packed into requests."""

    checkpoint_header: CheckpointHeader
    selection: TargetRows
    row_sender: RequestSender
    snapshot_diff: SnapshotDiff | None
    mirror: PreparedMirror | None
    append: AppendOperation | None


@dataclass(frozen=True)
class SyncPreparer:
    """Compares the source with the target's state, under the target's `lease`."""

    context: SyncContext
    reporter: OutcomeReporter
    api: ApiClient
    extension: DataExtension
    routes: RouteSelector
    lease: Lease

    def prepare_sync(self, snapshot_directory: Location) -> PreparedSync:
        """Select the rows to send, apply the mode's guards, and plan the requests."""
        spec, outcome, planner = self.context.spec, self.reporter.outcome, self.context.planner
        extension, routes = self.extension, self.routes
        selection = planner.select_rows(
            mapping.map_columns(planner.source, extension, spec), self.context.target.unit
        )
        if spec.inbox:
            guards.check_mirror_ownership(self.context.get_target_state(), selection, spec)
        if spec.mode in {"mirror", "overwrite"}:
            guards.require_complete_audience(selection, spec)
        members = self._load_members(selection) if spec.member_field else None
        snapshot_diff = None
        if spec.changes_only:
            secret = self.api.session.credentials.client_secret
            snapshot_diff = SnapshotDiff(snapshot_directory, selection, extension, secret, spec)
            if members and members.mismatched_rows:
                snapshot_diff.invalidate_rows(members.mismatched_rows)
            outcome.unchanged = len(snapshot_diff.unchanged_rows)
            outcome.why_all = snapshot_diff.full_send_reason
        selected_rows = snapshot_diff.changed_rows if snapshot_diff else selection.row_set
        append = None
        if spec.mode == "append":
            append = self._prepare_append(selection)
            selected_rows = append.new_rows
        row_sender = routes.create_sender(spec.route, planner, selection, selected_rows)
        self.reporter.record_plan(selection, row_sender)
        if spec.mode == "overwrite":
            self._check_overwrite_limits(selection, row_sender)
            outcome.rows_removed = extension.row_count
        mirror = None
        if members:
            members.exclude_rejected_rows(row_sender.plan.rejected)
            mirror = PreparedMirror(members, members.create_departure_sender(routes))
        row_sets = [
            (row_sender.plan.qualify_digest(selected_rows.digest), row_sender.transport.route)
        ]
        if mirror:
            row_sets.append(
                (mirror.members.departures.digest, mirror.departure_sender.transport.route)
            )
        header = self._build_checkpoint_header(selection, row_sets)
        return PreparedSync(header, selection, row_sender, snapshot_diff, mirror, append)

    def _prepare_append(self, selection: TargetRows) -> AppendOperation:
        """Recover unfinished appends, and compare the source with the append log."""
        spec, outcome, target_state = (
            self.context.spec,
            self.reporter.outcome,
            self.context.get_target_state(),
        )
        log = AppendLog(
            target_state.get_directory(StateDirectory.APPENDED), self.lease, spec.dry_run
        )
        content = RowContent(selection, target_state.target_id.extension_id, spec.rename)
        append = AppendOperation(log, content, spec)

        def plan_all_rows() -> tuple[RequestSender, CheckpointHeader]:
            sender = self.routes.create_sender(
                spec.route, self.context.planner, selection, selection.row_set
            )
            row_sets = [
                (sender.plan.qualify_digest(selection.row_set.digest), sender.transport.route)
            ]
            return sender, self._build_checkpoint_header(selection, row_sets)

        recover_legacy_appends(target_state.find_legacy_checkpoints(), append, plan_all_rows, spec)
        for checkpoint in Checkpoint.list_all(
            target_state.get_directory(StateDirectory.CHECKPOINTS)
        ):
            if checkpoint.header and not checkpoint.header.is_repeatable:
                append.recover_checkpoint(checkpoint, self.routes.transports["async"])
        append.compare_with_log()
        self.reporter.continued_source_ids = tuple(
            entry.source_id for entry in append.continued_entries
        )
        outcome.delivered, outcome.unchanged = append.recovered_count, append.unchanged_count
        outcome.first_sent_at = append.first_sent_at
        return append

    def _check_overwrite_limits(self, selection: TargetRows, row_sender: RequestSender) -> None:
        """Raise if the overwrite would exceed `max_rejected` or `max_shrink`."""
        try:
            # Under `split_by`, a malformed row or a row without a unit may belong to any target.
            unassigned_count = (
                selection.source.malformed_count
                + len(selection.withheld)
                + self.context.planner.unmatched_count
            )
            guards.check_max_rejected(
                len(row_sender.plan.rejected) + unassigned_count, self.context.spec
            )
        except BadFileError:
            if not self.context.spec.dry_run:
                self.reporter.write_rejects(selection.withheld, row_sender.plan.rejected)
            raise
        if selection.row_set:
            removed_count = (self.extension.row_count or 0) - row_sender.plan.row_count
            guards.check_max_shrink(self.extension.row_count, removed_count, self.context.spec)

    def _load_members(self, selection: TargetRows) -> MirrorMembers:
        """Compare the source with the mirror's members, and enforce `max_shrink`."""
        spec, target_state = self.context.spec, self.context.get_target_state()

        def wait_for_earlier_requests() -> None:
            if spec.dry_run:
                return
            for checkpoint in target_state.find_checkpoints():
                wait_for_requests(checkpoint, self.routes, spec, delete_files=False)

        remote_members = RemoteMembers(
            self.context.group.primary.get_api(), self.extension, spec, wait_for_earlier_requests
        )
        location = target_state.locate_members(spec.member_field or "")
        members = MirrorMembers(location, remote_members, selection, self.extension, spec)
        if selection.row_set:
            guards.check_max_shrink(members.member_count, members.removed_count, spec)
        self.reporter.outcome.rows_removed = members.removed_count
        if members.unlisted_count:
            self.reporter.add_note(
                f"Marketing Cloud has {format_count(members.unlisted_count, 'member')} that "
                "the state store did not list. Any that the source lacks leave the audience."
            )
        if members.malformed_count:
            self.reporter.add_note(
                f"{format_count(members.malformed_count, 'member')} stayed in the audience, "
                "because a row that does not fit the header may have the key."
            )
        return members

    def _build_checkpoint_header(
        self, selection: TargetRows, row_sets: list[tuple[str, str]]
    ) -> CheckpointHeader:
        source, spec = self.context.planner.source, self.context.spec
        return CheckpointHeader(
            origins=[compute_fingerprint(source.origin)],
            rows=compute_fingerprint(source.digest),
            extension=self.extension.id,
            version=fingerprint_requests(
                spec, self.extension.fields, selection.field_mappings, row_sets
            ),
            is_repeatable=spec.is_idempotent,
            started=datetime.now(UTC),
        )
