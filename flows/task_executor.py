"""Runs a pipeline's units of work as Prefect tasks, and forwards its logs to Prefect."""

import logging
import time
from collections.abc import Callable
from typing import Any, override

from prefect import get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.exceptions import MissingContextError
from prefect.logging import get_logger

from standpipe.errors import StandpipeError, format_unexpected_error
from standpipe.flows.states import build_failed_state
from standpipe.runtime.executor import Executor
from standpipe.runtime.logs import configure_logging
from standpipe.runtime.results import Outcome

# A task costs this process and the server about 20 ms.
_TASK_BURST, _TASKS_PER_SECOND = 32, 2


def send_logs_to_prefect() -> None:
    """Forward the engine's logs to the current run, and filter Prefect's duplicate failure logs."""
    configure_logging(_RunLogHandler())
    logging.getLogger("prefect.task_runs").addFilter(_is_not_duplicate_failure)


class PrefectTaskExecutor(Executor):
    """An executor that runs units of work as Prefect tasks."""

    def __init__(self) -> None:
        super().__init__()
        self._start_time, self._task_count = time.monotonic(), 0

    @override
    def _execute_task[T: Outcome](self, name: str, task: Callable[[], T]) -> T:
        """Run `task` as a Prefect task, or directly once the rate limit on tasks is reached.

        With many small units, tasks would double the run time. A failed outcome always gets a task.
        """
        elapsed_seconds = time.monotonic() - self._start_time
        if self._task_count < _TASK_BURST + _TASKS_PER_SECOND * elapsed_seconds:
            return self._run_as_task(name, task)
        outcome = task()
        return self._run_as_task(name, lambda: outcome) if outcome.problem else outcome

    def _run_as_task[T: Outcome](self, name: str, work: Callable[[], T]) -> T:
        self._task_count += 1
        results: list[T | Exception] = []

        # Rows and clients are neither parameters nor results, so Prefect stores none of them.
        @task(
            name=name,
            task_run_name=lambda: name,  # a string would be treated as a template
            cache_policy=NO_CACHE,
            persist_result=False,
            retries=0,
        )
        def run_work() -> Any:
            try:
                results.append(outcome := work())
            except Exception as error:
                results.append(error)
                return build_failed_state(
                    str(error)
                    if isinstance(error, StandpipeError)
                    else format_unexpected_error(error)
                )
            return build_failed_state(outcome.problem) if outcome.problem else None

        state = run_work(return_state=True)
        if not results:
            state.result()
        if isinstance(results[0], Exception):
            raise results[0]
        return results[0]


class _RunLogHandler(logging.Handler):
    """A log handler that forwards records to the logger of the current Prefect run."""

    @override
    def emit(self, record: logging.LogRecord) -> None:
        try:
            logger = get_run_logger()
        except MissingContextError:  # a thread that works for several units
            logger = get_logger("standpipe")
        logger.log(record.levelno, "%s", record.getMessage(), exc_info=record.exc_info)


def _is_not_duplicate_failure(record: logging.LogRecord) -> bool:
    """Return False for Prefect's second log of a failed task: a repr with an empty traceback."""
    message = str(record.msg)
    return not (message.startswith("Task run failed with") and "=StandpipeError(" in message)
