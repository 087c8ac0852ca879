import pytest

from standpipe.runtime import progress
from standpipe.runtime.formatting import format_bytes
from standpipe.runtime.progress import ProgressStep


@pytest.mark.parametrize(
    ("completed", "total", "unit", "seconds", "expected"),
    [
        (120 * 10**6, 520 * 10**6, "byte", 3, "120 MB of 520 MB, 40 MB/s, 10 s left"),
        (2_000, 1_000_000, "row", 2, "2,000 of 1,000,000 rows, 1,000 rows/s, 16 min 38 s left"),
        (1, 400, "file", 20, "1 of 400 files, 0.05 files/s, 2 h 13 min left"),
        (0, 5, "file", 4, "0 of 5 files, 4 s so far"),
        (5, 5, "file", 4, "5 of 5 files, 4 s so far"),
        (300, None, "row", 10, "300 rows, 30 rows/s, 10 s so far"),
        (0, None, "byte", 61, "1 min 1 s so far"),
    ],
)
def test_step_formats_count_rate_and_remaining_time(completed, total, unit, seconds, expected):
    assert (
        ProgressStep("", lambda: completed, total, unit, started_at=0).format_progress(seconds)
        == expected
    )


def test_run_fraction_counts_tasks_and_never_decreases():
    with progress.report_progress(lambda tracker: None, interval_seconds=60) as tracker:
        progress.set_task_count(4, "file")
        progress.finish_task("first")
        with progress.track_step("Fetching", lambda: 9, 10):
            assert tracker.fraction == 0.25
        with progress.track_step("Reading", lambda: 5, 10, is_primary=True):
            assert tracker.fraction == 0.375
            assert [line.partition(":")[0] for line in tracker.format_lines()] == [
                "In all",
                "Reading",
            ]
        assert (tracker.fraction, tracker.steps) == (0.375, [])


@pytest.mark.parametrize(("byte_count", "expected"), [(999, "999 bytes"), (999_600, "1 MB")])
def test_format_bytes_uses_no_exponent(byte_count, expected):
    assert format_bytes(byte_count) == expected
