"""Records are split and sliced at the byte level, so these cover what a parser would handle."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from standpipe.errors import BadFileError
from standpipe.tabular.batch import MISSING_VALUE
from standpipe.tabular.settings import MAX_DEPTH, MAX_ROW_BYTES

allow_fixtures = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
texts = st.text(st.sampled_from('"\\,:[]{} \nen1é😀') | st.characters(codec="utf-8"), max_size=6)
scalars = st.none() | st.booleans() | st.integers() | texts
scalars |= st.integers(-(10**6), 10**6).map(lambda number: number / 8)
values = st.recursive(
    scalars, lambda children: st.lists(children) | st.dictionaries(texts, children), max_leaves=4
)
keys = st.sampled_from(["id", "é", 'a"b', "c\\", ":,{", "]"])
chunk_sizes = st.sampled_from([1, 7, 100, 1 << 20])


@st.composite
def draw_document(draw):
    records = draw(st.lists(st.dictionaries(keys, values), min_size=1, max_size=5))
    dump_options = {
        "ensure_ascii": draw(st.booleans()),
        "indent": draw(st.sampled_from([None, 1, "\t"])),
    }
    if len(records) == 1 or draw(st.booleans()):  # a single object may look like a wrapper
        return records, json.dumps(records, **dump_options)
    separator = draw(st.sampled_from(["\n", "\r\n", "\n\n", ""]))
    return records, separator.join(json.dumps(record, **dump_options) for record in records)


def format_cell(value):
    if value is None or isinstance(value, str):
        return value or None
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


@allow_fixtures
@given(draw_document(), chunk_sizes)
def test_reader_matches_json_module_at_any_chunk_size(read_content, document, chunk_bytes):
    records, text = document
    header = list(dict.fromkeys(key for record in records for key in record))
    rows = [
        [format_cell(record[key]) if key in record else MISSING_VALUE for key in header]
        for record in records
    ]
    result = read_content(text, chunk_bytes=chunk_bytes)
    assert (result.header, result.rows) == (header, rows if header else [])
    assert result.lines == list(range(1, len(result.rows) + 1))


@allow_fixtures
@given(st.data(), st.sampled_from(['"', "\\", *",:[]{}1", ""]), chunk_sizes)
def test_mutated_array_is_read_only_if_json_module_accepts_it(
    read_content, data, character, chunk_bytes
):
    text = '[{"a":"x,\\"","b":[1,{"c":2}]},{"a":null},{"b":1.5}]'
    offset = data.draw(st.integers(3, len(text)))
    text = text[:offset] + character + text[offset + data.draw(st.integers(0, 1)) :]
    try:
        record_count = len(json.loads(text))
    except ValueError:
        with pytest.raises(BadFileError, match=r"Record \d|ends early"):
            read_content(text, chunk_bytes=chunk_bytes)
    else:
        assert len(read_content(text, chunk_bytes=chunk_bytes).rows) == record_count


def test_numbers_are_expanded_and_use_decimal_mark(read_content):
    text = '{"a": 1.50, "b": 15e-3, "c": -1E+2, "d": 1e300, "text": "1.5", "nested": [1.5e0]}'
    assert read_content(text).rows == [["1.50", "0.015", "-100", "1E+300", "1.5", "[1.5e0]"]]
    assert read_content(text, decimal_mark="comma").rows == [
        ["1,50", "0,015", "-100", "1E+300", "1.5", "[1.5e0]"]
    ]


def test_last_duplicate_key_wins_but_case_variants_are_rejected(read_content):
    assert read_content('{"id": 1, "\\u0069d": 2}\n{"ID": 3, "ID": null}').rows == [["2"], [None]]
    for chunk_bytes in (3, 1 << 20):
        with pytest.raises(BadFileError, match=r"Record 2 .* its keys 2 and 4") as exc_info:
            read_content(
                '{"a": 1}\n{"a": 2, "secret": 3, "b": 4, " SECRET": null}', chunk_bytes=chunk_bytes
            )
        assert "secret" not in str(exc_info.value).lower()


def test_records_with_distinct_keys_keep_line_numbers_across_batches(read_content):
    result = read_content("".join(f'{{"k{index}": {index}}}' for index in range(1_500)))
    assert [row[index] for index, row in enumerate(result.rows)] == list(map(str, range(1_500)))
    assert {row.count(MISSING_VALUE) for row in result.rows} == {1_499}
    assert result.lines == list(range(1, 1_501))


@pytest.mark.parametrize("chunk_bytes", [3, 1 << 20])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"a": 1}\n["secret"]\n{"a": 3}', "not a JSON object"),
        (b'{"a": 1}\n"secret"', "not a JSON object"),
        (b'[{"a": 1}, "secret", {"a": 3}]', "not a JSON object"),
        (b'[{"a": 1}, "secret"]', "not a JSON object"),
        (b'{"a": 1}\ntrue', "not a JSON object"),
        (b'[{"a": 1}, {"secret": NaN}]', "NaN or Infinity.*Write null"),
        (b'{"a": 1}\n{"a": "secret", "b": [-Infinity]}', "NaN or Infinity"),
        (b'{"a": 1}\n{"a": Infinity}\n{"a": 3}', "NaN or Infinity"),
        (b'[{"a": 1}, // secret\n{"a": 2}]', "a comment"),
        (b'{"a": 1}\n{"a": /* secret */ 2}', "a comment"),
        (b'{"a": 1}\n{"a": "secret, "b": "NaN"}', "not valid JSON"),
        (b'{"a": 1}\n{"a": "secret, "b": "//host"}', "not valid JSON"),
        (b'[{"a": 1},]', "not valid JSON"),
        (b'[{"a": 1}]\n[{"a": "secret"}]', "not valid JSON"),
        (b'{"a": 1},\n{"a": "secret"}', "not valid JSON"),
        (b'{"a": 1}\n{"a": "secret\xe9"}', "not valid JSON in UTF-8"),
        (b'{"a": 1}\n{"secret\xe9": 1}', "not valid JSON in UTF-8"),
        (b'{"a": 1}\n{"a": "secret\\ud83d"}', "not valid JSON"),
    ],
)
def test_invalid_record_error_names_record_without_values(
    read_content, content, message, chunk_bytes
):
    with pytest.raises(BadFileError, match=f"Record 2 .* {message}") as exc_info:
        read_content(content, chunk_bytes=chunk_bytes)
    assert "secret" not in str(exc_info.value)


@pytest.mark.parametrize("truncated_line", ['{"a": "x\n', '{"a": 1\n', '{"a": 1\n' * 200])
def test_truncated_line_is_reported_as_invalid_json(read_content, truncated_line):
    line = json.dumps({"a": "x" * 1_000}) + "\n"
    with pytest.raises(BadFileError, match=r"Record 2 .* not valid JSON"):
        read_content(line + truncated_line + line * (MAX_ROW_BYTES // 900))


def test_nesting_depth_limit_is_exact(read_content):
    value = "[" * (MAX_DEPTH - 1) + "]" * (MAX_DEPTH - 1)
    assert read_content(f'{{"a": 1}}\n{{"a": {value}}}').rows == [["1"], [value]]
    with pytest.raises(BadFileError, match=r"Record 2 .* nested more than 100"):
        read_content(f'{{"a": 1}}\n{{"a": [{value}]}}')


@pytest.mark.parametrize("chunk_bytes", [5, 1 << 20])
@pytest.mark.parametrize(("prefix", "separator"), [("[", ", "), ("", "\n")])
def test_file_truncated_at_any_offset_is_reported_as_truncated(
    read_content, prefix, separator, chunk_bytes
):
    record = r'{"a": "é\u00e9\ud83d\ude00\"", "b": [-1.5e+3, true, false, null, {}]}'.encode()
    first_record = prefix.encode() + record + separator.encode()
    for size in range(1, len(record)):
        with pytest.raises(BadFileError, match="ends early, after record 1"):
            read_content(first_record + record[:size], chunk_bytes=chunk_bytes)


@pytest.mark.parametrize(
    ("content", "location"),
    [
        ('[{"a": 1}, {"a": 2}\n', "after record 2"),
        ('[{"a": 1}, {"a": 2},', "after record 2"),
        ('[{"a": 1', "before any complete record"),
    ],
)
def test_unclosed_array_is_reported_as_truncated(read_content, content, location):
    with pytest.raises(BadFileError, match=f"the file ends early, {location}"):
        read_content(content)
