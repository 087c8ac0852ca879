"""`on_overlap: replace` deletes rows only on evidence."""

import os
import time
from datetime import date, timedelta

import pytest

from tests.ingest.harness import (
    APPEND,
    REPLACE,
    REPLACE_BY_PATH,
    build_daily_report,
    build_hourly_report,
    build_report,
)

NAME_WITH_RANGE = "R_20260101-20260107.csv"


def get_delivery(result):
    (delivery,) = result["deliveries"]
    return delivery


def test_delivery_without_range_in_name_replaces_only_periods_with_rows(warehouse_harness):
    dates = [date(2025, 1, 1) + timedelta(offset) for offset in range(365)]
    warehouse_harness.write_file("R.csv", "Date,Page\n" + "".join(f"{day},a\n" for day in dates))
    warehouse_harness.ingest(*REPLACE_BY_PATH)
    warehouse_harness.write_file("R.csv", "Date,Page\n2025-12-31,b\n2024-12-30,b\n")
    assert warehouse_harness.ingest(*REPLACE_BY_PATH)["rows_removed"] == 1
    assert warehouse_harness.read_pages() == "b" + "a" * 364 + "b"


def test_delivery_that_fills_a_gap_does_not_overlap(ingest_harness):
    ingest_harness.write_file(NAME_WITH_RANGE, build_report([1, 2, 6, 7], "a"))
    ingest_harness.ingest()
    ingest_harness.write_file("gap.csv", build_daily_report(3, 5, "b"))
    ingest_harness.ingest()
    assert ingest_harness.read_pages() == "aabbbaa"


@pytest.mark.parametrize(
    ("restated_days", "lost_days"),
    [([3], "2026-01-01 to 2026-01-02"), ([1, 2, 3, 4, 6, 7], "01-05")],
)
def test_restatement_that_lacks_a_loaded_day_is_held_until_released(
    warehouse_harness, restated_days, lost_days
):
    warehouse_harness.write_file(NAME_WITH_RANGE, build_daily_report(1, 7, "a"))
    warehouse_harness.ingest(*REPLACE_BY_PATH)
    warehouse_harness.write_file(NAME_WITH_RANGE, build_report(restated_days, "b"))
    problem = warehouse_harness.ingest_for_problem(*REPLACE_BY_PATH)
    assert lost_days in problem
    assert "`max_shrink`" in problem
    assert warehouse_harness.read_pages() == "a" * 7
    assert warehouse_harness.release()["rows_removed"] == 7
    assert warehouse_harness.read_pages() == "b" * len(restated_days)


@pytest.mark.parametrize(
    ("new_count", "options", "status"),
    [(5, [], 0), (4, [], 1), (4, ["--max-shrink", "0.6"], 0), (9, ["--max-shrink", "0"], 1)],
)
def test_max_shrink_applies_to_each_period(ingest_harness, new_count, options, status):
    ingest_harness.write_file("R.csv", build_report([1] * 10 + [2] * 10, "a"))
    ingest_harness.ingest()
    ingest_harness.write_file("R.csv", build_report([1] * new_count + [2] * 100, "b"))
    ingest_harness.ingest(*REPLACE_BY_PATH, *options, exit_code=status)
    assert set(ingest_harness.read_pages()) == {"a" if status else "b"}


@pytest.mark.parametrize(
    ("first_report", "second_report", "options"),
    [
        ("Page,Visits\na,1\nb,1\nc,1\n", "Page,Visits\nx,1\n", []),
        (build_daily_report(1, 7), build_daily_report(1, 6), ["--columns", "Date=STRING"]),
        (
            build_hourly_report(range(24), "a"),
            build_daily_report(1, 1, "b").replace(",Visits", "").replace("b,1", "b"),
            [],
        ),
    ],
    ids=["totals", "text-dates", "coarser-grain"],
)
def test_max_shrink_guards_every_kind_of_report(
    warehouse_harness, first_report, second_report, options
):
    warehouse_harness.write_file(NAME_WITH_RANGE, first_report)
    warehouse_harness.ingest(*options)
    warehouse_harness.write_file(NAME_WITH_RANGE, "# restated\n" + second_report)
    assert "`max_shrink`" in warehouse_harness.ingest_for_problem(*REPLACE_BY_PATH, *options)


