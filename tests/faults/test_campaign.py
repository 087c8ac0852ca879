"""A quick subset of the campaign, and proof that it can fail. `make faults` runs all of it."""

import re
import sys
from collections import Counter
from functools import cache

import pytest

from tests.faults import leaks
from tests.faults.__main__ import find_coverage_gaps
from tests.faults.campaign import SCENARIOS, TrialResult, build_schedules, run_schedule
from tests.faults.harness import start_harness
from tests.faults.mutations import MUTATIONS
from tests.faults.scenario import ROW_MARKER, InvariantError

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="The harness needs prlimit and /proc."),
    pytest.mark.xdist_group("faults"),
]
get_schedules = cache(lambda harness, name: build_schedules(harness, SCENARIOS[name]))


@pytest.fixture(scope="module")
def harness(tmp_path_factory, google, aws):
    with start_harness(tmp_path_factory.mktemp("faults"), google, aws) as harness:
        yield harness


def find_schedule(harness, name, kind, action):
    matches = (
        schedule
        for schedule in get_schedules(harness, name)
        if schedule.kind == kind and action in schedule.step.action
    )
    return next(matches)


@pytest.mark.parametrize(
    ("name", "kind", "action"),
    [
        ("ingest-sftp", "SIGKILL", "publish state/archive"),
        ("ingest-sftp", "SIGTERM", "DuckDB commit"),
        ("ingest-sftp", "truncated", ""),
        ("ingest-sftp", "source replaced", ""),
        ("ingest-sftp", "full disk", ""),
        ("ingest-ftp", "truncated", ""),
        ("export-folder", "SIGKILL", "publish lake/_standpipe.json"),
        ("export-folder", "twin", ""),
        ("export-shards", "SIGKILL", "BatchUpdatePartition"),
        ("upsert-embedded", "time-out", ""),
        ("upsert-embedded", "429", ""),
        ("upsert-embedded", "expired token", ""),
        ("append-embedded", "twin", ""),
        ("append-embedded", "SIGKILL", "log.json"),
        ("query-cloud", "truncated", "ReadRows"),
        ("inbox-cloud", "SIGKILL", ".sent"),
        ("inbox-cloud", "reset", ""),
        ("import-embedded", "SIGKILL", "publish imports/"),
        ("inbox-cloud", "twin after a stall", ""),
    ],
)
def test_invariants_hold_after_fault(harness, name, kind, action):
    result = run_schedule(harness, SCENARIOS[name], find_schedule(harness, name, kind, action))
    if result.violation:
        raise result.violation
    assert result.is_injected


@pytest.mark.parametrize(
    ("mutation_name", "expected_error"),
    [
        ("ledger", "doubled"),
        ("ledger-head", "doubled|no set of"),
        ("checksum", "damaged|no whole"),
        ("hasErrors", "lost"),
        ("append-log", "doubled"),
        ("request-id", "called unknown"),
    ],
)
def test_campaign_detects_disabled_safety_check(harness, mutation_name, expected_error):
    mutation = MUTATIONS[mutation_name]
    scenario = SCENARIOS[mutation.scenario]
    selected = [
        schedule
        for schedule in get_schedules(harness, scenario.name)
        if schedule.kind == mutation.kind
    ]
    results = (run_schedule(harness, scenario, schedule, mutation) for schedule in selected)
    assert any(re.search(expected_error, str(result.violation)) for result in results)


@pytest.mark.parametrize(
    ("path", "text", "expected_error"),
    [("state/checkpoints/x", ROW_MARKER, "a row's value"), ("tmp/x", "test-token", "a secret")],
)
def test_leak_check_detects_row_values_and_secrets(harness, path, text, expected_error):
    (scenario := SCENARIOS["upsert-embedded"]).prepare(harness)
    (harness.directory / path).parent.mkdir(exist_ok=True)
    (harness.directory / path).write_text(text)
    with pytest.raises(InvariantError, match=expected_error):
        leaks.check_for_leaks(scenario, [])


@pytest.mark.parametrize(
    ("export_count", "missed_count", "gap_count"),
    [(300, 9, 0), (299, 0, 1), (0, 0, 1), (300, 10, 1)],
)
def test_full_campaign_requires_enough_injected_faults(export_count, missed_count, gap_count):
    injected_counts = {"ingest-folder": 300, "export-folder": export_count, "sync-embedded": 300}
    results = [
        TrialResult(SCENARIOS[name], None, None, True)
        for name in Counter(injected_counts).elements()
    ]
    results += [results[0]._replace(is_injected=False)] * missed_count
    assert len(list(find_coverage_gaps(results))) == gap_count
