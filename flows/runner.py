"""The steps that all pipeline flows share: run the pipeline, wait for its Jobs, and report."""

from collections.abc import Callable, Sequence
from typing import Any, cast, override

import httpx
from prefect import State, get_run_logger
from prefect.exceptions import PrefectException
from prefect.runtime import flow_run

from standpipe.blocks.connections import create_connections
from standpipe.errors import (
    ConfigError,
    StandpipeError,
    format_error,
    format_traceback,
    format_unexpected_error,
)
from standpipe.flows.dispatch import JobDispatcher
from standpipe.flows.progress import run_with_progress
from standpipe.flows.reporting import (
    build_final_state,
    get_artifact_key,
    report_error,
    report_result,
)
from standpipe.flows.run_dates import get_current_run
from standpipe.flows.sizing import Jobs
from standpipe.flows.states import FlowRunOutcome
from standpipe.flows.task_executor import send_logs_to_prefect
from standpipe.project.pipelines import Pipeline
from standpipe.runtime.connections import Connections
from standpipe.runtime.executor import Executor, log_and_suppress_errors
from standpipe.runtime.formatting import format_count
from standpipe.runtime.results import Result
from standpipe.runtime.spec import Spec
from standpipe.state.layout import is_state_url
from standpipe.state.run_history.recorder import RunRecorder


class _JobsResult(Result):
    """The outcomes of the Jobs that a run has waited for."""

    summary_fields = ("name", "state", "message")

    jobs: list[FlowRunOutcome]

    @property
    @override
    def outcomes(self) -> Sequence[FlowRunOutcome]:
        return self.jobs

    @override
    def format_headline(self) -> str:
        completed_count = sum(not job.problem for job in self.jobs)
        if completed_count == len(self.jobs) == 1:
            return self.jobs[0].ending
        return f"{completed_count} of {format_count(len(self.jobs), 'Job')} completed."


def run_pipeline[S: Spec, R: Result](
    run: Callable[[S, Connections, Executor], R], make_spec: Callable[[], S], jobs: Jobs | None
) -> R:
    """Call `run` with the spec from `make_spec`, and return the flow's final state.

    The state is cast to the result type, because Prefect unwraps the state that a flow returns: the
    flow's caller gets the result or the error.
    """
    send_logs_to_prefect()
    try:
        return cast(
            R,
            run_with_progress(
                get_artifact_key("progress"), lambda: _run_and_wait_for_jobs(run, make_spec(), jobs)
            ),
        )
    except (StandpipeError, OSError) as error:
        return cast(R, report_error(format_error(error)))
    except PrefectException, httpx.HTTPError:
        raise  # from Prefect's API, so the message holds no row data
    except Exception as error:
        get_run_logger().error("%s", format_traceback(error))
        return cast(R, report_error(format_unexpected_error(error)))


def _run_and_wait_for_jobs[S: Spec, R: Result](
    run: Callable[[S, Connections, Executor], R], spec: S, jobs: Jobs | None
) -> State[Any]:
    get_run_logger().info("%s", spec.location_summary)
    # A flow that is called from Python starts no Jobs, because its caller needs the full result.
    dispatcher = JobDispatcher(jobs if get_current_run().deployment_id else None)
    results: list[Result] = []
    # Events that arrive during a Job start no other Job, so its parent rescans afterwards.
    while True:
        with create_connections(spec) as connections:
            result = run(spec, connections, dispatcher)
        if result.outcomes or result.alerts or not dispatcher.dispatch_count:
            results.append(report_result(result))
        finished_jobs = dispatcher.wait_for_jobs()
        if finished_jobs.outcomes:
            results.append(report_result(_JobsResult(jobs=finished_jobs.outcomes)))
        for job_spec, problem in finished_jobs.unreported_failures:
            _record_job_failure(job_spec, problem)
        if not finished_jobs.needs_rescan or spec.dry_run:
            return build_final_state(results, result)


def _record_job_failure(spec: Spec, problem: str) -> None:
    """Record for `status` the failure of a Job that could not record it itself."""
    if spec.dry_run:
        return
    scope = Pipeline(str(flow_run.flow_name), "job", spec).get_run_scope()
    with (
        log_and_suppress_errors("record the Job's failure"),
        create_connections(spec) as connections,
    ):
        RunRecorder(connections.open_state(spec), scope, spec).record_failure(problem)


def validate_trigger_file[S: Spec](spec: S, file: str | None) -> S:
    """Return `spec`, or raise `ConfigError` if its pipeline itself wrote the trigger `file`.

    This runs before anything is written, because each write would continue the trigger loop.
    """
    if file:
        get_run_logger().info("Started by %s.", file)
        if is_state_url(file, spec.state):
            raise ConfigError(
                f"Standpipe wrote {file} itself. Narrow the trigger, so that it leaves out `state`."
            )
    return spec
