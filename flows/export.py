"""The export flow."""

from datetime import date
from typing import Annotated

from prefect import flow
from pydantic import Field

from standpipe.export.pipeline import run
from standpipe.export.result import ExportResult
from standpipe.export.spec import ExportSpec
from standpipe.flows import run_dates
from standpipe.flows.runner import run_pipeline
from standpipe.flows.sizing import Jobs


@flow(name="export", flow_run_name="{spec.title}", persist_result=False)
def export(
    spec: ExportSpec,
    days: Annotated[int, Field(ge=1, le=36_500)] | None = None,
    run_date: date | None = None,
    jobs: Jobs | None = None,
) -> ExportResult:
    """Sync a warehouse table to S3, for Athena and Hive.

    Args:
        spec: What to export, and where to.
        days: Limit the export to this many days before `run_date`.
        run_date: The run's date. Defaults to the scheduled date.
        jobs: The settings for dispatching large work to Kubernetes Jobs.
    """
    return run_pipeline(run, lambda: run_dates.apply_run_date(spec, run_date, days), jobs or Jobs())