def test_max_shrink_guards_foreign_rows(ingest_harness):
    ingest_harness.warehouse.run_sql(
        "CREATE TABLE {dataset}.pages AS SELECT DATE '2026-01-02' date, 'x' page"
    )
    ingest_harness.write_file(NAME_WITH_RANGE, build_daily_report(1, 1, "a"))
    assert "`max_shrink`" in ingest_harness.ingest_for_problem(*REPLACE, "--replace-foreign-rows")
    assert ingest_harness.read_pages() == "x"


@pytest.mark.parametrize(
    ("paths", "source_from"),
    [(["us/Pages.csv", "uk/Pages.csv"], "folder"), (["Pages_us.csv", "Pages_uk.csv"], r"_(..)\.")],
)
@pytest.mark.parametrize("second_hour", [0, 9], ids=["older", "newer"])
def test_file_from_another_path_is_held_until_source_from_is_set(
    warehouse_harness, paths, source_from, second_hour
):
    warehouse_harness.url = warehouse_harness.directory / "**"
    warehouse_harness.write_file(paths[0], build_daily_report(1, 2, "a"), hour=5)
    warehouse_harness.ingest(*REPLACE_BY_PATH)
    warehouse_harness.write_file(paths[1], build_daily_report(1, 2, "b"), hour=second_hour)
    assert "differs by more than dates" in warehouse_harness.ingest_for_problem(*REPLACE_BY_PATH)
    assert warehouse_harness.read_pages() == "aa"
    warehouse_harness.ingest(*REPLACE_BY_PATH, "--source-from", source_from)
    assert warehouse_harness.read_pages() == "abab"
    warehouse_harness.write_file(paths[0], build_daily_report(1, 2, "c"), hour=10)
    warehouse_harness.ingest(*REPLACE_BY_PATH, "--source-from", source_from)
    assert warehouse_harness.read_pages() == "bcbc"


def test_source_from_single_lets_any_path_replace(ingest_harness):
    ingest_harness.write_file("first.csv", build_daily_report(1, 2, "a"))
    ingest_harness.write_file("second.csv", build_daily_report(1, 2, "b"))
    assert ingest_harness.ingest_for_outcomes(*REPLACE_BY_PATH, exit_code=1) == ["loaded", "held"]
    ingest_harness.ingest(*REPLACE_BY_PATH, "--source-from", "single")
    assert ingest_harness.read_rows("_source, page") == [("default", "b")] * 2


def test_source_from_single_does_not_replace_named_sources(ingest_harness):
    ingest_harness.url = ingest_harness.directory / "**"
    ingest_harness.write_file("us/R.csv", build_daily_report(1, 1, "a"))
    ingest_harness.ingest("--source-from", "folder")
    ingest_harness.write_file("uk/R.csv", build_daily_report(1, 1, "b"))
    assert "another `source_from`" in ingest_harness.ingest_for_problem(*REPLACE)


def test_paths_that_differ_in_dates_and_format_replace_each_other(ingest_harness):
    ingest_harness.url = ingest_harness.directory / "**"
    ingest_harness.write_file("2026-01-08/R_20260101-20260107.csv", build_daily_report(1, 7, "a"))
    ingest_harness.write_file("2026-01-09/R_20260102-20260108.zip", build_daily_report(2, 8, "b"))
    ingest_harness.ingest(*REPLACE_BY_PATH)
    assert ingest_harness.read_pages() == "a" + "b" * 7


def test_named_file_replaces_and_is_replaced_by_the_next_regular_one(ingest_harness, tmp_path):
    ingest_harness.write_file("R.csv", build_daily_report(1, 2, "a"))
    ingest_harness.ingest(*REPLACE_BY_PATH)
    ingest_harness.ingest(
        *REPLACE_BY_PATH,
        source=ingest_harness.write_file("mail/Resent.csv", build_daily_report(1, 2, "b")),
    )
    ingest_harness.write_file("R.csv", build_daily_report(2, 3, "c"))
    ingest_harness.ingest(*REPLACE_BY_PATH)
    assert ingest_harness.read_pages() == "bcc"


@pytest.mark.parametrize("is_zipped_again", [False, True])
def test_touched_file_does_not_replace_newer_rows(warehouse_harness, is_zipped_again):
    warehouse_harness.write_file("old.zip", build_daily_report(1, 2, "a"))
    warehouse_harness.write_file("new.csv", build_daily_report(1, 2, "b"))
    warehouse_harness.ingest(*REPLACE)
    path = warehouse_harness.write_file("old.zip", build_daily_report(1, 2, "a"))
    if is_zipped_again:  # an archive comment changes the bytes, as a new timestamp does
        content, modified = path.read_bytes(), path.stat().st_mtime
        path.write_bytes(content[:-2] + b"\x01\x00x")
        os.utime(path, (modified, modified))
    assert warehouse_harness.ingest_for_outcomes(*REPLACE) == ["duplicate"]
    assert warehouse_harness.read_pages() == "bb"
    assert warehouse_harness.ingest(*REPLACE)["unchanged"] == 2


