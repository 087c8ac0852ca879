import json
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.fixtures import EmbeddedBackend
from tests.ingest.harness import REPLACE, REPLACE_BY_PATH, IngestHarness, build_daily_report
from tests.operations.operator_cli import OperatorCli, backdate_files, write_prefect_yaml


def test_status_lists_held_file_and_suggested_command_loads_it(warehouse_harness, cli):
    operator = OperatorCli(cli, warehouse_harness.warehouse.state)
    warehouse_harness.write_file("1.csv", build_daily_report(1, 3, "a"))
    warehouse_harness.write_file("2.csv", build_daily_report(3, 4, "b"))
    warehouse_harness.write_file("3.csv", build_daily_report(8, 8, "c"))
    warehouse_harness.ingest(exit_code=1)
    pipeline = operator.get_status(exit_code=1)
    assert [(delivery["file"], delivery["rows"]) for delivery in pipeline["recent"]] == [
        ("3.csv", 1),
        ("1.csv", 3),
    ]
    assert pipeline["missing"] == {"default": ["2026-01-04 to 2026-01-07"]}
    (held,) = pipeline["stuck"]
    assert (held["name"], held["condition"]) == ("2.csv", "held")
    assert f"    {held['commands'][0]}\n" in cli("status", *operator.state_options).stdout
    assert "replace or append" in operator.run_action("release", held["id"], exit_code=2)["problem"]

    operator.run_suggested_command(held["commands"][0], "--dry-run")
    assert warehouse_harness.read_pages() == "aaac"
    operator.run_suggested_command(held["commands"][0])
    assert warehouse_harness.read_pages() == "aabbc"
    assert operator.get_status()["recent"][2]["condition"] == "partly replaced"
    assert warehouse_harness.ingest()["unchanged"] == 3


@pytest.mark.parametrize("directory", ["flows", "../site-packages/standpipe/flows"])
def test_deployment_with_file_path_entrypoint_is_recognized(ingest_harness, cli, directory):
    ingest_harness.write_file("1.csv", build_daily_report(1, 1, "a"))
    (loaded,) = ingest_harness.ingest()["deliveries"]
    spec = {"source": str(ingest_harness.directory), "table": ingest_harness.table}
    spec |= {"warehouse": ingest_harness.warehouse.url, "state": ingest_harness.warehouse.state}
    entrypoint = f"{directory}/ingest.py:ingest"
    deployments = [
        {"name": "ours", "entrypoint": entrypoint, "parameters": {"spec": spec}},
        {"name": "theirs", "entrypoint": entrypoint, "parameters": {"day": 1}},
    ]
    Path("prefect.yaml").write_text(json.dumps({"deployments": deployments}))
    options = ("--file", "prefect.yaml", "--json")
    assert [pipeline["name"] for pipeline in cli("status", *options).json["pipelines"]] == [
        "ingest/ours"
    ]
    assert cli("deliveries", "retract", loaded["delivery_id"], *options).exit_code == 0
    assert ingest_harness.read_pages() == ""


def test_skipped_file_is_ignored_until_released(ingest_harness, operator_cli):
    ingest_harness.write_file("1.csv", build_daily_report(1, 1, "a"))
    ingest_harness.write_file("2.csv", build_daily_report(1, 1, "b"))
    ingest_harness.ingest(exit_code=1)
    (held,) = operator_cli.get_status(exit_code=1)["stuck"]
    operator_cli.run_action("skip", held["id"], "--dry-run")
    operator_cli.run_suggested_command(held["commands"][-1])
    assert (ingest_harness.ingest()["unchanged"], ingest_harness.read_pages()) == (2, "a")
    assert operator_cli.get_status()["recent"][0]["condition"] == "skipped"
    operator_cli.run_action("release", held["id"], "--on-overlap", "append")
    assert ingest_harness.read_pages() == "ab"


def test_retry_loads_failed_file_from_archive(ingest_harness, operator_cli):
    path = ingest_harness.write_file("1.csv", build_daily_report(1, 1, "a") + "soon,b,2\n")
    ingest_harness.ingest(exit_code=1)
    path.unlink()
    (failed,) = operator_cli.get_status(exit_code=1)["stuck"]
    assert "line 3" in failed["why"]
    operator_cli.run_suggested_command(failed["commands"][0], exit_code=1)
    shutil.rmtree(ingest_harness.directory)
    ingest_harness.directory = ingest_harness.url = ingest_harness.directory.with_name("elsewhere")
    ingest_harness.directory.mkdir()
    ingest_harness.ingest("--max-rejected", 1)  # the retry uses the last run's settings
    operator_cli.run_suggested_command(failed["commands"][0], exit_code=3)
    assert (ingest_harness.read_pages(), operator_cli.get_status()["stuck"]) == ("a", [])


