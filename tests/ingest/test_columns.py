import re
from datetime import date, datetime
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from standpipe.errors import BadFileError
from standpipe.ingest.formats.data_warehouse.columns import map_header, to_column_name
from standpipe.ingest.formats.data_warehouse.report import TypedReport
from standpipe.ingest.spec import ColumnOverride, ReportSettings
from standpipe.warehouse.base import Column
from standpipe.warehouse.duckdb.memory import DDL_BATCH_SIZE
from tests.ingest.harness import build_daily_report


@pytest.mark.parametrize(
    ("header", "expected_name"),
    [
        ("Page ID (c1) (prop1)", "page_id_c1_prop1"),
        ("Order Saved, Unsubmitted (e36) (event36)", "order_saved_unsubmitted_e36_event36"),
        ("Visits - All Visitors", "visits_all_visitors"),
        ("Catégorie", "categorie"),
        ("404 pages", "c_404_pages"),
        ("_source", "source"),
    ],
)
def test_header_is_converted_to_a_valid_column_name(header, expected_name):
    assert to_column_name(header) == expected_name


def test_non_latin_headers_stay_distinct_in_any_order_and_keep_their_slot():
    headers = ["ページ", "訪問者", "ページ (evar3)", "%"]
    names = [field.column.name for field in map_header(headers, {}, [])]
    assert names == [field.column.name for field in map_header(headers[::-1], {}, [])][::-1]
    assert len(set(names)) == 4
    assert names[2].endswith("_evar3")


@given(st.lists(st.text("aA 2_%é(語", min_size=1, max_size=4), min_size=1, max_size=8))
def test_column_names_are_valid_distinct_and_stable(headers):
    columns = [field.column for field in map_header(headers, {}, [])]
    assert all(re.fullmatch(r"[a-z][a-z0-9_]{0,299}", column.name) for column in columns)
    assert len({column.name for column in columns}) == len(headers)
    assert [field.column for field in map_header(headers, {}, columns)] == columns


@pytest.mark.parametrize(
    ("label", "value", "period"),
    [
        (
            '"January 2, 2026, Hour 7"',
            datetime(2026, 1, 2, 7),
            "2026-01-02 07:00 to 2026-01-02 08:00",
        ),
        ('"January 2, 2026 Hour 0"', datetime(2026, 1, 2), "2026-01-02 00:00 to 2026-01-02 01:00"),
        ('"January 2, 2026"', date(2026, 1, 2), "2026-01-02"),
        ('"Week 1, 2026"', "Week 1, 2026", None),
        ("December 2026", date(2026, 12, 1), "2026-12-01 to 2026-12-31"),
        ("2nd Quarter 2026", date(2026, 4, 1), "2026-04-01 to 2026-06-30"),
        ("2026", date(2026, 1, 1), "2026-01-01 to 2026-12-31"),
    ],
)
def test_date_label_gives_the_value_and_period_of_its_grain(ingest_harness, label, value, period):
    ingest_harness.write_file("R.csv", f"Date,Visits\n{label},1\n")
    assert ingest_harness.ingest()["deliveries"][0]["period"] == period
    assert ingest_harness.read_rows("date") == [(value,)]


def test_ambiguous_date_fails_until_date_format_is_set(ingest_harness):
    ingest_harness.write_file("R.csv", "Date;Revenue\n12/01/2026;1,5\n02/01/2026;2\n")
    assert "Date on line 2 is ambiguous" in ingest_harness.ingest_for_problem()
    ingest_harness.ingest("--date-format", "%d/%m/%Y")
    assert ingest_harness.read_rows("date, revenue") == [
        (date(2026, 1, 2), 2),
        (date(2026, 1, 12), Decimal("1.5")),
    ]


def test_columns_can_be_added_omitted_and_relabelled(warehouse_harness):
    warehouse_harness.write_file("1.csv", 'Date,Colour (evar1),Size\n"January 1, 2026",red,S\n')
    warehouse_harness.write_file(
        "2.csv", 'Visits, DATE ,Shade (v1) (evar1)\n2,"January 2, 2026",blue\n'
    )
    assert warehouse_harness.ingest()["deliveries"][1]["new_columns"] == ["visits"]
    assert warehouse_harness.read_rows("colour_evar1, size, visits") == [
        ("blue", None, 2),
        ("red", "S", None),
    ]


def test_headers_with_the_same_column_name_keep_their_columns_when_reordered(ingest_harness):
    ingest_harness.write_file("1.csv", "Sales $,Sales %\ndollars,share\n")
    ingest_harness.write_file("2.csv", "Sales %,Sales $\nshare,dollars\nshare,dollars\n")
    ingest_harness.ingest()
    assert ingest_harness.read_rows("sales, sales_2") == [("dollars", "share")] * 3


