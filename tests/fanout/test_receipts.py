"""A receipt lists all problems of a file for a marketer, and names no setting."""

import os
from pathlib import Path

import pytest

from standpipe.fanout.inbox.receipts import replace_setting_advice
from standpipe.sandbox import Field
from tests.fanout.mirror_harness import MIRROR_OPTIONS, build_members_csv

FIELDS = [
    Field("Id", length=10, primary_key=True),
    Field("Email", "EmailAddress"),
    Field("Joined", "Date"),
    Field("Points", "Number"),
    Field("Phone", "Phone"),
    Field("Note"),
]


@pytest.fixture
def send_inbox_file(account, tmp_path):
    """A function that sends a file through an inbox, and returns the receipt's body lines."""
    account.units["a"].add_data_extension("List", FIELDS)

    def send_file(content, *options, key="List", status=1, modified=None):
        path = tmp_path / "inbox/a" / key / "list.csv"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        os.utime(path, (modified or path.stat().st_mtime - 60,) * 2)
        outcome = account.send(
            None, "--inbox", tmp_path / "inbox", *options, to=None, exit_code=status
        )
        receipt = Path(outcome["receipt"]).read_text(encoding="utf-8-sig")
        assert "`" not in receipt
        return receipt.splitlines()[4:]

    return send_file


def test_failed_file_lists_its_column_and_row_problems_at_once(send_inbox_file, account):
    rows = ["x,1,a", "b@example.com,many,b", "y,3,c", "d@example.com,4,d,extra"]
    assert send_inbox_file("\n".join(["E-mail,Points,Colour", *rows])) == [
        "Nothing was sent.",
        "- Rename the column E-mail to Email.",
        "- Delete the column Colour, or rename it if it holds one of: Id, Joined, Phone, Note.",
        "- Add a column named Id.",
        "- 1 row (3): Points is not a whole number of at most 32 bits",
        "- 2 rows (2, 4): Email is not an e-mail address",
        "- 1 row (5): the row has 4 cells, but the header has 3",
        "The file was taken out of the inbox. Fix your copy, and drop it there again.",
    ]
    assert account.count_sent_rows() == 0


@pytest.mark.parametrize("name", ["Shoe", "Notice", "Email2"])
def test_similar_name_with_another_meaning_gets_no_rename(send_inbox_file, name):
    assert send_inbox_file(f"Id,{name}\n1,x\n")[1].startswith(f"- Delete the column {name}, or")


def test_ambiguous_columns_and_invalid_rows_are_all_listed(send_inbox_file):
    lines = send_inbox_file("Id;Email;Joined;Points\n1;x;03/04/2026;1.234\n")
    assert [line.rpartition(". ")[2] for line in lines[1:4]] == [
        "Write dates as year, month and day, such as 2026-04-23.",
        "Save as an Excel workbook (.xlsx), with the numbers in number cells.",
        "- 1 row (2): Email is not an e-mail address",
    ]


def test_rejected_rows_are_listed_under_each_of_their_problems(send_inbox_file):
    rows = [
        "1,x,many,",
        "2,b@example.com,2,nope",
        "3,superseded,3,",
        "3,c@example.com,3,",
        "4,y,4,",
    ]
    lines = send_inbox_file("\n".join(["Id,Email,Points,Phone", *rows]), status=3)
    assert lines[0] == "1 of 5 rows arrived in Marketing Cloud."
    assert lines[2:6] == [
        "Rejected: 3 rows.",
        "- 2 rows (2, 6): Email is not an e-mail address",
        "- 1 row (2): Points is not a whole number of at most 32 bits",
        "- 1 row (3): Marketing Cloud refused it",
    ]


def test_rows_are_numbered_as_in_a_spreadsheet(send_inbox_file):
    text = 'Id,Email,Note\n1,x,"two\nlines"\n\n2,y,\n3,a,b,c\n'
    lines = send_inbox_file(text, status=3)
    assert "- 2 rows (2, 4): Email is not an e-mail address" in lines
    assert "- 1 row (5): the row has 4 cells, but the header has 3" in lines


def test_long_row_list_is_truncated(send_inbox_file):
    lines = send_inbox_file(
        "Id,Email\n" + "".join(f"{number},x\n" for number in range(1_500)), status=3
    )
    assert lines[0] == "Nothing was sent."
    assert lines[3].startswith("- 1,500 rows (2, 3, 4, 5, 6, 7, 8, 9, 10, 11 and 1,490 more): ")


@pytest.mark.parametrize(
    ("content", "keywords", "expected"),
    [
        ("Id,Note\n1,café\n2,thé\n".encode("cp1252"), {}, "Save as CSV UTF-8."),
        ("1,a@example.com\n2,b@example.com\n", {}, "Put the column names in row 1"),
        ("Id\n1\n", {"key": "Lsit"}, "Check the name of the folder"),
        ("Id\n1\n", {"modified": 1e9}, "Export the data again"),
    ],
    ids=["encoding", "no header", "unknown key", "old"],
)
def test_advice_on_a_setting_becomes_a_step_for_the_file(
    send_inbox_file, content, keywords, expected
):
    nothing_sent, problem, _ = send_inbox_file(content, **keywords)
    assert (nothing_sent, expected in problem) == ("Nothing was sent.", True)


def test_refused_mirror_says_once_that_nothing_was_sent(send_inbox_file, mirror):
    send_inbox_file(build_members_csv("abcdef"), *MIRROR_OPTIONS, key="Club", status=0)
    receipt = "\n".join(send_inbox_file(build_members_csv("a"), *MIRROR_OPTIONS, key="Club"))
    assert (receipt.count("Nothing was sent."), "whole audience" in receipt) == (1, True)


def test_clause_about_a_setting_is_replaced_and_the_reason_stays():
    reason = "Joined is not a date; if its month name is not English, set `locale`, such as fr"
    assert replace_setting_advice(reason).startswith("Joined is not a date. Write dates as year")
