"""Tags are found by byte search, so these cover the XML variants that programs write."""

import io
import re
from datetime import datetime, time, timedelta
from decimal import Decimal

import openpyxl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH

from standpipe.errors import BadFileError
from tests.tabular.workbooks import (
    STYLES_PART,
    WORKBOOK_PART,
    add_namespace_prefix,
    build_workbook_from_xml,
    edit_part,
    save_workbook,
)


@pytest.fixture(params=[47, 1 << 20], ids=["small blocks", "one block"])
def xml_block_size(request, monkeypatch):
    monkeypatch.setattr("standpipe.tabular.xlsx.xml_parsing._BLOCK_BYTES", request.param)
    monkeypatch.setattr("standpipe.tabular.xlsx.csv_writer._BLOCK_BYTES", request.param)


def format_expected_cell(value):
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{Decimal(f'{value or 0:.15g}'):f}"
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    if isinstance(value, timedelta):
        minutes, seconds = divmod(int(value.total_seconds()), 60)
        return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return None if value in {None, ""} else str(value)


value_strategy = st.one_of(
    st.none(),
    st.text(st.sampled_from("<>&\"', \n\t]!?0é😀"), max_size=6),
    st.booleans(),
    st.integers(1 - 10**15, 10**15 - 1),
    st.floats(-1e14, 1e14),
    st.dates(),
    st.datetimes(max_value=datetime(9999, 12, 30)),
    st.times(),
    st.timedeltas(timedelta(0), timedelta(999)).map(
        lambda delta: timedelta(delta.days, delta.seconds)
    ),
)


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.dictionaries(st.tuples(st.integers(2, 12), st.integers(1, 28)), value_strategy),
    st.sampled_from([WINDOWS_EPOCH, MAC_EPOCH]),
)
def test_reader_matches_openpyxl(read_content, cells, epoch):
    workbook = openpyxl.Workbook()
    workbook.epoch = epoch
    workbook.active.append([f"c{index}" for index in range(28)])
    for (row, column), value in cells.items():
        workbook.active.cell(row, column, value)
    content = save_workbook(workbook)
    _, *rows = openpyxl.load_workbook(io.BytesIO(content)).active.values
    rows = [list(map(format_expected_cell, row)) for row in rows]
    assert read_content(content, header_line=1).rows == list(filter(any, rows))


@pytest.mark.usefixtures("xml_block_size")
@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        add_namespace_prefix,
        lambda xml: xml.replace('"', "'").replace("=", " = ").encode(),
        lambda xml: re.sub("(?<!<t>)<(?!/[tv]>)", "\r\n  <", xml).encode(),
        lambda xml: xml.replace(">", "><!-- <row><c><v>1</v></c></row> --><?a <si>?>").encode(),
        lambda xml: xml.encode("utf-16"),
        lambda xml: f'<?xml version="1.0" encoding="ISO-8859-1"?>{xml}'.encode("latin-1"),
    ],
    ids=["plain", "prefixed", "apostrophes", "indented", "comments", "utf-16", "latin-1"],
)
def test_xml_serialization_does_not_affect_rows(read_content, save):
    rich_text = (
        '<r><rPr><sz val="9"/></rPr><t>Zo</t></r><r><t/></r><r><t xml:space="preserve">ë </t></r>'
    )
    phonetic_guide = '<rPh sb="0" eb="1"><t>zoh-ee</t></rPh>'
    rows = (
        f'<row><c t="s"><v>2</v></c><c/><c t="inlineStr"><is>{rich_text}{phonetic_guide}</is></c>'
        "</row><row/>"
        '<row ht="9" r="10.0"><c t="str" r="B10"><f>A1</f><v>x,y</v></c><c><v>1E-3</v></c></row>'
        '<row><c r="C11" t="b"><v>0</v></c><c r="A11" t="s"><v>0</v></c></row>'
        '<row><c t="s"><v>1</v></c><c t="str"><f>A9</f><v/></c><c r="Z12" s="0"/></row>'
    )
    strings = f"<si><t>007</t></si><si><t/></si><si>{rich_text}{phonetic_guide}</si>"
    result = read_content(build_workbook_from_xml(rows, strings, save))
    assert result.rows == [["Zoë ", None, "Zoë "], [None, "x,y", "0.001"], ["007", None, "false"]]
    assert result.lines == [2, 10, 11]


@pytest.mark.usefixtures("xml_block_size")
@pytest.mark.parametrize(
    ("xml", "text"),
    [
        ("&amp;lt; &#128512;&#x80;&quot;", '&lt; 😀\x80"'),
        ("a\r\nb&#13;", "a\nb\r"),
        ("<![CDATA[</t><row><si>&amp;<!--]]]]><![CDATA[>]]>", "</t><row><si>&amp;<!--]]>"),
        ("a\r</t><r><t>\nb</t></r><t>", "a\n\nb"),
        ("_x005F_x000D_ box005F_", "_x000D_ box005F_"),
        ("_xD83D__xDE00_ size_xDA12_", "😀 size_xDA12_"),
    ],
)
def test_text_is_unescaped_once(read_content, xml, text):
    row = f'<row><c t="s"><v>0</v></c><c t="inlineStr"><is><t>{xml}</t></is></c></row>'
    assert read_content(build_workbook_from_xml(row, f"<si><t>{xml}</t></si>")).rows == [
        [text, text, None]
    ]


