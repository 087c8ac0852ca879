from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import pyarrow as pa
import pytest

from standpipe.tabular import dates, numbers
from standpipe.tabular.batch import AmbiguousValueError
from standpipe.tabular.numbers import NumberNotation
from standpipe.tabular.text import convert_to_text

NUMERIC = pa.decimal128(38, 9)


def parse_decimal(text, **notation):
    return numbers.parse_decimals(pa.array([text, None]), NumberNotation(**notation), 9, NUMERIC)[
        0
    ].as_py()


@pytest.mark.parametrize(
    ("text", "notation", "expected"),
    [
        ("1234.50", {}, "1234.5"),
        ("1.234", {}, "1.234"),
        ("1,234", {}, "1234"),
        (" $1,234.50 ", {}, "1234.5"),
        ("(12.50)", {}, "-12.5"),
        ("\u22123", {}, "-3"),
        ("20.00-", {}, "-20"),
        ("\uff11\uff12\uff0e\uff15", {}, "12.5"),
        ("1.5" + "0" * 60, {}, "1.5"),
        ("+1.5E3", {}, "1500"),
        ("1'234.5", {}, "1234.5"),
        ("12,50", {"delimiter": ";"}, "12.5"),
        ("12.50", {"delimiter": ";"}, "12.5"),
        ("1.234,50 €", {"delimiter": ";"}, "1234.5"),
        ("1\u00a0234,5", {"delimiter": ";"}, "1234.5"),
        ("1,234", {"delimiter": ";", "decimal_mark": "comma"}, "1.234"),
        ("1.234", {"decimal_mark": "comma"}, "1234"),
    ],
)
def test_common_number_formats_are_parsed(text, notation, expected):
    assert parse_decimal(text, **notation) == Decimal(expected)


@pytest.mark.parametrize(
    "text",
    [
        "n/a",
        "-",
        ".",
        "1.2.3",
        "12%",
        "1,23,4",
        "0x10",
        "0.1234567891",
        "1" * 30,
        "1e999",
        "1e40",
        str(2**128 + 1),
        "0." + "0" * 48 + "1",
        "1-2",
    ],
)
def test_invalid_or_lossy_decimal_is_null(text):
    assert parse_decimal(text) is None


@pytest.mark.parametrize(
    ("text", "delimiter"), [("1,234", ";"), ("1.234", ";"), ("1,234", "\t"), ("12,50", ",")]
)
def test_ambiguous_decimal_mark_raises(text, delimiter):
    with pytest.raises(AmbiguousValueError, match="decimal_mark") as exc_info:
        numbers.parse_decimals(
            pa.array(["1", "1", text]), NumberNotation(delimiter=delimiter), 9, NUMERIC
        )
    assert exc_info.value.row_index == 2


@pytest.mark.parametrize("large_value", [2**32 - 1, 2**32, 10**28])
def test_column_of_small_integers_may_contain_large_value(large_value):
    values = [0, None, 7, large_value, *[None] * 20]
    text = pa.array(["9", *(value if value is None else str(value) for value in values)])[1:]
    assert numbers.parse_decimals(text, NumberNotation(), 9, NUMERIC).to_pylist() == values


def test_fractional_or_out_of_range_integer_is_null():
    text = ["7", "-7", "1,200", "5.00", "5.5", "0x10", str(2**63 - 1), str(2**63), str(2**128 + 1)]
    expected = [7, -7, 1200, 5, None, None, 2**63 - 1, None, None]
    assert numbers.parse_integers(pa.array(text), NumberNotation()).to_pylist() == expected


def parse_timestamp(text, date_format=None, time_zone=None):
    return dates.parse_timestamps(pa.array([text]), dates.DateNotation(date_format), time_zone)[
        0
    ].as_py()


@pytest.mark.parametrize(
    "text",
    [
        "2026-04-23",
        "2026/4/23",
        "20260423",
        "April 23, 2026",
        " apr 23 2026 ",
        "Thursday, April 23rd, 2026",
        "23 April 2026",
        "23-Apr-2026",
        "23.04.2026",
        "23/04/2026",
        "4/23/2026",
        "4/23/2026 12:00:00 AM",
    ],
)
def test_common_date_formats_are_parsed(text):
    assert parse_timestamp(text) == datetime(2026, 4, 23)


@pytest.mark.parametrize(
    "text", ["03/04/2026", "3-4-2026 10:00", "23/04/26", "04.23.2026", "23-Apr-26"]
)
def test_ambiguous_date_error_names_date_format(text):
    with pytest.raises(AmbiguousValueError, match="date_format"):
        parse_timestamp(text)


def test_date_format_determines_day_and_month_order():
    assert parse_timestamp("03/04/2026 2:05 pm", "%d/%m/%Y") == datetime(2026, 4, 3, 14, 5)
    assert parse_timestamp("03/04/2026", "%m/%d/%Y") == datetime(2026, 3, 4)
    assert parse_timestamp("04/23/2026", "%d/%m/%Y") is None


@pytest.mark.parametrize("text", ["2026-02-30", "soon", "45000", "2026-01-01 25:00"])
def test_invalid_date_is_null(text):
    assert parse_timestamp(text) is None


def test_only_timestamps_with_offset_are_converted_to_time_zone():
    zone = timezone(timedelta(hours=-6))
    mixed = ["2026-07-01T02:00:00Z", "2026-07-01 02:00+02:00", "2026-07-01", "2026-07-01T02:00"]
    expected = [datetime(2026, 6, 30, 20), datetime(2026, 6, 30, 18)]
    assert (
        dates.parse_timestamps(pa.array(mixed[:2]), dates.DateNotation(), zone).to_pylist()
        == expected
    )
    expected += [datetime(2026, 7, 1), datetime(2026, 7, 1, 2)]
    assert (
        dates.parse_timestamps(pa.array(mixed), dates.DateNotation(), zone).to_pylist() == expected
    )
    assert parse_timestamp(mixed[0]) is None


def test_typed_values_are_converted_to_text():
    table = pa.table(
        {
            "float": [12345678901.0, 0.25, float("nan")],
            "decimal": pa.array([Decimal("120.50"), Decimal(0), Decimal(100)], NUMERIC),
            "instant": [datetime(2026, 1, 1, 0, 0, 10, tzinfo=UTC), None, None],
            "text": ["007", "", None],
        }
    )
    assert convert_to_text(table).to_pydict() == {
        "float": ["12345678901", "0.25", None],
        "decimal": ["120.5", "0", "100"],
        "instant": ["2026-01-01 00:00:10Z", None, None],
        "text": ["007", None, None],
    }
