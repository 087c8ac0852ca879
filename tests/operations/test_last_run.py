"""The last run and the unresolved failures that `status` shows for ingests and exports."""

import shutil
import threading
from datetime import timedelta
from pathlib import Path

import pytest

from standpipe.errors import StandpipeError
from standpipe.export.result import ExportResult
from standpipe.export.run_scope import get_run_scope
from standpipe.export.spec import ExportSpec
from standpipe.runtime.connections import Connections
from standpipe.runtime.executor import Executor
from standpipe.state import journal
from standpipe.state.run_history import record, recorder
from tests.export.harness import ExportHarness
from tests.fixtures import wait_until
from tests.ingest.harness import build_daily_report
from tests.operations.operator_cli import OperatorCli, backdate_files, write_prefect_yaml


@pytest.fixture
def lake(cli, embedded, tmp_path):
    return ExportHarness(cli, embedded, str(tmp_path / "lake"))


@pytest.fixture
def run_export(embedded):
    """Record an export whose work is `action`."""

    def run(action=lambda executor: None, **settings):
        @recorder.record_runs(get_run_scope)
        def export(spec, connections, executor):
            action(executor)
            return ExportResult(source=spec.table, to=spec.to)

        spec = ExportSpec(table="data.t_*", to="lake", state=embedded.state, **settings)
        with Connections() as connections:
            return export(spec, connections, Executor())

    return run


def list_causes(pipeline):
    return [item["why"] for item in pipeline["unresolved"]]


def test_failed_first_export_shows_until_an_export_succeeds(cli, warehouse, tmp_path):
    lake, operator = (
        ExportHarness(cli, warehouse, str(tmp_path / "lake")),
        OperatorCli(cli, warehouse.state),
    )
    problem = lake.export_and_get_problem("t_20260101")
    pipeline = operator.get_status(exit_code=1)
    assert pipeline["last_run"]["outcome"] == "failed"
    assert list_causes(pipeline) == pipeline["alerts"] == [problem]
    text = cli("status", *operator.state_options).stdout
    assert "Last run: failed" in text
    assert text.count(problem) == 1
    assert pipeline["unresolved"][0]["commands"][0] in text

    lake.create_shard(1)
    lake.export("t_20260101", "--dry-run")
    operator.get_status(exit_code=1)
    exported = lake.export("t_20260101")
    last_run = operator.get_status()["last_run"]
    assert (last_run["outcome"], exported["to"] in last_run["summary"]) == ("succeeded", True)
    assert len(warehouse.read_files("journal/runs")) == 1


def test_mistyped_table_does_not_hide_a_failure_and_success_resolves_both(lake, operator_cli):
    lake.create_shard(1)
    lake.export("t_*")
    lake.create_shard(2)
    problems = [
        lake.export_and_get_problem("t_*", "--max-bytes", 1),
        lake.export_and_get_problem("typo"),
    ]
    assert list_causes(operator_cli.get_status(exit_code=1)) == problems
    lake.export("t_*")
    assert operator_cli.get_status()["unresolved"] == []


def test_month_and_full_export_resolve_only_what_they_cover(lake, operator_cli):
    lake.create_shard(1)
    lake.export_and_get_problem("t_*", "--month", "2026-01", "--max-bytes", 1)
    lake.export("t_*", "--month", "2026-02")
    (failure,) = operator_cli.get_status(exit_code=1)["unresolved"]
    assert "2026-01-01 to 2026-01-31" in failure["subject"]
    lake.export("t_*")
    operator_cli.get_status()

    lake.create_shard(2)
    lake.export_and_get_problem("t_*", "--max-bytes", 1)
    lake.export("t_*", "--month", "2026-01")
    operator_cli.get_status(exit_code=1)


@pytest.mark.parametrize(("since", "until", "status"), [(2, 4, 0), (4, 6, 1), (3, 3, 1)])
def test_moving_date_window_resolves_the_window_that_it_overlaps(
    lake, operator_cli, since, until, status
):
    lake.create_shard(3)
    lake.export_and_get_problem(
        "t_*", "--since", "2026-01-01", "--until", "2026-01-03", "--max-bytes", 1
    )
    lake.export("t_*", "--since", f"2026-01-0{since}", "--until", f"2026-01-0{until}")
    assert len(operator_cli.get_status(exit_code=status)["unresolved"]) == status


