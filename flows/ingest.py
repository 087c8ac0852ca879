"""The ingest flow."""

from prefect import flow

from standpipe.flows.runner import run_pipeline, validate_trigger_file
from standpipe.flows.sizing import Jobs
from standpipe.ingest.pipeline import run
from standpipe.ingest.result import IngestResult
from standpipe.ingest.spec import IngestSpec


@flow(name="ingest", flow_run_name="{spec.title}", persist_result=False)
def ingest(spec: IngestSpec, file: str | None = None, jobs: Jobs | None = None) -> IngestResult:
    """Load Adobe Analytics Data Warehouse deliveries into a table.

    Args:
        spec: What to load, and where to.
        file: The file whose event started this run. The run loads all new deliveries.
        jobs: The settings for dispatching large work to Kubernetes Jobs.
    """
    return run_pipeline(run, lambda: validate_trigger_file(spec, file), jobs or Jobs())
