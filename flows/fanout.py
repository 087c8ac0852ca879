"""The fan-out flow, and its wrapper for a DataFrame."""

from datetime import date
from typing import Any

from prefect import flow
from prefect.runtime import flow_run
lazy from pandas import DataFrame

from standpipe.errors import ConfigError
from standpipe.fanout.inbox.earlier_attempts import find_earlier_failures
from standpipe.fanout.pipeline import run
from standpipe.fanout.result import FanoutResult
from standpipe.fanout.rows.dataframes import stage_dataframe
from standpipe.fanout.rows.memory import limit_malloc_arenas
from standpipe.fanout.spec import FanoutSpec
from standpipe.flows import run_dates
from standpipe.flows.runner import run_pipeline, validate_trigger_file
from standpipe.flows.sizing import Jobs
from standpipe.runtime.connections import Connections
from standpipe.runtime.executor import Executor
from standpipe.storage.base import to_directory_prefix


def _get_run_name() -> str:
    spec, file = flow_run.parameters["spec"], flow_run.parameters.get("file")
    if file:
        spec = spec.model_copy(update={"only": _get_inbox_directory(spec, file)})
    return str(spec.title)


@flow(name="fanout", flow_run_name=_get_run_name, persist_result=False)
def fanout(
    spec: FanoutSpec,
    file: str | None = None,
    run_date: date | None = None,
    jobs: Jobs | None = None,
) -> FanoutResult:
    """Send a file or a query to Marketing Cloud data extensions, and account for every row.

    Args:
        spec: What to send, and where to.
        file: The inbox file whose event started this run. The run drains that file's directory.
        run_date: The query's @run_date and an append's date. Defaults to the scheduled date.
        jobs: The settings for dispatching large work to Kubernetes Jobs.
    """
    limit_malloc_arenas()
    return run_pipeline(_run_attempt, lambda: _resolve_spec(spec, file, run_date), jobs or Jobs())


def fanout_dataframe(frame: DataFrame, **settings: Any) -> FanoutResult:
    """Run `fanout` on a DataFrame, with the settings of a `FanoutSpec`.

    The rows are passed in a temporary file, because Prefect stores a flow's parameters in its
    database.
    """
    with stage_dataframe(frame) as source:
        return fanout(FanoutSpec(**settings, **source))


def _run_attempt(spec: FanoutSpec, connections: Connections, executor: Executor) -> FanoutResult:
    """Run the fan-out. A retry of an inbox also fails for files that have left it unresolved."""
    result, current_run = run(spec, connections, executor), run_dates.get_current_run()
    if spec.inbox and current_run.run_count > 1 and current_run.start_time:
        result.targets += find_earlier_failures(spec, connections, result, current_run.start_time)
    return result


def _resolve_spec(spec: FanoutSpec, file: str | None, run_date: date | None) -> FanoutSpec:
    """Return `spec` with the run date applied, or narrowed to the inbox directory of `file`."""
    if not file:
        if run_dates.get_current_run().auto_scheduled:
            spec.require_explicit_mode()
        return run_dates.apply_run_date(spec, run_date)
    if not file.startswith(to_directory_prefix(spec.inbox or "")) or not spec.inbox:
        raise ConfigError(f"{file} is not in this run's `inbox`. Narrow the trigger to the inbox.")
    return validate_trigger_file(
        spec.model_copy(update={"only": _get_inbox_directory(spec, file)}), file
    )


def _get_inbox_directory(spec: FanoutSpec, file: str) -> str | None:
    """Return the UNIT/KEY directory of the inbox that contains `file`."""
    directories = file.removeprefix(to_directory_prefix(spec.inbox or "")).split("/")[:-1]
    return "/".join(directories[:2]) or None