def test_overrides_set_column_name_and_type(warehouse_harness):
    warehouse_harness.write_file("R.csv", "Day,Time Spent,Visits,Buyer\n2026-01-01,1.5,007,yes\n")
    overrides = ["Day=date", "time_spent=seconds:float64", "VISITS=STRING", "Buyer=BOOL"]
    warehouse_harness.ingest(
        *(argument for override in overrides for argument in ("--columns", override))
    )
    assert warehouse_harness.read_rows("date, seconds, visits, buyer") == [
        (date(2026, 1, 1), 1.5, "007", True)
    ]


def test_existing_table_keeps_its_column_types(warehouse_harness):
    warehouse_harness.warehouse.run_sql(
        "CREATE TABLE {dataset}.pages (Date DATE, PAGE INT64, Visits STRING, own BOOL)"
    )
    warehouse_harness.write_file("1.csv", build_daily_report(1, 1, "12"))
    warehouse_harness.write_file(
        "2.csv", build_daily_report(2, 2, "12") + '"January 3, 2026",007,1\n'
    )
    problem = warehouse_harness.ingest_for_problem("--max-rejected", "5")
    assert re.search("PAGE is INT64 in the table, but STRING in this report.* line 3", problem)
    assert warehouse_harness.read_rows("page, visits, own") == [(12, "1", None)]


def test_hourly_report_fails_for_a_daily_table(ingest_harness):
    ingest_harness.write_file("1.csv", build_daily_report(1, 1))
    ingest_harness.write_file("2.csv", 'Date,Page\n"January 2, 2026, Hour 1",home\n')
    assert re.search(
        "date is DATE in the table.* line 2 .* needs DATETIME", ingest_harness.ingest_for_problem()
    )


def test_file_without_a_common_column_fails(ingest_harness):
    ingest_harness.write_file("1.csv", build_daily_report(1, 1))
    ingest_harness.write_file("2.csv", "Name,Phone\nAda,none\n")
    assert "no column in common" in ingest_harness.ingest_for_problem()


def test_special_characters_are_escaped_in_sql(warehouse_harness):
    special_text = 'it\'s \\ `a` "b"; DROP TABLE x --{y} é'
    warehouse_harness.write_file(
        f"{special_text}.csv", 'Select,"' + special_text.replace('"', '""') + '"\nx,y\n'
    )
    warehouse_harness.ingest("--source-from", r"(.*)\.csv")
    assert warehouse_harness.read_rows("_source, `select`") == [(special_text, "x")]
    assert special_text in [
        comment for _, comment in warehouse_harness.warehouse.get_columns("pages").values()
    ]
    assert warehouse_harness.ingest("--source-from", r"(.*)\.csv")["unchanged"] == 1


def enrich(rows):
    return rows.assign(page=rows["page"].str.upper(), **{"Double Visits": rows["visits"] * 2})


def drop_rows(rows):
    return rows.head(1)


def shift_dates(rows):
    return rows.assign(date=date(2020, 1, 1))


def halve(rows):
    return rows.assign(visits=rows["visits"] / 2)


def test_transform_adds_and_changes_columns(warehouse_harness):
    warehouse_harness.write_file("1.csv", build_daily_report(1, 1) + '"January 2, 2026",cart,\n')
    warehouse_harness.write_file("2.csv", build_daily_report(3, 3))
    warehouse_harness.ingest("--transform", f"{__name__}:enrich")
    assert warehouse_harness.read_rows("page, double_visits") == [
        ("CART", None),
        ("HOME", 2),
        ("HOME", 6),
    ]
    assert warehouse_harness.warehouse.get_columns("pages")["double_visits"][0] == "INTEGER"


@pytest.mark.parametrize(
    ("hook", "message"),
    [
        ("drop_rows", "got 2 rows and returned 1"),
        ("shift_dates", "changed date"),
        ("halve", "visits as double, but it is INT64 in the table, and the value on line 3"),
    ],
)
def test_transform_that_loses_rows_or_values_fails(ingest_harness, hook, message):
    ingest_harness.write_file("1.csv", build_daily_report(1, 1))
    ingest_harness.ingest()
    ingest_harness.write_file("2.csv", build_daily_report(2, 3))
    assert message in ingest_harness.ingest_for_problem("--transform", f"{__name__}:{hook}")
    assert ingest_harness.read_pages() == "home"


def count_pages(rows):
    return rows.assign(n=[int(page) for page in rows["page"]])


def test_transform_error_has_its_line_number_and_no_value(ingest_harness):
    ingest_harness.write_file("1.csv", build_daily_report(1, 1, "ada@example.com"))
    problem = ingest_harness.ingest_for_problem("--transform", f"{__name__}:count_pages")
    line_number = count_pages.__code__.co_firstlineno + 1
    assert problem.endswith(f"raised ValueError on line {line_number} of test_columns.py.")


