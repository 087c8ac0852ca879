import gzip
import io
import json
import zipfile
from datetime import datetime

import openpyxl
import pytest

from standpipe.errors import BadFileError
from standpipe.tabular.batch import MISSING_VALUE
from standpipe.tabular.settings import MAX_ROW_BYTES
from tests.tabular.helpers import build_raw_workbook, build_zip

RECORDS = [
    '{"id": "007", "big": 12345678901234567890123456789012345678, "price": 1.10, "ok": true}',
    '{"ID": "8", "price": null, "late": "é\\n"}',
]
ROWS = [
    ["007", "12345678901234567890123456789012345678", "1.10", "true", MISSING_VALUE],
    ["8", MISSING_VALUE, None, MISSING_VALUE, "é\n"],
]


@pytest.mark.parametrize(
    "content",
    [
        "\n".join(RECORDS),
        "\ufeff [\r\n" + ",\r\n".join(RECORDS) + "]\r\n",
        gzip.compress("\n\n".join(RECORDS).encode()),
    ],
    ids=["lines", "array", "gzip"],
)
def test_json_preserves_number_text_and_distinguishes_null_from_missing(read_content, content):
    result = read_content(content)
    assert (result.header, result.rows) == (["id", "big", "price", "ok", "late"], ROWS)


def test_key_that_first_appears_late_becomes_column(read_content):
    result = read_content('{"id": "0123456789"}\n' * 60_000 + '{"id": "x", "late": "y"}')
    assert (result.rows[0], result.rows[-1]) == (["0123456789", MISSING_VALUE], ["x", "y"])
    assert result.lines[-1] == 60_001


def test_nested_value_is_read_as_json_text(read_content):
    assert read_content('[{"tags": ["é", true, {"n": 1.10}]}]').rows == [['["é",true,{"n":1.10}]']]


@pytest.mark.parametrize("chunk_bytes", [1 << 20, 1_001, 1_002, 1_003])
def test_brackets_in_strings_do_not_count_as_nesting(read_content, chunk_bytes):
    value = '\\"[{' * 200
    result = read_content((json.dumps({"a": value}) + "\n") * 1_000, chunk_bytes=chunk_bytes)
    assert result.rows == [[value]] * 1_000


def test_json_and_byte_order_mark_override_encoding_setting(read_content):
    assert read_content('{"name": "Zoë"}', encoding="cp1252").rows == [["Zoë"]]
    assert read_content("\ufeffid,name\n1,Zoë", encoding="cp1252").rows == [["1", "Zoë"]]


@pytest.mark.parametrize(
    "content",
    [
        '{"a": 1}\n{"a": secret}',
        '[{"a": 1}, {"a": "secret"]',
        '{"a": 1}\n{"a": 1e999999999999999999999}',
    ],
)
def test_invalid_json_error_names_record_without_values(read_content, content):
    with pytest.raises(BadFileError, match=r"Record 2 .* not valid JSON") as exc_info:
        read_content(content)
    assert "secret" not in str(exc_info.value)


def build_edited_workbook(*rows, edit=lambda workbook: None):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    edit(workbook)
    workbook.save(saved := io.BytesIO())
    return saved.getvalue()


@pytest.mark.parametrize("compress", [bytes, lambda content: build_zip({"list.xlsx": content})])
def test_sheet_values_are_read_as_displayed(read_content, compress):
    def set_zero_padding(workbook):
        workbook.active["A4"].number_format = "00000"
        workbook.create_sheet("Empty")

    content = build_edited_workbook(
        ["Spring campaign"],
        [],
        ["zip", "id", "price", "joined", "seen", "ok"],
        [123, "007", 0.1 + 0.2, datetime(2026, 4, 3), datetime(2026, 4, 3, 9, 30), True],
        [12345678901234, "x"],
        edit=set_zero_padding,
    )
    result = read_content(compress(content))
    assert result.rows == [
        ["00123", "007", "0.3", "2026-04-03", "2026-04-03 09:30:00", "true"],
        ["12345678901234", "x", None, None, None, None],
    ]
    assert result.lines == [4, 5]


def test_workbook_with_several_sheets_requires_sheet_setting(read_content):
    def add_sheet(workbook):
        for row in (["name"], ["Ada"]):
            (workbook["More"] if "More" in workbook else workbook.create_sheet("More")).append(row)

    content = build_edited_workbook(["id"], [1], edit=add_sheet)
    with pytest.raises(BadFileError, match=r"Sheet, More\. Set `sheet`"):
        read_content(content)
    assert read_content(content, sheet="more").rows == [["Ada"]]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("#N/A", "B2 shows an error"),
        (10**17, "B2 is a number of more"),
        ("=1+1", "never calculated"),
    ],
)
def test_cell_with_lost_value_is_rejected(read_content, cell, message):
    with pytest.raises(BadFileError, match=message):
        read_content(build_edited_workbook(["id", "n"], ["a", cell]))


@pytest.mark.parametrize(
    ("number_format", "value", "expected"),
    [
        ("00000\\-0000", 21341234, "02134-1234"),
        ("[<=99999]00000;00000\\-0000", 2134, "02134"),
        ("0#########", 612345678, "0612345678"),
        ("00000;@", 123456, "123456"),
        ("#,##0.00", 1234.5, "1234.5"),
        ("General", "a_x000D_b", "a\rb"),
    ],
)
def test_number_format_preserves_leading_zeros(read_content, number_format, value, expected):
    def set_format(workbook):
        workbook.active["A2"].number_format = number_format

    assert read_content(build_edited_workbook(["zip"], [value], edit=set_format)).rows == [
        [expected]
    ]


def test_json_record_size_limit_is_exact(read_content):
    value = "x" * (MAX_ROW_BYTES - len('{"a":""}'))
    assert read_content(f'{{"a":1}}\n{{"a":"{value}"}}\n{{"a":3}}').rows == [["1"], [value], ["3"]]
    with pytest.raises(BadFileError, match="Record 2 of the file is longer than 16 MB"):
        read_content(f'{{"a":1}}\n{{"a":"{value}x"}}\n{{"a":3}}')


@pytest.mark.parametrize("is_shared", [False, True])
def test_sheet_row_size_limit_is_exact(read_content, is_shared):
    text = "x" * (MAX_ROW_BYTES - len("\r\n"))
    assert read_content(build_raw_workbook(text.encode(), is_shared)).rows == [[text]]
    with pytest.raises(BadFileError, match="longer than 16 MB"):
        read_content(build_raw_workbook(text.encode() + b"x", is_shared))


def test_shared_strings_size_limit_is_exact(read_content, monkeypatch):
    content = build_raw_workbook(b"Ada", is_shared=True)
    size = zipfile.ZipFile(io.BytesIO(content)).getinfo("xl/sharedStrings.xml").file_size
    monkeypatch.setattr("standpipe.tabular.xlsx.workbook.MAX_SHARED_TEXT_BYTES", size)
    assert read_content(content).rows == [["Ada"]]
    with pytest.raises(BadFileError, match=r"shared strings.*Save the sheet as CSV"):
        read_content(build_raw_workbook(b"Adam", is_shared=True))


def test_max_unpacked_gb_applies_to_decompressed_workbook(read_content):
    content = build_raw_workbook(b"x" * 100_000, is_shared=False)
    size = sum(entry.file_size for entry in zipfile.ZipFile(io.BytesIO(content)).infolist())
    assert len(read_content(content, max_unpacked_gb=(size + 1) / 1e9).rows) == 1
    with pytest.raises(BadFileError, match="`max_unpacked_gb`"):
        read_content(content, max_unpacked_gb=(size - 1) / 1e9)
