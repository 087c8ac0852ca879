"""A delivery is identified by its rows, and a partial upload is never taken for a delivery."""

import os
import shutil
import threading
from pathlib import Path

import pytest

from tests.ingest.harness import APPEND, REPLACE, build_daily_report

HEADER = "Page,Visits\n"
UNDATED_REPORT = HEADER + "".join(f"page{index},{index}000\n" for index in range(10))
DATED_REPORT = "Date,Page,Visits\n" + "".join(
    f"2026-01-{day:02},p,{day}000\n" for day in range(1, 11)
)
WEEKLY_TEMPLATE = "Date,Page\n" + '"Week 1, 2026",{0}\n"Week 2, 2026",{0}\n'
ALL_VISITS = [(index * 1000,) for index in range(10)]


def truncate_report(text):
    """Truncate `text` inside the number of its sixth row."""
    return "\n".join(text.splitlines()[:7])[:-2]


@pytest.mark.parametrize("on_overlap", ["hold", "replace", "append"])
@pytest.mark.parametrize("text", [DATED_REPORT, UNDATED_REPORT], ids=["dated", "undated"])
def test_completed_upload_replaces_its_loaded_prefix(warehouse_harness, text, on_overlap):
    warehouse_harness.write_file("R.csv", truncate_report(text))
    warehouse_harness.ingest("--on-overlap", on_overlap)
    warehouse_harness.write_file("R.csv", text)
    (delivery,) = warehouse_harness.ingest("--on-overlap", on_overlap)["deliveries"]
    assert (delivery["loaded"], delivery["rows_removed"]) == (10, 6)
    visits = [int(line.rpartition(",")[2]) for line in text.splitlines()[1:]]
    assert warehouse_harness.read_rows("visits") == [(count,) for count in visits]
    assert [row["condition"] for row in warehouse_harness.get_status()["recent"]] == [
        "loaded",
        "replaced",
    ]
    assert warehouse_harness.ingest_for_outcomes("--reload") == ["loaded"]
    assert len(warehouse_harness.read_rows("visits")) == 10


def test_completed_upload_is_recognised_without_the_archive(ingest_harness):
    ingest_harness.write_file("R.csv", truncate_report(UNDATED_REPORT))
    ingest_harness.ingest()
    shutil.rmtree(Path(ingest_harness.warehouse.state, "archive"))
    ingest_harness.write_file("R.csv", UNDATED_REPORT)
    ingest_harness.ingest()
    assert ingest_harness.read_rows("visits") == ALL_VISITS


@pytest.mark.parametrize("name", ["R.csv", "R.zip"])
def test_completed_upload_resolves_its_failed_prefix(warehouse_harness, name):
    path = warehouse_harness.write_file(name, build_daily_report(1, 9, "a"))
    content, modified = path.read_bytes(), path.stat().st_mtime
    path.write_bytes(content[:-12])
    os.utime(path, (modified - 60,) * 2)
    warehouse_harness.ingest(exit_code=1)
    path.write_bytes(content)
    os.utime(path, (modified,) * 2)
    assert warehouse_harness.ingest_for_outcomes() == ["superseded", "loaded"]
    assert warehouse_harness.read_pages() == "a" * 9
    assert warehouse_harness.get_status()["stuck"] == []


def test_held_prefix_is_not_appended_after_its_completed_version(ingest_harness):
    ingest_harness.write_file("other.csv", build_daily_report(1, 1, "a"))
    for text in (truncate_report(DATED_REPORT), DATED_REPORT):
        ingest_harness.write_file("R.csv", text)
        ingest_harness.ingest(exit_code=1)
    ingest_harness.release(*APPEND)
    ingest_harness.ingest(*APPEND)
    assert ingest_harness.read_pages() == "a" + "p" * 10


def test_stalled_upload_over_a_loaded_file_is_held_until_complete(warehouse_harness):
    warehouse_harness.write_file("R.csv", UNDATED_REPORT)
    warehouse_harness.ingest()
    warehouse_harness.write_file("R.csv", truncate_report(UNDATED_REPORT))
    assert "its upload may have stalled" in warehouse_harness.ingest_for_problem()
    warehouse_harness.write_file("R.csv", UNDATED_REPORT)
    assert warehouse_harness.ingest_for_outcomes() == ["superseded", "duplicate"]
    assert warehouse_harness.read_rows("visits") == ALL_VISITS


