import random
from datetime import date
from pathlib import Path

import pytest

from tests.ingest.harness import (
    APPEND,
    REPLACE,
    REPLACE_BY_PATH,
    build_daily_report,
    build_hourly_report,
)


def test_overlap_is_held_until_on_overlap_is_set(warehouse_harness):
    warehouse_harness.write_file("1.csv", build_daily_report(1, 3, "a"))
    warehouse_harness.write_file("2.csv", build_daily_report(3, 5, "b"))
    assert "covers 2026-01-03, which is already loaded" in warehouse_harness.ingest_for_problem()
    assert warehouse_harness.ingest_for_outcomes(exit_code=1) == ["held"]
    assert warehouse_harness.read_pages() == "aaa"
    assert warehouse_harness.ingest_for_outcomes(*REPLACE) == ["loaded"]
    assert warehouse_harness.read_pages() == "aabbb"


def test_append_keeps_rows_of_both_deliveries(ingest_harness):
    ingest_harness.write_file("1.csv", build_daily_report(1, 2, "a"))
    ingest_harness.write_file("2.csv", build_daily_report(2, 3, "b"))
    ingest_harness.ingest(*APPEND)
    assert ingest_harness.read_pages() == "aabb"


def test_held_file_is_loaded_from_archive_after_its_name_is_reused(ingest_harness):
    for text, status in [
        (build_daily_report(1, 2, "a"), 0),
        (build_daily_report(2, 3, "b"), 1),
        (build_daily_report(5, 5, "c"), 1),
    ]:
        ingest_harness.write_file("Report.zip", text)
        ingest_harness.ingest(exit_code=status)
    ingest_harness.ingest(*REPLACE)
    assert ingest_harness.read_pages() == "abbc"


def test_older_delivery_loads_only_periods_that_no_newer_one_covers(warehouse_harness):
    warehouse_harness.write_file("new.csv", build_daily_report(3, 4, "n"), hour=9)
    warehouse_harness.ingest(*REPLACE)
    warehouse_harness.write_file("older.csv", build_daily_report(2, 3, "x"), hour=0)
    (older,) = warehouse_harness.ingest(*REPLACE)["deliveries"]
    assert (older["loaded"], older["superseded"]) == (1, 1)
    warehouse_harness.write_file(
        "old.csv", build_daily_report(1, 6, "o"), hour=1
    )  # no hint confirms its time
    warehouse_harness.ingest(*REPLACE, exit_code=1)
    (filled,) = warehouse_harness.release("--on-overlap", "fill")["deliveries"]
    assert (filled["read"], filled["loaded"], filled["superseded"], filled["rows_removed"]) == (
        6,
        3,
        3,
        0,
    )
    assert warehouse_harness.read_pages() == "oxnnoo"
    warehouse_harness.run_action("retract", file_id=older["delivery_id"])
    assert warehouse_harness.read_pages() == "oonnoo"


def test_latest_delivery_replaces_even_if_its_rows_were_superseded_before(warehouse_harness):
    for page in "aba":
        warehouse_harness.write_file("Report.zip", build_daily_report(1, 2, page))
        warehouse_harness.ingest(*REPLACE)
        assert warehouse_harness.read_pages() == page * 2


def test_resend_does_not_make_its_rows_newer_than_a_restatement(ingest_harness):
    ingest_harness.write_file("first.csv", build_daily_report(1, 1, "a"), hour=1)
    ingest_harness.write_file("resent.csv", build_daily_report(1, 1, "a"), hour=3)
    ingest_harness.ingest(*REPLACE)
    ingest_harness.write_file("late.csv", build_daily_report(1, 1, "b"), hour=2)
    assert ingest_harness.ingest_for_outcomes(*REPLACE) == ["loaded"]
    assert ingest_harness.read_pages() == "b"


def test_range_in_name_also_replaces_days_without_rows(ingest_harness):
    ingest_harness.write_file("1.csv", build_daily_report(1, 5, "a"))
    ingest_harness.write_file("R_2026-01-02_to_2026-01-04.csv", build_daily_report(3, 3, "b"))
    ingest_harness.ingest(*REPLACE, "--max-shrink", 1)
    assert ingest_harness.read_pages() == "aba"


def test_row_outside_range_in_name_fails_the_delivery(ingest_harness):
    ingest_harness.write_file("R 20260101 - 20260102.csv", build_daily_report(1, 3))
    assert (
        "line 4: Date is outside the range in the file's name"
        in ingest_harness.ingest_for_problem()
    )