@pytest.mark.parametrize(
    ("raw_value", "text"),
    [
        ("2026-04-03T00:00:00", "2026-04-03"),
        ("2026-04-03T09:30:00.000Z", "2026-04-03 09:30:00"),
        ("2026-04-03T09:30:00.120", "2026-04-03 09:30:00.120000"),
        ("09:30:00", "09:30:00"),
    ],
)
def test_iso_date_cell_is_formatted_like_serial_date(read_content, raw_value, text):
    assert read_content(
        build_workbook_from_xml(f'<row><c t="d"><v>{raw_value}</v></c></row>')
    ).rows == [[text, None, None]]


@pytest.mark.usefixtures("xml_block_size")
def test_attribute_value_is_not_parsed_as_text_or_attribute(read_content):
    text = """<t a="1>2" b='"/>'>Ada</t>"""
    cells = f'<c t="s"><v a=">">0</v></c><c t="inlineStr"><is>{text}<t a=">"/></is></c>'
    result = read_content(
        build_workbook_from_xml(f"""<row a=" r='9'" r="3">{cells}</row>""", f"<si>{text}</si>")
    )
    assert (result.rows, result.lines) == ([["Ada", "Ada", None]], [3])


@pytest.mark.usefixtures("xml_block_size")
@pytest.mark.parametrize("save", [str.encode, add_namespace_prefix])
def test_extension_elements_are_ignored(read_content, save):
    foreign_tags = "<extLst><v>8</v></extLst><extLst/><v>9</v><f/><t>no</t><row><c/></row><si/>"
    extension = f'<extLst><ext xmlns="urn:other">{foreign_tags}</ext></extLst>'
    cells = f'<c><v>1</v>{extension}</c><c>{extension}</c><c t="s"><v>1</v><extLst/></c>{extension}'
    strings = f"<si><t>Ada</t>{extension}</si><si><t>Bo</t></si>"
    result = read_content(build_workbook_from_xml(f"<row>{cells}</row>" * 2, strings, save))
    assert (result.rows, result.lines) == ([["1", None, "Bo"]] * 2, [2, 3])


def test_hidden_rows_and_columns_are_read_when_included(read_content):
    workbook = openpyxl.Workbook()
    workbook.active["A1"], workbook.active["A2"] = "name", "Ada"
    workbook.active.row_dimensions[2].hidden = workbook.active.column_dimensions["A"].hidden = True
    assert read_content(save_workbook(workbook), hidden_rows="include").rows == [["Ada"]]


def test_internal_error_is_not_translated_to_bad_file_error(read_content, monkeypatch):
    monkeypatch.setattr("standpipe.tabular.xlsx.csv_writer._quote_cells", lambda _: {}["fault"])
    with pytest.raises(KeyError, match="fault"):
        read_content(build_workbook_from_xml(""))


def test_hidden_sheet_is_read_only_if_selected(read_content):
    workbook = openpyxl.Workbook()
    workbook.active["A1"], workbook.active["A2"] = "name", "Ada"
    (hidden := workbook.create_sheet("Old")).sheet_state = "hidden"
    hidden["A1"], hidden["A2"] = "name", "Bo"
    assert read_content(save_workbook(workbook)).rows == [["Ada"]]
    assert read_content(save_workbook(workbook), sheet="Old").rows == [["Bo"]]


@pytest.mark.parametrize(
    "content",
    [
        build_workbook_from_xml('<row><c t="str"><v>secret & co</v></c></row>'),
        build_workbook_from_xml("<row><c><v>secret</v></c></row>"),
        build_workbook_from_xml('<row><c t="s"><v>1</v></c></row>', "<si><t>secret</t></si>"),
        build_workbook_from_xml('<row><c t="s"><v>-1</v></c></row>', "<si><t>secret</t></si>"),
        build_workbook_from_xml('<row r="3"><c><v>1</v></c></row><row r="2"><c><v>2</v></c></row>'),
        build_workbook_from_xml('<row><c r="A2"><v>1</v></c><c r="A2"><v>2</v></c></row>'),
        build_workbook_from_xml("<row><c><v>1</v><v>2</v></c></row>"),
        build_workbook_from_xml('<row r="secret"><c><v>1</v></c></row>'),
        build_workbook_from_xml('<row><c s="secret"><v>1</v></c></row>'),
        build_workbook_from_xml('<row><c s="-1"><v>1</v></c></row>'),
        build_workbook_from_xml('<row><c t="b"><v>secret</v></c></row>'),
        edit_part(build_workbook_from_xml(""), STYLES_PART, 'numFmtId="0"', 'numFmtId="secret"'),
        edit_part(build_workbook_from_xml(""), WORKBOOK_PART, "rId1", "secret"),
        build_workbook_from_xml('<row r="9999999999"><c><v>1</v></c></row>'),
        build_workbook_from_xml("", save=lambda xml: xml.encode()[:-3]),
        build_workbook_from_xml("", save=lambda xml: xml.encode("utf-16-le")),
        build_workbook_from_xml(
            "", save=lambda xml: f'<!DOCTYPE a [<!ENTITY b "secret">]>{xml}'.encode()
        ),
    ],
    ids=[
        "ill formed",
        "no number",
        "no such string",
        "negative string",
        "rows out of order",
        "a cell twice",
        "a value twice",
        "no row number",
        "no style",
        "negative style",
        "no truth value",
        "no format",
        "no such sheet",
        "a row past any sheet",
        "truncated",
        "unstated encoding",
        "entities",
    ],
)
def test_invalid_sheet_is_rejected_without_quoting_values(read_content, content):
    with pytest.raises(BadFileError, match="corrupt") as exc_info:
        read_content(content)
    assert "secret" not in f"{exc_info.value} {exc_info.value.__cause__}"