def test_retract_restores_replaced_and_superseded_rows(warehouse_harness, cli):
    operator = OperatorCli(cli, warehouse_harness.warehouse.state)
    warehouse_harness.write_file("a.csv", build_daily_report(1, 3, "a"), hour=1)
    warehouse_harness.write_file("bad.csv", build_daily_report(2, 7, "x"), hour=5)
    warehouse_harness.write_file("later.csv", build_daily_report(7, 8, "c"), hour=6)
    warehouse_harness.ingest(*REPLACE)
    warehouse_harness.write_file("late.csv", build_daily_report(5, 7, "b"), hour=2)
    warehouse_harness.ingest("--on-overlap", "fill", "--source-from", "single")
    assert warehouse_harness.read_pages() == "axxxxxcc"

    bad_id = operator.get_delivery_id("bad.csv")
    dry_run_result = operator.run_action("retract", bad_id, "--dry-run")
    assert warehouse_harness.read_pages() == "axxxxxcc"
    result = operator.run_action("retract", bad_id[:6])
    assert result["deliveries"] == dry_run_result["deliveries"]
    assert [
        (delivery["name"], delivery["outcome"], delivery["loaded"])
        for delivery in result["deliveries"]
    ] == [
        ("bad.csv", "retracted", 0),
        ("a.csv", "restored", 2),
        ("late.csv", "restored", 2),
    ]
    assert warehouse_harness.read_pages() == "aaabbcc"
    assert operator.get_status()["missing"] == {"default": ["2026-01-04"]}

    warehouse_harness.write_file("resent.csv", build_daily_report(2, 7, "x"), hour=9)
    assert warehouse_harness.ingest_for_outcomes(*REPLACE) == ["duplicate"]
    single_file = warehouse_harness.write_file("named.csv", build_daily_report(2, 7, "x"), hour=9)
    assert warehouse_harness.ingest_for_outcomes(*REPLACE, source=single_file) == ["duplicate"]
    warehouse_harness.ingest("--reload")
    assert warehouse_harness.read_pages() == "aaabbcc"
    assert "nothing to retract" in operator.run_action("retract", bad_id, exit_code=2)["problem"]
    operator.run_action("release", bad_id, *REPLACE_BY_PATH)
    assert warehouse_harness.read_pages() == "axxxxxcc"


def test_retract_is_atomic(cli, cloud, bigquery_guard, tmp_path):
    harness, operator = IngestHarness(cli, cloud, tmp_path / "drop"), OperatorCli(cli, cloud.state)
    for name, (first, last) in {"a": (1, 1), "b": (2, 2), "x": (1, 2)}.items():
        harness.write_file(f"{name}.csv", build_daily_report(first, last, name))
    harness.ingest(*REPLACE)
    bad_id, loads = operator.get_delivery_id("x.csv"), []
    bigquery_guard.fail_job = lambda job: "load" in job and (loads.append(job) or len(loads) > 1)
    operator.run_action("retract", bad_id, exit_code=1)
    assert harness.read_pages() == "xx"
    bigquery_guard.reset()
    operator.run_action("retract", bad_id)
    changes = [
        job_text
        for job_text in map(str, bigquery_guard.jobs)
        if "INSERT INTO" in job_text or "DELETE" in job_text
    ]
    assert (harness.read_pages(), len(changes)) == ("ab", 1)


def test_retract_changes_nothing_without_archive(ingest_harness, operator_cli):
    ingest_harness.write_file("a.csv", build_daily_report(1, 1, "a"))
    ingest_harness.write_file("x.csv", build_daily_report(1, 1, "x"))
    ingest_harness.ingest(*REPLACE)
    backdate_files(Path(ingest_harness.warehouse.state, "archive"), days=91)
    ingest_harness.ingest(*REPLACE, "--retain-days", "archive=90")
    assert (
        "`retain_days`"
        in operator_cli.run_action("retract", operator_cli.get_delivery_id("x.csv"), exit_code=1)[
            "problem"
        ]
    )
    assert ingest_harness.read_pages() == "x"


def test_retract_handles_snapshot_that_is_the_only_delivery(ingest_harness, operator_cli):
    ingest_harness.write_file("x.csv", "Page,Visits\nx,1\n")
    ingest_harness.ingest()
    operator_cli.run_action("retract", operator_cli.get_delivery_id("x.csv"))
    ingest_harness.write_file("a.csv", "Page,Visits\na,1\n")
    ingest_harness.ingest()
    assert ingest_harness.read_rows("page") == [("a",)]