@pytest.mark.parametrize("source_from", ["folder", "^(suite.)_"])
def test_source_from_separates_rolling_windows_of_six_suites(warehouse_harness, source_from):
    if source_from != "folder" and warehouse_harness.warehouse.url.startswith("bigquery"):
        suites = ["suite0", "suite1"]  # the emulator is slow, and `folder` covers six
    else:
        suites = [f"suite{number}" for number in range(6)]
    for first_day, page in enumerate("ab", 1):
        for suite in suites:
            warehouse_harness.write_file(
                f"{suite}/{suite}_Report.zip", build_daily_report(first_day, first_day + 6, page)
            )
        warehouse_harness.ingest(
            *REPLACE_BY_PATH,
            "--source-from",
            source_from,
            source=warehouse_harness.directory / "*/*.zip",
        )
    expected = [
        (suite, date(2026, 1, day), "ab"[day > 1]) for suite in suites for day in range(1, 9)
    ]
    assert warehouse_harness.read_rows("_source, date, page") == expected


@pytest.mark.parametrize("seed", range(3))
def test_random_arrival_order_keeps_latest_delivery_per_day_or_holds(ingest_harness, seed):
    rng, latest_by_day = random.Random(seed), {}
    for hour in rng.sample(range(12), 12):
        first_day, page = rng.randint(1, 9), "abcdefghijkl"[hour]
        last_day = first_day + rng.randint(0, 5)
        ingest_harness.write_file(
            f"{hour}.csv", build_daily_report(first_day, last_day, page), hour=hour
        )
        if not ingest_harness.ingest_or_skip(*REPLACE):
            continue
        for day in range(first_day, last_day + 1):
            latest_by_day[day] = max(latest_by_day.get(day, (-1, "")), (hour, page))
        assert ingest_harness.read_pages() == "".join(
            latest_by_day[day][1] for day in sorted(latest_by_day)
        )


def test_hourly_rows_are_replaced_per_hour(warehouse_harness):
    warehouse_harness.write_file("1.csv", build_hourly_report(range(4), "a"))
    warehouse_harness.write_file("2.csv", build_hourly_report([2], "b"))
    warehouse_harness.ingest(*REPLACE)
    assert warehouse_harness.read_pages() == "aaba"


def test_totals_for_a_range_are_replaced_only_in_full(ingest_harness):
    ingest_harness.write_file("R 20260101-20260107.csv", "Page,Visits\na,1\n")
    ingest_harness.write_file("S 20260101-20260107.csv", "Page,Visits\nb,1\n")
    ingest_harness.write_file("R 20260102-20260108.csv", "Page,Visits\nc,1\n")
    assert "cannot be split" in ingest_harness.ingest_for_problem(*REPLACE)
    assert ingest_harness.read_rows("page") == [("b",)]


def test_month_to_date_report_is_replaced_by_a_longer_one(ingest_harness):
    ingest_harness.write_file("R 20260110-20260120.csv", "Date,Page\nJanuary 2026,a\n")
    ingest_harness.write_file(
        "R 20260110-20260205.csv", "Date,Page\nJanuary 2026,b\nFebruary 2026,b\n"
    )
    ingest_harness.ingest(*REPLACE)
    assert ingest_harness.read_pages() == "bb"


def test_reports_without_dates_are_snapshots(ingest_harness):
    ingest_harness.write_file("1.csv", "Page,Visits\nhome,1\n")
    ingest_harness.write_file("2.csv", "Page,Visits\nhome,2\n")
    ingest_harness.ingest()
    assert len(set(ingest_harness.read_rows("epoch(_delivered_at)"))) == 2


def test_foreign_rows_are_replaced_only_with_replace_foreign_rows(warehouse_harness):
    warehouse_harness.warehouse.run_sql("CREATE TABLE {dataset}.pages (date DATE, page STRING)")
    warehouse_harness.warehouse.run_sql(
        "INSERT INTO {dataset}.pages VALUES ('2026-01-01', 'x'), ('2026-01-02', 'x')"
    )
    warehouse_harness.write_file("later.csv", build_daily_report(4, 4, "a"))
    warehouse_harness.ingest()
    warehouse_harness.write_file("R.csv", build_daily_report(2, 3, "b"))
    for options in ((), REPLACE):
        assert (
            "1 rows for 2026-01-02 to 2026-01-03 that Standpipe did not load"
            in warehouse_harness.ingest_for_problem(*options)
        )
    assert warehouse_harness.read_pages() == "xxa"
    warehouse_harness.ingest(*REPLACE, "--replace-foreign-rows")
    assert warehouse_harness.read_pages() == "xbba"


def test_foreign_rows_that_cannot_be_dated_count_as_overlap(ingest_harness):
    ingest_harness.warehouse.run_sql(
        "CREATE TABLE {dataset}.pages AS SELECT 'x' AS page, '2026-01-01' AS day"
    )
    ingest_harness.write_file("R.csv", build_daily_report(1, 1, "a"))
    assert "cannot date" in ingest_harness.ingest_for_problem(*REPLACE, "--replace-foreign-rows")
    ingest_harness.ingest(*APPEND)
    assert ingest_harness.read_rows("page") == [("a",), ("x",)]


