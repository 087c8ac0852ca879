"""Starts Kubernetes Jobs for large work, and waits for them after the run releases its leases."""

import logging
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast, override
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import TERMINAL_STATES, FlowRun, State, StateType
from prefect.deployments import run_deployment
from prefect.exceptions import ObjectNotFound
from prefect.runtime import flow_run
from prefect.states import Cancelling

from standpipe.flows.sizing import Jobs
from standpipe.flows.states import OVERDUE, FlowRunOutcome
from standpipe.flows.task_executor import PrefectTaskExecutor
from standpipe.runtime import progress
from standpipe.runtime.spec import Spec
from standpipe.runtime.workload import Workload
from standpipe.state.records import compute_fingerprint

log = logging.getLogger(__name__)

_POLL_SECONDS = 3
_START_TIMEOUT_MESSAGE = (
    "The Job did not start within `start_minutes`. Check that the Jobs' worker is running, that "
    "its work pool is not paused, and that a node has capacity. Without a cluster, delete the "
    "Jobs' deployment."
)
_UNFINISHED_STATE_TYPES = list(set(StateType) - TERMINAL_STATES)


@dataclass(frozen=True)
class FinishedJobs:
    """The result of waiting for a run's Jobs."""

    outcomes: list[FlowRunOutcome]
    unreported_failures: list[tuple[Spec, str]]
    """The spec and problem of each Job that crashed or never ran."""
    needs_rescan: bool
    """Whether the run must look for work that arrived while the Jobs ran."""


