import json

import pytest

from standpipe.errors import BadFileError


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "value", [[{"name": "Ada", "n": 1}] * 2, {"name": "Ada"}, [["a", "b"]], [], {}]
)
@pytest.mark.parametrize(
    "prefix",
    [
        "Fetching...\n",
        "HTTP/2 200\r\ncontent-type: application/json\r\n\r\n",
        "Waiting on job ... (0s) Current status: DONE\n",
        "var data = ",
        "callback(",
    ],
)
def test_json_after_other_text_is_rejected(read_content, prefix, value, indent):
    with pytest.raises(BadFileError, match="holds JSON, but the file starts with other text"):
        read_content(prefix + json.dumps(value, indent=indent))


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ('Payload\n"{""a"": 1}"\n', [['{"a": 1}']]),
        ('Id\tPayload\n1\t{"a": 1}\n', [["1", '{"a": 1}']]),
        ('# {"made": "today"}\nId,Name\n1,Ada\n', [["1", "Ada"]]),
        ("<Id>\t<Name>\n1\tAda\n", [["1", "Ada"]]),
        ("Body\n<p>Hi</p>\n", [["<p>Hi</p>"]]),
        ("<Id>,<Body>\n1,<p><b>Hi</b></p>\n", [["1", "<p><b>Hi</b></p>"]]),
    ],
)
def test_json_or_markup_in_cell_or_comment_is_read_as_text(read_content, content, rows):
    assert read_content(content).rows == rows


@pytest.mark.parametrize(
    "content",
    [
        "<table><tr><td>Id</td></tr><tr><td>1</td></tr></table>",
        '\ufeff\n<html lang="en">\n<body>\nSign in\n</body>\n</html>\n',
        "<Error>Access denied</Error>",
        '<rows count="0"/>',
        '<user-list>\n<user id="1"/>\n<user id="2"/>\n</user-list>\n',
        "Warning: x\n<html>\n<body>Sign in</body>\n",
        "<!DOCTYPE html>\n<title>502</title>\n",
        '<?xml version="1.0"?>\n<Workbook/>\n',
    ],
)
def test_html_and_xml_are_rejected(read_content, content):
    with pytest.raises(BadFileError, match="HTML or XML"):
        read_content(content)


def test_header_line_allows_single_column_of_json(read_content):
    assert read_content("Tags\n[]\n", header_line=1).rows == [["[]"]]


@pytest.mark.parametrize(
    "content",
    [
        "Error: report could not be generated",
        "An error occurred, please try again later.\n",
        "No data is available for the selected date range.\r\n",
        "Sorry,the report has failed.\n",
    ],
)
@pytest.mark.parametrize("header_line", [None, 1])
def test_error_sentence_is_rejected(read_content, content, header_line):
    with pytest.raises(BadFileError, match=r"looks like a message.*export the data again\.$"):
        read_content(content, header_line=header_line)


@pytest.mark.parametrize(
    "content",
    [
        "Unauthorized",
        "Access denied",
        "404 Not Found\n",
        "An error has occurred.\nTry again later.\n",
    ],
)
def test_possible_error_message_is_rejected_unless_header_line_is_set(read_content, content):
    with pytest.raises(BadFileError, match=r"looks like a message.*`header_line`"):
        read_content(content)
    assert read_content(content, header_line=1).header == content.splitlines()[:1]


@pytest.mark.parametrize("content", ["Email\n", "Date, Pages, Visits\n"])
def test_header_only_file_has_no_rows_unless_other_names_are_expected(read_content, content):
    assert read_content(content).rows == []
    with pytest.raises(BadFileError, match="looks like a message"):
        read_content(content, expected_names=["Campaign"])


@pytest.mark.parametrize("header_line", [None, 10])
@pytest.mark.parametrize("first_name", ["", "Page"])
@pytest.mark.parametrize("padding", ["", ",,"])
def test_workspace_download_is_rejected(read_content, padding, first_name, header_line):
    ruler, banner = "#" + "=" * 65, "#" * 46
    comments = [ruler, "# Pages", "# Report suite: shop", '"# Date: Jan 1, 2026"', ruler, ""]
    comments += [banner, "# Top pages", banner]
    table = f"{first_name},Page Views,Visits\nPage,50,21\nhome,30,12\nsale,20,9\n"
    with pytest.raises(BadFileError, match="Analysis Workspace download"):
        read_content(
            "".join(f"{line}{padding}\r\n" for line in comments) + table, header_line=header_line
        )


def test_comment_banner_alone_is_not_a_workspace_download(read_content):
    banner = "#" * 40
    assert read_content(f"{banner}\n# Export\n{banner}\nPage,Visits\nhome,3\n").rows == [
        ["home", "3"]
    ]