def test_reload_of_a_date_range_does_not_duplicate_rows(warehouse_harness):
    warehouse_harness.write_file("1.csv", build_daily_report(1, 3, "a"))
    warehouse_harness.write_file("2.csv", build_daily_report(3, 4, "b"))
    warehouse_harness.write_file("3.csv", build_daily_report(9, 9, "c"))
    warehouse_harness.ingest(*REPLACE)
    warehouse_harness.warehouse.run_sql("UPDATE {dataset}.pages SET page = '?' WHERE TRUE")
    for path in warehouse_harness.directory.iterdir():
        path.unlink()
    assert (
        warehouse_harness.ingest_for_outcomes(
            "--reload", "--since", "2026-01-02", "--until", "2026-01-03"
        )
        == ["loaded"] * 2
    )
    assert warehouse_harness.read_pages() == "aabb?"


def test_dropped_table_fails_ingest_until_reload_rebuilds_it(warehouse_harness):
    warehouse_harness.write_file("1.csv", build_daily_report(1, 3, "a"))
    warehouse_harness.write_file("2.csv", build_daily_report(3, 4, "b"))
    warehouse_harness.ingest(*REPLACE)
    original_rows = warehouse_harness.read_rows(
        "date, page, _delivery_id, UNIX_SECONDS(_delivered_at)"
    )
    warehouse_harness.warehouse.run_sql("DROP TABLE {dataset}.pages")
    assert "Set `reload` to rebuild it" in warehouse_harness.ingest_for_problem()
    warehouse_harness.ingest("--reload")
    assert (
        warehouse_harness.read_rows("date, page, _delivery_id, UNIX_SECONDS(_delivered_at)")
        == original_rows
    )


def test_hourly_files_that_are_named_for_one_day_do_not_replace_each_other(ingest_harness):
    for hour, page in enumerate("abc"):
        text = f'Date,Page\n"January 1, 2026, Hour {hour}",{page}\n'
        ingest_harness.write_file(f"R{hour}_20260101 - 20260101.csv", text)
    ingest_harness.ingest(*REPLACE)
    assert ingest_harness.read_pages() == "abc"


def test_overlap_is_detected_after_source_from_is_set(ingest_harness):
    source_option = {"source": ingest_harness.directory / "**"}
    ingest_harness.write_file("us/1.csv", build_daily_report(1, 3, "a"))
    ingest_harness.ingest(*REPLACE, **source_option)
    ingest_harness.write_file("us/2.csv", build_daily_report(2, 4, "b"))
    ingest_harness.ingest(*REPLACE_BY_PATH, "--source-from", "folder", **source_option)
    assert ingest_harness.read_pages() == "abbb"
    ingest_harness.write_file("eu/1.csv", build_daily_report(4, 4, "c"))
    assert "under another `source_from`" in ingest_harness.ingest_for_problem(
        *REPLACE, **source_option
    )
    assert ingest_harness.read_pages() == "abbb"


@pytest.mark.parametrize("metric", ["Orders", "Visits"])
def test_different_report_for_the_same_days_replaces_nothing(ingest_harness, metric):
    ingest_harness.write_file("Pages.csv", build_daily_report(1, 1, "a"))
    ingest_harness.write_file("Products.csv", f'Date,Product,{metric}\n"January 1, 2026",shoe,1\n')
    assert "seems to be another report" in ingest_harness.ingest_for_problem(*REPLACE)
    assert ingest_harness.read_pages() == "a"


def test_overlap_is_detected_in_dates_stored_as_text(ingest_harness):
    ingest_harness.write_file("1.csv", build_daily_report(1, 2))
    ingest_harness.write_file("2.csv", build_daily_report(1, 3))
    assert ingest_harness.ingest_for_outcomes("--columns", "Date=STRING", exit_code=1) == [
        "loaded",
        "held",
    ]


def test_emptied_table_fails_ingest_until_a_full_reload(ingest_harness):
    ingest_harness.write_file("1.csv", build_daily_report(1, 2, "a"))
    ingest_harness.ingest()
    ingest_harness.warehouse.run_sql("DELETE FROM {dataset}.pages WHERE TRUE")
    for options in ([], ["--reload", "--since", "2026-01-02"]):
        assert "is missing or empty" in ingest_harness.ingest_for_problem(*options)
    ingest_harness.ingest("--reload")
    assert ingest_harness.read_pages() == "aa"


def test_corrected_rejects_file_is_not_loaded_as_a_delivery(ingest_harness):
    options = ("--on-overlap", "replace", "--max-rejected", "1")
    ingest_harness.write_file("a.csv", build_daily_report(1, 1, "a") + '"January 1, 2026",b,many\n')
    (delivery,) = ingest_harness.ingest(*options, exit_code=3)["deliveries"]
    ingest_harness.write_file("b.csv", Path(delivery["rejects"]).read_text().replace("many", "2"))
    assert "file of rejects" in ingest_harness.ingest_for_problem(*options)
    assert ingest_harness.read_pages() == "a"