def test_retract_restores_rows_that_an_earlier_retraction_restored(ingest_harness, operator_cli):
    ingest_harness.write_file("a.csv", build_daily_report(1, 1, "a"))
    ingest_harness.write_file("b.csv", build_daily_report(1, 1, "b"))
    ingest_harness.ingest(*REPLACE)
    operator_cli.run_action("retract", second_id := operator_cli.get_delivery_id("b.csv"))
    ingest_harness.ingest()
    assert (
        "release"
        in operator_cli.run_action("retry", second_id, exit_code=1)["deliveries"][0]["note"]
    )
    operator_cli.run_action("release", second_id, "--on-overlap", "append")
    ingest_harness.write_file("x.csv", build_daily_report(1, 1, "x"))
    ingest_harness.ingest(*REPLACE)
    operator_cli.run_action("retract", bad_id := operator_cli.get_delivery_id("x.csv"))
    assert ingest_harness.read_pages() == "ab"
    shutil.rmtree(Path(ingest_harness.warehouse.state, "archive"))
    assert "not in the archive" in operator_cli.run_action("retry", bad_id, exit_code=1)["problem"]


def test_status_lists_other_pipelines_when_one_is_invalid(ingest_harness, cli):
    good = {"source": str(ingest_harness.directory), "table": ingest_harness.table}
    write_prefect_yaml(bad=("ingest", {"source": "x"}), good=("ingest", good))
    result = cli("status", "--json")
    assert (
        result.exit_code,
        [bool(pipeline["problem"]) for pipeline in result.json["pipelines"]],
    ) == (1, [True, False])


def test_retract_restores_only_deliveries_of_the_same_source(ingest_harness, operator_cli):
    for name, page in {"uk/a.csv": "a", "us/b.csv": "b", "us/c.csv": "c", "uk/x.csv": "x"}.items():
        ingest_harness.write_file(name, build_daily_report(1, 1, page))
    ingest_harness.ingest(
        *REPLACE_BY_PATH, "--source-from", "folder", source=ingest_harness.directory / "*/*"
    )
    operator_cli.run_action("retract", operator_cli.get_delivery_id("x.csv"))
    assert ingest_harness.read_pages() == "ac"


@settings(max_examples=20, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.tuples(st.integers(1, 5), st.integers(0, 3)), min_size=2, max_size=5),
    st.randoms(use_true_random=False),
)
def test_each_day_holds_latest_remaining_delivery_after_retractions(
    cli, tmp_path_factory, spans, rng
):
    directory = tmp_path_factory.mktemp("history")
    harness = IngestHarness(cli, EmbeddedBackend(directory), directory / "drop")
    operator, days_by_hour = OperatorCli(cli, harness.warehouse.state), {}
    for hour in rng.sample(range(len(spans)), len(spans)):
        first, extra_day_count = spans[hour]
        harness.write_file(
            f"{hour}.csv",
            build_daily_report(first, first + extra_day_count, "abcde"[hour]),
            hour=hour,
        )
        if harness.ingest_or_skip(*REPLACE):
            days_by_hour[hour] = range(first, first + extra_day_count + 1)
        while days_by_hour and rng.random() < 0.4:
            del days_by_hour[retracted_hour := rng.choice(sorted(days_by_hour))]
            operator.run_action("retract", operator.get_delivery_id(f"{retracted_hour}.csv"))
        expected_pages = {
            day: "abcde"[delivery_hour]
            for delivery_hour in sorted(days_by_hour)
            for day in days_by_hour[delivery_hour]
        }
        assert [(day.day, page) for day, page in harness.read_rows("date, page")] == sorted(
            expected_pages.items()
        )


@pytest.mark.parametrize(
    ("file_id", "message"), [("abcdef", "No file has the id"), ("1.csv", "Give an id")]
)
def test_unknown_or_malformed_id_is_a_usage_error(ingest_harness, operator_cli, file_id, message):
    ingest_harness.ingest()
    assert message in operator_cli.run_action("skip", file_id, exit_code=2)["problem"]


def test_retention_deletes_old_files_but_keeps_archive_of_held_file(ingest_harness):
    ingest_harness.write_file("1.csv", build_daily_report(1, 1, "a") + "soon,b,2\n")
    ingest_harness.write_file("2.csv", build_daily_report(1, 1, "b"))
    ingest_harness.ingest("--max-rejected", 1, exit_code=1)

    def get_retained_files(days_old, *options):
        backdate_files(ingest_harness.warehouse.state, days_old)
        ingest_harness.ingest(*options, exit_code=1)
        archived = [
            path.rpartition("/")[2] for path in ingest_harness.warehouse.read_files("archive")
        ]
        return sorted(archived), len(ingest_harness.warehouse.read_files("rejects"))

    assert get_retained_files(29) == get_retained_files(31, "--dry-run") == (["1.csv", "2.csv"], 1)
    assert get_retained_files(999, "--retain-days", "rejects=forever") == (["1.csv", "2.csv"], 1)
    assert get_retained_files(31) == (["1.csv", "2.csv"], 0)
    assert get_retained_files(31, "--retain-days", "archive=30") == (["2.csv"], 0)