def test_touched_skipped_file_is_not_loaded(ingest_harness):
    ingest_harness.write_file("a.csv", build_daily_report(1, 1, "a"))
    ingest_harness.write_file("b.csv", build_daily_report(1, 1, "b"))
    ingest_harness.ingest(exit_code=1)
    ingest_harness.run_action("skip")
    ingest_harness.write_file("b.csv", build_daily_report(1, 1, "b"))
    assert ingest_harness.ingest_for_outcomes(*REPLACE) == ["duplicate"]
    assert ingest_harness.read_pages() == "a"


@pytest.mark.parametrize("name_format", ["R_202601{0:02}-202601{1:02}.csv", "R_2026-01-{1:02}.csv"])
def test_backlog_copied_newest_first_loads_in_order_of_its_dates(warehouse_harness, name_format):
    for first_day, page in [(3, "c"), (2, "b"), (1, "a")]:
        warehouse_harness.write_file(
            name_format.format(first_day, first_day + 2),
            build_daily_report(first_day, first_day + 2, page),
        )
    deliveries = warehouse_harness.ingest(*REPLACE_BY_PATH)["deliveries"]
    assert [delivery["name"] for delivery in deliveries] == [
        name_format.format(first_day, first_day + 2) for first_day in (1, 2, 3)
    ]
    assert warehouse_harness.read_pages() == "abccc"


def test_backlog_keeps_its_order_when_one_file_is_loaded_later(ingest_harness):
    ingest_harness.write_file(
        "R_20260102-20260103.csv", build_daily_report(2, 3, "b") + "2026-01-03,b,many\n"
    )
    ingest_harness.write_file("R_20260101-20260102.csv", build_daily_report(1, 2, "a"))
    ingest_harness.ingest(*REPLACE_BY_PATH, exit_code=1)
    ingest_harness.ingest(*REPLACE_BY_PATH, "--max-rejected", 1, exit_code=3)
    assert ingest_harness.read_pages() == "abb"


def test_correction_inside_a_backlogs_range_is_ordered_by_time(ingest_harness):
    ingest_harness.write_file("R_20260102-20260106.csv", build_daily_report(2, 6, "b"))
    ingest_harness.write_file("R_20260104-20260104.csv", build_daily_report(4, 4, "c"))
    ingest_harness.write_file("R_20260101-20260105.csv", build_daily_report(1, 5, "a"))
    ingest_harness.ingest(*REPLACE_BY_PATH)
    assert ingest_harness.read_pages() == "abbcbb"


def test_copied_directory_of_rolling_windows_changes_nothing(ingest_harness):
    for directory in ("first", "second"):
        for first_day, page in [(2, "b"), (1, "a")]:
            ingest_harness.write_file(
                f"{directory}/R_2026010{first_day}-2026010{first_day + 1}.csv",
                build_daily_report(first_day, first_day + 1, page),
            )
        outcomes = ingest_harness.ingest_for_outcomes(
            *REPLACE_BY_PATH, source=ingest_harness.directory / directory
        )
    assert outcomes == ["duplicate", "duplicate"]
    assert ingest_harness.read_pages() == "abb"


def test_future_time_counts_as_time_first_seen(warehouse_harness):
    os.utime(
        warehouse_harness.write_file("R.csv", build_daily_report(1, 2, "a")),
        (time.time() + 365 * 86_400,) * 2,
    )
    warehouse_harness.ingest(*REPLACE_BY_PATH)
    (delivered_at,), _ = warehouse_harness.read_rows("UNIX_SECONDS(_delivered_at)")
    assert delivered_at <= time.time() + 1
    (warehouse_harness.directory / "R.csv").write_text(build_daily_report(1, 2, "b"))
    warehouse_harness.ingest(*REPLACE_BY_PATH)
    assert warehouse_harness.read_pages() == "bb"


