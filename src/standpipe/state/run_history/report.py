"""A pipeline's last run and unresolved failures, as `status` shows and `skip` dismisses them."""

from collections.abc import Sequence

from standpipe.runtime.pipeline_status import LastRun, UnresolvedFailure
from standpipe.state.run_history.record import RunRecord, load_runs
from standpipe.state.run_history.scope import RunScope
from standpipe.storage.base import Location

_KILLED_MESSAGE = "The run recorded no result, so its process or its pod was killed."


def find_runs(
    state: Location, scope: RunScope, other_scopes: Sequence[RunScope] = ()
) -> list[RunRecord]:
    """Return the pipeline's runs, and those on its targets that match none of `other_scopes`."""

    def is_relevant(run: RunRecord) -> bool:
        if scope.is_same_pipeline(run.source, run.targets):
            return True
        has_owner = any(other.is_same_pipeline(run.source, run.targets) for other in other_scopes)
        return not has_owner and scope.shares_target(run.targets)

    return list(filter(is_relevant, load_runs(state, scope.kind)))


def describe_last_run(runs: Sequence[RunRecord], scope: RunScope) -> LastRun | None:
    """Describe the latest run. One on another source does not hide the pipeline's own failure."""
    if not runs:
        return None
    pipeline_runs = [run for run in runs if scope.is_same_pipeline(run.source, run.targets)]
    has_pipeline_failure = any(run.is_unresolved for run in pipeline_runs)
    run = pipeline_runs[-1] if has_pipeline_failure else runs[-1]
    return LastRun(
        outcome=run.outcome,
        source=run.source,
        started_at=run.started_at,
        ended_at=None if run.state == "running" else run.updated_at,
        summary=run.summary,
    )


def describe_failure(run: RunRecord) -> UnresolvedFailure:
    """Return the `status` entry for a failed or killed run."""
    dates = ""
    if run.since or run.until:
        dates = f" for {run.since or 'the first day'} to {run.until or 'the last day'}"
    return UnresolvedFailure.create(
        run.id,
        condition="killed" if run.outcome == "killed" else "failed",
        subject=f"The run on {run.source}{dates}",
        at=run.started_at,
        why=" ".join(run.problems) or _KILLED_MESSAGE,
    )


def dismiss_failure(state: Location, run: RunRecord) -> None:
    """Mark the failure as resolved. The record stays as the pipeline's last run."""
    run.copy_with(unfinished_targets=[]).save(run.get_location(state))
