"""Headers, preambles and totals rows of a source file."""

import pytest

from standpipe.runtime.connections import Connections
from standpipe.sandbox import Field
from standpipe.tabular import member_checks
from tests.fanout.account_harness import APPEND_OPTIONS, get_fields
from tests.fanout.inbox_harness import InboxHarness

PEOPLE_CSV = "Id,Name\nk1,Ada\nk2,Bo\n"
POINTS_CSV = "Name,Points\nAda,1\nBo,2\nTotal,3\n"


@pytest.fixture
def inbox(account, tmp_path):
    with Connections() as connections:
        root, state = (connections.resolve_url(str(tmp_path / name)) for name in ("inbox", "state"))
        yield InboxHarness(account, root, state)


@pytest.mark.parametrize(
    "content",
    [
        "Id,Name\nk1,Ada,\nk2,Bo,\n",
        '{"items": [{"Id": "k1", "Name": "Ada"}, {"Id": "k2", "Name": "Bo"}]}',
        "Account,Shop EU\nCurrency,EUR\n\n" + PEOPLE_CSV,
        PEOPLE_CSV.replace(",", "\t").encode("utf-16"),
        "Customers\n" + PEOPLE_CSV,
    ],
)
def test_file_is_sent_without_settings(account, content):
    assert account.send(content)["delivered"] == 2
    assert account.has_rows(PEOPLE_CSV)


def test_field_name_selects_the_header_of_a_single_column(account):
    assert account.send("Customers\nId\nada\nbo\n")["delivered"] == 2
    assert [row[0] for row in account.get_rows()] == ["ada", "bo"]


def test_headerless_file_sends_nothing(account):
    assert "header seems to be missing" in account.get_problem("k1,Ada\nk2,Bo\n")
    assert account.count_sent_rows() == 0


def test_repeated_header_is_counted(account):
    outcome = account.send("\ufeffId,Name\nk1,Ada\n\ufeffId,Name\nk2,Bo\n")
    assert (outcome["read"], outcome["skipped_rows"]) == (2, {"repeated header": 1})
    assert account.has_rows(PEOPLE_CSV)


def test_inbox_uses_field_names_and_reports_skipped_rows(account, inbox):
    inbox.write_file("a/People/list.csv", "Customers\nId,Name\nk1,Ada\nId,Name\nk2,Bo\n")
    (outcome,) = inbox.process_files()["targets"]
    assert outcome["skipped_rows"] == {"repeated header": 1}
    assert "Skipped 1 row: repeated header." in inbox.read_state_files("rejects", ".receipt.txt")[0]
    assert account.has_rows(PEOPLE_CSV)


def test_append_that_included_its_totals_row_is_not_sent_again(account, monkeypatch):
    account.units["a"].add_data_extension("Log", [Field("Name"), Field("Points", "Number")])
    with monkeypatch.context() as patch:
        patch.setattr(member_checks, "has_outer_label", lambda table: False)
        assert account.send(POINTS_CSV, *APPEND_OPTIONS, to="a/Log")["delivered"] == 3
    outcome = account.send(POINTS_CSV, *APPEND_OPTIONS, to="a/Log")
    assert get_fields(outcome, "delivered", "unchanged") == (0, 2)
    assert account.count_sent_rows() == 3


def test_key_with_line_breaks_is_rejected(account):
    assert get_fields(account.send('Id\n"k1\nk2"\nk4\n', exit_code=3), "delivered", "rejected") == (
        1,
        1,
    )


def test_rounded_number_is_rejected_in_text_fields_named_as_a_key_or_a_phone(account):
    fields = [Field(name) for name in ("SubscriberKey", "Mobile", "Note")]
    account.units["a"].add_data_extension("Log", fields)
    text = "SubscriberKey,Mobile,Note\n1.23457E+15,,\nk2,4.47701E+11,\nk3,,1.23457E+15\n"
    assert account.send(text, *APPEND_OPTIONS, to="a/Log", exit_code=3)["rejected"] == 2
    assert account.get_rows(key="Log") == [("k3", "", "1.23457E+15")]
