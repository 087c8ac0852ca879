import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from standpipe.errors import BadFileError
from tests.tabular.helpers import build_csv, read_file

ADOBE_PREAMBLE = (
    "#=========\n# Report suite: shop\n# Date: Jan 1, 2026 - Jan 2, 2026\n#\n"
    "# Compared with: Dec 1, 2025 - Dec 2, 2025\n#=========\n"
)
WORD_TABLE = [["Campaign", "Owner"], ["spring", "Ada Lovelace"], ["summer", "Bo"], ["autumn", "Cy"]]
COUNT_TABLE = [["Page", "Visits"], ["home", "3"], ["cart", "4"]]


@pytest.mark.parametrize(
    "content",
    [
        ADOBE_PREAMBLE,
        ADOBE_PREAMBLE + "\n,,\n",
        '"# Date: Jan 1, 2026"\n# none\n',
        "#nothing today\n",
    ],
)
def test_comment_only_file_has_no_rows(read_content, content):
    result = read_content(content)
    assert (result.header, result.rows) == ([], [])


@pytest.mark.parametrize(
    "content",
    [
        "#Order,Email\n#1001,a@example.com\n#1002,b@example.com",
        "# Order;Email\n# 1001;a@example.com\n",
        "# Order, Email\n# A, a@example.com\n",
        "#Order\n#1001\n#1002\n",
        "# Order\n# 1001\n# 1002\n",
        "#Tag\n#sale\n#new\n",
        pytest.param("# Tag\n" + "# sale\n" * 200 + "new\n", id="past the sampled records"),
        pytest.param("# Tag\n" + f"# {'x' * 100_000}\n" * 12, id="past the sampled bytes"),
        "#Campaign,Owner\nspring,Ada Lovelace\nsummer,Bo\nautumn,Cy",
        "#Campaign,Owner\n\nspring,Ada\nsummer,Bo\n",
        "#Campaign,Owner,\nspring,Ada,\nsummer,Bo,\n",
        "#Campaign,Zip\nspring,SW1A\nsummer,12345\n",
        "# Campaign,Owner\nspring,Ada\nsummer,Bo\n",
        "# of Visits,Page\nn/a,home\n3,cart\n",
        "#,Owner\na,Ada\nb,Bo\n",
        "#Tag\nsale\nnew\n",
        "Page:,Section\nhome,top\ncart,shop\n",
        "Page\nhome\ncart\nshop|men\nshop|women\nshop|kids",
        "Page name\nshop;men\nshop;women\n",
        "Page\nhome\ncart\nshop,men\nshop,women\n",
        "Weekly report\nEmail\na@example.com\nb@example.com\n",
        "Name\nLovelace, Ada\nSmith, Bo\n",
        "Name\nLovelace,Ada\nSmith,Bo\n",
        "Name\n\nLovelace, Ada\nSmith, Bo\n",
        "# Tag,Page\n\nsale,home\nnew,cart\n",
        "# Tag\nsale\nnew\n",
        "Page,Visits\nhome,pending\ncart,3\nhelp,4\n",
    ],
)
def test_ambiguous_first_line_is_rejected_unless_header_line_is_set(read_content, content):
    with pytest.raises(BadFileError, match="`header_line`"):
        read_content(content)
    result = read_content(content, header_line=1)
    assert (len(result.rows), result.malformed_lines) == (
        len(list(filter(None, content.split("\n")))) - 1,
        [],
    )


@pytest.mark.parametrize(
    "content",
    [
        ADOBE_PREAMBLE + "#Order,Email\n#1001,a@example.com\n",
        "My report\n\n#Campaign,Owner\nspring,Ada\nsummer,Bo\n",
        "#Campaign,Owner\nspring,Ada,\nsummer,Bo,\n",
        ",Owner\nspring,Ada\nsummer,Bo\n",
        "Name,\nAda,\nBo,away\nCy,\n",
        "#1001,a@example.com\n",
        "Account,Shop EU\nCurrency,EUR\n\nPage,Tag\nhome,sale\n",
        "Name,\nAda,here\nBo,away\n",
        "Page,Visits\nhome,3\n\nRegion,Orders\neu,4\n",
    ],
)
def test_ambiguous_header_in_irregular_table_is_rejected(read_content, content):
    with pytest.raises(BadFileError, match="`header_line`"):
        read_content(content)


