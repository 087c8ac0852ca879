import pytest

from standpipe.errors import BadFileError
from tests.tabular.workbooks import build_sheet

WORD_TABLE = [["Ada", "spring", "north"], ["Bo", "summer", "south"], ["Cy", "autumn", "east"]]


@pytest.mark.parametrize("name", ["[]", "{}", '[{"a": 1}]', "%PDF-"])
def test_sheet_is_not_detected_as_another_format(read_content, name):
    result = read_content(build_sheet([name, "b"], ["Ada", "x"]))
    assert (result.header, result.rows) == ([name, "b"], [["Ada", "x"]])


def test_leading_space_in_column_name_does_not_strip_values(read_content):
    result = read_content(build_sheet(["a", " b"], ["Ada", "  x"], ["Bo", ' "y"']))
    assert (result.header, result.rows) == (["a", "b"], [["Ada", "  x"], ["Bo", ' "y"']])


def test_single_name_above_text_rows_is_not_skipped_as_title(read_content):
    content = build_sheet(["Name"], *WORD_TABLE)
    with pytest.raises(BadFileError, match="Line 1 could be a title or the header"):
        read_content(content)
    assert read_content(content, header_line=2).rows == WORD_TABLE[1:]


@pytest.mark.parametrize(
    ("preamble", "table"),
    [
        ([["Owners"], []], WORD_TABLE),
        ([["Report: owners"]], WORD_TABLE),
        ([["Visits"]], [["Page", "Visits"], ["home", "3"]]),
    ],
)
def test_title_is_detected_by_pattern_or_position(read_content, preamble, table):
    result = read_content(build_sheet(*preamble, *table))
    assert [result.header, *result.rows] == table
