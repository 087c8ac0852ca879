"""Concurrent export runs for one month each."""

import json

from tests.export.harness import ExportHarness


def test_concurrent_months_lose_no_manifest_entries(cli, cloud, spawn, tmp_path):
    lake, days = ExportHarness(cli, cloud, str(tmp_path / "lake")), [101, 102, 201, 202, 301, 302]
    for day in days:
        cloud.run_sql(f"CREATE TABLE {{dataset}}.t_2026{day:04} AS SELECT {day} AS n, 1 AS c{day}")
    runs = [spawn(*lake.build_arguments("t_*", "--month", f"2026-0{month}")) for month in "123"]
    assert [len(json.loads(run.communicate()[0])["pieces"]) for run in runs] == [2, 2, 2]
    assert not lake.read_files("schema")
    assert lake.export("t_*")["unchanged"] == 6
    assert sorted(lake.read_numbers().values()) == [[day] for day in days]
    assert all(len(row) == 7 for (row,) in lake.read_rows().values())


def test_month_run_keeps_unfinished_copy_of_another_month(lake, aws_guard):
    lake.create_shard(1)
    lake.warehouse.run_sql("CREATE TABLE {dataset}.t_20260201 AS SELECT 2 AS n")
    aws_guard.refuse("PutObject")
    lake.export_and_get_problem("t_*", "--month", "2026-01")
    aws_guard.reset()
    staged = lake.warehouse.read_files("staging")
    assert lake.export_and_get_outcomes("t_*", "--month", "2026-02") == {"2026-02-01": "exported"}
    assert staged
    assert lake.warehouse.read_files("staging") == staged
    assert lake.export_and_get_outcomes("t_*") == {"2026-01-01": "exported"}
    assert not lake.warehouse.read_files("staging")