def test_unclosed_quote_in_first_line_is_rejected(read_content):
    with pytest.raises(BadFileError, match="no header"):
        read_content('"Page,Visits\n' + "home,3\n" * 30_000)


def test_column_names_may_end_in_colons(read_content):
    result = read_content("Page:,Section:\nhome,top\ncart,shop\nhelp,foot\n")
    assert (result.header, len(result.rows)) == (["Page:", "Section:"], 3)


def test_single_column_value_may_contain_pipe(read_content):
    assert read_content("Page\nhome\nshop|men\ncart\n").rows == [["home"], ["shop|men"], ["cart"]]


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("table", [WORD_TABLE, COUNT_TABLE], ids=["words", "counts"])
@pytest.mark.parametrize(
    "preamble",
    [
        ADOBE_PREAMBLE,
        "Weekly pages\n\n",
        "Weekly pages{0}\n",
        "Campaign owner report\n",
        "Weekly pages{0}\nAll suites{0}\n{0}\n",
        "Report suite: shop\nDate: 2026-01-01\n",
        "Report suite:{0}shop\nDate:{0}2026-01-01\n\n",
        "# Made by Ada, marketing\n",
        "# Made by Ada, marketing\n# Jan 1, 2026\n",
        "# Date: Jan 1,2026\n",
        "# Suites\n# shop,blog\n# end\n",
        "sep={0}\n",
    ],
)
def test_common_titles_are_skipped_without_settings(read_content, preamble, table, delimiter):
    result = read_content(preamble.format(delimiter) + build_csv(table, delimiter=delimiter))
    assert [result.header, *result.rows] == table


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("title", ["Top pages\n", "Top pages{0}\n", "{0}Top pages\n"])
def test_title_directly_above_header_needs_values_or_expected_names(read_content, title, delimiter):
    result = read_content(title.format(delimiter) + build_csv(COUNT_TABLE, delimiter=delimiter))
    assert [result.header, *result.rows] == COUNT_TABLE
    content = title.format(delimiter) + build_csv(WORD_TABLE, delimiter=delimiter)
    with pytest.raises(BadFileError, match=r"Line 1 could be .* line 2 .*`header_line`"):
        read_content(content)
    for result in (
        read_content(content, header_line=2),
        read_content(content, expected_names=WORD_TABLE[0]),
    ):
        assert [result.header, *result.rows] == WORD_TABLE


@pytest.mark.parametrize(
    "rows",
    [
        ["C001", "D002", "E003"],
        ["user9", "user10", "user11"],
        ["0035g00000AbCdEAAV", "0035g00000XyZ12AAV"],
        ["3f2b8c1e-0a4d-4e6f-9b7a-1c2d3e4f5a6b"],
        ["d41d8cd98f00b204e9800998ecf8427e", "0cc175b9c0f1b6a831c399e269772661"],
        ["cus_NffrFeUfNV2Hib", "cus_OaX9qLmT4ZbcDe", "cus_Pq8RtYuIo1PaSd"],
        ["+44 20 7946 0000", "+1 555 0100"],
        ["CUST-9,Ada", "CUST-10,Bo"],
        ["/home", "/shop/men"],
        ["Ada,Rome", "Bo,Bern", "Cy,Rome", "Di,Rome"],
    ],
)
def test_headerless_ids_are_rejected_until_header_is_added(read_content, rows):
    with pytest.raises(BadFileError, match=r"header seems to be missing\. Add a line"):
        read_content("\n".join(rows))
    header = "Id,Name" if "," in rows[0] else "Id"
    assert read_content("\n".join([header, *rows])).rows == [row.split(",") for row in rows]


def test_blank_row_in_table_of_words_is_skipped(read_content):
    assert read_content("Key,Name,City\nada,Ada,Rome\n,,\nbo,Bo,Bern\ncy,Cy,Oslo\n").lines == [
        2,
        4,
        5,
    ]


def test_text_row_with_id_after_blank_line_is_data(read_content):
    assert read_content("Key,Phone\nk1,5551234567\n\nk2,pending\nk3,5551234568\n").lines == [
        2,
        4,
        5,
    ]


def test_shorter_lines_above_expected_names_are_skipped(read_content):
    content = "Club list\nExported,2026-01-01\nKey,Name,Phone\nk1,Ada,\n"
    assert read_content(content, expected_names=["key", "name", "phone"]).lines == [4]