def test_skip_dismisses_a_failure_and_other_actions_are_refused(cli, lake, operator_cli):
    lake.export_and_get_problem("typo")
    (failure,) = operator_cli.get_status(exit_code=1)["unresolved"]
    assert (
        "nothing to retry"
        in operator_cli.run_action("retry", failure["id"], exit_code=2)["problem"]
    )
    assert operator_cli.run_suggested_command(
        failure["commands"][0], "--dry-run"
    ).stdout.startswith("Would dismiss")
    operator_cli.get_status(exit_code=1)
    assert operator_cli.run_suggested_command(failure["commands"][0]).stdout.startswith("Dismissed")
    result = cli("status", *operator_cli.state_options)
    assert (result.exit_code, result.stdout) == (0, "Nothing needs attention.\n")


def test_unexpected_error_is_recorded_without_its_message(run_export, embedded, operator_cli):
    with pytest.raises(ValueError, match="ada@example"):
        run_export(lambda executor: int("ada@example.com"))
    assert "unexpected ValueError" in list_causes(operator_cli.get_status(exit_code=1))[0]
    assert b"ada@example" not in b"".join(embedded.read_files("journal").values())


def test_interrupted_run_is_a_failure(run_export, operator_cli):
    def interrupt(executor):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_export(interrupt)
    assert list_causes(operator_cli.get_status(exit_code=1)) == ["The run was interrupted."]


def test_unwritable_history_changes_no_outcome(lake, embedded, cli):
    Path(embedded.state, "journal").mkdir(parents=True)
    Path(embedded.state, "journal/runs").touch()
    assert "t_20260101" in lake.export_and_get_problem("t_20260101")
    lake.create_shard(1)
    result = cli(*lake.build_arguments("t_20260101"))
    assert (result.exit_code, "Could not record this run" in result.stderr) == (0, True)


def test_run_in_progress_is_clean_until_its_heartbeat_times_out(
    run_export, operator_cli, monkeypatch
):
    def assert_status(executor):
        assert operator_cli.get_status()["last_run"]["outcome"] == "running"
        monkeypatch.setattr(record, "HEARTBEAT_TIMEOUT", timedelta(0))
        assert operator_cli.get_status(exit_code=1)["last_run"]["outcome"] == "killed"

    run_export(assert_status)


def test_heartbeat_updates_the_record(run_export, embedded, monkeypatch):
    monkeypatch.setattr(recorder, "_HEARTBEAT_SECONDS", 0.01)

    def wait_for_heartbeat(executor):
        (path,) = Path(embedded.state, "journal/runs/export").glob("*.json")
        first_content = path.read_bytes()
        assert wait_until(lambda: path.read_bytes() != first_content)

    run_export(wait_for_heartbeat)
    assert "standpipe-heartbeat" not in [thread.name for thread in threading.enumerate()]


def test_failure_stays_during_a_rerun_and_after_a_dispatch(run_export, lake, operator_cli):
    def dispatch(executor):
        assert len(operator_cli.get_status(exit_code=1)["unresolved"]) == 1
        executor.dispatch_count += 1

    def fail(executor):
        raise StandpipeError("No access.")

    for _ in range(2):
        with pytest.raises(StandpipeError):
            run_export(fail)
    run_export(dispatch)
    pipeline = operator_cli.get_status(exit_code=1)
    assert (pipeline["last_run"]["outcome"], list_causes(pipeline)) == (
        "dispatched",
        ["No access."],
    )


def test_only_resolved_records_expire(lake, embedded, cli):
    lake.create_shard(1)
    lake.export("t_*")
    ExportHarness(cli, embedded, "failed").export_and_get_problem("typo")
    backdate_files(embedded.state, days=91)
    ExportHarness(cli, embedded, "other").export("t_*")
    with Connections() as connections:
        runs = record.load_runs(connections.resolve_url(embedded.state), "export")
    assert [Path(run.targets[0]).name for run in runs] == ["failed", "other"]


