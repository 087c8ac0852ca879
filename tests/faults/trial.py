"""Runs one schedule: inject the fault, verify, rerun until finished, and verify again."""

import signal

from tests.faults import leaks
from tests.faults.clock import NO_TIMEOUT_EXIT_CODE
from tests.faults.injector import FaultInjector
from tests.faults.scenario import InvariantError, require

_RERUNS = 2
_SIGNAL_EXIT_CODES = {"SIGKILL": {-signal.SIGKILL}, "SIGTERM": {130}}


def record_steps(harness, scenario):
    """Return the steps of a run without faults."""
    return run_trial(harness, scenario, None).steps


def run_trial(harness, scenario, schedule):
    """Return the fault injector, or raise `InvariantError` with the runs' stderr as notes."""
    scenario.prepare(harness)
    scenario.injector = injector = FaultInjector(scenario, schedule)
    try:
        harness.injector = injector
        runs = injector.run()
        harness.injector = FaultInjector()
        _check_after_fault(scenario, runs, schedule and schedule.kind)
        if schedule:
            scenario.prepare_rerun(schedule.random_value)
            _rerun_until_finished(scenario, runs)
        else:
            scenario.check_complete(runs[-1])
        _check_no_leftovers(scenario)
        runs.append(run := scenario.rerun_after_success())
        _check_exit(run, None)
        _check_no_leftovers(scenario)
        leaks.check_for_leaks(scenario, runs)
    except InvariantError as violation:
        for run in injector.runs:
            violation.add_note(f"A run ended with status {run.status}:\n{run.stderr}")
        raise
    finally:
        scenario.clean_up()
    return injector


def _check_after_fault(scenario, runs, kind):
    for run in runs:
        _check_exit(run, kind)
    leaks.check_for_leaks(scenario, runs)
    if kind != "SIGKILL":  # check now, before a rerun's cleanup hides any leftovers
        _check_temporary_directory(scenario.harness)
    scenario.check_consistent()
    for run in runs:
        if run.has_finished:
            (scenario.check_either_version if scenario.is_replaced else scenario.check_complete)(
                run
            )


def _check_no_leftovers(scenario):
    require(not (leftovers := scenario.list_leftovers()), f"left behind: {leftovers}")
    _check_temporary_directory(scenario.harness)


def _check_temporary_directory(harness):
    require(
        not (leftovers := [*(harness.directory / "tmp").iterdir()]), f"left behind: {leftovers}"
    )


def _rerun_until_finished(scenario, runs):
    for _ in range(_RERUNS):
        runs.append(run := scenario.start().wait())
        _check_exit(run, None)
        if run.has_finished:
            return scenario.check_complete(run)
        scenario.check_consistent()
    raise InvariantError(f"{_RERUNS} runs without faults did not finish the work")


def _check_exit(run, kind):
    require(
        run.status != NO_TIMEOUT_EXIT_CODE, "a call has no time-out, so the run would wait for ever"
    )
    require("Traceback" not in run.stderr, "a run ended in a traceback")
    require(
        run.status in {0, 1, 3, *_SIGNAL_EXIT_CODES.get(kind, ())}, f"a run ended with {run.status}"
    )
    require(run.status < 0 or run.result.get("status") == run.status, "a run gave no result")
