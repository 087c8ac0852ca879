"""Runs the fault campaign: `python -m tests.faults --help`."""

import argparse
import signal
import sys
import tempfile
import time
from collections import Counter
from fnmatch import fnmatch
from pathlib import Path

import tests.conftest  # noqa: F401 - it isolates this process from real accounts
from tests.faults.campaign import SCENARIOS, SEED, build_schedules, run_schedule
from tests.faults.harness import start_harness
from tests.faults.mutations import MUTATIONS
from tests.faults.schedules import FAULT_KINDS
from tests.servers import aws, google_cloud

_MIN_FAULTS, _MAX_MISS_RATE = 300, 0.01


def parse_arguments():
    parser = argparse.ArgumentParser("python -m tests.faults")
    add_argument = parser.add_argument
    add_argument(
        "chosen", nargs="*", help="SCENARIO (a pattern), SCENARIO:7, or SCENARIO:7- to go on"
    )
    add_argument("--seed", type=int, default=SEED)
    add_argument(
        "--kind",
        choices=FAULT_KINDS,
        nargs="+",
        default=FAULT_KINDS,
        help="only these kinds of fault",
    )
    add_argument("--every", type=int, default=1, metavar="N", help="only every Nth schedule")
    add_argument(
        "--without", choices=MUTATIONS, help="take this check out, so that the campaign fails"
    )
    add_argument(
        "--verbose", action="store_true", help="name each schedule, and show what the runs said"
    )
    options = parser.parse_args()
    if options.without and not options.chosen:
        mutation = MUTATIONS[options.without]
        options.chosen, options.kind = [mutation.scenario], [mutation.kind]
    return options


def select_scenarios(options):
    """Yield each selected scenario, with the slice of its schedules to run."""
    for choice in options.chosen or ["*"]:
        pattern, _, numbers = choice.partition(":")
        start = int(numbers.rstrip("-") or 0)
        end = start + 1 if numbers.isdecimal() else None
        if not (names := [name for name in SCENARIOS if fnmatch(name, pattern)]):
            sys.exit(f"No scenario is named {pattern}. They are: {', '.join(SCENARIOS)}.")
        yield from ((SCENARIOS[name], slice(start, end, options.every)) for name in names)


def run_campaign(harness, options):
    for scenario, schedule_slice in select_scenarios(options):
        started_at, schedules = time.monotonic(), build_schedules(harness, scenario, options.seed)
        selected = [
            schedule for schedule in schedules[schedule_slice] if schedule.kind in options.kind
        ]
        for schedule in selected:
            yield (
                result := run_schedule(harness, scenario, schedule, MUTATIONS.get(options.without))
            )
            if options.verbose or result.violation or not result.is_injected:
                notes = getattr(result.violation, "__notes__", []) if options.verbose else []
                print(result, *notes, sep="\n", flush=True)
        seconds = time.monotonic() - started_at
        print(
            f"{scenario.name}: {len(selected)} of {len(schedules)} in {seconds:.0f} s", flush=True
        )


def find_coverage_gaps(results):
    """Yield the reasons why a full campaign injected too few faults to be conclusive."""
    injected = Counter(result.scenario.pipeline for result in results if result.is_injected)
    for pipeline in dict.fromkeys(scenario.pipeline for scenario in SCENARIOS.values()):
        if injected[pipeline] < _MIN_FAULTS:
            yield f"Only {injected[pipeline]} faults struck {pipeline}, and {_MIN_FAULTS} must."
    if len(results) - injected.total() > _MAX_MISS_RATE * len(results):
        yield f"More than {_MAX_MISS_RATE:.0%} of the schedules missed their step."


def print_report(results, is_full_campaign):
    injected = [result for result in results if result.is_injected]
    counts = Counter(
        (result.scenario.pipeline, result.scenario.backend, result.schedule.kind)
        for result in injected
    )
    columns = list(dict.fromkeys(key[:2] for key in counts))
    rows = {"Fault": [", ".join(column) for column in columns]}
    rows |= {kind: [counts[*column, kind] for column in columns] for kind in FAULT_KINDS}
    rows["All"] = [sum(counts[*column, kind] for kind in FAULT_KINDS) for column in columns]
    for name, cells in rows.items():
        print(f"| {name} | {' | '.join(map(str, cells))} |")
    failures, missed = (
        sum(bool(result.violation) for result in results),
        len(results) - len(injected),
    )
    print(
        f"{len(injected)} faults struck, {failures} broke the promise, {missed} missed their step."
    )
    for gap in (gaps := list(find_coverage_gaps(results)) if is_full_campaign else []):
        print(gap)
    return 1 if failures or gaps or not injected else 0


def main():
    options = parse_arguments()
    is_full_campaign = (
        not options.chosen and options.every == 1 and set(options.kind) == set(FAULT_KINDS)
    )
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers end too
    with (
        tempfile.TemporaryDirectory(prefix="faults-") as name,
        google_cloud.run_server(directory := Path(name)) as google,
        aws.run_server(directory) as aws_server,
        start_harness(directory, google, aws_server) as harness,
    ):
        return print_report(list(run_campaign(harness, options)), is_full_campaign)


if __name__ == "__main__":
    sys.exit(main())
