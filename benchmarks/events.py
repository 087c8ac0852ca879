"""Measures the delay from a GCS notification to the first Marketing Cloud request."""

import statistics
import tempfile
import time
from pathlib import Path

import tests.conftest  # noqa: F401 - isolates this process from real accounts
from benchmarks.measure import ROUND_COUNT
from tests.cluster.harness import ClusterHarness, serve_cluster
from tests.fanout.account_harness import build_people_csv
from tests.fixtures import wait_until


def measure_notification_to_first_request() -> None:
    with tempfile.TemporaryDirectory() as directory, serve_cluster(Path(directory)) as production:
        print("\nFrom notification to first request\n\n| | Seconds | Range |\n|---|---|---|")
        for route, row_count in {"On the warm worker": 100, "As a Job": 5_000}.items():
            times = sorted(_measure_delay(production, row_count) for _ in range(ROUND_COUNT))
            print(
                f"| {route} | {statistics.median(times):.1f} | {times[0]:.1f} to {times[-1]:.1f} |"
            )


CASES = [measure_notification_to_first_request]


def _measure_delay(production: ClusterHarness, row_count: int) -> float:
    blob = production.upload_blob(
        f"inbox/brand-a/Audience/{time.time_ns()}.csv", build_people_csv(row_count)
    )
    previous_count, started = len(production.sandbox.submitted), time.perf_counter()
    production.topic.publish_notifications(blob)
    wait_until(lambda: len(production.sandbox.submitted) > previous_count, timeout_seconds=300)
    seconds = time.perf_counter() - started
    production.wait_for_final_state(production.wait_for_triggered_run("inbox", blob))
    return seconds
