"""The flow that checks every deployment's connections and permissions, for use on a schedule."""

from typing import Any, cast

from prefect import State, flow
from prefect.client.orchestration import get_client
from prefect.states import Completed

from standpipe.blocks.connections import create_connections, list_spec_blocks, load_block
from standpipe.flows import deployments, run_dates
from standpipe.flows.progress import run_with_progress
from standpipe.flows.reporting import build_final_state, get_artifact_key, report_result
from standpipe.flows.states import COMPLETED_WITH_WARNINGS
from standpipe.flows.task_executor import send_logs_to_prefect
from standpipe.project.pipelines import Pipeline
from standpipe.runtime import progress
from standpipe.runtime.preflight import CheckOutcome, PreflightChecker, PreflightResult


@flow(name="standpipe-check", flow_run_name="Check every pipeline", persist_result=False)
def check() -> PreflightResult:
    """Check every pipeline's access with production's permissions, and warn of expiring secrets."""
    send_logs_to_prefect()
    return cast(
        PreflightResult, run_with_progress(get_artifact_key("progress"), _check_all_deployments)
    )


def _check_all_deployments() -> State[Any]:
    result = PreflightResult()
    with get_client(sync_client=True) as client:
        active_deployments = [
            entry for entry in deployments.list_deployments(client) if not entry[1].paused
        ]
    progress.set_task_count(len(active_deployments), "pipeline")
    for kind, deployment in active_deployments:
        result.findings += check_deployment(kind, deployment.name, deployment.parameters)
        progress.finish_task(deployment.name)
    state = build_final_state([report_result(result)], result)
    if state.is_completed() and (warnings := result.get_messages()):
        return Completed(name=COMPLETED_WITH_WARNINGS, message=" ".join(warnings), data=result)
    return state


def check_deployment(kind: str, name: str, parameters: dict[str, object]) -> list[CheckOutcome]:
    """Check a deployment's settings, Blocks and connections, and return the findings.

    A failed stage skips the later ones.
    """
    preflight = PreflightChecker(f"{kind}/{name}")
    with preflight.run_check("settings", "Run `standpipe validate`."):
        pipeline = run_dates.apply_current_date(Pipeline.from_parameters(kind, name, parameters))
    if not preflight.has_last_check_passed:
        return preflight.outcomes
    for block_type, block_name in list_spec_blocks(pipeline.spec):
        check_name = f"load the {block_type.get_block_type_name()} Block {block_name}"
        with preflight.run_check(check_name, "Save it with `standpipe blocks`."):
            load_block(block_type, block_name)
    if not any(finding.problem for finding in preflight.outcomes):
        with create_connections(pipeline.spec) as connections:
            pipeline.run_preflight(connections, preflight)
    return preflight.outcomes
