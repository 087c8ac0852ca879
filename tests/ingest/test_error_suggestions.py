"""The setting that an ingest's error message suggests loads the expected rows."""

from datetime import date

import pytest

from tests.ingest.harness import build_daily_report

JANUARY_2 = date(2026, 1, 2)
# Each case has the report, the suggestion, the options that apply it, and the expected rows.
CASES = {
    "preamble": (
        "Account,Shop EU\nCurrency,EUR\n\nDate,Page\n2026-01-02,home\n",
        "Set `header_line` to the line that names the columns",
        ["--header-line", "4"],
        [(JANUARY_2, "home")],
    ),
    "a number as a name": (
        "Date,Page,2025\n2026-01-02,home,7\n",
        "set `header_line` to 1",
        ["--header-line", "1"],
        [(JANUARY_2, "home")],
    ),
    "legacy encoding": (
        "Date,Page\n2026-01-02,caf\udce9\n",
        "such as cp1252 for Western European",
        ["--encoding", "cp1252"],
        [(JANUARY_2, "café")],
    ),
    "cut character": (
        "Date,Page\n2026-01-02,café\n2026-01-02,caf\udcc3\n",
        "raise `max_rejected`",
        ["--max-rejected", "1"],
        [(JANUARY_2, "café")],
    ),
    "ambiguous order": (
        "Date,Page\n02/01/2026,home\n",
        "Set `date_format` to %d/%m/%Y",
        ["--date-format", "%d/%m/%Y"],
        [(JANUARY_2, "home")],
    ),
    "month and year": (
        "Date,Page\nJan-26,home\n",
        "set `date_format` to %b-%y",
        ["--date-format", "%b-%y"],
        [(date(2026, 1, 1), "home")],
    ),
    "French month": (
        "Date,Page\n2 janvier 2026,home\n",
        "set `locale`, such as fr",
        ["--locale", "fr"],
        [(JANUARY_2, "home")],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_suggested_setting_loads_the_expected_rows(ingest_harness, case):
    text, suggestion, options, expected = CASES[case]
    ingest_harness.write_file("a.csv", text)
    assert suggestion in ingest_harness.ingest_for_problem()
    ingest_harness.ingest(*options, exit_code=3 if "--max-rejected" in options else 0)
    assert ingest_harness.read_rows("date, page") == expected


def test_suggested_column_type_keeps_the_value_unchanged(ingest_harness):
    ingest_harness.write_file("a.csv", "Date,Visits\n2026-01-02,many\n")
    assert "change the type in `columns`" in ingest_harness.ingest_for_problem(
        "--columns", "Visits=INT64"
    )
    ingest_harness.ingest("--columns", "Visits=STRING")
    assert ingest_harness.read_rows("visits") == [("many",)]


@pytest.mark.parametrize(
    ("rows", "is_suggested"),
    [
        ("2026-01-02,1,1\n2026-01-02,1,many\n2026-01-02,1,1,surplus\n", True),
        ("2026-01-02,1,1\n2026-01-02,1,1,surplus\n2026-01-02,1,many\n", False),
        ("2026-01-02,1,many\nnever,1,1\n", True),
        ("2026-01-02,1,1\nnever,many,1\n", False),
        ("2026-01-02,1.23457E+15,1\n2026-01-02,many,1\n", False),
    ],
)
def test_column_type_is_suggested_only_if_the_first_reject_is_a_type_error(
    ingest_harness, rows, is_suggested
):
    ingest_harness.write_file("a.csv", f"Date,Visits,Orders\n{rows}")
    assert ("change the type in `columns`" in ingest_harness.ingest_for_problem()) == is_suggested


@pytest.mark.parametrize(
    ("on_overlap", "expected_pages"), [("replace", ["new"]), ("append", ["new", "old"])]
)
def test_suggested_on_overlap_replaces_or_appends(ingest_harness, on_overlap, expected_pages):
    ingest_harness.write_file("pages-1.csv", build_daily_report(1, 1, "old"))
    ingest_harness.ingest("--source-from", "single")
    ingest_harness.write_file("pages-2.csv", build_daily_report(1, 1, "new"))
    assert f"to {on_overlap}" in ingest_harness.ingest_for_problem("--source-from", "single")
    ingest_harness.ingest("--source-from", "single", "--on-overlap", on_overlap)
    assert ingest_harness.read_rows("page") == [(page,) for page in expected_pages]
