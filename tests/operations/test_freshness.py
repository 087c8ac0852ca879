import time

from tests.export.harness import ExportHarness
from tests.fixtures import build_backend_options
from tests.ingest.harness import build_daily_report
from tests.operations.operator_cli import backdate_files

TINY_INTERVAL = "0.0001m"


def test_freshness_requires_new_rows_from_each_source(ingest_harness, operator_cli):
    options = ["--source-from", "folder", "--expect-every", "8d"]
    source = {"source": ingest_harness.directory / "*/*"}
    backdate_files(ingest_harness.write_file("uk/1.csv", build_daily_report(1, 1)), days=9)
    backdate_files(ingest_harness.write_file("us/1.csv", build_daily_report(1, 1)), days=7)
    (alert,) = ingest_harness.ingest(*options, **source, exit_code=1)["alerts"]
    assert alert.startswith("Nothing new has come from uk since")
    assert operator_cli.get_status(exit_code=1)["alerts"] == [alert]

    backdate_files(ingest_harness.write_file("uk/resent.csv", build_daily_report(1, 1)), days=1)
    backdate_files(ingest_harness.write_file("uk/empty.csv", "Date,Page,Visits\n"), days=1)
    assert ingest_harness.ingest(*options, **source, exit_code=1)["alerts"] == [alert]
    ingest_harness.ingest(*options, "--retired", "uk", **source)
    backdate_files(ingest_harness.write_file("uk/2.csv", build_daily_report(2, 2)), days=1)
    ingest_harness.ingest(*options, **source)


def test_files_from_other_locations_do_not_hide_staleness(ingest_harness, operator_cli):
    backdate_files(ingest_harness.write_file("adobe/1.csv", build_daily_report(1, 1)), days=9)
    backdate_files(ingest_harness.write_file("adobe2/2.csv", build_daily_report(2, 2)), days=1)
    ingest_harness.ingest(source=ingest_harness.directory / "adobe2")
    ingest_harness.ingest(
        "--expect-every", "8d", source=ingest_harness.directory / "adobe", exit_code=1
    )
    backdate_files(
        single_file := ingest_harness.write_file("3.csv", build_daily_report(3, 3)), days=1
    )
    ingest_harness.ingest(source=single_file)
    assert operator_cli.get_status(exit_code=1)["alerts"]


def test_staleness_of_empty_source_counts_from_first_run(ingest_harness):
    ingest_harness.ingest("--expect-every", "1h")
    time.sleep(0.01)
    assert ingest_harness.ingest("--expect-every", TINY_INTERVAL, exit_code=1)["alerts"]
    assert (
        "such as 90m" in ingest_harness.ingest("--expect-every", "weekly", exit_code=2)["problem"]
    )


def test_export_status_lists_partitions_and_alerts_on_stale_source(cli, embedded, operator_cli):
    lake = ExportHarness(cli, embedded, str(embedded.directory / "lake"))
    for day in (1, 2, 4):
        lake.create_shard(day)
    lake.export("t_*", "--expect-every", "1h")
    pipeline = operator_cli.get_status("--last", 2)
    assert [(partition["partition"], partition["rows"]) for partition in pipeline["recent"]] == [
        ("2026-01-04", 1),
        ("2026-01-02", 1),
    ]
    assert pipeline["missing"] == {"data.t_*": ["2026-01-03"]}
    (alert,) = lake.export("t_*", "--expect-every", TINY_INTERVAL, exit_code=1)["alerts"]
    assert operator_cli.get_status(exit_code=1)["alerts"] == [alert]


def test_expect_every_rejects_a_view(cli, cloud, tmp_path):
    cloud.run_sql("CREATE VIEW {dataset}.v AS SELECT 1 AS n")
    lake = ExportHarness(cli, cloud, str(tmp_path / "lake"))
    assert "needs a table" in lake.export_and_get_problem("v", "--expect-every", "1d", exit_code=2)


def test_stale_table_fails_query_before_sending(account, cloud):
    cloud.run_sql("CREATE TABLE {dataset}.t AS SELECT '1' AS Id")
    cloud.run_sql("CREATE VIEW {dataset}.v AS SELECT * FROM {dataset}.t")
    query = [
        "--query",
        f"SELECT * FROM {cloud.dataset}.v",
        *build_backend_options(cloud),
        "--fresh",
    ]
    problem = account.get_problem(None, *query, f"{cloud.dataset}.t={TINY_INTERVAL}")
    assert f"{cloud.dataset}.t last changed at" in problem
    assert "to the tables that it reads" in account.get_problem(
        None, *query, f"{cloud.dataset}.v=1d", exit_code=2
    )
    assert account.count_sent_rows() == 0
    assert account.send(None, *query, f"{cloud.dataset}.t=1d")["delivered"] == 1