def test_column_names_may_contain_digits(read_content):
    assert read_content("prop1,Address2\npage1,Flat 2\npage2,Flat 3\n").header == [
        "prop1",
        "Address2",
    ]


@pytest.mark.parametrize(
    "preamble",
    [
        "Account,Shop EU\nTime zone,CET\nCurrency,EUR\n\n",
        "Account,Shop EU\nTime zone,CET\n",
        "Account,Shop EU\nDate,2026-01-01\n",
        "Account,Shop EU\nId,123\n\n",
    ],
)
def test_two_column_preamble_error_names_both_lines(read_content, preamble):
    content, header_line = preamble + build_csv(COUNT_TABLE), preamble.count("\n") + 1
    with pytest.raises(BadFileError, match=f"Line 1 .* line {header_line} .*`header_line`"):
        read_content(content)
    result = read_content(content, header_line=header_line)
    assert [result.header, *result.rows] == COUNT_TABLE


@pytest.mark.parametrize(
    ("content", "header", "row_count"),
    [
        ("Account,Shop EU\nCurrency,EUR\n\nPage,Tag\nhome,sale\n", ["Page", "Tag"], 1),
        ("# Tag,Page\n\nsale,home\nnew,cart\n", ["# Tag", "Page"], 2),
        ("Tags of May\nTAG\nsale\nnew\n", ["TAG"], 2),
        ("Page\nPage,Tag\nhome,sale\n", ["Page", "Tag"], 1),
        ("Page,Tag,2025\nhome,sale,3\n", ["Page", "Tag", "2025"], 1),
        ("Tag\n", ["Tag"], 0),
    ],
)
def test_expected_names_select_the_header(read_content, content, header, row_count):
    result = read_content(content, expected_names=["page", "tag"])
    assert (result.header, len(result.rows)) == (header, row_count)


@pytest.mark.parametrize(
    "content",
    [
        "home,sale\nPage,Tag\nshop,new\n",
        "home,3\n\nPage,Tag\nshop,4\n",
        "Tag\n\nsale,summer\nnew,winter\n",
    ],
)
def test_expected_names_do_not_drop_possible_rows(read_content, content):
    with pytest.raises(BadFileError, match="`header_line`"):
        read_content(content, expected_names=["page", "tag"])


@pytest.mark.parametrize("header", ["Page:,Tag,Note", "# Page,Tag,Note"])
def test_title_like_header_above_empty_last_column_is_not_skipped(read_content, header):
    with pytest.raises(BadFileError, match="`header_line`"):
        read_content(f"{header}\nhome,sale,\nshop,new,\n")


NAME_STRATEGY = st.from_regex(r"#?[X-Z]{1,2}( [X-Z])?:?", fullmatch=True)
COLUMN_STRATEGIES = [
    st.text(st.sampled_from('ab #:,;|\t"\n'), max_size=5),
    st.from_regex(r"#?[ab]([,;|] ?[ab]){0,2}:?", fullmatch=True),
    st.sampled_from(["3", "#1001", "1,200.5", "2026-01-31", "a@example.com", "n/a", ""]),
]


@st.composite
def draw_table(draw):
    columns = draw(st.lists(st.sampled_from(COLUMN_STRATEGIES), min_size=1, max_size=4))
    # A row of nothing but delimiters is a blank row.
    row = st.tuples(*columns).filter(lambda cells: "".join(cells).strip(' \n,;|\t"'))
    return [
        [draw(NAME_STRATEGY) for _ in columns],
        *map(list, draw(st.lists(row, min_size=1, max_size=6))),
    ]


@settings(max_examples=500)
@given(draw_table(), st.sampled_from(",;\t|"))
def test_generated_table_is_read_completely_or_rejected(tmp_path_factory, table, delimiter):
    # A single column has no delimiter. With unquoted commas it would be a table under a title.
    text = build_csv(table, delimiter=delimiter if len(table[0]) > 1 else ",")
    path = tmp_path_factory.getbasetemp() / "table.csv"
    path.write_bytes(text.encode())
    try:
        result = read_file(path)
    except BadFileError as error:
        assert re.search("`header_line`|`delimiter`|whole rows", str(error))  # noqa: PT017
    else:
        assert [result.header, *([cell or "" for cell in row] for row in result.rows)] == table
