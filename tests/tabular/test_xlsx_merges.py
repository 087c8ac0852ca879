import io

import openpyxl
import pandas as pd
import pytest

from standpipe.errors import BadFileError
from tests.tabular.helpers import build_zip
from tests.tabular.workbooks import (
    SHEET_PART,
    add_namespace_prefix,
    edit_part,
    read_parts,
    save_workbook,
)

TABLE = [["Id", "Segment"], [7, "gold"], [8, "gold"]]


def build_merged_workbook(rows, *ranges):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    for cell_range in ranges:
        workbook.active.merge_cells(cell_range)
    return workbook


def add_sheet_prefixes(content):
    parts = read_parts(content)
    return build_zip(parts | {SHEET_PART: add_namespace_prefix(parts[SHEET_PART].decode())})


def pad_before_merges(content):
    return edit_part(content, SHEET_PART, "<mergeCells", " " * 3_000_000 + "<mergeCells")


@pytest.mark.parametrize("save", [bytes, add_sheet_prefixes, pad_before_merges])
def test_cells_merged_across_data_rows_are_rejected(read_content, save):
    with pytest.raises(BadFileError, match="merged across the rows 2 to 3"):
        read_content(save(save_workbook(build_merged_workbook(TABLE, "B2:B3"))))


def test_grouped_data_frame_is_read_with_merge_cells_false(read_content):
    frame = pd.DataFrame({"Page": "a", "Country": ["DE", "FR"], "Visits": [1, 2]})
    grouped = frame.groupby(["Page", "Country"]).sum()
    grouped.to_excel(file := io.BytesIO())
    with pytest.raises(BadFileError, match="merge_cells=False"):
        read_content(file.getvalue())
    grouped.to_excel(file := io.BytesIO(), merge_cells=False)
    assert read_content(file.getvalue()).rows == [["a", "DE", "1"], ["a", "FR", "2"]]


def test_merged_multiline_title_is_allowed_and_keeps_row_numbers(read_content):
    rows = [["Our\nbest\nnew\ncustomers"], [], [], *TABLE]
    assert read_content(save_workbook(build_merged_workbook(rows, "A1:B2"))).rows == [
        ["7", "gold"],
        ["8", "gold"],
    ]
    with pytest.raises(BadFileError, match="rows 5 to 6"):
        read_content(save_workbook(build_merged_workbook(rows, "A1:B2", "B5:B6")))


@pytest.mark.parametrize(
    ("rows", "ranges"),
    [
        (TABLE, ["E2:F3"]),
        (TABLE, ["A5:B9"]),
        ([TABLE[0], [], *TABLE[1:]], ["A1:A2", "B1:B2"]),
        ([*TABLE[:2], [], TABLE[2]], ["A2:A3", "B2:B3", "A4:A5", "B4:B5"]),
    ],
    ids=["beside", "below", "tall header", "tall rows"],
)
def test_merges_that_span_no_two_data_rows_are_allowed(read_content, rows, ranges):
    assert read_content(save_workbook(build_merged_workbook(rows, *ranges))).rows == [
        ["7", "gold"],
        ["8", "gold"],
    ]


def test_value_merged_across_columns_is_in_first_column(read_content):
    assert read_content(save_workbook(build_merged_workbook(TABLE, "A3:B3"))).rows == [
        ["7", "gold"],
        ["8", None],
    ]


def test_merges_in_other_sheet_are_ignored(read_content):
    workbook = build_merged_workbook([], "A1:A9")
    sheet = workbook.create_sheet("Rows")
    for row in TABLE:
        sheet.append(row)
    assert len(read_content(save_workbook(workbook)).rows) == 2
