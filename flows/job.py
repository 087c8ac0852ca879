"""The flow that a Kubernetes Job runs. It never dispatches work, so it cannot wait for itself."""

from typing import Any, Literal

from prefect import flow

from standpipe.flows.runner import run_pipeline
from standpipe.project.pipelines import Pipeline
from standpipe.runtime.results import Result
lazy from standpipe.fanout.rows.memory import limit_malloc_arenas


@flow(name="standpipe-job", persist_result=False)
def job(pipeline: Literal["ingest", "export", "fanout"], spec: dict[str, Any]) -> Result:
    """Run the large workload that another flow run has dispatched.

    Args:
        pipeline: The name of the dispatching flow.
        spec: That flow's spec, narrowed to this Job's part of the work.
    """
    if pipeline == "fanout":
        limit_malloc_arenas()
    return run_pipeline(
        lambda validated_spec, *arguments: Pipeline(pipeline, "job", validated_spec).run(
            *arguments
        ),
        lambda: Pipeline.from_parameters(pipeline, "job", {"spec": spec}).spec,
        jobs=None,
    )
