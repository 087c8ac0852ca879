import pytest

from standpipe.errors import BadFileError
from tests.tabular.workbooks import (
    WORKBOOK_PART,
    add_namespace_prefix,
    build_workbook_from_xml,
    edit_part,
)

ZERO_FORMULA, EMPTY_FORMULA = "<c><f>1+1</f><v>0</v></c>", '<c t="str"><f>A1</f><v></v></c>'
NONZERO_FORMULA, PLAIN_CELL = "<c><f>1+1</f><v>2</v></c>", "<c><v>7</v></c>"


def build_formula_workbook(*rows, calculation='fullCalcOnLoad="1"', save=str.encode):
    content = build_workbook_from_xml("".join(f"<row>{row}</row>" for row in rows), save=save)
    return edit_part(content, WORKBOOK_PART, 'fullCalcOnLoad="1"', calculation)


@pytest.mark.parametrize("save", [str.encode, add_namespace_prefix])
@pytest.mark.parametrize(
    "cell",
    [
        "<c><f>1+1</f></c>",
        '<c><f t="shared" si="0"/><v/></c>',
        '<c t="str"><f>A1</f></c>',
        '<c t="b"><f>A1</f></c>',
    ],
)
def test_formula_without_result_is_rejected(read_content, cell, save):
    with pytest.raises(BadFileError, match=r"B3 has a formula that was never calculated\. Open"):
        read_content(
            build_formula_workbook(
                NONZERO_FORMULA + NONZERO_FORMULA, PLAIN_CELL + cell, calculation="", save=save
            )
        )


@pytest.mark.parametrize("cell", [ZERO_FORMULA, EMPTY_FORMULA])
@pytest.mark.parametrize(
    "calculation",
    ['fullCalcOnLoad="1"', 'fullCalcOnLoad="true"', 'calcMode="manual" calcOnSave="0"'],
)
def test_placeholder_result_in_flagged_workbook_is_rejected(read_content, cell, calculation):
    with pytest.raises(BadFileError, match="B3 has a formula that was never calculated"):
        read_content(
            build_formula_workbook(
                NONZERO_FORMULA + PLAIN_CELL,
                NONZERO_FORMULA + cell,
                NONZERO_FORMULA + cell,
                calculation=calculation,
            )
        )


@pytest.mark.parametrize("calculation", ["", 'fullCalcOnLoad="0"'])
def test_zero_result_in_unflagged_workbook_is_read(read_content, calculation):
    assert read_content(
        build_formula_workbook(ZERO_FORMULA + EMPTY_FORMULA, calculation=calculation)
    ).rows == [["0", None, None]]


@pytest.mark.parametrize("block_bytes", [47, 1 << 20])
def test_zero_result_is_read_if_column_has_nonzero_result(read_content, monkeypatch, block_bytes):
    monkeypatch.setattr("standpipe.tabular.xlsx.xml_parsing._BLOCK_BYTES", block_bytes)
    other_cells = '<c t="b"><f>A1</f><v>0</v></c><c><v>0</v></c>'
    result = read_content(
        build_formula_workbook(ZERO_FORMULA + other_cells, NONZERO_FORMULA, ZERO_FORMULA)
    )
    assert result.rows == [["0", "false", "0"], ["2", None, None], ["0", None, None]]