@pytest.mark.parametrize(
    ("loaded_name", "name", "text", "hour", "conflict"),
    [
        ("R.csv", "R.csv", build_daily_report(2, 4, "x"), 1, "it overwrote that file"),
        ("R.csv", "fixed.csv", build_daily_report(2, 4, "x"), 1, "it arrived later"),
        ("R.csv", "R.csv", build_daily_report(1, 3, "x"), 9, "an earlier rolling window"),
        (
            "R_2026-01-05.csv",
            "R_2026-01-04.csv",
            build_daily_report(2, 4, "x"),
            9,
            "path has earlier dates",
        ),
        (
            "R_2026-01-05.csv",
            "R_2026-01-06.csv",
            build_daily_report(2, 4, "x"),
            1,
            "path has later dates",
        ),
    ],
)
def test_conflicting_hints_hold_the_file_until_released(
    warehouse_harness, loaded_name, name, text, hour, conflict
):
    warehouse_harness.write_file(loaded_name, build_daily_report(2, 4, "a"), hour=5)
    warehouse_harness.ingest(*REPLACE)
    warehouse_harness.write_file(name, text, hour=hour)
    assert conflict in warehouse_harness.ingest_for_problem(*REPLACE)
    assert warehouse_harness.read_pages() == "aaa"
    warehouse_harness.release()
    assert warehouse_harness.read_pages().startswith("xxx")


def test_touching_a_held_file_does_not_resolve_its_conflict(ingest_harness):
    ingest_harness.write_file("R.csv", build_daily_report(1, 1, "a"), hour=5)
    ingest_harness.ingest(*REPLACE)
    ingest_harness.write_file("old.csv", build_daily_report(1, 1, "x"), hour=1)
    ingest_harness.ingest(*REPLACE, exit_code=1)
    ingest_harness.write_file("old.csv", build_daily_report(1, 1, "x"), hour=9)
    assert ingest_harness.ingest_for_outcomes(*REPLACE, exit_code=1) == ["superseded", "held"]
    assert len(ingest_harness.get_status(exit_code=1)["stuck"]) == 1
    assert ingest_harness.read_pages() == "a"


def test_copy_of_a_replaced_file_is_held_and_a_rename_is_a_duplicate(ingest_harness):
    old_path = ingest_harness.write_file("old.csv", build_daily_report(1, 1, "a"))
    ingest_harness.write_file("new.csv", build_daily_report(1, 1, "b"))
    ingest_harness.ingest(*REPLACE)
    old_path.rename(old_path.with_name("renamed.csv"))
    assert ingest_harness.ingest_for_outcomes(*REPLACE) == ["duplicate"]
    ingest_harness.write_file("copy.csv", build_daily_report(1, 1, "a"))
    assert "its rows were delivered before" in ingest_harness.ingest_for_problem(*REPLACE)
    assert ingest_harness.read_pages() == "b"


@pytest.mark.parametrize(
    ("day", "first_hours", "second_hours"),
    [("November 1", [1], [1]), ("November 1", [0, 1], [1, 2]), ("October 25", [2], [2])],
)
def test_hour_repeated_by_clock_change_is_held(warehouse_harness, day, first_hours, second_hours):
    warehouse_harness.write_file("R.csv", build_hourly_report(first_hours, "a", day))
    warehouse_harness.ingest(*REPLACE_BY_PATH)
    warehouse_harness.write_file("R.csv", build_hourly_report(second_hours, "b", day))
    assert "clocks are set back" in warehouse_harness.ingest_for_problem(*REPLACE_BY_PATH)
    warehouse_harness.release(*APPEND)
    assert warehouse_harness.read_pages() == "a" * len(first_hours) + "b" * len(second_hours)


def test_equal_rows_for_a_repeated_hour_with_other_name_times_are_loaded(ingest_harness):
    for name in ("R_20261101T0600.csv", "R_20261101T0700.csv"):
        ingest_harness.write_file(name, build_hourly_report([1], "a", "November 1"))
    assert ingest_harness.ingest_for_outcomes(*APPEND) == ["loaded", "loaded"]


def test_full_day_with_a_repeated_hour_is_replaced(ingest_harness):
    for page in "ab":
        ingest_harness.write_file("R.csv", build_hourly_report(range(24), page, "November 1"))
        ingest_harness.ingest(*REPLACE_BY_PATH)
    assert ingest_harness.read_pages() == "b" * 24


def test_sparse_hourly_year_is_replaced(ingest_harness):
    start = date(2025, 1, 1)
    labels = [f"{start + timedelta(day)} {hour:02}:00" for day in range(365) for hour in (5, 9, 15)]
    for page, selected_labels in [("a", labels), ("b", labels[::2])]:
        ingest_harness.write_file(
            "R.csv", "Date,Page\n" + "".join(f"{label},{page}\n" for label in selected_labels)
        )
        ingest_harness.ingest(*REPLACE_BY_PATH)
    assert ingest_harness.read_pages() == "ba" * 547 + "b"