def test_long_id_fails_for_a_float_column(ingest_harness):
    ingest_harness.warehouse.run_sql("CREATE TABLE {dataset}.pages (date DATE, page FLOAT64)")
    ingest_harness.write_file("R.csv", build_daily_report(1, 1, "1" * 38))
    assert "would not be kept as it is" in ingest_harness.ingest_for_problem()


def test_new_columns_beyond_one_ddl_batch_are_all_added(ingest_harness):
    names = [f"n{index}" for index in range(2 * DDL_BATCH_SIZE + 1)]
    ingest_harness.write_file("1.csv", build_daily_report(1, 1))
    ingest_harness.write_file(
        "2.csv", f"Date,Page,{','.join(names)}\n2026-01-02,home,{','.join(names)}\n"
    )
    assert ingest_harness.ingest()["deliveries"][1]["new_columns"] == names
    assert ingest_harness.read_rows(", ".join(names))[1] == tuple(names)


def create_columns(header, **overrides):
    return [field.column for field in map_header(header, parse_overrides(overrides), [])]


def parse_overrides(overrides):
    return {key: ColumnOverride.model_validate(value) for key, value in overrides.items()}


def map_names(header, table, **overrides):
    fields = map_header(header, parse_overrides(overrides), table)
    return {field.header: field.column.name for field in fields}


def test_headers_that_differ_in_case_keep_their_columns_when_reordered(warehouse_harness):
    warehouse_harness.write_file("1.csv", "Date,ID,id\n2026-01-01,upper,lower\n")
    warehouse_harness.write_file("2.csv", "Date,id,ID\n2026-01-02,lower,upper\n")
    warehouse_harness.write_file("3.csv", "Date,id\n2026-01-03,lower\n")
    warehouse_harness.ingest()
    assert warehouse_harness.read_rows("id, id_2") == [
        (None, "lower"),
        ("upper", "lower"),
        ("upper", "lower"),
    ]


@given(st.lists(st.text("aA 2_%é", min_size=1, max_size=3), min_size=1, unique=True), st.data())
def test_any_subset_of_known_headers_maps_to_the_same_columns_in_any_order(header, data):
    table = create_columns(header)
    subset = data.draw(st.lists(st.sampled_from(header), unique=True))
    expected = {column.description: column.name for column in table if column.description in subset}
    assert map_names(subset, table) == expected


@pytest.mark.parametrize(
    "overrides",
    [
        {"id": "lower"},
        {"ID": "upper"},
        {"id": "lower", "ID": "upper"},
        {"sales_2": "share"},
        {"sales": "dollars"},
    ],
    ids=str,
)
def test_overrides_follow_their_header_when_reordered_or_alone(overrides):
    header = ["ID", "id", "Sales $", "Sales %"]
    table = create_columns(header, **overrides)
    expected = {column.description: column.name for column in table}
    assert all(expected[key] == name for key, name in overrides.items() if key in header)
    assert map_names(header[::-1], table, **overrides) == expected
    for text in header:
        assert map_names([text], table, **overrides) == {text: expected[text]}


@pytest.mark.parametrize(
    ("table", "header", "overrides"),
    [
        (create_columns(["ID", "id"]), ["Id", "iD"], {}),
        (create_columns(["ID", "id"]), ["Id"], {}),
        (create_columns(["ID"]), ["Id", "iD"], {}),
        (create_columns(["Sales $", "Sales %"]), ["Sales #"], {}),
        ([Column("id", "STRING"), Column("id_2", "STRING")], ["ID", "id"], {}),
        ([Column("sales", "STRING", "Net sales")], ["Sales $", "Sales %"], {}),
        ([], ["ID", "id"], {"Id": "key"}),
        ([Column("key", "STRING", "ID")], ["ID", "id"], {"id": "key"}),
    ],
)
def test_ambiguous_headers_fail_until_columns_names_them(table, header, overrides):
    with pytest.raises(BadFileError, match="`columns`"):
        map_names(header, table, **overrides)
    names = [column.name for column in table] + ["first", "second"]
    explicit_overrides = dict(zip(header, names, strict=False))
    assert map_names(header, table, **explicit_overrides) == explicit_overrides


def test_numbered_column_does_not_receive_a_header_that_ends_in_that_number():
    assert map_names(["Sales 2"], create_columns(["Sales $", "Sales %"])) == {
        "Sales 2": "sales_2_2"
    }
    assert map_names(["Sales $", "Sales %"], create_columns(["Sales $", "Sales 2"])) == {
        "Sales $": "sales",
        "Sales %": "sales_3",
    }


