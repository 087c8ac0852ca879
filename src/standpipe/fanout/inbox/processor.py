"""Processing of an inbox, where a file's path names its target: UNIT/KEY/anything.csv."""

from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Literal

from standpipe.errors import BadFileError, ChangedError, UnsafeSourceError
from standpipe.fanout import expiry, last_sends
from standpipe.fanout.audience.append_comparison import AppendOverlapError
from standpipe.fanout.fingerprints import fingerprint_inbox_attempt
from standpipe.fanout.inbox import file_order
from standpipe.fanout.inbox.diagnosis import SourceDiagnosis
from standpipe.fanout.inbox.misplaced_files import NO_TARGET, report_misplaced_file
from standpipe.fanout.inbox.quarantine import QuarantinedFile
from standpipe.fanout.inbox.receipts import format_receipt
from standpipe.fanout.inbox.released_files import get_release_marker
from standpipe.fanout.inbox.retained_files import remove_sent_file, restore_grown_files
from standpipe.fanout.inbox.settings import SETTINGS_FILE_NAME, load_directory_spec, validate_inbox
from standpipe.fanout.lookups import TargetGroup, TargetLookup, add_expected_field_names
from standpipe.fanout.open_sources import wait_for_writer
from standpipe.fanout.outbox import OutputFileWriter
from standpipe.fanout.result import FanoutResult, TargetOutcome
from standpipe.fanout.rows.spooled_rows import SpooledRows
from standpipe.fanout.sending.plans import SendPlanner
from standpipe.fanout.spec import FanoutSpec
from standpipe.fanout.target_state import TargetState
from standpipe.fanout.target_sync.context import SyncContext
from standpipe.fanout.target_sync.sync import TargetSync
from standpipe.fanout.targets import FanoutTarget
from standpipe.fanout.units import MAX_PARALLEL_TARGETS, UnitRegistry
from standpipe.fanout.unresolved_rows import SendIdentity, is_outdated_file
from standpipe.fanout.workload import DISK_FACTOR
from standpipe.runtime import durations, progress
from standpipe.runtime.downloads import download_file
from standpipe.runtime.executor import Executor, capture_failure, log_and_suppress_errors
from standpipe.runtime.workload import Workload
from standpipe.state.attempts import AttemptRecord
from standpipe.state.layout import StateDirectory
from standpipe.state.leases import Lease, acquire_lease
from standpipe.state.records import compute_fingerprint
from standpipe.state.run_history.recorder import update_run_record
from standpipe.storage.base import File, Location, to_directory_prefix
from standpipe.storage.local import create_temporary_directory, is_file_stable
from standpipe.tabular.side_files import is_side_file

# Each directory may have a large file in progress, so fewer run in parallel than plain targets.
_MAX_PARALLEL_DIRECTORIES = MAX_PARALLEL_TARGETS // 4


