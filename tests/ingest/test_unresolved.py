"""A run succeeds only if no file is unresolved, and only content errors fail a file for good."""

import errno
import json
import os
from pathlib import Path

import pytest

from standpipe.ingest.loading import staging
from standpipe.state.attempts import MAX_CRASHES
from tests.ingest.harness import build_daily_report

INVALID_ROW = '"January 2, 2026",a,many\n'


def test_failed_file_fails_every_run_until_it_is_skipped(warehouse_harness):
    warehouse_harness.write_file("1.csv", build_daily_report(1, 1, "a") + INVALID_ROW)
    assert warehouse_harness.ingest_for_outcomes(exit_code=1) == ["failed"]
    (warehouse_harness.directory / "1.csv").unlink()
    warehouse_harness.write_file("2.csv", build_daily_report(3, 3, "b"))
    assert warehouse_harness.ingest_for_outcomes(exit_code=1) == ["failed earlier", "loaded"]
    problem = warehouse_harness.ingest_for_problem()
    assert "line 3" in problem
    warehouse_harness.run_action("skip", file_id=problem.rpartition("skip ")[2].rstrip("`."))
    assert warehouse_harness.ingest_for_outcomes() == []


@pytest.mark.parametrize(
    ("name", "failed_text", "later_text", "status"),
    [
        ("R.csv", build_daily_report(1, 1) + INVALID_ROW, build_daily_report(1, 2), 0),
        ("R.csv", build_daily_report(1, 1) + INVALID_ROW, build_daily_report(3, 4), 1),
        ("R.csv", build_daily_report(3, 5) + INVALID_ROW, build_daily_report(3, 6), 1),
        ("R.csv", build_daily_report(3, 5) + "Janury 2,a,1\n", build_daily_report(3, 6), 1),
        ("R.csv", build_daily_report(3, 5) + "Total,,99\n", build_daily_report(3, 5, "b"), 0),
        ("R.csv", build_daily_report(1, 1, "caf\udce9"), build_daily_report(1, 1, "café"), 0),
        ("2026-01/R.csv", "<html><body>Error</body></html>", build_daily_report(1, 1), 1),
        ("R.csv", "Page,Visits\na,1\nb,many\n", "Page,Visits\na,1\nb,2\n", 0),
        ("R.csv", "Page,Visits\na,1\nb,many\n", "Page,Visits\na,5\nb,2\n", 1),
        ("R_2026-01-01.csv", "<html><body>Error</body></html>", build_daily_report(1, 1), 0),
        ("R.csv", "<html><body>Error</body></html>", build_daily_report(1, 1), 1),
    ],
    ids=[
        *["fixed", "next-days", "bad-oldest-day", "bad-date", "removed-total", "fixed-encoding"],
        *["dated-directory", "fixed-undated", "next-snapshot", "dated-name", "unknown-days"],
    ],
)
def test_later_version_resolves_a_failed_file_only_if_it_restates_it(
    ingest_harness, name, failed_text, later_text, status
):
    ingest_harness.url = ingest_harness.directory / "**"
    ingest_harness.write_file(name, failed_text)
    ingest_harness.ingest(exit_code=1)
    ingest_harness.write_file(name, later_text)
    first_outcome = "failed earlier" if status else "superseded"
    assert ingest_harness.ingest_for_outcomes(exit_code=status) == [first_outcome, "loaded"]
    ingest_harness.ingest(exit_code=status)
    assert len(ingest_harness.get_status(exit_code=status)["stuck"]) == status


