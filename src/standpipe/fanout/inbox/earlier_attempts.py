"""Failures from earlier attempts of an inbox run, whose files a retry no longer finds."""

from datetime import datetime

from standpipe.fanout.inbox.quarantine import list_quarantined_files
from standpipe.fanout.result import FanoutResult, TargetOutcome
from standpipe.fanout.run_scope import get_run_scope
from standpipe.fanout.spec import FanoutSpec
from standpipe.fanout.unresolved_rows import load_unresolved_rows
from standpipe.runtime.connections import Connections


def find_earlier_failures(
    spec: FanoutSpec, connections: Connections, result: FanoutResult, since: datetime
) -> list[TargetOutcome]:
    """Return a failure for each unresolved file of rows or quarantined file that `result` omits.

    Args:
        spec: The settings of the inbox's run.
        connections: For the state store.
        result: What the current attempt reports.
        since: When the first attempt began. Older failures belong to other runs.
    """
    state, scope = connections.open_state(spec), get_run_scope(spec)
    inbox = str(connections.resolve_url(spec.inbox or ""))
    reported_files = {file for outcome in result.targets for file in outcome.get_output_files()}
    failures = [
        (rows.target, rows.file, rows.describe().why)
        for rows in load_unresolved_rows(state)
        if not rows.source and rows.at >= since
    ]
    failures += [
        (file.target, str(state / file.kept_at), f"{file.path} is {file.condition}. {file.why}")
        for file in list_quarantined_files(state)
        if file.inbox == inbox and file.get_stored_file(state).modified >= since
    ]
    return [
        TargetOutcome(
            name=str(target), problem=f"An earlier attempt left this unresolved: {reason}"
        )
        for target, file, reason in failures
        if file not in reported_files and scope.includes_targets([str(target)], scope.run_targets)
    ]
