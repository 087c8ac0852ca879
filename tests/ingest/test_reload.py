"""A reload writes only what the verified archive and explicit settings give."""

import gzip
import re
from pathlib import Path

import pytest

from standpipe.ingest.formats.data_warehouse import columns
from tests.ingest.harness import REPLACE, REPLACE_BY_PATH, build_daily_report, build_report
from tests.operations.operator_cli import write_prefect_yaml

MASK_OPTIONS = ("--transform", f"{__name__}:mask_page")


def mask_page(rows):
    return rows.assign(page=rows["page"].str.upper())


@pytest.mark.parametrize(
    "option",
    [MASK_OPTIONS, ("--columns", "Page=path"), ("--source-from", "folder")],
    ids=lambda option: option[0],
)
def test_reload_that_omits_a_stored_setting_is_rejected(warehouse_harness, option):
    warehouse_harness.write_file("1.csv", build_daily_report(1, 2, "a"))
    warehouse_harness.ingest(*option)
    warehouse_harness.write_file("2.csv", build_daily_report(3, 3, "b"))
    warehouse_harness.ingest()  # the last run's settings are not the ones that loaded 1.csv
    original_rows = warehouse_harness.read_rows("* EXCEPT (_delivered_at)")
    problem = warehouse_harness.ingest("--reload", exit_code=2)["problem"]
    assert f"1.csv was loaded with `{option[0][2:].replace('-', '_')}`" in problem
    assert warehouse_harness.read_rows("* EXCEPT (_delivered_at)") == original_rows
    assert warehouse_harness.ingest_for_outcomes("--reload", "--since", "2026-01-03") == ["loaded"]
    assert warehouse_harness.ingest_for_outcomes("--reload", *option) == ["loaded", "loaded"]


def test_explicit_none_removes_a_stored_setting(ingest_harness):
    ingest_harness.write_file("1.csv", build_daily_report(1, 1, "a"))
    ingest_harness.ingest(*MASK_OPTIONS)
    assert ingest_harness.ingest("--reload", "--transform", "none")["rows_removed"] == 1
    assert ingest_harness.read_pages() == "a"
    ingest_harness.ingest("--reload")


def test_run_reload_uses_the_deployments_settings(ingest_harness, cli):
    spec = {"source": str(ingest_harness.directory), "table": ingest_harness.table}
    spec |= {"warehouse": ingest_harness.warehouse.url, "state": ingest_harness.warehouse.state}
    ingest_harness.write_file("1.csv", build_daily_report(1, 1, "a"))
    ingest_harness.ingest()
    write_prefect_yaml(adobe=("ingest", spec | {"transform": MASK_OPTIONS[1]}))
    assert cli("run", "adobe", "--reload").exit_code == 0
    assert ingest_harness.read_pages() == "A"
    write_prefect_yaml(adobe=("ingest", spec))
    assert cli("run", "adobe", "--reload").exit_code == 2
    assert ingest_harness.read_pages() == "A"


@pytest.mark.parametrize("is_masked_first", [True, False])
def test_retraction_restores_no_raw_values(ingest_harness, is_masked_first):
    ingest_harness.write_file("R.csv", build_daily_report(1, 1, "a"))
    ingest_harness.ingest(*(MASK_OPTIONS if is_masked_first else ()))
    ingest_harness.write_file("R.csv", build_daily_report(1, 1, "x"))
    (wrong_delivery,) = ingest_harness.ingest(*REPLACE)["deliveries"]
    if not is_masked_first:
        ingest_harness.ingest("--reload", *MASK_OPTIONS)
    ingest_harness.run_action("retract", file_id=wrong_delivery["delivery_id"])
    assert ingest_harness.read_pages() == "A"


def test_reload_allows_the_rejects_that_the_load_had(ingest_harness):
    ingest_harness.write_file("R.csv", build_daily_report(1, 1, "a") + "2026-01-01,b,many\n")
    ingest_harness.ingest("--max-rejected", 1, exit_code=3)
    ingest_harness.ingest("--reload", exit_code=3)
    assert ingest_harness.read_pages() == "a"


@pytest.mark.parametrize(
    "corrupt",
    [lambda data: data[: data.rindex(b'"January 2')], lambda data: data.replace(b",a,", b",b,")],
)
def test_corrupt_archive_fails_reload_and_retraction_without_changes(warehouse_harness, corrupt):
    warehouse_harness.write_file("R.csv", build_report([1, 2, 2], "a"))
    warehouse_harness.ingest()
    ((name, content),) = warehouse_harness.warehouse.read_files("archive").items()
    warehouse_harness.warehouse.write_file(name, corrupt(content))
    assert "does not match its recorded hash" in warehouse_harness.ingest_for_problem("--reload")
    assert warehouse_harness.read_pages() == "aaa"

    warehouse_harness.write_file("R.csv", build_report([1, 2], "x"))
    (wrong_delivery,) = warehouse_harness.ingest(*REPLACE)["deliveries"]
    result = warehouse_harness.run_action(
        "retract", file_id=wrong_delivery["delivery_id"], exit_code=1
    )
    assert "does not match its recorded hash" in result["problem"]
    warehouse_harness.warehouse.write_file(name, content)
    warehouse_harness.run_action("retract", file_id=wrong_delivery["delivery_id"])
    assert warehouse_harness.read_pages() == "aaa"