def test_rows_removed_is_in_dry_run_result_headline_and_ledger(warehouse_harness):
    warehouse_harness.write_file("1.csv", build_report([1, 2, 2, 3], "a"))
    warehouse_harness.ingest(*REPLACE)
    warehouse_harness.write_file("2.csv", build_report([2, 3, 4, 4], "b"))
    warehouse_harness.write_file("3.csv", build_report([3, 4, 5], "c"))
    arguments = [
        argument for argument in warehouse_harness.build_arguments(*REPLACE) if argument != "--json"
    ]
    assert "would load 7 rows" in (output := warehouse_harness.cli(*arguments, "--dry-run").stdout)
    assert "and remove 6." in output
    for options in (["--dry-run"], []):
        result = warehouse_harness.ingest(*REPLACE, *options)
        assert [delivery["rows_removed"] for delivery in result["deliveries"]] == [3, 3]
        assert result["rows_removed"] == 6
    assert warehouse_harness.read_pages() == "abccc"
    retraction = warehouse_harness.run_action(
        "retract", file_id=result["deliveries"][1]["delivery_id"]
    )
    assert retraction["rows_removed"] == 3
    ledger = f"{warehouse_harness.warehouse.dataset}._standpipe_ledger_pages"
    counts = warehouse_harness.warehouse.run_sql(
        f"SELECT revision, rows_removed FROM {ledger} WHERE event != 'head'"
    )
    assert sorted(counts) == [(1, 0), (2, 3), (3, 3), (4, 3)]


def test_retraction_restores_days_that_a_released_restatement_lacked(ingest_harness):
    ingest_harness.write_file(NAME_WITH_RANGE, build_daily_report(1, 7, "a"))
    ingest_harness.ingest(*REPLACE)
    ingest_harness.write_file(NAME_WITH_RANGE, build_daily_report(3, 3, "x"))
    ingest_harness.ingest(*REPLACE, exit_code=1)
    ingest_harness.run_action(
        "retract", file_id=get_delivery(ingest_harness.release())["delivery_id"]
    )
    assert ingest_harness.read_pages() == "a" * 7


@pytest.mark.parametrize("options", [[], ["--columns", "Date=STRING"]], ids=["typed", "text"])
def test_status_finds_missing_days_from_rows(warehouse_harness, options):
    warehouse_harness.write_file(NAME_WITH_RANGE, build_report([1, 2, 4, 5, 7], "a"))
    warehouse_harness.ingest(*options)
    warehouse_harness.warehouse.run_sql("DELETE FROM {dataset}.pages WHERE visits = 4")
    assert warehouse_harness.get_status()["missing"] == {
        "default": ["2026-01-03 to 2026-01-04", "2026-01-06"]
    }


@pytest.mark.parametrize(
    "names",
    [
        ["export-2026-02-01/R_20260101-20260105.csv", "export-2026-02-01/R_20260101-20260104.csv"],
        ["R_05-01-2026.csv", "R_04-01-2026.csv"],
        ["R_01-13-2026.csv", "R_01-12-2026.csv"],
        ["2026-01-05/R_2026-01.csv", "2026-01-04/R_2026-01.csv"],
    ],
)
def test_month_to_date_backlog_copied_newest_first_keeps_the_latest(ingest_harness, names):
    ingest_harness.write_file(names[0], build_daily_report(1, 5, "b"))
    ingest_harness.write_file(names[1], build_daily_report(1, 4, "a"))
    ingest_harness.ingest(*REPLACE_BY_PATH, source=ingest_harness.directory / "**")
    assert ingest_harness.read_pages() == "b" * 5


def test_dates_stored_as_text_are_replaced_and_restored_in_part(warehouse_harness):
    options = (*REPLACE, "--columns", "Date=STRING")
    warehouse_harness.write_file("1.csv", build_daily_report(1, 3, "a"))
    warehouse_harness.write_file("2.csv", build_daily_report(3, 4, "b"))
    _, second = warehouse_harness.ingest(*options)["deliveries"]
    assert (warehouse_harness.read_pages(), second["rows_removed"]) == ("aabb", 1)
    warehouse_harness.ingest("--reload", *options)
    assert warehouse_harness.read_pages() == "aabb"
    warehouse_harness.run_action("retract", file_id=second["delivery_id"])
    assert warehouse_harness.read_pages() == "aaa"
