"""Lists Standpipe's deployments on a Prefect server, and submits and follows their runs."""

import time
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import ClassVar, override
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter, LogFilter
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.sorting import LogSort

from standpipe.flows.states import FlowRunOutcome
from standpipe.project.pipelines import Pipeline, get_pipeline_kind
from standpipe.runtime.results import Result

_PAGE_SIZE, _POLL_SECONDS = 200, 1


class SubmissionResult(Result):
    """The result of a run that the command line submitted."""

    summary_fields: ClassVar = ()

    run: FlowRunOutcome

    @property
    @override
    def outcomes(self) -> Sequence[FlowRunOutcome]:
        return [self.run]

    @override
    def get_messages(self) -> list[str]:
        return []

    @override
    def format_headline(self) -> str:
        return self.run.ending


def list_deployments(client: SyncPrefectClient) -> Iterator[tuple[str, DeploymentResponse]]:
    """Yield each Standpipe deployment on the server, with its kind of pipeline."""
    for offset in count(0, _PAGE_SIZE):
        page = client.read_deployments(limit=_PAGE_SIZE, offset=offset)
        yield from (
            (kind, deployment)
            for deployment in page
            if (kind := get_pipeline_kind(deployment.entrypoint, deployment.parameters))
        )
        if len(page) < _PAGE_SIZE:
            return


def submit_run(client: SyncPrefectClient, pipeline: Pipeline) -> FlowRun:
    """Create a flow run from the deployment of `pipeline`, with `pipeline.spec` as its spec."""
    spec = pipeline.spec.model_dump(mode="json", exclude_unset=True)
    deployment = client.read_deployment_by_name(str(pipeline))
    return client.create_flow_run_from_deployment(
        deployment.id, parameters={"spec": spec}, name=pipeline.spec.title
    )


def follow_run(
    client: SyncPrefectClient, run: FlowRun, print_log: Callable[[str], None]
) -> SubmissionResult:
    """Pass the logs of `run` and of its Jobs to `print_log` until `run` ends."""
    log_offsets: dict[UUID, int] = {run.id: 0}
    child_filter = FlowRunFilter.model_validate({"parent_flow_run_id": {"any_": [run.id]}})
    while not (run.state and run.state.is_final()):
        time.sleep(_POLL_SECONDS)
        run = client.read_flow_run(run.id)
        log_offsets = {
            child.id: 0 for child in client.read_flow_runs(flow_run_filter=child_filter)
        } | log_offsets
        for run_id in log_offsets:
            log_filter = LogFilter.model_validate({"flow_run_id": {"any_": [run_id]}})
            while logs := client.read_logs(
                log_filter, _PAGE_SIZE, log_offsets[run_id], LogSort.TIMESTAMP_ASC
            ):
                log_offsets[run_id] += len(logs)
                for log_entry in logs:
                    print_log(log_entry.message)
    return SubmissionResult(run=FlowRunOutcome.from_state(run.name, run.id, run.state, "The run"))
