"""The registry of scenarios, and functions that build and run their schedules."""

from typing import NamedTuple

from tests.faults import exports, fanouts, ingests, trial
from tests.faults.scenario import InvariantError, Scenario
from tests.faults.schedules import FaultSchedule, plan_schedules

SEED = 1
SCENARIOS = {
    scenario.name: scenario
    for scenario in (*ingests.SCENARIOS, *exports.SCENARIOS, *fanouts.SCENARIOS)
}


class TrialResult(NamedTuple):
    scenario: Scenario
    schedule: FaultSchedule
    violation: InvariantError | None
    is_injected: bool
    """False if the run never reached the schedule's step, so that the trial proves nothing."""

    def __str__(self):
        outcome = self.violation or ("held" if self.is_injected else "missed its step")
        return f"{self.scenario.name}:{self.schedule.number} {self.schedule}: {outcome}"


def build_schedules(harness, scenario, seed=SEED):
    return plan_schedules(scenario, trial.record_steps(harness, scenario), seed)


def run_schedule(harness, scenario, schedule, mutation=None):
    harness.mutation = mutation
    try:
        return TrialResult(
            scenario, schedule, None, trial.run_trial(harness, scenario, schedule).is_injected
        )
    except InvariantError as violation:
        return TrialResult(scenario, schedule, violation, True)
    finally:
        harness.mutation = None
