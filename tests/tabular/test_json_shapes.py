"""Common JSON layouts either produce the expected rows, or an error with the cause and fix."""

import json

import openpyxl
import pandas as pd
import pytest

from standpipe.errors import BadFileError
from standpipe.tabular.settings import MAX_COLUMNS, MAX_ROW_BYTES


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[["a","b"],[1,2]]', "not a JSON object"),
        ('[\n  [\n    "a"\n  ]\n]', "not a JSON object"),
        ('["a","b"]\n[1,2]\n', "not a JSON object"),
        ('[[{"a":1}]]', "not a JSON object"),
        ('["x"]', "not a JSON object"),
        ("[1, 2]", "not a JSON object"),
        ("[-1.5e3]\n", "not a JSON object"),
        ("[[]]", "not a JSON object"),
        ('[null,{"a":1}]', "not a JSON object"),
        ("null\n", "not a JSON object"),
        ('null\n{"a":1}', "not a JSON object"),
        (r'"[{\"a\":1}]"', "not a JSON object"),
        ('// comment\n[{"a":1}]', "a comment"),
        ('\ufeff// "see [1]\r\n{"a":1}', "a comment"),
        ('/* one\ntwo */ [{"a":1}]', "a comment"),
        ('# comment\n{"a":1}\n{"a":2}', "a comment"),
        ('[ // comment\n{"a":1}]', "a comment"),
        ('{ // comment\n"a":1}', "a comment"),
        ("[NaN]", "NaN"),
        ("{'a': 'x', 'b': 'y'}", "not valid JSON"),
        ('{a: "x", b: "y"}', "not valid JSON"),
        ("[", "ends early"),
        ("{\n", "ends early"),
    ],
)
def test_json_other_than_list_of_objects_is_rejected(read_content, content, message):
    with pytest.raises(BadFileError, match=message):
        read_content(content)


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize(
    "name",
    [
        *["[Email]", "[[Email]]", "['Email']", "[{Email}]", "[2025]", "[1] Age", "[1st]", "[null]"],
        *["{Email}", "{{email}}", "{Order: id}", "//a"],
    ],
)
def test_header_starting_with_bracket_is_read_as_csv(read_content, name, delimiter):
    result = read_content(f"{name}{delimiter}[Name]\nada@example.com{delimiter}Ada\n")
    assert (result.header, result.rows) == ([name, "[Name]"], [["ada@example.com", "Ada"]])


@pytest.mark.parametrize("name", ["[Email]", '["Email"]', "[2025]"])
def test_single_column_name_may_be_in_brackets(read_content, name):
    assert read_content(f"# Export: today\n{name}\nada@example.com\n").rows == [["ada@example.com"]]


