import pytest

from standpipe.errors import BadFileError
from tests.tabular.workbooks import STYLES_PART, build_sheet, edit_part

DATE_SERIAL = 46_115


def build_formatted_sheet(number_format, values):
    return build_sheet(
        ["value", "other"], *([value, "x"] for value in values), number_format=number_format
    )


@pytest.mark.parametrize(
    ("number_format", "expected"),
    [
        (r"00000\-0000", {21341234: "02134-1234", 2134: "00000-2134", 1234567890: "123456-7890"}),
        (r"[<=99999]00000;00000\-0000", {2134: "02134", 99999: "99999", 501234: "00050-1234"}),
        (r"[>99999]00000\-0000;00000", {2134: "02134", 21341234: "02134-1234"}),
        ("[<100]000;[<10000]00000;0000000", {7: "007", 123: "00123", 12345: "0012345"}),
        ("[<100]000;[<1000]00000", {7: "007", 123: "00123", 1234: "1234"}),
        ("00000_)", {123: "00123"}),
        ("_(* 00000_);_(@_)", {123: "00123"}),
        ("00000;@", {123: "00123", 0: "00000", 123456: "123456"}),
        ("[Blue][$-409]00000", {123: "00123", -42: "-00042", 1.5: "00001.5"}),
        ("00000;[Red]000", {42: "00042", -42: "-042"}),
        ("0;000", {7: "7"}),
        ("0####", {1234: "01234", 12: "012", 12345: "12345"}),
        ("##000", {7: "007", 1234: "1234"}),
        ('0#" "##" "##', {61234: "06 12 34"}),
        (r"\(000\)\ 000\-0000", {215550100: "(021) 555-0100"}),
        (r"000\.000\.000\-00", {1234567890: "012.345.678-90"}),
        ('"Nº;0#-"000', {7: "Nº;0#-007"}),
        (r"\0#", {612: "0612"}),
        ('"00"General', {612: "00612"}),
        ("000.00", {1.5: "001.5", 1: "001"}),
    ],
)
def test_code_format_preserves_leading_zeros(read_content, number_format, expected):
    assert read_content(build_formatted_sheet(number_format, expected)).rows == [
        [text, "x"] for text in expected.values()
    ]


@pytest.mark.parametrize(
    "number_format",
    [
        "General",
        "@",
        ";;;",
        '0.0 "days"',
        r"[Red]0.0\h_m",
        "#,##0.00 USD",
        "0 days",
        "[$SEK-41D] 0",
        "00%",
        "00.0E+00",
        "# ??/??",
        '0;(0);"-"',
        '[=1234]"many";General',
        r"[<=9999999]###\-####;\(###\)\ ###\-####",
    ],
)
def test_quantity_format_preserves_full_value(read_content, number_format):
    result = read_content(
        build_formatted_sheet(number_format, [1234, -0.125, 0]), decimal_mark="comma"
    )
    assert [value for value, _ in result.rows] == ["1234", "-0,125", "0"]


@pytest.mark.parametrize(
    ("number_format", "expected"),
    [
        ("[$-409]d-mmm-yy;@", {1.5: "1900-01-01 12:00:00"}),
        ('[=0]"";yyyy-mm-dd', {DATE_SERIAL: "2026-04-03", 0: None}),
        ("yyyy-mm-dd;;", {DATE_SERIAL: "2026-04-03", 0: None}),
        ('[>50000]"never";yyyy-mm-dd', {DATE_SERIAL: "2026-04-03", 2958465: "9999-12-31"}),
        ("[<1000]0;yyyy-mm-dd", {DATE_SERIAL: "2026-04-03", 12: "12", 0: "0"}),
        ("yyyy-mm-dd;0;0", {DATE_SERIAL: "2026-04-03", -1: "-1", 0: "0"}),
        ("[$-411]ggge", {DATE_SERIAL: "2026-04-03"}),
        ("mm:ss.00", {0.5: "12:00:00"}),
        ("h:mm;-h:mm", {0.0625: "01:30:00", -0.0625: "-1:30:00"}),
        ("[h]:mm", {1.5: "36:00:00", -1.5: "-36:00:00", -0.0625: "-1:30:00", 0: "0:00:00"}),
        ("[mm]:ss.0;;", {1.5 / 86_400: "0:00:01.500000", -1: "-24:00:00", 0: "0:00:00"}),
    ],
)
def test_matching_section_determines_date_formatting(read_content, number_format, expected):
    assert read_content(build_formatted_sheet(number_format, expected)).rows == [
        [text, "x"] for text in expected.values()
    ]


@pytest.mark.parametrize(
    ("format_ids", "expected"),
    [
        ([14, 22, 27, 36, 50, 58, 71, 74, 77, 81], "1900-01-01 12:00:00"),
        ([46, 79], "36:00:00"),
        ([37, 49, 59, 70], "1.5"),
    ],
)
def test_built_in_formats_of_all_locales_are_recognized(read_content, format_ids, expected):
    for format_id in format_ids:
        content = edit_part(
            build_formatted_sheet("0%", [1.5]),
            STYLES_PART,
            'numFmtId="9"',
            f'numFmtId="{format_id}"',
        )
        assert read_content(content).rows == [[expected, "x"]], format_id


def test_lost_value_error_names_cell_in_any_section(read_content):
    with pytest.raises(BadFileError, match="A4 is a number of more than 15 digits"):
        read_content(build_formatted_sheet("[<100]000;00000", [1, 2, 10**17]))


def test_overlong_number_format_is_rejected(read_content):
    with pytest.raises(BadFileError, match="A2 has a number format that is too long"):
        read_content(build_formatted_sheet("0" * 1_001, [1]))