def test_corrupt_archive_of_a_held_file_fails_release_and_is_fetched_again(ingest_harness):
    ingest_harness.write_file("1.csv", build_daily_report(1, 1, "a"))
    held_path = ingest_harness.write_file("2.csv", build_daily_report(1, 3, "b"))
    ingest_harness.ingest(exit_code=1)
    (archived_path,) = Path(ingest_harness.warehouse.state).rglob("2.csv")
    archived_path.write_text(build_daily_report(1, 1, "b"))
    (delivery,) = ingest_harness.release("--on-overlap", "replace", exit_code=1)["deliveries"]
    assert "does not match its recorded hash" in delivery["problem"]
    ingest_harness.ingest(*REPLACE)
    assert (ingest_harness.read_pages(), archived_path.read_bytes()) == (
        "bbb",
        held_path.read_bytes(),
    )


def load_two_suites_as_one(harness):
    harness.url = harness.directory / "*/*"
    for first_day, pages in [(1, "ab"), (2, "cd")]:
        for suite, page in zip(("us", "uk"), pages, strict=True):
            harness.write_file(
                f"{suite}/R_2026010{first_day}.csv",
                build_daily_report(first_day, first_day + 1, page),
            )
    harness.ingest(*REPLACE)


def test_reload_with_source_from_restores_suites_that_replaced_each_other(warehouse_harness):
    load_two_suites_as_one(warehouse_harness)
    assert warehouse_harness.read_pages() == "bdd"
    expected = [("uk", 1, "b"), ("uk", 2, "d"), ("uk", 3, "d")]
    expected += [("us", 1, "a"), ("us", 2, "c"), ("us", 3, "c")]
    source_options = (*REPLACE_BY_PATH, "--source-from", "folder")
    dry_run_result = warehouse_harness.ingest("--reload", *source_options, "--dry-run")
    assert (
        warehouse_harness.ingest("--reload", *source_options)["deliveries"]
        == dry_run_result["deliveries"]
    )
    assert warehouse_harness.read_rows("_source, visits, page") == expected
    warehouse_harness.ingest("--reload", *source_options)
    assert warehouse_harness.read_rows("_source, visits, page") == expected

    warehouse_harness.write_file("us/R_20260103.csv", build_daily_report(3, 4, "e"))
    warehouse_harness.write_file("uk/Resent.csv", build_daily_report(2, 3, "d"))
    assert sorted(warehouse_harness.ingest_for_outcomes(*source_options)) == ["duplicate", "loaded"]
    assert warehouse_harness.read_pages() == "abcddee"


def test_reload_with_source_from_loads_another_suites_equal_report(ingest_harness):
    ingest_harness.url = ingest_harness.directory / "*/*"
    for suite in ("us", "uk"):
        ingest_harness.write_file(f"{suite}/R.csv", build_daily_report(1, 1, "a"))
    assert ingest_harness.ingest_for_outcomes("--source-from", "single") == ["loaded", "duplicate"]
    for _ in range(2):
        ingest_harness.ingest("--reload", "--source-from", "folder")
        assert ingest_harness.read_rows("_source") == [("uk",), ("us",)]


def test_reload_rejects_merging_overlapping_sources(ingest_harness):
    ingest_harness.url = ingest_harness.directory / "*/*"
    ingest_harness.write_file("us/R.csv", build_daily_report(1, 1, "a"))
    ingest_harness.write_file("uk/R.csv", build_daily_report(1, 1, "b"))
    ingest_harness.ingest("--source-from", "folder")
    for source_from, message in [("single", "would make one source"), ("^(x)", "finds no source")]:
        assert (
            message
            in ingest_harness.ingest("--reload", "--source-from", source_from, exit_code=2)[
                "problem"
            ]
        )
    assert ingest_harness.read_rows("_source") == [("uk",), ("us",)]


def test_reload_inserts_a_day_whose_rows_were_all_rejected(ingest_harness):
    path = ingest_harness.write_file("R.csv.gz", "")
    text = "Date,Page,Rate\n2026-01-01,a,1\n2026-01-02,b,n/a\n2026-01-03,c,3\n"
    path.write_bytes(gzip.compress(text.encode()))
    ingest_harness.ingest("--columns", "Rate=INT64", "--max-rejected", 1, source=path, exit_code=3)
    ingest_harness.ingest("--reload", "--columns", "Rate=rate_text:STRING")
    assert ingest_harness.read_pages() == "abc"


def test_release_uses_the_transform_that_the_file_was_held_with(ingest_harness):
    loaded_path = ingest_harness.write_file("1.csv", build_daily_report(1, 1, "a"))
    ingest_harness.write_file("2.csv", build_daily_report(1, 1, "b"))
    ingest_harness.ingest(*MASK_OPTIONS, exit_code=1)
    ingest_harness.ingest(source=loaded_path)
    ingest_harness.release("--on-overlap", "replace")
    assert ingest_harness.read_pages() == "B"


def test_reload_assigns_periods_to_deliveries_loaded_as_snapshots(warehouse_harness, monkeypatch):
    def write_report(first_day, page):
        warehouse_harness.write_file(
            "R.csv", build_daily_report(first_day, first_day + 1, page).replace("Date", "Day")
        )

    with monkeypatch.context() as patches:  # as in format 1, where `Day` was no date
        patches.setattr(columns, "_DATE_UNIT", re.compile("(?!)"))
        for first_day, page in [(1, "a"), (2, "b")]:
            write_report(first_day, page)
            warehouse_harness.ingest(*REPLACE_BY_PATH)
    write_report(3, "c")
    assert "Run once with `reload`" in warehouse_harness.ingest_for_problem(*REPLACE_BY_PATH)
    warehouse_harness.ingest("--reload")
    warehouse_harness.ingest(*REPLACE_BY_PATH)
    assert warehouse_harness.read_rows("visits, page") == [
        (1, "a"),
        (2, "a"),
        (2, "b"),
        (3, "c"),
        (4, "c"),
    ]