def test_sheet_is_not_detected_as_json(read_content, tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active["A1"], workbook.active["A2"] = "[1]", "[b]"
    workbook.save(path := tmp_path / "book.xlsx")
    assert read_content(path.read_bytes()).rows == [["[b]"]]


def test_long_string_array_is_reported_as_non_object(read_content):
    with pytest.raises(BadFileError, match=r"Record 1 .* not a JSON object"):
        read_content(str(["x" * 1_000] * 20_000).replace("'", '"'))


@pytest.mark.parametrize("setting", ["utf-8", "cp1252", "utf-16"])
@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le"])
@pytest.mark.parametrize("text", ['[\r\n    {\r\n  "a":  "Zoë 😀"}\r\n]\r\n', '{"a":"Zoë 😀"}\r\n'])
def test_utf16_and_utf32_json_is_decoded(read_content, text, encoding, setting):
    result = read_content(f"\ufeff{text}".encode(encoding), encoding=setting, chunk_bytes=7)
    assert (result.header, result.rows) == (["a"], [["Zoë 😀"]])


@pytest.mark.parametrize("chunk_bytes", [3, 1 << 20])
@pytest.mark.parametrize(
    "content",
    [
        '{"data": [{"a": "secret"}], "included": [{"a": 2}]}',
        '{"data": [], "links": [{"a": "secret"}]}',
        '{"data": [], "error": "secret"}',
        '{"errors": [{"message": "secret"}]}',
        '{"columns": [{"name": "a"}], "rows": [["secret"]]}',
        '{"ok": true, "people": {"secret": {"a": 1}, "other": {"a": 2}}}',
        '{"value": ["secret"], "Count": 1}',
        '{"a": ["secret", "y"], "b": [1, 2]}',
        '{"secret@example.com": "Ada", "Secret@example.com": "Bo"}',
    ],
)
def test_wrapper_object_is_rejected(read_content, content, chunk_bytes):
    with pytest.raises(BadFileError, match=r"one JSON object.*list of rows.*\[ and \]") as exc_info:
        read_content(content, chunk_bytes=chunk_bytes)
    assert "secret" not in str(exc_info.value).lower()


@pytest.mark.parametrize("row_count", [1, MAX_COLUMNS + 1])
@pytest.mark.parametrize("orient", ["columns", "split"])
def test_pandas_orient_error_recommends_records(read_content, orient, row_count):
    frame = pd.DataFrame({"name": ["Ada"] * row_count, "n": 7})
    with pytest.raises(BadFileError, match='orient="records"'):
        read_content(frame.to_json(orient=orient))
    assert read_content(frame.to_json(orient="records")).rows == [["Ada", "7"]] * row_count


@pytest.mark.parametrize("row_count", [1, MAX_COLUMNS + 1])
def test_index_keyed_rows_are_rejected_as_wrapper(read_content, row_count):
    frame = pd.DataFrame({"name": ["Ada"] * row_count})
    for content in (frame.to_json(orient="index"), frame["name"].to_json()):
        with pytest.raises(BadFileError, match='orient="records"'):
            read_content(content)


def test_wrapper_above_row_size_limit_error_recommends_records(read_content):
    with pytest.raises(BadFileError, match=r'16 MB.*orient="records"'):
        read_content(json.dumps({"data": [["x" * 1_000]] * (MAX_ROW_BYTES // 1_000)}))


@pytest.mark.parametrize("chunk_bytes", [3, 1 << 20])
@pytest.mark.parametrize("row_count", [0, 1, 2])
@pytest.mark.parametrize(
    "envelope",
    [
        '{"items": %s}',
        '{\n "count": 2,\n "results": %s,\n "tags": ["x"], "errors": [], "next": null\n}\n',
        '{"ok": true, "response": {"page": 1, "data": %s}}',
        '{"schema": {"fields": [{"name": "id"}]}, "data": %s}',
    ],
)
def test_envelope_with_one_object_list_is_unwrapped(read_content, envelope, row_count, chunk_bytes):
    rows = ", ".join(['{"id": 1.50, "name": "Zoë ]"}'] * row_count)
    assert (
        read_content(envelope % f"[{rows}]", chunk_bytes=chunk_bytes).rows
        == [["1.50", "Zoë ]"]] * row_count
    )


def test_envelope_may_exceed_the_row_limit(read_content):
    row_count = MAX_ROW_BYTES // 1_000 + 1
    result = read_content(json.dumps({"people": [{"a": "x" * 1_000}] * row_count}))
    assert result.rows == [["x" * 1_000]] * row_count


def test_truncated_envelope_is_rejected(read_content):
    with pytest.raises(BadFileError, match="ends early"):
        read_content('{"items": [{"a": 1}, {"a": 2}]')


@pytest.mark.parametrize("chunk_bytes", [3, 1 << 20])
@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ('{"id": 1}\n', [["1"]]),
        ('{"id": 1, "tags": ["a"], "home": {"zip": 2}}', [["1", '["a"]', '{"zip":2}']]),
        ('[{"data": [{"a": 1}]}]', [['[{"a":1}]']]),
        ('{"data": [{"a": 1}]}\n{"data": []}', [['[{"a":1}]'], ["[]"]]),
    ],
)
def test_plain_record_and_records_in_list_are_not_unwrapped(
    read_content, content, rows, chunk_bytes
):
    assert read_content(content, chunk_bytes=chunk_bytes).rows == rows


def test_record_with_expected_keys_is_not_unwrapped(read_content):
    content = '{"id": 1, "orders": [{"sku": "a"}, {"sku": "b"}]}'
    with pytest.raises(BadFileError):
        read_content(content, expected_names=["id", "orders"])
    assert read_content('{"id": 7, "items": [{"id": 1}]}', expected_names=["id"]).rows == [["1"]]


def test_envelope_above_size_limit_error_recommends_records(read_content, monkeypatch):
    monkeypatch.setattr("standpipe.tabular.json.envelope._MAX_ENVELOPE_BYTES", 2_000_000)
    with pytest.raises(BadFileError, match='orient="records"'):
        read_content(json.dumps({"items": [{"a": "x" * 1_000}] * 5_000}), chunk_bytes=1 << 20)


@pytest.mark.parametrize(
    "content",
    [
        '{"error": "secret"}',
        '{"ok": false, "error": {"code": 403, "message": "secret"}}',
        '{"message": "secret", "errorcode": 10000, "documentation": ""}',
        '{"timestamp": "2026-01-01", "status": 401, "message": "secret", "path": "/x"}',
    ],
)
def test_error_response_is_refused_unless_it_is_in_a_list(read_content, content):
    with pytest.raises(BadFileError, match="a server's error response") as caught:
        read_content(content)
    assert "secret" not in str(caught.value)
    assert len(read_content(f"[{content}]").rows) == 1


def test_single_object_with_a_message_beside_other_keys_is_a_row(read_content):
    assert read_content('{"id": "1", "message": "Hello", "errors": 3}').rows == [
        ["1", "Hello", "3"]
    ]