@pytest.mark.parametrize(
    "text",
    [build_daily_report(1, 3), build_daily_report(1, 1) + INVALID_ROW],
    ids=["good", "failed-before"],
)
def test_full_disk_is_not_counted_as_a_crash(ingest_harness, monkeypatch, text):
    ingest_harness.write_file("R.csv", text)
    if INVALID_ROW in text:
        ingest_harness.ingest(exit_code=1)
    options, write_bytes = ("--max-rejected", 1), Path.write_bytes

    def raise_disk_full(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def fill_disk(*_, **__):
        monkeypatch.setattr(
            Path, "write_bytes", raise_disk_full
        )  # the attempt's end cannot be recorded
        raise_disk_full()

    with monkeypatch.context() as patches:
        patches.setattr(staging.pq, "write_table", fill_disk)
        for _ in range(MAX_CRASHES + 2):
            assert "The disk has no room" in ingest_harness.ingest_for_problem(*options)
            monkeypatch.setattr(Path, "write_bytes", write_bytes)
    assert ingest_harness.ingest_for_outcomes(*options, exit_code=3 * (INVALID_ROW in text)) == [
        "loaded"
    ]


def test_file_that_crashes_runs_is_retried_once_a_day(ingest_harness, spawn, tmp_path):
    (tmp_path / "hooks.py").write_text(
        "import os\n"
        "def die(rows):\n"
        "    is_fatal = rows['page'][0] == 'x' and not os.path.exists('more-memory')\n"
        "    return os._exit(9) if is_fatal else rows\n"
    )
    ingest_harness.write_file("1.csv", build_daily_report(1, 1, "x"))
    ingest_harness.write_file("2.csv", build_daily_report(2, 2, "a"))

    def run_ingest():
        return spawn(*ingest_harness.build_arguments("--transform", "hooks:die")).wait(60)

    assert [run_ingest() for _ in range(MAX_CRASHES + 2)] == [*[9] * MAX_CRASHES, 1, 1]
    assert ingest_harness.read_pages() == "a"
    assert ingest_harness.warehouse.read_files("staging") == {}
    assert "3 runs crashed" in ingest_harness.get_status(exit_code=1)["stuck"][0]["why"]

    (tmp_path / "more-memory").touch()
    ((name, record),) = ingest_harness.warehouse.read_files("checkpoints").items()
    expired_record = json.loads(record) | {"started_at": "2026-01-01T00:00:00Z"}
    ingest_harness.warehouse.write_file(name, json.dumps(expired_record).encode())
    assert (run_ingest(), ingest_harness.read_pages()) == (0, "xa")
    assert ingest_harness.warehouse.read_files("checkpoints") == {}


@pytest.mark.parametrize(
    "options", [[], ["--warehouse", "own.duckdb"]], ids=["default", "relative"]
)
def test_printed_command_uses_the_same_warehouse_from_another_directory(
    ingest_harness, cli, tmp_path, monkeypatch, options
):
    ingest_harness.write_file("1.csv", build_daily_report(1, 1, "a"))
    ingest_harness.write_file("2.csv", build_daily_report(1, 2, "b"))
    assert cli("ingest", "drop", "--table", "a.b", *options).exit_code == 1
    (tmp_path / "other").mkdir()
    monkeypatch.chdir(tmp_path / "other")
    (pipeline,) = cli("status", "--state", "../.standpipe", "--json").json["pipelines"]
    assert len(pipeline["recent"]) == 1
    cli_result = cli(*pipeline["stuck"][0]["commands"][0].split()[1:], "--json")
    assert (cli_result.exit_code, cli_result.json["rows_removed"], list(Path().iterdir())) == (
        0,
        1,
        [],
    )


def test_action_on_a_missing_warehouse_keeps_the_pending_file(ingest_harness):
    ingest_harness.write_file("1.csv", build_daily_report(1, 1, "a") + INVALID_ROW)
    ingest_harness.ingest(exit_code=1)
    Path(ingest_harness.warehouse.url).unlink()
    assert "does not exist" in ingest_harness.run_action("skip", exit_code=2)["problem"]
    assert len(ingest_harness.warehouse.read_files("pending")) == 1


def test_directory_run_resolves_the_failed_run_of_one_of_its_files(ingest_harness):
    path = ingest_harness.write_file("R.csv", build_daily_report(1, 1))
    with path.open("a"):
        ingest_harness.ingest("--settle-seconds", 0, source=path, exit_code=1)
    ingest_harness.ingest(source=ingest_harness.directory / "missing", exit_code=1)
    ingest_harness.ingest()
    (unresolved,) = ingest_harness.get_status(exit_code=1)["unresolved"]
    assert unresolved["subject"].endswith("missing")