def test_missing_source_is_unresolved_until_restored(warehouse_harness, cli):
    operator = OperatorCli(cli, warehouse_harness.warehouse.state)
    warehouse_harness.write_file("1.csv", build_daily_report(1, 1))
    warehouse_harness.ingest()
    assert operator.get_status()["last_run"]["outcome"] == "succeeded"
    shutil.rmtree(warehouse_harness.directory)
    problem = warehouse_harness.ingest_for_problem()
    assert list_causes(operator.get_status(exit_code=1)) == [problem]
    warehouse_harness.directory.mkdir()
    warehouse_harness.ingest()
    operator.get_status()


def test_named_file_neither_hides_nor_resolves_the_failure_of_a_source(
    ingest_harness, operator_cli, tmp_path
):
    ingest_harness.ingest()
    shutil.rmtree(ingest_harness.directory)
    problem = ingest_harness.ingest_for_problem()
    (named_file := tmp_path / "mailed.csv").write_text(build_daily_report(1, 1))
    ingest_harness.ingest(source=named_file)
    ingest_harness.ingest_for_problem(source=tmp_path / "mialed.csv")
    pipeline = operator_cli.get_status(exit_code=1)
    assert pipeline["last_run"]["source"] == str(ingest_harness.directory)
    assert len(pipeline["unresolved"]) == 2
    operator_cli.run_suggested_command(pipeline["unresolved"][1]["commands"][0])
    assert list_causes(operator_cli.get_status(exit_code=1)) == [problem]


def test_last_run_is_the_latest_of_several_named_files(ingest_harness, operator_cli):
    for day in (1, 2):
        ingest_harness.ingest(
            source=ingest_harness.write_file(f"{day}.csv", build_daily_report(day, day))
        )
    assert operator_cli.get_status()["last_run"]["source"] == str(
        ingest_harness.directory / "2.csv"
    )


def test_deployments_that_share_a_table_have_their_own_last_runs(ingest_harness, cli):
    ingest_harness.write_file("uk/1.csv", build_daily_report(1, 1))
    specs = {
        name: {"source": f"drop/{name}", "table": ingest_harness.table} for name in ("us", "uk")
    }
    write_prefect_yaml(**{name: ("ingest", spec) for name, spec in specs.items()})
    assert [cli("run", name).exit_code for name in specs] == [1, 0]
    pipelines = cli("status", "--json").json["pipelines"]
    assert [pipeline["last_run"]["outcome"] for pipeline in pipelines] == ["failed", "succeeded"]
    assert [cli("status", name).exit_code for name in specs] == [1, 0]
    assert cli("deliveries", "skip", pipelines[0]["unresolved"][0]["id"]).exit_code == 0
    assert cli("status").exit_code == 0


def test_status_is_clean_as_soon_as_a_held_file_is_resolved(ingest_harness, operator_cli):
    ingest_harness.write_file("1.csv", build_daily_report(1, 1, "a"))
    ingest_harness.write_file("2.csv", build_daily_report(1, 1, "b"))
    ingest_harness.ingest(exit_code=1)
    pipeline = operator_cli.get_status(exit_code=1)
    assert (pipeline["last_run"]["outcome"], pipeline["unresolved"]) == ("failed", [])
    operator_cli.run_action("skip", pipeline["stuck"][0]["id"])
    operator_cli.get_status()


def test_failed_reload_is_not_resolved_by_a_load(ingest_harness, operator_cli):
    ingest_harness.write_file("1.csv", build_daily_report(1, 1))
    ingest_harness.ingest()
    shutil.rmtree(Path(ingest_harness.warehouse.state, "archive"))
    ingest_harness.ingest("--reload", exit_code=1)
    ingest_harness.ingest()
    (failure,) = operator_cli.get_status(exit_code=1)["unresolved"]
    assert failure["subject"] == "The run on the archive"


def test_find_settings_returns_the_recorded_spec_without_one_run_settings(root):
    assert journal.find_settings(root, "export/a") is None
    journal.save_settings(root, "export/a", ExportSpec(table="a.b", to="lake", prune=True))
    assert journal.find_settings(root, "export/a") == {
        "table": "a.b",
        "to": str(Path("lake").absolute()),
    }