@dataclass(frozen=True)
class InboxProcessor:
    """Sends each data file in an inbox to its target, and then deletes or quarantines the file."""

    spec: FanoutSpec
    root: Location
    state: Location
    outbox: Location
    units: UnitRegistry
    executor: Executor

    def process_files(self) -> FanoutResult:
        """Process all target directories in parallel, and return the outcomes.

        This also reports misplaced and ignored files, and deletes expired ones.
        """
        root, result = self.root, FanoutResult(dry_run=self.spec.dry_run)
        validate_inbox(root, self.state, self.outbox)
        allowed_units = {
            target.unit for target in self.units.resolve_targets(self.spec.target_patterns)
        }
        other_units = set(self.units.names) - allowed_units
        targets: dict[str, FanoutTarget] = {}
        misplaced_outcomes: list[TargetOutcome] = []
        file_count = 0
        for file in restore_grown_files(root.list_files(), self.spec.dry_run):
            path, name = file.location.relative_to(root), file.location.name
            is_selected = path.startswith(to_directory_prefix(self.spec.only or ""))
            if name == SETTINGS_FILE_NAME or name.startswith(".") or not is_selected:
                continue
            unit, key, *remaining_parts = [*path.split("/"), ""]
            target = FanoutTarget(self.units.find_name(unit) or unit, key)
            is_allowed = any(map(target.matches, self.spec.target_patterns))
            is_too_shallow = len(remaining_parts) < 2 and target.unit not in other_units
            is_too_deep = len(remaining_parts) > 2 and is_allowed
            if len(remaining_parts) == 2 and is_allowed and _is_data_file(file):
                targets[f"{unit}/{key}"] = target
                file_count += 1
            elif (is_too_shallow or is_too_deep) and _is_data_file(file):
                misplaced_outcomes.append(
                    report_misplaced_file(file, path, self.outbox, self.spec.dry_run)
                )
            else:
                result.ignored.append(path)
        progress.set_task_count(file_count, "file")
        self.units.authenticate(list(targets.values()))
        update_run_record(accounts=self.units.accounts)
        jobs = [partial(self._process_directory, path, target) for path, target in targets.items()]
        result.targets = [
            outcome
            for outcomes in self.executor.run_parallel(jobs, _MAX_PARALLEL_DIRECTORIES)
            for outcome in outcomes
        ]
        result.targets += misplaced_outcomes
        known_targets = {*targets.values(), NO_TARGET}
        if not self.spec.only:
            known_targets |= expiry.find_past_targets(self.state, root)
        result.expired = expiry.delete_expired_files(
            self.spec, self.state, self.outbox, known_targets
        )
        return result

    def _process_directory(self, path: str, target: FanoutTarget) -> list[TargetOutcome]:
        """Process the files of one UNIT/KEY directory, oldest first.

        A file that may still be sent by a later run blocks the newer ones.
        """
        outcomes, attempted_files, directory_outcome = [], set(), TargetOutcome(name=str(target))
        directory, directory_spec = self.root / path, self.spec.model_copy(update={"only": path})
        if self.executor.is_dispatched(directory_spec):
            return []
        lease_context = acquire_lease(self.state, target.state_key, self.spec.dry_run)
        with capture_failure(directory_outcome), lease_context as held_lease:
            while files := [
                file
                for file in directory.list_files(depth=1)
                if _is_data_file(file) and file not in attempted_files
            ]:
                if self.executor.try_dispatch(
                    Workload.from_files(str(target), directory_spec, files, DISK_FACTOR)
                ):
                    break
                spec = load_directory_spec(self.spec, self.root, path)
                for file in sorted(files, key=lambda file: file.modified):
                    attempted_files.add(file)
                    if not is_file_stable(file):
                        break
                    wait_for_writer(file)
                    if file.location.stat() != file:
                        break
                    name = f"{target}/{file.location.name}"
                    if not (file.size or durations.is_older_than(file.modified, spec.max_age)):
                        outcomes.append(_report_empty_file(file, name))
                        continue
                    process_file = partial(self._process_file, file, name, target, spec, held_lease)
                    outcomes.append(outcome := self.executor.run_task(name, process_file))
                    if not outcome.receipt:  # `_process_file` left the file and recorded nothing
                        self._record_outcome(file, target, outcome)
                    if outcome.problem and not outcome.quarantined and not self.spec.dry_run:
                        return outcomes
        return [*outcomes, directory_outcome] if directory_outcome.problem else outcomes

    def _process_file(
        self, file: File, name: str, target: FanoutTarget, spec: FanoutSpec, held_lease: Lease
    ) -> TargetOutcome:
        """Send or quarantine `file`, write its receipt, and delete it from the inbox.

        After an error that is not caused by the file, it stays in the inbox and gets no receipt.
        """
        outcome = TargetOutcome(name=name, file=str(file.location), max_rejected=spec.max_rejected)
        output_writer = OutputFileWriter(self.outbox, target, file.location.name)
        release_marker = get_release_marker(self.state, file.location.relative_to(self.root))
        sync, is_released, diagnosis = None, False, SourceDiagnosis()
        with (
            capture_failure(outcome),
            create_temporary_directory() as directory,
            ExitStack() as stack,
        ):
            if is_released := not spec.is_idempotent and bool(release_marker.stat()):
                spec = spec.model_copy(update={"afresh": True})
            try:
                local_file = download_file(file, directory)
            except ChangedError:
                outcome.note = (
                    "The file changed or was removed while it was read, so it was not sent."
                )
                return outcome
            lookup = TargetLookup(target, self.units)
            hold_reason = self._find_hold_reason(file, lookup, spec)
            # Only a checkpoint of version 0.1 has rows that the append log may never learn of.
            may_be_appended = not spec.is_idempotent and self._is_partly_sent(file, lookup, True)
            condition: Literal["held", "overlapping", "quarantined"] = (
                "held" if hold_reason else "quarantined"
            )
            try:
                if hold_reason:
                    raise UnsafeSourceError(hold_reason)
                sync = self._send_file(
                    local_file, file, lookup, spec, output_writer, outcome, diagnosis, stack
                )
            except BadFileError as error:
                diagnosis.add_error(error)
                outcome.problem = str(error)
                if isinstance(error, AppendOverlapError):
                    condition = "overlapping"
                    outcome.problem = (
                        f"{error.finding} Put only the new rows in the inbox and skip this file, "
                        "or append all of them with the `deliveries release` command that "
                        "`standpipe status` prints."
                    )
                outcome.api_calls = outcome.api_calls or lookup.take_call_count()
            if spec.dry_run:
                return outcome
            if outcome.problem:
                retention = spec.get_retention_period("quarantine")
                record = QuarantinedFile(
                    unit=target.unit,
                    key=target.key,
                    inbox=str(self.root),
                    path=file.location.relative_to(self.root),
                    dropped=file.modified,
                    kept_until=(datetime.now(UTC) + retention).date() if retention else None,
                    kept_at=f"{StateDirectory.QUARANTINE}/{target.state_key}/{output_writer.stem}",
                    condition=condition,
                    why=outcome.problem,
                    may_be_appended=may_be_appended,
                )
                record.save_with_file(self.state, local_file)
                outcome.quarantined = str(self.state / record.kept_at)
                outcome.note = f"The file is in quarantine: {outcome.quarantined}"
            elif spec.is_idempotent and lookup.target_id:
                file_order.record_sent_time(self.state, lookup.target_id, file.modified)
            is_partly_sent = bool(outcome.problem) and self._is_partly_sent(file, lookup)
            outcome.receipt = output_writer.write_receipt(
                format_receipt(outcome, diagnosis, is_partly_sent)
            )
            held_lease.check()
            # Before the deletion, after which no run would come back to the unresolved rows.
            self._record_outcome(file, target, outcome)
            remove_sent_file(file)
            if is_released:
                release_marker.delete()
            if sync and sync.checkpoint:
                sync.checkpoint.delete()
        if is_released and sync and not outcome.problem:
            with log_and_suppress_errors("record that the released file is appended"):
                sync.clean_up(outcome.is_tolerated)
        return outcome

    def _record_outcome(self, file: File, target: FanoutTarget, outcome: TargetOutcome) -> None:
        file_id = compute_fingerprint(file.location, file.version)
        identity = SendIdentity(self.units.get_account(target.unit), file_id)
        last_sends.record_send(self.spec, self.state, target, self.root, outcome, identity)

    def _send_file(
        self,
        local_file: Path,
        file: File,
        lookup: TargetLookup,
        spec: FanoutSpec,
        output_writer: OutputFileWriter,
        outcome: TargetOutcome,
        diagnosis: SourceDiagnosis,
        stack: ExitStack,
    ) -> TargetSync:
        """Read and send `local_file`, and count the attempt to detect repeated crashes."""
        target = lookup.target
        attempts_location = (
            self.state
            / StateDirectory.PENDING
            / target.state_key
            / f"{compute_fingerprint(file.location)}.json"
        )
        attempts = AttemptRecord.find(attempts_location) or AttemptRecord()
        attempts.begin_attempt(fingerprint_inbox_attempt(spec, file.version))
        if not spec.dry_run:
            attempts.save(attempts_location)
        try:
            if attempts.failure:
                raise BadFileError(attempts.failure)
            source = SpooledRows.from_file(
                local_file, str(file.location), add_expected_field_names(spec, [lookup])
            )
            # A new upload of the same bytes must not resume the earlier file's checkpoint.
            source.digest += compute_fingerprint(file.location, file.version)
            outcome.read = source.row_count + source.malformed_count
            outcome.skipped_rows = source.skipped_rows
            with closing(SendPlanner(source, spec)) as planner:
                sync = TargetSync(
                    SyncContext(spec, TargetGroup(lookup), planner, self.state),
                    output_writer,
                    outcome,
                )
                try:
                    sync.run(self.units.connections, stack)
                except BadFileError:
                    if lookup.extension:
                        diagnosis.analyze_source(source, lookup.extension, spec)
                    raise
            if outcome.rejects and lookup.extension:
                diagnosis.analyze_source(
                    source, lookup.extension, spec, sync.reporter.rejected_rows
                )
        finally:
            if not spec.dry_run:
                attempts_location.delete()
        return sync

    def _find_hold_reason(self, file: File, lookup: TargetLookup, spec: FanoutSpec) -> str | None:
        """Return why `file` is too old to send, if it is. A partly sent file is never held."""
        advice = ""
        if durations.is_older_than(file.modified, spec.max_age):
            comparison = f"more than {spec.max_age} ago"
            advice = " That is the limit in `max_age`."
        elif (
            spec.is_idempotent
            and lookup.target_id
            and (
                newer_time := file_order.find_newer_time(
                    self.state, lookup.target_id, file.modified
                )
            )
        ):
            comparison = (
                f"and a newer file, of {durations.format_timestamp(newer_time)}, was sent already"
            )
        elif spec.is_idempotent and is_outdated_file(self.state, lookup.target, file.location.name):
            comparison = "but its rows come from a file older than one that was sent already"
        else:
            return None
        if self._is_partly_sent(file, lookup):
            return None
        return (
            f"The file dates from {durations.format_timestamp(file.modified)}, {comparison}, so it "
            f"is held: it could overwrite fresher data.{advice}"
        )

    def _is_partly_sent(self, file: File, lookup: TargetLookup, legacy_only: bool = False) -> bool:
        """Return whether an unfinished run has sent part of `file`.

        Raises:
            StandpipeError: If the lookup failed for a reason that is not the file's.
        """
        if not lookup.target_id:
            with suppress(BadFileError):
                lookup.get_api()
            return False
        target_state = TargetState(self.state, lookup.target, lookup.target_id)
        find_checkpoints = (
            target_state.find_legacy_checkpoints if legacy_only else target_state.find_checkpoints
        )
        origin = compute_fingerprint(file.location)
        return any(
            checkpoint.has_started and checkpoint.header and origin in checkpoint.header.origins
            for checkpoint in find_checkpoints()
        )


def _report_empty_file(file: File, name: str) -> TargetOutcome:
    """Return the failure of an empty file.

    The file stays in the inbox, because a writer on another machine may not have started yet.
    """
    return TargetOutcome(
        name=name,
        file=str(file.location),
        problem="The file has 0 bytes, so it stays in the inbox. Replace it or delete it.",
    )


def _is_data_file(file: File) -> bool:
    return file.location.name != SETTINGS_FILE_NAME and not is_side_file(file.location.name)
