"""Records a run's start, heartbeats and end, and deletes the records that the run supersedes."""

import logging
import os
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta
from functools import wraps
from typing import Any, Protocol

from standpipe.errors import StandpipeError, format_error, format_unexpected_error
from standpipe.runtime.connections import Connections
from standpipe.runtime.executor import Executor
from standpipe.runtime.results import ExitCode, Result
from standpipe.runtime.spec import Spec
from standpipe.state import journal
from standpipe.state.run_history.record import RunRecord, list_run_files
from standpipe.state.run_history.scope import RunScope, normalize_url
from standpipe.storage.base import Location, escape_invalid_utf8
from standpipe.storage.processes import MACHINE_ID

log = logging.getLogger(__name__)

_HEARTBEAT_SECONDS = 60.0
_MAX_PROBLEMS = 5
_RESOLVED_TTL = timedelta(days=90)
_current_recorder: ContextVar[RunRecorder | None] = ContextVar("recorder", default=None)


class RunFunction[S: Spec, R: Result](Protocol):
    """The signature of a pipeline's `run`."""

    def __call__(self, spec: S, connections: Connections, executor: Executor) -> R:
        """Run the pipeline, and return its result."""


class _RunDecorator[S: Spec](Protocol):
    def __call__[R: Result](self, run: RunFunction[S, R], /) -> RunFunction[S, R]: ...


def record_runs[S: Spec](get_scope: Callable[[S], RunScope]) -> _RunDecorator[S]:
    """Decorate a pipeline's `run`, so that `status` shows how each run but a dry run ended."""

    def decorate[R: Result](run: RunFunction[S, R]) -> RunFunction[S, R]:
        @wraps(run)
        def run_and_record(spec: S, connections: Connections, executor: Executor) -> R:
            if spec.dry_run:
                return run(spec, connections, executor)
            recorder = RunRecorder(connections.open_state(spec), get_scope(spec), spec)
            dispatch_count = executor.dispatch_count
            try:
                with _current_recorder.set(recorder), recorder.send_heartbeats():
                    result = run(spec, connections, executor)
            except BaseException as error:
                recorder.record_failure(_describe_error(error))
                raise
            recorder.record_result(result, is_dispatched=executor.dispatch_count > dispatch_count)
            return result

        return run_and_record

    return decorate


def update_run_record(**fields: Any) -> None:
    """Store `fields` in the record of the run on this thread, so that they outlast a kill."""
    if recorder := _current_recorder.get():
        recorder.save(**fields)


