import re
from datetime import UTC, date, datetime

import pytest

from standpipe.ingest.formats.data_warehouse.report import TypedReport
from standpipe.ingest.spec import IngestSpec, ReportSettings
from tests.ingest.harness import REPLACE

FRENCH_REPORT = (
    "Date,Pages,Pages vues,Visites\n2 janvier 2026,home,30,12\n3 février 2026,sale,9,4\n"
)


def test_date_order_is_detected_per_column_on_load_and_reload(ingest_harness):
    ingest_harness.write_file(
        "R.csv", "Date,Born,Visits\n1/2/2026,1/2/1990,1\n1/25/2026,25/1/1990,2\n"
    )
    expected = [(date(2026, 1, 2), date(1990, 2, 1)), (date(2026, 1, 25), date(1990, 1, 25))]
    ingest_harness.ingest("--columns", "Born=DATE")
    assert ingest_harness.read_rows("date, born") == expected
    assert ingest_harness.ingest_for_outcomes("--columns", "Born=DATE", "--reload") == ["loaded"]
    assert ingest_harness.read_rows("date, born") == expected


def test_preview_detects_date_order_from_last_row_of_large_file(ingest_harness, cli):
    path = ingest_harness.write_file(
        "R.csv", "Date,Page\n" + f"1/2/2026,{'x' * 90}\n" * 80_000 + "25/1/2026,y\n"
    )
    assert cli("preview", path, "--json").json["rows"][0]["date"] == "2026-02-01"


def test_conflicting_date_orders_error_names_date_format(ingest_harness):
    ingest_harness.write_file("R.csv", "Date,Visits\n1/2/2026,1\n1/25/2026,2\n25/1/2026,3\n")
    assert "`date_format`" in ingest_harness.ingest_for_problem()


def test_ambiguous_labels_stored_as_text_need_date_format(ingest_harness):
    ingest_harness.write_file("R.csv", "Date,Visits\n1/2/2026,1\n1/25/2026,2\n")
    assert "`date_format`" in ingest_harness.ingest_for_problem("--columns", "Date=STRING")
    assert ingest_harness.ingest_for_outcomes(
        "--columns", "Date=STRING", "--date-format", "%m/%d/%Y"
    ) == ["loaded"]


def test_french_dates_error_names_locale_which_loads_the_file(ingest_harness):
    ingest_harness.write_file("R.csv", FRENCH_REPORT)
    assert "`locale`" in ingest_harness.ingest_for_problem()
    ingest_harness.ingest("--locale", "fr")
    assert ingest_harness.read_rows("date") == [(date(2026, 1, 2),), (date(2026, 2, 3),)]


def test_stored_labels_are_parsed_with_their_locale(ingest_harness):
    options = ("--locale", "fr", "--columns", "Date=STRING", *REPLACE)
    ingest_harness.write_file("R.csv", "Date,Page\njanvier 2026,old\nfévrier 2026,old\n")
    ingest_harness.ingest(*options)
    ingest_harness.write_file("S.csv", "Date,Page\nfévrier 2026,new\nmars 2026,new\n")
    ingest_harness.ingest(*options)
    expected = [("février 2026", "new"), ("janvier 2026", "old"), ("mars 2026", "new")]
    assert ingest_harness.read_rows("date, page") == expected


def test_excel_months_error_names_the_date_format_that_loads_them(ingest_harness):
    ingest_harness.write_file("R.csv", "Date,Pages,Visits\nJan-26,home,1\nFeb-26,home,2\n")
    assert "`date_format` to %b-%y" in ingest_harness.ingest_for_problem()
    ingest_harness.ingest("--date-format", "%b-%y")
    assert ingest_harness.read_rows("date") == [(date(2026, 1, 1),), (date(2026, 2, 1),)]


@pytest.mark.parametrize("value", ["1.23457E+15", "1,23457E+15", "1E+15", "-4.47701e+11"])
def test_rounded_integer_is_rejected_and_text_is_kept(ingest_harness, value):
    ingest_harness.write_file("R.csv", f"Page;Visits\n{value};1e+05\nhome;{value}\n")
    assert (
        "line 3: visits is in a spreadsheet's exponent form" in ingest_harness.ingest_for_problem()
    )
    ingest_harness.ingest("--max-rejected", "1", exit_code=3)
    assert ingest_harness.read_rows("page, visits") == [(value, 100_000)]


@pytest.mark.parametrize(("first_seen_year", "expected"), [(2027, 1948), (2028, 2048)])
def test_two_digit_years_are_relative_to_first_seen_at(ingest_harness, first_seen_year, expected):
    path = ingest_harness.write_file("R.csv", "Page,Born\nhome,1/25/48\n")
    settings = ReportSettings(date_format="%m/%d/%y", columns={"Born": "DATE"})
    report = TypedReport(path, path.name, settings, [], datetime(first_seen_year, 6, 1, tzinfo=UTC))
    (table,) = report.map_batches(lambda batch: batch.table)
    assert table["born"].to_pylist() == [date(expected, 1, 25)]


def test_stored_date_format_is_not_validated_again():
    stored = {"date_format": "%m/%d/%Y %H:%M %p"}
    spec = IngestSpec(source="drop", table="web.pages")
    assert spec.with_row_settings(stored).dump_row_settings() == stored


@pytest.mark.parametrize(
    "header", ["id", "Order ID (evar1)", "customerid", "Phone 1", "OrderNumber"]
)
def test_rounded_identifier_is_rejected_unless_its_type_is_declared(ingest_harness, header):
    ingest_harness.write_file(
        "R.csv", f"Note,{header}\n1.23457E+15,1234567890123456\nno,1.23457E+15\n"
    )
    assert re.search(
        r"line 3: \w+ is in a spreadsheet's exponent form", ingest_harness.ingest_for_problem()
    )
    ingest_harness.ingest("--columns", f"{header}=key:STRING")
    assert ingest_harness.read_rows("key") == [("1.23457E+15",), ("1234567890123456",)]
