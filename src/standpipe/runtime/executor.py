"""The executor, through which a pipeline runs and dispatches its tasks, and error isolation."""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import Any

from standpipe.errors import (
    ConfigError,
    StandpipeError,
    StoppedError,
    format_error,
    format_traceback,
    format_unexpected_error,
)
from standpipe.runtime import progress
from standpipe.runtime.results import Outcome
from standpipe.runtime.spec import Spec
from standpipe.runtime.workload import Workload

log = logging.getLogger(__name__)

_STOP_EVENT: ContextVar[threading.Event] = ContextVar("stop")


class Executor:
    """Runs each task directly. In a flow, a subclass runs it as a Prefect task."""

    def __init__(self) -> None:
        self.stop = threading.Event()
        """Set when the run is interrupted, for the threads that the interrupt does not reach."""
        self.dispatch_count = 0
        """How often `try_dispatch` or `is_dispatched` has returned True."""

    def run_task[T: Outcome](self, name: str, task: Callable[[], T]) -> T:
        """Run `task`, and report it as finished unless the run is stopping."""
        outcome = self._execute_task(name, task)
        if not self.stop.is_set():
            progress.finish_task(name)
        return outcome

    def _execute_task[T: Outcome](self, name: str, task: Callable[[], T]) -> T:
        return task()

    def try_dispatch(self, workload: Workload, parts: Sequence[Workload] = ()) -> bool:
        """Return whether `workload` was dispatched to run elsewhere, whole or as `parts`.

        The parts can run in parallel.
        """
        return False

    def is_dispatched(self, spec: Spec) -> bool:
        """Return whether an earlier run has dispatched this work and will recheck it afterwards."""
        return False

    def run_parallel[R](self, jobs: Iterable[Callable[[], R]], max_workers: int) -> list[R]:
        """Run `jobs` on up to `max_workers` threads, and return their results in order.

        The jobs start in order, each in a copy of this thread's context, where Prefect keeps its
        run.
        """
        with self._open_thread_pool(max_workers) as submit:
            futures = [submit(job) for job in jobs]
            for future in as_completed(futures):
                future.result()
        return [future.result() for future in futures]

    @contextmanager
    def run_in_background(self, job: Callable[[], object]) -> Iterator[None]:
        """Run `job` concurrently with the `with` block, and wait for it when the block ends."""
        with self._open_thread_pool(1) as submit:
            future = submit(job)
            yield
            future.result()

    @contextmanager
    def _open_thread_pool(
        self, max_workers: int
    ) -> Iterator[Callable[[Callable[[], Any]], Future[Any]]]:
        """Yield a function that submits a job. No job outlives the block, and thus the lease.

        `ThreadPoolExecutor` alone cannot guarantee that: it loses track of a thread whose start is
        interrupted.
        """
        completion_events: list[threading.Event] = []

        def run_job[R](job: Callable[[], R]) -> R:
            completion_events.append(completed := threading.Event())
            try:
                _STOP_EVENT.set(self.stop)
                raise_if_stopped()
                return job()
            finally:
                completed.set()

        with ThreadPoolExecutor(max_workers, "standpipe-unit") as pool:
            try:
                yield lambda job: pool.submit(copy_context().run, run_job, job)
            except BaseException as error:
                self.stop.set()
                if isinstance(error, KeyboardInterrupt):
                    log.info("Stopping. Waiting for the running steps to end.")
                pool.shutdown(cancel_futures=True)
                for event in completion_events:
                    event.wait()
                raise


def raise_if_stopped() -> None:
    """Raise `StoppedError` if the run is stopping.

    Long work on a worker thread must call this, because only the main thread receives an interrupt.
    """
    if (stop_event := _STOP_EVENT.get(None)) and stop_event.is_set():
        raise StoppedError


@contextmanager
def capture_failure(outcome: Outcome) -> Iterator[None]:
    """Record a task's failure in `outcome.problem`, so that the other tasks still run.

    `ConfigError` propagates.
    """
    try:
        yield
    except ConfigError:
        raise
    except (StandpipeError, OSError) as error:
        outcome.problem = format_error(error)
    except Exception as error:
        log.error("%s failed unexpectedly.\n%s", outcome.name, format_traceback(error))
        outcome.problem = format_unexpected_error(error)


@contextmanager
def log_and_suppress_errors(action: str) -> Iterator[None]:
    """Log and suppress `StandpipeError` during post-commit cleanup, so that it causes no rerun."""
    try:
        yield
    except StandpipeError as error:
        log.warning("Could not %s: %s", action, error)