def test_stalled_resend_under_another_name_is_removed_when_complete(ingest_harness):
    ingest_harness.write_file("R.csv", UNDATED_REPORT)
    ingest_harness.write_file("Resent.csv", truncate_report(UNDATED_REPORT))
    ingest_harness.ingest()
    ingest_harness.write_file("Resent.csv", UNDATED_REPORT)
    (delivery,) = ingest_harness.ingest()["deliveries"]
    assert (delivery["outcome"], delivery["rows_removed"]) == ("duplicate", 6)
    assert ingest_harness.read_rows("visits") == ALL_VISITS


@pytest.mark.parametrize("header", ["Page", "Date,Page"])
def test_retracting_an_extension_restores_no_part_of_it(ingest_harness, header):
    text, delivery_ids = f"{header}\n", []
    for day, page in enumerate("abc", 1):
        text += f"2026-01-0{day},{page}\n" if "Date" in header else f"{page}\n"
        ingest_harness.write_file("R.csv", text)
        delivery_ids.append(ingest_harness.ingest(*APPEND)["deliveries"][0]["delivery_id"])
    ingest_harness.run_action("retract", file_id=delivery_ids[1])
    assert ingest_harness.read_rows("page") == [("a",), ("b",), ("c",)]
    ingest_harness.run_action("retract", file_id=delivery_ids[2])
    assert ingest_harness.read_rows("page") == []
    ingest_harness.write_file("R.csv", "".join(text.splitlines(True)[:2]))
    ingest_harness.ingest(*APPEND, exit_code=1)
    ingest_harness.release()
    assert ingest_harness.read_rows("page") == [("a",)]


def test_completing_a_copy_of_a_replaced_file_restores_the_newer_rows(ingest_harness):
    ingest_harness.write_file("old.csv", DATED_REPORT)
    ingest_harness.write_file("new.csv", build_daily_report(1, 10, "n"))
    ingest_harness.write_file("copy.csv", truncate_report(DATED_REPORT))
    ingest_harness.ingest(*REPLACE)
    ingest_harness.write_file("copy.csv", DATED_REPORT)
    assert "its rows were delivered before" in ingest_harness.ingest_for_problem(*REPLACE)
    assert ingest_harness.read_pages() == "n" * 10


def test_discovered_file_open_for_writing_waits(ingest_harness):
    with (ingest_harness.directory / "R.csv").open("w") as file:
        file.write(truncate_report(UNDATED_REPORT))
        file.flush()
        assert ingest_harness.ingest_for_outcomes() == ["waiting"]
        os.utime(file.name, (1_768_000_000,) * 2)
        assert "still being written" in ingest_harness.ingest_for_problem()
        file.write(UNDATED_REPORT.removeprefix(truncate_report(UNDATED_REPORT)))
    assert ingest_harness.ingest_for_outcomes() == ["loaded"]
    assert ingest_harness.read_rows("visits") == ALL_VISITS


def test_named_file_open_for_writing_is_waited_for(ingest_harness):
    path = ingest_harness.directory / "R.csv"
    with path.open("w") as file:
        file.write(truncate_report(UNDATED_REPORT))
        file.flush()
        assert ingest_harness.ingest_for_outcomes(
            "--settle-seconds", 0.2, source=path, exit_code=1
        ) == ["waiting"]
        file.write(UNDATED_REPORT.removeprefix(truncate_report(UNDATED_REPORT)))
        (writer := threading.Timer(1, file.close)).start()
        assert ingest_harness.ingest_for_outcomes("--settle-seconds", 60, source=path) == ["loaded"]
        writer.join()
    assert ingest_harness.read_rows("visits") == ALL_VISITS


RESEND_VARIANTS = {
    "line-ends": lambda text: text.replace("\n", "\r\n"),
    "row-order": lambda text: "".join(text.splitlines(True)[:1] + text.splitlines(True)[:0:-1]),
    "comment": lambda text: "# Generated today\n" + text,
    "column-order": lambda text: "".join(
        ",".join(line.split(",")[::-1]) + "\n" for line in text.splitlines()
    ),
    "quoting": lambda text: '"' + text.strip().replace(",", '";"').replace("\n", '"\n"') + '"\n',
}


