import csv
import io
import json
from itertools import cycle, pairwise

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from standpipe.errors import BadFileError
from standpipe.tabular.settings import MAX_COLUMNS, MAX_ROW_BYTES
from tests.tabular.helpers import build_csv, read_file

HEADER = ["Date", "Page", "Visits"]
ROWS = [["January 1, 2026", "007", "3"], ["January 2, 2026", "a|b;c", "4"]]
CLEAN_CSV = 'Date,Page,Visits\n"January 1, 2026",007,3\n"January 2, 2026",a|b;c,4\n'


def test_csv_spectrum_cases_match_expected_json(shared_data):
    cases = sorted((shared_data / "csv/csv-spectrum/csvs").iterdir())
    assert len(cases) == 11
    for path in cases:
        result = read_file(path)
        rows = [
            dict(zip(result.header, [value or "" for value in row], strict=True))
            for row in result.rows
        ]
        assert rows == json.loads((path.parents[1] / f"json/{path.stem}.json").read_bytes())


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_all_dialects_produce_same_rows(read_content, delimiter, ending, quoting):
    result = read_content(
        build_csv([HEADER, *ROWS], delimiter=delimiter, lineterminator=ending, quoting=quoting)
    )
    assert (result.header, result.rows, result.lines) == (HEADER, ROWS, [2, 3])


@pytest.mark.parametrize(
    "preamble",
    [
        "\ufeff",
        "\n\n",
        "Weekly pages\n",
        "Weekly pages,,\n,,\n",
        "Pages for Jan 1, 2026\n\n",
        "# made by, for, marketing\n# second line\n",
        "Report suite:,shop,\n",
        "sep=,\n",
        "Daily pages, all suites, ask marketing\n",
        'The "big" report\n' * 30,
    ],
)
def test_preamble_is_skipped(read_content, preamble):
    result = read_content(preamble + CLEAN_CSV)
    assert (result.header, result.rows) == (HEADER, ROWS)
    assert result.lines[0] == preamble.count("\n") + 2


def test_comma_in_title_does_not_override_semicolon_delimiter(read_content):
    result = read_content("Pages, January\nDate;Visits\nJanuary 1, 2026;3\nJanuary 2, 2026;4\n")
    assert result.rows == [["January 1, 2026", "3"], ["January 2, 2026", "4"]]


def test_spaces_are_stripped_only_if_header_has_them_after_each_delimiter(read_content):
    assert read_content('a, b, c\n"x, y", "1, 2", 5" disk\n').rows == [["x, y", "1, 2", '5" disk']]
    assert read_content('a,"b, c"\nx, y\n').rows == [["x", " y"]]


def test_header_may_start_with_hash(read_content):
    assert read_content("# of Visits,Page\n3,home\n").header == ["# of Visits", "Page"]


def test_unquoted_comma_in_single_column_is_malformed_row(read_content):
    result = read_content("Page\nhome\nshoes, running\nsale\ncart\n")
    assert (result.header, len(result.rows), result.malformed_lines) == (["Page"], 3, [3])


@pytest.mark.parametrize("content", ["", "\ufeff", "\r\n\r\n", "# nothing today\n"])
def test_file_without_header_is_empty(read_content, content):
    result = read_content(content)
    assert (result.header, result.rows) == ([], [])


@pytest.mark.parametrize("content", ["Date,Page,Visits", "\ufeffMy report\n\nDate,Page,Visits\r\n"])
def test_header_only_file_has_no_rows(read_content, content):
    result = read_content(content)
    assert (result.header, result.rows) == (HEADER, [])


def test_blank_rows_are_skipped_but_counted_in_line_numbers(read_content):
    result = read_content('a,b\n\n1,"x\ny"\n,\n   \n2,z\n3\n4,5,6\n\n7,8')
    assert result.rows == [["1", "x\ny"], ["2", "z"], ["7", "8"]]
    assert (result.lines, result.malformed_lines) == ([3, 7, 11], [8, 9])


def test_values_are_read_as_text_without_type_inference(read_content):
    values = ["007", "NA", "null", "1e5", "0" + "9" * 37, " padded "]
    assert read_content(build_csv([["id"], *([value] for value in values)])).rows == [
        [value] for value in values
    ]


def test_trailing_delimiter_on_each_line_adds_no_column(read_content):
    assert read_content("a,b,\n1,2,\n").rows == [["1", "2"]]
    result = read_content("Id,Name,,,\n" + "k,Ada,,,\n" * 500)
    assert (result.header, len(result.rows)) == (["Id", "Name"], 500)


