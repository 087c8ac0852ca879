"""Reports a pipeline's result to Prefect as logs, a summary artifact and a final state."""

import logging
import re
from typing import Any

from prefect import State, get_run_logger
from prefect.artifacts import create_markdown_artifact
from prefect.runtime import deployment, flow_run
from prefect.states import Completed

from standpipe.flows.states import COMPLETED_WITH_REJECTS, OVERDUE, build_failed_state
from standpipe.flows.summary import escape_markdown, render_summary
from standpipe.runtime.results import ExitCode, Result

_MAX_PROBLEMS_SHOWN = 5


def build_final_state(results: list[Result], data: Result) -> State[Any]:
    """Return the flow's final state for `results`. A completed state carries `data`.

    The run fails on an alert or on an outcome that the spec does not tolerate. It is named Overdue
    unless one of those outcomes is a new failure.
    """
    headline = (
        " ".join(result.format_headline() for result in results)
        or "An earlier run's Job has the work."
    )
    outcomes = [outcome for result in results for outcome in result.outcomes]
    failures = [outcome for outcome in outcomes if not outcome.is_tolerated]
    # New failures come first, because the list is truncated.
    failures.sort(key=lambda outcome: outcome.is_repeated_failure)
    problems = [
        f"{outcome.name}: {text}" for outcome in failures for text in outcome.get_messages()
    ]
    alerts = [alert for result in results for alert in result.alerts]
    if failures or alerts:
        message = " ".join([headline, *problems[:_MAX_PROBLEMS_SHOWN], *alerts])
        has_new_failure = not all(outcome.is_repeated_failure for outcome in failures)
        return build_failed_state(message, "Failed" if has_new_failure else OVERDUE)
    name = (
        "Completed"
        if all(outcome.status is ExitCode.SUCCESS for outcome in outcomes)
        else COMPLETED_WITH_REJECTS
    )
    return Completed(name=name, message=headline, data=data)


def report_error(problem: str) -> State[Any]:
    """Log and publish `problem` for a run that has no result, and return a failed state."""
    get_run_logger().error("%s", problem)
    create_markdown_artifact(text := escape_markdown(problem), get_artifact_key("summary"), text)
    return build_failed_state(problem)


def report_result(result: Result) -> Result:
    """Log `result`, publish it as the summary artifact, and return it."""
    logger = get_run_logger()
    for outcome in result.outcomes:
        for message in outcome.get_messages():
            level = logging.WARNING if outcome.is_tolerated else logging.ERROR
            logger.log(level, "%s: %s", outcome.name, message)
    for alert in result.alerts:
        logger.error("%s", alert)
    for line in [result.format_headline(), *result.get_next_steps()]:
        logger.info("%s", line)
    create_markdown_artifact(
        render_summary(result),
        get_artifact_key("summary"),
        escape_markdown(result.format_headline()),
    )
    return result


def get_artifact_key(kind: str) -> str:
    """Return the artifact key for `kind`, prefixed with the flow and deployment names.

    The UI shows an artifact under its key, and groups the artifacts of all runs by key.
    """
    name_parts = re.findall(r"[a-z0-9]+", f"{flow_run.flow_name} {deployment.name or ''}".lower())
    return "-".join([*name_parts, kind])
