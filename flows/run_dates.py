"""Resolves a run's date from its schedule, so that a late or repeated run does the same work."""

import re
from dataclasses import replace
from datetime import UTC, date, timedelta
from zoneinfo import ZoneInfo

from prefect.client.orchestration import get_client
from prefect.client.schemas.objects import FlowRun
from prefect.context import FlowRunContext

from standpipe.errors import ConfigError
from standpipe.export.spec import ExportSpec
from standpipe.fanout.spec import FanoutSpec
from standpipe.project.pipelines import Pipeline

_SQL_STRING = r"""'''.*?'''|\"\"\".*?\"\"\"|(?P<quote>['"`])(?:\\.|.)*?(?P=quote)"""
_RUN_DATE_PATTERN = re.compile(
    rf"{_SQL_STRING}|(?:--|#)[^\n]*|/\*.*?\*/|(?P<parameter>@run_date\b)", re.DOTALL | re.IGNORECASE
)


def get_current_run() -> FlowRun:
    """Return the flow run that is executing."""
    context = FlowRunContext.get()
    assert context
    assert context.flow_run
    return context.flow_run


def get_run_date() -> date:
    """Return the day for which the run was scheduled, in its schedule's time zone."""
    run, time_zone = get_current_run(), None
    if run.deployment_id:
        with get_client(sync_client=True) as client:
            schedules = client.read_deployment(run.deployment_id).schedules
        run_schedules = [
            entry for entry in schedules if run.created_by and entry.id == run.created_by.id
        ]
        time_zone = next(
            (getattr(entry.schedule, "timezone", None) for entry in run_schedules or schedules),
            None,
        )
    assert run.expected_start_time
    return run.expected_start_time.astimezone(ZoneInfo(time_zone) if time_zone else UTC).date()


def apply_run_date[S: (ExportSpec, FanoutSpec)](
    spec: S, explicit_date: date | None, days: int | None = None
) -> S:
    """Return `spec` with `explicit_date`, or else the scheduled date, applied.

    An export with `days` is limited to that many days before the date. `@run_date` in a query is
    substituted, as in BigQuery's scheduled queries. An append of a query or a table gets the date
    as its `append_date`.
    """

    def substitute_date(match: re.Match[str]) -> str:
        return f"DATE '{explicit_date or get_run_date()}'" if match["parameter"] else match[0]

    if days and isinstance(spec, ExportSpec):
        require_undated(spec)
        day = explicit_date or get_run_date()
        return spec.model_copy(update={"since": day - timedelta(days), "until": day - timedelta(1)})
    if isinstance(spec, FanoutSpec) and spec.mode == "append" and spec.uses_warehouse:
        spec = spec.model_copy(update={"append_date": explicit_date or get_run_date()})
    if not spec.query:
        return spec
    return spec.model_copy(update={"query": _RUN_DATE_PATTERN.sub(substitute_date, spec.query)})


def apply_current_date(pipeline: Pipeline) -> Pipeline:
    """Return `pipeline` with today as its run date, for use outside a flow run."""
    spec, today = pipeline.spec, date.today()
    if isinstance(spec, ExportSpec):
        spec = apply_run_date(spec, today, pipeline.parameters.get("days"))
    elif isinstance(spec, FanoutSpec):
        spec = apply_run_date(spec, today)
    return replace(pipeline, spec=spec)


def require_undated(spec: ExportSpec) -> None:
    """Raise `ConfigError` if `spec` has a date range or a query, which conflict with `days`."""
    if spec.has_date_filter or spec.query:
        raise ConfigError("`days` cannot be combined with `since`, `until`, `month` or `query`.")