@pytest.mark.parametrize(
    ("text", "options"), [(UNDATED_REPORT, ()), (DATED_REPORT, APPEND)], ids=["no", "dated"]
)
def test_resend_with_the_same_rows_is_a_duplicate(warehouse_harness, text, options):
    warehouse_harness.write_file("R.csv", text)
    warehouse_harness.ingest(*options)
    for name, rewrite in RESEND_VARIANTS.items():
        warehouse_harness.write_file(f"{name}.csv", rewrite(text))
    warehouse_harness.write_file("R.csv", RESEND_VARIANTS["line-ends"](text))
    assert warehouse_harness.ingest_for_outcomes(*options) == ["duplicate"] * (
        len(RESEND_VARIANTS) + 1
    )
    assert len(warehouse_harness.read_rows("page")) == 10


def test_line_ends_within_a_cell_do_not_make_another_delivery(ingest_harness):
    ingest_harness.write_file("1.csv", HEADER + '"a\nb",1\n')
    ingest_harness.write_file("2.csv", RESEND_VARIANTS["line-ends"](HEADER + '"a\nb",1\n'))
    assert ingest_harness.ingest_for_outcomes() == ["loaded", "duplicate"]


@pytest.mark.parametrize(
    "second_report", [HEADER + "a,2\nb,1\n", HEADER + "a,1\na,1\n", "Page,Orders\na,1\nb,2\n"]
)
def test_report_with_equal_row_count_and_other_rows_is_loaded(ingest_harness, second_report):
    ingest_harness.write_file("1.csv", HEADER + "a,1\nb,2\n")
    ingest_harness.write_file("2.csv", second_report)
    assert ingest_harness.ingest_for_outcomes() == ["loaded", "loaded"]


def test_possible_resend_of_a_missing_archive_is_held(ingest_harness):
    ingest_harness.write_file("1.csv", UNDATED_REPORT)
    ingest_harness.ingest()
    shutil.rmtree(Path(ingest_harness.warehouse.state, "archive"))
    ingest_harness.write_file("2.csv", RESEND_VARIANTS["line-ends"](UNDATED_REPORT))
    assert "may be a resend" in ingest_harness.ingest_for_problem()
    ingest_harness.release(*APPEND)
    assert len(ingest_harness.read_rows("page")) == 20


@pytest.mark.parametrize("names", [["R.csv"] * 3, ["1.csv", "2.csv", "3.csv"]], ids=["one", "many"])
def test_snapshots_a_b_a_are_all_loaded(warehouse_harness, names):
    for name, page in zip(names, "aba", strict=True):
        warehouse_harness.write_file(name, f"{HEADER}{page},1\n")
        assert warehouse_harness.ingest_for_outcomes() == ["loaded"]
    assert [
        page for _, page in warehouse_harness.read_rows("UNIX_SECONDS(_delivered_at), page")
    ] == [
        "a",
        "b",
        "a",
    ]
    assert len(set(warehouse_harness.read_rows("_delivery_id"))) == 3


def test_snapshots_a_b_a_with_one_time_are_all_loaded(ingest_harness):
    for index, page in enumerate("aba"):
        ingest_harness.write_file(f"{index}.csv", f"{HEADER}{page},1\n", hour=1)
    assert ingest_harness.ingest_for_outcomes() == ["loaded"] * 3


def test_equal_snapshots_under_other_dates_are_loaded_but_copies_are_not(warehouse_harness):
    for day in (1, 2):
        warehouse_harness.write_file(f"R_2026-01-0{day}.csv", UNDATED_REPORT)
    assert warehouse_harness.ingest_for_outcomes() == ["loaded", "loaded"]
    warehouse_harness.write_file("R_2026-01-01 (1).csv", UNDATED_REPORT)
    assert warehouse_harness.ingest_for_outcomes() == ["duplicate"]


def test_older_snapshot_that_is_renamed_or_touched_is_a_duplicate(ingest_harness):
    first_path = ingest_harness.write_file("1.csv", f"{HEADER}a,1\n")
    ingest_harness.write_file("2.csv", f"{HEADER}b,1\n")
    ingest_harness.ingest()
    first_path.rename(first_path.with_name("renamed.csv"))
    assert ingest_harness.ingest_for_outcomes() == ["duplicate"]
    ingest_harness.write_file("renamed.csv", f"{HEADER}a,1\r\n")
    assert ingest_harness.ingest_for_outcomes() == ["duplicate"]


def test_snapshot_that_overwrites_its_file_with_an_older_time_is_the_latest(ingest_harness):
    for hour, page in [(5, "a"), (1, "b")]:
        ingest_harness.write_file("R.csv", f"{HEADER}{page},1\n", hour=hour)
        ingest_harness.ingest()
    assert [page for _, page in ingest_harness.read_rows("epoch_us(_delivered_at), page")] == [
        "a",
        "b",
    ]