class RunRecorder:
    """Maintains the record of one run.

    A write failure is logged and never raised, so it cannot change the run's outcome.
    """

    def __init__(self, state: Location, scope: RunScope, spec: Spec) -> None:
        self._state, self._scope = state, scope
        self._lock = threading.Lock()
        urls = {name: normalize_url(url) for name, url in spec.get_urls().items()}
        now = datetime.now(UTC)
        self._record = RunRecord(
            id=uuid.uuid4().hex[:24],
            kind=scope.kind,
            group=scope.group,
            source=scope.source,
            targets=list(scope.targets),
            since=scope.since,
            until=scope.until,
            settings=journal.dump_settings(spec.model_copy(update=urls)),
            machine_id=MACHINE_ID,
            process_id=os.getpid(),
            started_at=now,
            updated_at=now,
            state="running",
            unfinished_targets=list(scope.run_targets),
        )

    @contextmanager
    def send_heartbeats(self) -> Iterator[None]:
        """Keep the record's `updated_at` current, so that a killed run can be detected."""
        stop = threading.Event()

        def repeat_heartbeat() -> None:
            while not stop.wait(_HEARTBEAT_SECONDS):
                self.save()

        self.save()
        thread = threading.Thread(target=repeat_heartbeat, name="standpipe-heartbeat", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def record_failure(self, problem: str) -> None:
        """End the record of a run that has no result."""
        self._finish(is_complete=False, state="failed", problems=[escape_invalid_utf8(problem)])

    def record_result(self, result: Result, is_dispatched: bool) -> None:
        """End the record. `is_dispatched` says that a Job does some or all of the work."""
        failures = [
            outcome for outcome in result.outcomes if outcome.problem and not outcome.has_own_record
        ]
        problems = [
            escape_invalid_utf8(f"{outcome.name}: {outcome.problem}")
            for outcome in failures[:_MAX_PROBLEMS]
        ]
        if len(failures) > _MAX_PROBLEMS:
            problems.append(f"{len(failures) - _MAX_PROBLEMS:,} more failed.")
        self._finish(
            is_complete=not is_dispatched,
            state=_classify_result(result, is_dispatched),
            summary=""
            if is_dispatched and not result.outcomes
            else escape_invalid_utf8(result.format_headline()),
            problems=problems,
            unfinished_targets=sorted(set(map(self._scope.get_outcome_target, failures))),
        )

    def _finish(self, is_complete: bool, **fields: Any) -> None:
        """Save the final record, and delete the expired and the superseded ones."""
        if not self.save(**fields):
            return
        record = self._record
        with _log_errors("delete the records of earlier runs"):
            for file in list_run_files(self._state, record.kind):
                is_expired = record.updated_at - file.modified > _RESOLVED_TTL
                is_related = file.location.name.startswith(record.group)
                if record.id in file.location.name or not (is_related or is_expired):
                    continue
                earlier = RunRecord.load_listed(file)
                if earlier and (
                    (is_expired and not earlier.unfinished_targets)
                    or (is_related and self._supersedes(earlier, is_complete))
                ):
                    file.delete()

    def _supersedes(self, earlier: RunRecord, is_complete: bool) -> bool:
        """Return whether this run has redone all that `earlier` left, or reports it as failed.

        `is_complete` says that this run has attempted all the work in its scope.
        """
        record, scope = self._record, self._scope
        # A run without an end may be a concurrent one, unless its last heartbeat precedes this run.
        cutoff = record.started_at if earlier.state == "running" else record.updated_at
        if earlier.updated_at > cutoff:
            return False
        is_same_pipeline = scope.is_same_pipeline(earlier.source, earlier.targets)
        if not earlier.unfinished_targets:
            return is_same_pipeline
        if not (
            is_same_pipeline or scope.includes_targets(earlier.unfinished_targets, scope.targets)
        ):
            return False
        if not scope.includes_work(earlier, record):
            return False
        has_succeeded = is_complete and not record.problems
        if earlier.source != record.source and not (
            has_succeeded and scope.includes_source(earlier.source)
        ):
            return False
        dates = (earlier.since, earlier.until)
        covers_dates = scope.includes_dates(*dates) or (
            has_succeeded and scope.continues_window(*dates)
        )
        patterns = scope.run_targets if is_complete else record.unfinished_targets
        return covers_dates and scope.includes_targets(earlier.unfinished_targets, patterns)

    def save(self, **fields: Any) -> bool:
        """Store the record with these changes, and return whether that succeeded."""
        with self._lock, _log_errors("record this run for `standpipe status`"):
            self._record = self._record.copy_with(updated_at=datetime.now(UTC), **fields)
            self._record.save(self._record.get_location(self._state))
            return True
        return False


def _classify_result(result: Result, is_dispatched: bool) -> str:
    if any(outcome.problem for outcome in result.outcomes):
        return "failed"
    if result.alerts:
        return "overdue"
    if result.status is ExitCode.INCOMPLETE:
        return "incomplete"
    return "dispatched" if is_dispatched else "succeeded"


def _describe_error(error: BaseException) -> str:
    """Return a message without row values or secrets, which an unexpected error may hold."""
    if isinstance(error, StandpipeError | OSError):
        return format_error(error)
    if isinstance(error, Exception):
        return format_unexpected_error(error)
    return "The run was interrupted."


@contextmanager
def _log_errors(action: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        log.warning("Could not %s: %s", action, _describe_error(error))