def open_report(tmp_path, text, table=(), **settings):
    (path := tmp_path / "report.csv").write_text(text)
    return TypedReport(path, path.name, ReportSettings(**settings), table)


@pytest.mark.parametrize(
    ("header", "row", "label_column", "column_type", "grain"),
    [
        ("Day", '"January 2, 2026"', "day", "DATE", "day"),
        ("Date (Day)", "2026-01-02", "date_day", "DATE", "day"),
        ("Hour", '"January 2, 2026, Hour 7"', "hour", "DATETIME", "hour"),
        ("Month", "January 2026", "month", "DATE", "month"),
        ("Quarter", "Q2 2026", "quarter", "DATE", "quarter"),
        ("Date (Year)", "2026", "date_year", "DATE", "year"),
        ("Year", "2026", None, None, None),
        ("Date (Week)", '"Week 1, 2026"', "date_week", "STRING", None),
        ("Date", '"Week 1, 2026"', "date", "STRING", None),
        ("Year,Month,Day", "2026,January 2026,2026-01-02", "day", "DATE", "day"),
        ("Year,Month,Day", "2026,January 2026,5", None, None, None),
        ("Day,Date", "2026-01-02,January 2026", "date", "DATE", "month"),
        ("Day", "Monday", None, None, None),
        ("Day", "31", None, None, None),
        ("Hour", "23", None, None, None),
        ("Hour", "2100", None, None, None),
        ("Month", "January", None, None, None),
        ("Date Range Week", "1260901", None, None, None),
        ("Day (evar1)", "2026-01-02", None, None, None),
    ],
)
def test_date_column_is_found_by_name_and_values(
    tmp_path, header, row, label_column, column_type, grain
):
    report = open_report(tmp_path, f"{header},Visits\n{row},1\n")
    types = {column.name: column.type for column in report.columns[:-1]}
    assert (report.label_column, report.grain) == (label_column, grain)
    assert report.is_weekly == ("Week 1" in row)
    assert types.pop(label_column, None) == column_type
    assert set(types.values()) <= {"STRING"}


@pytest.mark.parametrize("header", ["Day", "Date (Day)"])
def test_overlap_is_held_when_the_date_column_is_named_by_its_grain(warehouse_harness, header):
    warehouse_harness.write_file("1.csv", build_daily_report(1, 2).replace("Date", header))
    warehouse_harness.write_file("2.csv", build_daily_report(2, 3).replace("Date", header))
    assert warehouse_harness.ingest_for_outcomes(exit_code=1) == ["loaded", "held"]
    assert warehouse_harness.read_rows(to_column_name(header)) == [
        (date(2026, 1, 1),),
        (date(2026, 1, 2),),
    ]


def test_existing_string_day_column_keeps_its_labels_and_gives_a_period(warehouse_harness):
    warehouse_harness.warehouse.run_sql(
        "CREATE TABLE {dataset}.pages (day STRING, page STRING, visits INT64)"
    )
    warehouse_harness.write_file("1.csv", build_daily_report(1, 1).replace("Date", "Day"))
    assert warehouse_harness.ingest()["deliveries"][0]["period"] == "2026-01-01"
    assert warehouse_harness.read_rows("day") == [("January 1, 2026",)]


@pytest.mark.parametrize(
    ("settings", "column_type", "grain"),
    [
        ({"table": [Column("date_year", "INT64")]}, "INT64", None),
        ({"columns": {"Date (Year)": "INT64"}}, "INT64", None),
        ({"columns": {"Date (Year)": "STRING"}}, "STRING", "year"),
    ],
)
def test_date_candidate_keeps_an_explicit_type(tmp_path, settings, column_type, grain):
    report = open_report(tmp_path, "Date (Year),Visits\n2026,1\n", **settings)
    assert (report.columns[0].type, report.grain) == (column_type, grain)


@pytest.mark.parametrize(
    ("header", "settings", "expected"),
    [
        ("Shade (evar1)", {}, "Colour (evar1)"),
        ("Shade (evar1)", {"transform": f"{__name__}:enrich"}, "Colour (evar1)"),
        ("Shade (evar1)", {"columns": {"Colour (evar1)": "colour_evar1"}}, "Colour (evar1)"),
        ("Shade (evar1)", {"columns": {"Shade (evar1)": "date"}}, None),
        ("Shade (evar1)", {"columns": {"Shade (evar1)": "colour_evar1"}}, None),
        ("COLOUR (evar1)", {}, None),
        ("Shade (evar2)", {}, None),
    ],
)
def test_previous_header_is_set_for_a_match_by_slot_only(tmp_path, header, settings, expected):
    table = create_columns(["Colour (evar1)"])
    report = open_report(tmp_path, f"{header},Visits\n2026-01-01,1\n", table, **settings)
    assert [field.previous_header for field in report.fields] == [expected, None]
