"""Unescaped quotes and trailing delimiters."""

import pytest

from standpipe.errors import BadFileError
from tests.tabular.helpers import build_csv
from tests.tabular.workbooks import build_sheet


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "rows",
    [
        ['",home,2', "hats,sale,3", '",cart,5'],
        ['"boots,home,2', "hats,sale,3", '12",cart,5'],
        ['boots,",2', "", 'hats,",5'],
        ['"boots,home,2', "hats,sale,3", 'caps,12",5'],
    ],
)
def test_quotes_enclosing_rows_are_rejected_unless_escaped(read_content, rows, ending):
    lines = ["Term,Page,Visits", "coats,home,1", *rows]
    with pytest.raises(BadFileError, match="quote on line 3 and one on line 5 enclose"):
        read_content(ending.join(lines))
    table = [line.split(",") for line in lines if line]
    assert read_content(build_csv(table)).rows == table[1:]


def test_quote_only_lines_in_single_column_are_rejected(read_content):
    with pytest.raises(BadFileError, match="quote on line 3 and one on line 5"):
        read_content('Term\ncoats\n"\nhats\n"\ncaps\n')


@pytest.mark.parametrize("index", [0, 1, 2])
@pytest.mark.parametrize(
    "value",
    ["1 Main St\nLondon", "Hi, Ada, Bo\nsee a, b, c\nbye", "a\n\nb,c,d\ne", 'a,"b",c\nd', "\nx\n"],
)
def test_multiline_value_is_read(read_content, value, index):
    row = ["x", "y"]
    row.insert(index, value)
    assert read_content(build_csv([["A", "B", "C"], row, row])).rows == [row, row]


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_two_line_address_in_last_of_two_columns_is_read(read_content, ending):
    result = read_content(ending.join(["Id,Address", 'k,"1 High St\nLeeds,UK"', "l,Rome", ""]))
    assert result.rows == [["k", "1 High St\nLeeds,UK"], ["l", "Rome"]]


def test_sheet_cell_may_contain_lines_that_resemble_rows(read_content):
    assert read_content(build_sheet(["A", "B"], ["x,y\nz,w\nv", "u"])).rows == [
        ["x,y\nz,w\nv", "u"]
    ]


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize(
    "content",
    [
        "Id,Name\nk,Ada,\nl,,\nm,Cy,\n",
        "Id,Name\nk,Ada,,\nl,,,\nm,Cy\n",
        "Id,Name,\nk,Ada\nl,\nm,Cy\n",
        "Id,Name,\nk,Ada\nl,,\nm,Cy\n",
        "Id,Name,\nk,Ada\nl,,\nm,Cy,\n",
    ],
)
def test_trailing_delimiter_adds_no_cell(read_content, content, delimiter):
    result = read_content(content.replace(",", delimiter))
    assert (result.header, result.lines) == (["Id", "Name"], [2, 3, 4])
    assert result.rows == [["k", "Ada"], ["l", None], ["m", "Cy"]]


@pytest.mark.parametrize(
    "content",
    [
        "Id,Name,City\nk,Ada,Rome\nl,Smith,Bo,\nm,Cy,Oslo\n",
        "Id,Name,City\nk,Ada,Rome,\nl,Smith,Bo,Bern\nm,Cy,Oslo,\n",
        "Id,Name,City\nk,Ada,Rome,\nl,Smith, Bo,\nm,Cy,Oslo,\n",
        "Id,Name,City\nk,Ada,Rome,\nl,Bern,\nm,Cy,Oslo,\n",
    ],
)
def test_shifted_row_is_malformed_despite_trailing_delimiter(read_content, content):
    result = read_content(content)
    assert (result.lines, result.malformed_lines) == ([2, 4], [3])