@pytest.mark.parametrize("header", ["Day", "Date (Day)"])
def test_overlap_is_detected_under_other_date_headers(warehouse_harness, header):
    warehouse_harness.write_file("1.csv", build_daily_report(1, 2, "a").replace("Date", header))
    warehouse_harness.write_file("2.csv", build_daily_report(2, 3, "b").replace("Date", header))
    assert warehouse_harness.ingest_for_outcomes(exit_code=1) == ["loaded", "held"]
    warehouse_harness.ingest(*REPLACE)
    assert warehouse_harness.read_rows("visits, page") == [(1, "a"), (2, "b"), (3, "b")]


@pytest.mark.parametrize("options", [(), REPLACE], ids=["hold", "replace"])
def test_repeated_week_label_is_held(warehouse_harness, options):
    warehouse_harness.write_file("1.csv", WEEKLY_TEMPLATE.format("a"))
    warehouse_harness.write_file("2.csv", 'Date,Page\n"Week 3, 2026",b\n')
    warehouse_harness.write_file("3.csv", WEEKLY_TEMPLATE.format("c").replace("Week 1,", "week 1"))
    assert warehouse_harness.ingest_for_outcomes(*options, "--dry-run", exit_code=1) == [
        "loaded",
        "loaded",
        "held",
    ]
    assert "such as Week 1, 2026" in warehouse_harness.ingest_for_problem(*options)
    (released,) = warehouse_harness.release("--on-overlap", "replace")["deliveries"]
    assert (released["rows_removed"], warehouse_harness.read_rows("page")) == (
        2,
        [("b",), ("c",), ("c",)],
    )
    warehouse_harness.run_action("retract", file_id=released["delivery_id"])
    assert warehouse_harness.read_rows("page") == [("a",), ("a",), ("b",)]


def test_weekly_report_is_not_replaced_in_part(ingest_harness):
    ingest_harness.write_file("1.csv", WEEKLY_TEMPLATE.format("a"))
    ingest_harness.write_file("2.csv", 'Date,Page\n"Week 2, 2026",b\n')
    ingest_harness.ingest(exit_code=1)
    (delivery,) = ingest_harness.release("--on-overlap", "replace", exit_code=1)["deliveries"]
    assert "cannot be replaced in part" in delivery["problem"]
    ingest_harness.release(*APPEND)
    assert ingest_harness.read_rows("page") == [("a",), ("a",), ("b",)]


def test_weekly_reports_with_ranges_in_their_names_may_repeat_labels(ingest_harness):
    ingest_harness.write_file("R_20260104-20260117.csv", WEEKLY_TEMPLATE.format("a"))
    ingest_harness.write_file("R_20260118-20260131.csv", WEEKLY_TEMPLATE.format("a"))
    assert ingest_harness.ingest_for_outcomes() == ["loaded", "loaded"]


def test_headers_that_differ_in_case_keep_their_columns(warehouse_harness):
    warehouse_harness.write_file("1.csv", "Date,ID,id\n2026-01-01,upper,lower\n")
    warehouse_harness.write_file("2.csv", "Date,id,ID\n2026-01-02,lower,upper\n")
    warehouse_harness.ingest()
    assert warehouse_harness.read_rows("id, id_2") == [("upper", "lower")] * 2


def test_day_column_in_an_unknown_format_fails_instead_of_loading_undated(ingest_harness):
    ingest_harness.write_file("R.csv", "Day,Page\nThu. 1 Jan. 2026,a\n")
    assert "not a DATE in any known format" in ingest_harness.ingest_for_problem()
    ingest_harness.ingest("--date-format", "%a. %d %b. %Y")
    assert ingest_harness.get_status()["recent"][0]["period"] == "2026-01-01"


@pytest.mark.parametrize("suffix", [".uploading", ".4711"])
def test_upload_under_a_temporary_name_is_loaded_once(ingest_harness, suffix):
    ingest_harness.write_file("R.csv", f"{HEADER}old,-1\n")
    partial_path = ingest_harness.write_file(f"R.csv{suffix}", truncate_report(UNDATED_REPORT))
    ingest_harness.ingest()
    partial_path.unlink()
    ingest_harness.write_file("R.csv", UNDATED_REPORT)
    ingest_harness.ingest()
    assert ingest_harness.read_rows("visits") == [(-1,), *ALL_VISITS]


