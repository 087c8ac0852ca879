"""The operator's actions: resend or delete a quarantined file, or dismiss unresolved rows."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import ClassVar, override

from standpipe.errors import ConfigError
from standpipe.fanout.inbox.quarantine import QuarantinedFile, list_quarantined_files
from standpipe.fanout.inbox.released_files import get_release_marker
from standpipe.fanout.last_sends import load_last_sends
from standpipe.fanout.run_scope import get_run_scope
from standpipe.fanout.spec import FanoutSpec
from standpipe.fanout.unresolved_rows import load_unresolved_rows
from standpipe.runtime.connections import Connections
from standpipe.runtime.dismissal import DismissalResult, apply_dismissal
from standpipe.runtime.pipeline_status import ID_LENGTH, DeliveryAction, UnresolvedFailure
from standpipe.runtime.results import Outcome, Result
from standpipe.state.leases import acquire_lease
from standpipe.storage.base import Location
from standpipe.storage.local import create_temporary_directory


class QuarantineActionResult(Result):
    """The result of restoring a quarantined file to the inbox, or of deleting it."""

    summary_fields: ClassVar = ()

    file: str
    put_back: str | None = None
    """The file's new URL in the inbox, or None if it was deleted."""

    @property
    @override
    def outcomes(self) -> Sequence[Outcome]:
        return []

    @override
    def format_headline(self) -> str:
        if not self.put_back:
            return f"{'Would delete' if self.dry_run else 'Deleted'} {self.file} from quarantine."
        return (
            f"{'Would put' if self.dry_run else 'Put'} {self.file} back as {self.put_back}. The "
            "next run sends it, over any newer rows with the same keys."
        )


def find_unresolved(
    spec: FanoutSpec, state: Location
) -> list[tuple[UnresolvedFailure, Callable[[], None]]]:
    """Return the unresolved items of the targets of `spec`, each with a function to dismiss it."""
    scope = get_run_scope(spec)
    items: list[tuple[UnresolvedFailure, Callable[[], None]]] = [
        (rows.describe(), rows.get_location(state).delete)
        for rows in load_unresolved_rows(state)
        if scope.shares_target(rows.targets)
    ]
    for last_send in load_last_sends(state):
        failure = last_send.describe_legacy_failure()
        if failure and scope.shares_target([str(last_send.target)]):
            items.append((failure, partial(last_send.dismiss_legacy_failure, state)))
    return sorted(items, key=lambda item: item[0].at)


def find_item_ids(spec: FanoutSpec, connections: Connections, prefix: str) -> dict[str, bool]:
    """Map each id that starts with `prefix` to whether its item belongs to `spec`.

    A quarantined file belongs to it if the file came from the spec's inbox.
    """
    state = connections.open_state(spec)
    inbox = spec.inbox and str(connections.resolve_url(spec.inbox))
    ids = {file.id: file.inbox == inbox for file in list_quarantined_files(state)}
    ids |= {item.id: True for item, _ in find_unresolved(spec, state)}
    return {
        item_id: belongs_to_spec
        for item_id, belongs_to_spec in ids.items()
        if item_id.startswith(prefix)
    }


def apply_action(
    spec: FanoutSpec, connections: Connections, action: DeliveryAction, item_id: str
) -> QuarantineActionResult | DismissalResult:
    """Apply `action` to the unresolved item or quarantined file with the id `item_id`.

    Raises:
        ConfigError: If the action does not apply to the item, or could duplicate rows or send files
            out of order.
    """
    state = connections.open_state(spec)
    for item, mark_resolved in find_unresolved(spec, state):
        if item.id == item_id:
            return apply_dismissal(item, action, spec.dry_run, mark_resolved)
    file = _get_quarantined_file(state, item_id)
    if action == "retract":
        raise ConfigError(f"{file.path} is an inbox file, and retract is for an ingest's rows.")
    if action != "skip" and file.may_be_appended:
        raise ConfigError(
            f"Some rows of {file.path} may be appended already, and would arrive twice. Put only "
            "the missing ones in the inbox, and skip this file."
        )
    older_files = [
        other
        for other in list_quarantined_files(state)
        if other.target == file.target and other.dropped < file.dropped
    ]
    if action != "skip" and (
        held_files := [other for other in older_files if other.condition == "held"]
    ):
        raise ConfigError(
            f"{held_files[0].path} is older, and would overwrite this file if it went after it. "
            f"Release or skip {held_files[0].id[:ID_LENGTH]} first."
        )
    result = QuarantineActionResult(file=file.path, dry_run=spec.dry_run)
    directory, _, file_name = file.path.rpartition("/")
    # The name gets a prefix, because a newer file may have the original name by now.
    restored_location = (
        connections.resolve_url(file.inbox) / directory / f"{item_id[:ID_LENGTH]}-{file_name}"
    )
    result.put_back = None if action == "skip" else str(restored_location)
    if not spec.dry_run:
        with (
            acquire_lease(state, file.target.state_key),
            create_temporary_directory() as scratch_directory,
        ):
            if result.put_back:
                file.get_stored_file(state).download(scratch_directory / "raw")
                if action == "release" and file.condition == "overlapping":
                    get_release_marker(state, f"{directory}/{restored_location.name}").write(b"")
                restored_location.upload_file(scratch_directory / "raw")
            file.delete_with_file(state)
    return result


def _get_quarantined_file(state: Location, file_id: str) -> QuarantinedFile:
    if not (matches := [file for file in list_quarantined_files(state) if file.id == file_id]):
        raise ConfigError(f"{file_id} has already been resolved. Run `standpipe status`.")
    return matches[0]
