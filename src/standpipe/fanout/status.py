"""The status of a fan-out: each target's last counts, and the files in quarantine."""

from typing import Literal

from standpipe.fanout.actions import find_unresolved
from standpipe.fanout.inbox.quarantine import QuarantinedFile, list_quarantined_files
from standpipe.fanout.last_sends import LastSendRecord, load_last_sends
from standpipe.fanout.spec import FanoutSpec
from standpipe.runtime import durations
from standpipe.runtime.connections import Connections
from standpipe.runtime.pipeline_status import (
    ID_LENGTH,
    BlockedFile,
    PipelineStatus,
    format_commands,
)

_COUNT_FIELDS = {"read", "delivered", "rejected", "unknown", "superseded", "unchanged"}


def collect_status(
    spec: FanoutSpec, connections: Connections, pipeline_status: PipelineStatus, recent_count: int
) -> None:
    """Add the last counts, quarantined files and unresolved rows of `spec` to `pipeline_status`.

    A spec with neither an inbox nor targets covers all fan-outs of its state store.
    """
    state = connections.open_state(spec)
    inbox = spec.inbox and str(connections.resolve_url(spec.inbox))

    def belongs_to_spec(record: LastSendRecord | QuarantinedFile) -> bool:
        is_allowed = any(map(record.target.matches, spec.target_patterns))
        return is_allowed and (record.inbox == inbox or not (inbox or spec.to))

    last_sends = list(filter(belongs_to_spec, load_last_sends(state)))
    pipeline_status.headline = f"{f'From {inbox}. ' if inbox else ''}Targets: {len(last_sends):,}."
    pipeline_status.recent = [
        {"target": str(record.target), "sent": durations.format_timestamp(record.at)}
        | record.outcome.model_dump(include=_COUNT_FIELDS)
        for record in last_sends
    ]
    pipeline_status.stuck = [
        _describe_quarantined_file(file)
        for file in list_quarantined_files(state)
        if belongs_to_spec(file)
    ]
    pipeline_status.unresolved += [item for item, _ in find_unresolved(spec, state)]


def _describe_quarantined_file(file: QuarantinedFile) -> BlockedFile:
    condition: Literal["held", "quarantined"] = (
        "quarantined" if file.condition == "quarantined" else "held"
    )
    short_id, resend_action = file.id[:ID_LENGTH], "release" if condition == "held" else "retry"
    action_commands = format_commands(
        short_id, *([] if file.may_be_appended else [resend_action]), "skip"
    )
    reason = file.why + (
        f" The file is deleted after {file.kept_until}." if file.kept_until else ""
    )
    return BlockedFile(
        id=short_id, name=file.path, condition=condition, why=reason, commands=action_commands
    )
