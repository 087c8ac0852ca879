"""Intercepts every step of a run, from any server or proxy, and injects one schedule's fault."""

import signal
import threading
import time
from collections import Counter
from contextlib import contextmanager

from tests.faults.schedules import SIGNALS

_FILE_SIZE_LIMITS = (0, 60, 600, 20_000)


class InjectedFaultError(Exception):
    """Tells the server that handles a step to fail it with the fault `kind`."""

    def __init__(self, kind, random_value=0):
        self.kind, self.random_value = kind, random_value


class FaultInjector:
    """Injects the fault of `schedule`. Without a schedule it only records the steps."""

    def __init__(self, scenario=None, schedule=None):
        self.steps, self.runs = [], []
        self.completed_steps = []
        """The steps that completed with a successful response before the end of any stall."""
        self.is_injected = self._has_stalled = False
        self._scenario, self.schedule = scenario, schedule
        self._step_counts, self._active_count, self._remaining_failures = Counter(), 0, 0
        self._lock = threading.Condition()

    def run(self):
        """Run the command. Return it and any concurrent run once all their steps have ended."""
        with self._lock:
            self.runs.append(self._scenario.start())
        for run in self.runs:  # a concurrent run may be appended during the loop
            run.wait()
        with self._lock:
            self._lock.wait_for(lambda: not self._active_count)
        return self.runs

    @contextmanager
    def intercept(self, step):
        """Record `step`, which the block executes, and inject the fault if it is scheduled here."""
        schedule = self.schedule
        with self._lock:
            self._repeat_failure(step)
            self.steps.append(step)
            self._step_counts[step] += 1
            self._active_count += 1
            position = step, self._step_counts[step]
            is_target = schedule and position == (schedule.step, schedule.occurrence)
        try:
            if is_target and not schedule.is_after:
                self._inject_fault()
            try:
                yield
            finally:  # "no such file" also counts as a response
                if is_target and schedule.is_after:
                    self._inject_fault()
            if not self._has_stalled:
                self.completed_steps.append(step)
        finally:
            with self._lock:
                self._active_count -= 1
                self._lock.notify_all()

    def _repeat_failure(self, step):
        schedule = self.schedule
        if self._remaining_failures and schedule.kind == "expired token" and "token" in step.action:
            self._remaining_failures = 0
        if self._remaining_failures and step.service == schedule.step.service:
            self._remaining_failures -= 1
            raise InjectedFaultError(schedule.kind, schedule.random_value)

    def _inject_fault(self):
        self.is_injected = True
        schedule, scenario, (run,) = self.schedule, self._scenario, self.runs
        match schedule.kind:
            case kind if kind in SIGNALS:
                run.signal(signal.Signals[kind])
                time.sleep(0.01)  # for the signal to be handled
                if not schedule.is_after:
                    raise InjectedFaultError("reset")
            case "source replaced":
                scenario.replace_source()
            case "full disk":
                run.limit_file_size(
                    _FILE_SIZE_LIMITS[int(schedule.random_value * len(_FILE_SIZE_LIMITS))]
                )
            case "twin":
                self.runs.append(concurrent_run := scenario.start(is_alone=False))
                concurrent_run.wait(until_stderr_contains="Waiting for another")
            case "twin after a stall":
                with run.suspend():
                    self._complete_concurrent_run()
                    self._has_stalled = True
            case "twin with another state":
                self._complete_concurrent_run(state=scenario.other_state)
            case kind:
                self._remaining_failures = (
                    float("inf") if kind == "expired token" else schedule.failure_count - 1
                )
                raise InjectedFaultError(kind, schedule.random_value)

    def _complete_concurrent_run(self, **options):
        self.runs.append(concurrent_run := self._scenario.start(**options))
        concurrent_run.wait()