class JobDispatcher(PrefectTaskExecutor):
    """An executor that dispatches large work to Kubernetes Jobs.

    Jobs are subflows, so Prefect shows them in their parent run and cancels them with it.
    """

    def __init__(self, jobs: Jobs | None) -> None:
        """If `jobs` is None, all work runs in this process."""
        super().__init__()
        self._job_settings = jobs
        self._started_jobs: list[tuple[Workload, UUID]] = []
        self._dispatched_contents: defaultdict[str, set[str]] = defaultdict(set)
        self._last_activity_time = 0.0

    @override
    def try_dispatch(self, workload: Workload, parts: Sequence[Workload] = ()) -> bool:
        if not (
            self._job_settings
            and self._job_settings.is_large(workload)
            and self._can_dispatch(workload.spec)
        ):
            return False
        # Check for an active Job again, because another run may have held the lease first.
        has_content_ids = any(item.content_ids for item in (workload, *parts))
        if not (has_content_ids and self.is_dispatched(workload.spec)):
            # Content that remains after its Job, such as a held file, gets no second Job.
            new_parts = [part for part in parts if self._has_undispatched_content(part)]
            if not new_parts and self._has_undispatched_content(workload):
                new_parts = [workload]
            for part in new_parts:
                self._start_job(part, _get_work_tag(workload.spec))
        self.dispatch_count += 1
        return True

    @override
    def is_dispatched(self, spec: Spec) -> bool:
        if not self._can_dispatch(spec):
            return False
        criteria = {
            "tags": {"all_": [_get_work_tag(spec)]},
            "state": {"type": {"any_": _UNFINISHED_STATE_TYPES}},
        }
        with get_client(sync_client=True) as client:
            active_runs = client.read_flow_runs(flow_run_filter=FlowRunFilter(**criteria), limit=1)
        if active_runs:
            log.info(
                "Job %s is already doing this work. Its parent run processes the remainder.",
                active_runs[0].id,
            )
            self.dispatch_count += 1
        return bool(active_runs)

    def wait_for_jobs(self) -> FinishedJobs:
        """Wait for the Jobs started since the last call."""
        started, self._started_jobs = self._started_jobs, []
        self._last_activity_time = time.monotonic()
        outcomes, unreported_failures = [], []
        if started:
            progress.set_task_count(len(started), "Job")
        for work, run_id in started:
            with progress.track_step(f"Waiting for the Job of {work.name}"):
                outcomes.append(outcome := self._wait_for_job(work, run_id))
            if outcome.problem and outcome.state not in {"Failed", OVERDUE}:
                unreported_failures.append((work.spec, outcome.problem))
            progress.finish_task(work.name)
        # A rescan must not restart a cancelled Job. After a failed Job, the other work continues.
        is_cancelled = any(job.state.startswith("Cancel") for job in outcomes)
        needs_rescan = any(work.content_ids for work, _ in started) and not is_cancelled
        return FinishedJobs(outcomes, unreported_failures, needs_rescan)

    def _wait_for_job(self, work: Workload, run_id: UUID) -> FlowRunOutcome:
        """Poll a Job until it ends, and cancel it if it cannot start within `start_minutes`.

        An evicted Job's run is scheduled again, which is not a terminal state.
        """
        assert self._job_settings
        with get_client(sync_client=True) as client:
            while (run := client.read_flow_run(run_id)).state_type not in TERMINAL_STATES:
                if self._is_progressing(client, run):
                    self._last_activity_time = time.monotonic()
                elif (
                    time.monotonic() - self._last_activity_time
                    > 60 * self._job_settings.start_minutes
                ):
                    # Otherwise later runs would keep deferring the work to this Job, and succeed.
                    cancelling: State[Any] = Cancelling(message=_START_TIMEOUT_MESSAGE)
                    client.set_flow_run_state(run_id, cancelling)
                    return FlowRunOutcome.from_state(work.name, run_id, cancelling, "Its Job")
                time.sleep(_POLL_SECONDS)
        assert run.state
        return FlowRunOutcome.from_state(work.name, run_id, run.state, "Its Job")

    def _is_progressing(self, client: SyncPrefectClient, run: FlowRun) -> bool:
        """Return whether `run` has started, or is queued behind a running Job."""
        if run.state_type != StateType.SCHEDULED:
            return run.state_type != StateType.PENDING
        criteria = {
            "deployment_id": {"any_": [self._deployment_id]},
            "state": {"type": {"any_": ["RUNNING"]}},
        }
        return bool(client.read_flow_runs(flow_run_filter=FlowRunFilter(**criteria), limit=1))

    def _can_dispatch(self, spec: Spec) -> bool:
        return spec.is_portable and self._deployment_id is not None

    @cached_property
    def _deployment_id(self) -> UUID | None:
        """The id of the Jobs' deployment, or None if it is not configured or does not exist."""
        if not (self._job_settings and self._job_settings.deployment):
            return None
        with get_client(sync_client=True) as client:
            try:
                return client.read_deployment_by_name(self._job_settings.deployment).id
            except ObjectNotFound:
                log.info(
                    "There is no deployment %s, so no Job starts.", self._job_settings.deployment
                )
                return None

    def _has_undispatched_content(self, work: Workload) -> bool:
        dispatched_ids = self._dispatched_contents.get(_get_work_tag(work.spec))
        return dispatched_ids is None or not work.content_ids <= dispatched_ids

    def _start_job(self, work: Workload, tag: str) -> None:
        assert self._job_settings
        assert self._deployment_id
        self._dispatched_contents[_get_work_tag(work.spec)] |= work.content_ids
        variables = self._job_settings.get_job_variables(work)
        spec = work.spec.model_dump(mode="json", exclude_unset=True)
        started = run_deployment(
            self._deployment_id,
            flow_run_name=f"Job: {work.spec.title}",
            parameters={"pipeline": flow_run.flow_name, "spec": spec},
            job_variables=variables,
            tags=[tag],
            timeout=0,
        )
        run = cast(FlowRun, started)
        self._started_jobs.append((work, run.id))
        resources = "{cpu} CPU, {memory} of memory and {disk} of disk".format_map(variables)
        log.info("%s goes to a Job, with %s.", work.name, resources)


def _get_work_tag(spec: Spec) -> str:
    """Return the flow run tag that identifies the Jobs for `spec`."""
    return f"work-{compute_fingerprint(spec.model_dump_json())[:12]}"