def test_header_is_found_in_double_spaced_file(read_content):
    assert read_content("Page,Channel\r\r\nhome,seo\r\r\nshop,ppc\r\r\n").header == [
        "Page",
        "Channel",
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('a,b,c\n1,"abc,5\n2,"def,6\n', "line 2 opens a quote"),
        ('a,b\n1,2\n3,"never closed\n4,5\n', "line 3 opens a quote"),
        ('a,b\n1,"Best" deals\n', "line 2 opens a quote"),
        ("a,,c\n1,2,3\n", "Column 2 has a value on line 2"),
        ('"January 1, 2026",home,3\n"January 2, 2026",cart,4\n', "header_line"),
        ("Page,Channel\nhome,seo,3\nshop,ppc,4\n", "Line 1 could be a title"),
        ("Id,Email\nk,x\n\nId,Email,Name,City\nl,y,A,B\nm,z,C,D\nn,z,E,F\n", "Line 1 could be"),
        ("Pages, by channel\nPage,Channel\nhome,seo\n", "Line 1 could be a title"),
        ("Daily,pages,report\n\n" + CLEAN_CSV, "Line 1 could be a title"),
        ("a,b;c\nd,e;f\n", "Set `delimiter`"),
        ("Customers\n\nname\nAda\n", "could be a title"),
        (b"a,b\n1,2\n3,caf\xe9\n", "line 3 are not utf-8.*`encoding`"),
        ("a,b\n1,2\n".encode("utf-16-le"), "line 1 are not utf-8.*`encoding`"),
        (",".join(f"c{index}" for index in range(MAX_COLUMNS + 1)), "5,000 columns"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_ambiguous_or_invalid_file_is_rejected_with_cause(read_content, content, message):
    with pytest.raises(BadFileError, match=message):
        read_content(content)


def test_settings_resolve_ambiguous_files(read_content):
    assert read_content("a,b;c\nd,e;f\n", delimiter=";").rows == [["d,e", "f"]]
    assert read_content("Page,2025\nhome,3\n", header_line=1).header == ["Page", "2025"]
    assert read_content("a,b\n3,café\n".encode("cp1252"), encoding="cp1252").rows == [["3", "café"]]
    assert read_content("a,b\n3,café\n".encode("utf-16"), encoding="utf-16").rows == [["3", "café"]]


def test_decoding_error_names_line_in_other_encoding(read_content):
    with pytest.raises(BadFileError, match="line 3 are not cp1252"):
        read_content(b"a,b\n1,2\n3,\x81\n", encoding="cp1252")


@pytest.mark.parametrize("next_row", ["", "5,6\n"])
@pytest.mark.parametrize("filler", ["xx", "x\n"])
def test_row_size_limit_is_exact(read_content, filler, next_row):
    cell = filler * (MAX_ROW_BYTES // 2 - 3) + "x"
    assert read_content(f'a,b\n1,2\n3,"{cell}"\n{next_row}').rows[1] == ["3", cell]
    with pytest.raises(BadFileError, match="line 3 is longer than 16 MB"):
        read_content(f'a,b\n1,2\n3,"{cell}x"\n{next_row}')


def test_unclosed_quote_is_rejected_at_row_size_limit(read_content):
    with pytest.raises(BadFileError, match="line 3 is longer than 16 MB"):
        read_content('a,b\n1,2\n3,"' + "x\n" * MAX_ROW_BYTES)


def test_header_with_max_columns_is_read(read_content):
    assert (
        len(read_content(",".join(f"c{index}" for index in range(MAX_COLUMNS))).header)
        == MAX_COLUMNS
    )


def test_blank_and_short_lines_under_wide_header_keep_line_numbers(read_content):
    header, row = [f"c{index}" for index in range(1_000)], ["x\ny"] * 1_000
    result = read_content(build_csv([header, *[row, *[[]] * 4_500, ["short"]] * 3]), header_line=1)
    assert (result.rows, result.lines) == ([row] * 3, [2, 5_504, 11_006])
    assert result.malformed_lines == [5_503, 11_005, 16_507]


def test_quoted_line_breaks_are_preserved_across_chunk_boundaries(read_content):
    rows = [[str(number), 'a,\n"b"\n' * (number % 5) + ",", ""] for number in range(40_000)]
    result = read_content(
        build_csv([["a", "b", "c"], *rows], quoting=csv.QUOTE_ALL), chunk_bytes=50_000
    )
    assert result.rows == [[number, text, None] for number, text, _ in rows]


cell_strategy = st.text(st.sampled_from('ab0é\ufeff ,;"\n\r'), max_size=5)


@settings(max_examples=300)
@given(
    rows=st.lists(st.lists(cell_strategy, min_size=3, max_size=3), max_size=8),
    has_bare_quotes=st.booleans(),
    endings=st.lists(st.sampled_from(["\n", "\r", "\r\n", "\r\r\n", "\n\r"]), min_size=1),
    chunk_bytes=st.integers(1, 60),
)
def test_reader_matches_csv_module_at_any_chunk_size(
    tmp_path_factory, rows, has_bare_quotes, endings, chunk_bytes
):
    records = [build_csv([row]).removesuffix("\r\n") for row in rows]
    records = ["x,y,z", *records, *['5" disk,a"b,c""'] * has_bare_quotes, *records]
    text = "".join(record + ending for record, ending in zip(records, cycle(endings)))
    path = tmp_path_factory.getbasetemp() / "property.csv"
    path.write_bytes(text.encode())
    reader = csv.reader(io.StringIO(text, newline=""))
    parsed_rows = [(row, reader.line_num) for row in reader]
    expected = {end + 1: row for (_, end), (row, _) in pairwise(parsed_rows) if any(row)}
    try:
        result = read_file(path, chunk_bytes, delimiter="comma", header_line=1)
    except BadFileError as error:
        assume("enclose lines that are whole rows" not in str(error))
        raise
    assert [[cell or "" for cell in row] for row in result.rows] == list(expected.values())
    assert result.lines == list(expected)