def test_resend_without_its_final_newline_is_a_duplicate(ingest_harness):
    ingest_harness.write_file("R.csv", UNDATED_REPORT)
    ingest_harness.ingest()
    ingest_harness.write_file("R.csv", UNDATED_REPORT.rstrip())
    assert ingest_harness.ingest_for_outcomes() == ["duplicate"]


def test_copies_of_older_snapshots_are_duplicates(ingest_harness):
    ingest_harness.url = ingest_harness.directory / "**"
    for name in ("S{}.csv", "backup/S{}.csv", "S{} copy.csv"):
        for number in (1, 2):
            ingest_harness.write_file(name.format(number), f"{HEADER}page,{number}\n")
        ingest_harness.ingest()
    assert ingest_harness.read_rows("visits") == [(1,), (2,)]


@pytest.mark.parametrize(
    ("names", "pages"),
    [
        (["2026-01/S1.csv", "2026-01/S2.csv", "2026-01/S3.csv"], "aba"),
        (["x/S.csv", "y/S.csv", "z/S.csv"], "aba"),
        (["S_202601.csv", "S_202602.csv"], "aa"),
        (["S_20260101_0600.csv", "S_20260101_0700.csv"], "aa"),
        (["2026-01-01/S.csv", "2026-01-02/S.csv"], "aa"),
    ],
)
def test_recurring_snapshots_are_loaded_under_any_layout(ingest_harness, names, pages):
    for name, page in zip(names, pages, strict=True):
        ingest_harness.write_file(name, f"{HEADER}{page},1\n")
        assert ingest_harness.ingest_for_outcomes(source=ingest_harness.directory / "**") == [
            "loaded"
        ]


def test_dated_snapshot_copied_into_a_dated_directory_is_a_duplicate(ingest_harness):
    ingest_harness.write_file("S_20260101.csv", UNDATED_REPORT)
    ingest_harness.write_file("2026-01-05/S_20260101.csv", UNDATED_REPORT)
    assert ingest_harness.ingest_for_outcomes(source=ingest_harness.directory / "**") == [
        "loaded",
        "duplicate",
    ]


def test_day_column_of_spreadsheet_serials_fails_unless_it_is_declared_text(ingest_harness):
    ingest_harness.write_file("R.csv", "Day,Page\n46035,a\n")
    assert "not a DATE in any known format" in ingest_harness.ingest_for_problem()
    ingest_harness.ingest("--columns", "Day=STRING")
    assert ingest_harness.read_rows("day") == [("46035",)]


@pytest.mark.parametrize(
    ("first", "second", "source_from", "row_count"),
    [
        ("suite1/R.csv", "suite2/R.csv", "folder", 20),
        ("us/Pages_us.csv", "uk/Pages_uk.csv", "folder", 20),
        ("all/Pages_us.csv", "all/Pages_uk.zip", r"_(\w+)", 20),
        ("all/PagesUS_20260201.csv", "all/PagesUK_20260201.csv", "single", 10),
    ],
)
def test_equal_rows_under_another_suites_path_are_held(
    ingest_harness, first, second, source_from, row_count
):
    ingest_harness.url = ingest_harness.directory / "*/*"
    ingest_harness.write_file(first, DATED_REPORT)
    ingest_harness.write_file(second, DATED_REPORT)
    assert ingest_harness.ingest_for_outcomes(exit_code=1) == ["loaded", "held"]
    assert "Set `source_from`" in ingest_harness.ingest_for_problem()
    ingest_harness.ingest("--source-from", source_from)
    assert len(ingest_harness.read_rows()) == row_count


def test_file_that_is_moved_to_a_sibling_directory_is_a_duplicate(ingest_harness):
    ingest_harness.url = ingest_harness.directory / "*/*"
    path = ingest_harness.write_file("new/R.csv", DATED_REPORT)
    ingest_harness.ingest()
    path.parent.rename(ingest_harness.directory / "done")
    assert ingest_harness.ingest_for_outcomes() == ["duplicate"]


@pytest.mark.parametrize("name", ["Pages_Tuesday.csv", "Pages_Monday (1).csv", "Copy of Pages.csv"])
def test_resend_names_its_original(ingest_harness, name):
    ingest_harness.write_file("Pages_Monday.csv", DATED_REPORT)
    ingest_harness.write_file(name, DATED_REPORT)
    _, resend = ingest_harness.ingest()["deliveries"]
    assert (resend["outcome"], "Pages_Monday.csv" in resend["note"]) == ("duplicate", True)
