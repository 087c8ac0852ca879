from collections import Counter

import pytest

from standpipe.errors import BadFileError
from standpipe.tabular.batch import TOTALS_ROW_REASON
from standpipe.tabular.reader import TableReader
from standpipe.tabular.settings import ReadSettings
from standpipe.tabular.xlsx.exclusions import HIDDEN_REASON
from tests.tabular.workbooks import (
    PEOPLE,
    add_namespace_prefix,
    build_workbook,
    build_workbook_from_xml,
)


def count_skipped_rows(tmp_path, **settings):
    reader = TableReader(tmp_path / "file", ReadSettings(**settings))
    return sum(reader.map_batches(lambda batch: Counter(batch.skipped_rows)), Counter())


@pytest.mark.parametrize("save", [str.encode, add_namespace_prefix])
@pytest.mark.parametrize(
    "attributes",
    [
        'hidden="1"',
        "hidden = 'true'",
        'outlineLevel="1" hidden="1"',
        'ht="0" customHeight="1"',
        'r="2" ht="0.00"',
    ],
)
def test_hidden_row_is_rejected_unless_hidden_rows_is_set(read_content, tmp_path, attributes, save):
    rows = f"<row {attributes}><c><v>1</v></c></row><row><c><v>2</v></c></row>"
    content = build_workbook_from_xml(rows, save=save)
    with pytest.raises(BadFileError, match=r"Row 2 of the sheet is hidden.*`hidden_rows`"):
        read_content(content)
    assert read_content(content, hidden_rows="include").lines == [2, 3]
    assert read_content(content, hidden_rows="skip").rows == [["2", None, None]]
    assert count_skipped_rows(tmp_path, hidden_rows="skip") == {HIDDEN_REASON: 1}


@pytest.mark.parametrize("attributes", ['hidden="0"', 'hidden="false"', 'ht="0.75"', 'ht="20"'])
def test_visible_row_is_read(read_content, attributes):
    assert read_content(
        build_workbook_from_xml(f'<row {attributes} collapsed="1"><c><v>1</v></c></row>')
    ).lines == [2]


def test_empty_hidden_rows_are_ignored(read_content, tmp_path):
    cells = '<c s="0"/><c t="s"><v>0</v></c><c t="str"><f>""</f><v></v></c>'
    rows = f'<row hidden="1"/><row hidden="1">{cells}</row><row><c><v>1</v></c></row>'
    assert read_content(build_workbook_from_xml(rows, "<si><t/></si>")).lines == [4]
    assert not count_skipped_rows(tmp_path, hidden_rows="skip")


def test_skip_finds_rows_below_multiline_cells_in_any_chunk(read_content, monkeypatch):
    monkeypatch.setattr("standpipe.tabular.xlsx.xml_parsing._BLOCK_BYTES", 500)
    rows = [[str(number), "a" + "\nb" * (number % 3)] for number in range(2, 200)]
    content = build_workbook([PEOPLE[0], *rows], hidden=range(2, 200, 2))
    assert read_content(content, hidden_rows="skip", chunk_bytes=100).rows == rows[1::2]
    with pytest.raises(BadFileError, match="99 rows of the sheet, the first being row 2, are"):
        read_content(content)


@pytest.mark.parametrize("hidden", [[2, 3], [1, 2, 3]])
def test_skip_keeps_the_header(read_content, hidden):
    content = build_workbook([["Name"], ["Ada"], ["Bo"], ["Cy"], ["Di"]], hidden)
    result = read_content(content, hidden_rows="skip")
    assert (result.header, result.rows) == (["Name"], [["Cy"], ["Di"]])


@pytest.mark.parametrize("lost_value", ["#N/A", "=1+1", 10**17 + 1])
def test_lost_value_is_rejected_only_in_included_row(read_content, tmp_path, lost_value):
    content = build_workbook([*PEOPLE, [lost_value]], hidden=[6])
    with pytest.raises(BadFileError, match="`hidden_rows`"):
        read_content(content)
    with pytest.raises(BadFileError, match="The cell A6"):
        read_content(content, hidden_rows="include")
    assert read_content(content, hidden_rows="skip").rows == PEOPLE[1:]
    assert count_skipped_rows(tmp_path, hidden_rows="skip") == {HIDDEN_REASON: 1}


@pytest.mark.parametrize("hidden", [[], [6]])
@pytest.mark.parametrize("totals", [["Total", 4], ["Summe", "#DIV/0!"], [None, "=COUNT(A2:A5)"]])
def test_declared_totals_row_is_skipped_and_counted(read_content, tmp_path, totals, hidden):
    assert read_content(build_workbook([*PEOPLE, totals], hidden, ["A1:B6"])).rows == PEOPLE[1:]
    assert count_skipped_rows(tmp_path) == {TOTALS_ROW_REASON: 1}


def test_table_without_totals_row_keeps_its_last_row(read_content):
    content = build_workbook(PEOPLE, tables=["A1:B5"], totals_row_count=None)
    assert read_content(content).rows == PEOPLE[1:]


def test_totals_row_with_value_outside_table_is_rejected(read_content):
    with pytest.raises(BadFileError, match="Row 4 is the totals row"):
        read_content(build_workbook(PEOPLE, tables=["A1:A4"]))
