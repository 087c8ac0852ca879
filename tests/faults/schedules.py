"""The kinds of fault, and the numbered schedules derived from a seed and a fault-free run."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from itertools import cycle, islice, product
from math import inf
from random import Random

from tests.faults.steps import IoStep

SIGNALS = ("SIGKILL", "SIGTERM")
REQUEST_FAILURES = ("reset", "time-out", "429", "5xx")
_HTTP_SERVICES = {"gcs", "bigquery", "sign-in", "aws", "marketing-cloud"}
# A lost response, and a write that is applied after another run has taken over.
_WORST_CASES = [("reset", True), ("time-out", True), ("5xx", True), ("twin after a stall", False)]

# For each kind, a predicate for the steps at which it can be injected.
FAULT_KINDS = {
    "SIGKILL": lambda step: not step.is_write,
    "SIGTERM": lambda step: not step.is_write,
    "reset": lambda step: step.service != "disk",
    "time-out": lambda step: step.service in _HTTP_SERVICES,
    "429": lambda step: step.service in {*_HTTP_SERVICES, "bigquery-read"},
    "5xx": lambda step: step.service in {*_HTTP_SERVICES, "bigquery-read"},
    "expired token": lambda step: step.service in _HTTP_SERVICES and "token" not in step.action,
    "truncated": lambda step: step.is_download and step.service != "disk",
    "corrupted": lambda step: step.is_download and step.service in _HTTP_SERVICES,
    "source replaced": lambda step: (
        "EXPORT DATA" in step.action or (not step.is_write and "source" in step.action)
    ),
    "full disk": lambda step: True,
    "twin": lambda step: True,
    "twin after a stall": lambda step: step.service != "disk",
    "twin with another state": lambda step: step.service == "bigquery",
}


@dataclass(frozen=True)
class FaultSchedule:
    number: int
    kind: str
    step: IoStep
    occurrence: int
    """Which occurrence of `step` gets the fault, counting from 1."""
    is_after: bool
    """Whether the step takes effect before the fault."""
    failure_count: float = 1
    """For a kind in `REQUEST_FAILURES`, how many calls to the service fail."""
    random_value: float = 0
    """From 0 to 1. It selects the HTTP status, the byte offset or the file size limit."""

    def __str__(self):
        repetition = {1: "", inf: ", for the rest of the run"}.get(
            self.failure_count, f", {self.failure_count} times"
        )
        when = "after" if self.is_after else "before"
        return f"{self.kind} {when} `{self.step}` no. {self.occurrence}{repetition}"


def plan_schedules(scenario, steps, seed):
    """Return the schedules of `scenario`.

    They are, in order: signals at every write, the worst cases at each commit step, corruption of
    every kind of download, and each kind of fault in turn at random steps.
    """
    step_counts = Counter(steps)
    schedules = []

    def create_rng():
        return Random(f"{seed} {scenario.name} {len(schedules)}")

    for step in sorted(
        step for step in scenario.select_eligible_steps("SIGKILL", steps) if step.is_write
    ):
        for occurrence, (kind, is_after) in _plan_signals(
            step_counts[step], scenario, create_rng()
        ):
            position = step, occurrence, is_after
            schedules.append(
                FaultSchedule(len(schedules), kind, *position, random_value=create_rng().random())
            )
    eligible_steps = {
        kind: sorted(filter(is_eligible, scenario.select_eligible_steps(kind, steps)))
        for kind, is_eligible in FAULT_KINDS.items()
    }
    kinds = [kind for kind in FAULT_KINDS if eligible_steps[kind] and scenario.supports_fault(kind)]
    for step, (kind, is_after) in product(
        sorted(filter(_is_commit_step, step_counts)), _WORST_CASES
    ):
        if kind in kinds and step in eligible_steps[kind]:
            schedule = _draw_schedule(len(schedules), kind, [step], step_counts, create_rng())
            schedules.append(replace(schedule, is_after=is_after))
    for kind in ("truncated", "corrupted"):
        for step in eligible_steps[kind]:
            schedule = _draw_schedule(len(schedules), kind, [step], step_counts, create_rng())
            schedules.append(replace(schedule, random_value=0.6))  # in the row data
    for kind in islice(cycle(kinds), scenario.random_count):
        schedules.append(
            _draw_schedule(len(schedules), kind, eligible_steps[kind], step_counts, create_rng())
        )
    return schedules


def _is_commit_step(step):
    """Return whether `step` is a network write that changes what the destination shows."""
    affects_destination = step.service == "marketing-cloud" or re.search(
        "TRANSACTION|EXPORT DATA|Partition|Table", step.action
    )
    return step.is_write and affects_destination


def _plan_signals(occurrence_count, scenario, rng):
    """The emulators and Prefect are slow, so there a write's repeats share the four variants."""
    occurrences, variants = range(1, occurrence_count + 1), list(product(SIGNALS, (False, True)))
    if scenario.backend == "embedded" and not scenario.is_flow:
        return product(occurrences, variants)
    pairs = zip(cycle(rng.sample(occurrences, occurrence_count)), cycle(variants), strict=False)
    return islice(pairs, max(occurrence_count, len(variants)))


def _draw_schedule(number, kind, steps, step_counts, rng):
    (step,) = rng.choices(steps, [3 if step.is_write else 1 for step in steps])
    is_after = rng.random() < (0.7 if step.is_write else 0.3)
    if kind in {"truncated", "corrupted", "expired token"}:
        is_after = kind != "expired token"
    elif kind == "429":  # which means that the request had no effect
        is_after = False
    failure_count = rng.choice([1, 3, inf]) if kind in REQUEST_FAILURES else 1
    # How often a job is polled depends on the machine's speed.
    occurrence_count = (
        1 if step.action.startswith("GET") and step.service == "bigquery" else step_counts[step]
    )
    occurrence = 1 + int(rng.random() * occurrence_count)
    return FaultSchedule(number, kind, step, occurrence, is_after, failure_count, rng.random())
