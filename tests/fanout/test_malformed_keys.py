"""A key in a malformed row neither departs nor gets an earlier row's values."""

import pytest

from standpipe.sandbox import Field
from tests.fanout.account_harness import get_fields, read_csv
from tests.fanout.mirror_harness import MEMBER_FIELD, build_members_csv


@pytest.mark.parametrize(
    "malformed_row",
    [
        "cAda,",
        "c Ada,",
        "c,Lovelace, Ada,",
        "c,Ada",
        ",c,Ada,",
        "C;Ada;",
        "c,a,b,c,d,e",
        "n,Ada,,c,Ada,",
    ],
)
@pytest.mark.parametrize("options", [[], ["--changes-only"]], ids=["all", "changes"])
def test_member_of_a_malformed_row_stays_while_others_depart(mirror, malformed_row, options):
    mirror.send(build_members_csv("abcxy"), *options)
    outcome = mirror.send(build_members_csv("axy", malformed_row), *options, exit_code=3)
    assert get_fields(outcome, "rejected", "departed") == (1, 1)
    assert (mirror.get_keys(), "1 member stayed" in outcome["note"]) == ("acxy", True)
    assert mirror.send(build_members_csv("axy"), *options)["departed"] == 1


def test_key_is_found_after_extra_comma(mirror):
    mirror.send("Name,Id\nAda,a\nBo,b\nCy,c\nDi,d\n")
    mirror.send("Name,Id\nAda,a\nLovelace, Bo,b\nDi,d\n", exit_code=3)
    assert mirror.get_keys() == "abd"


def test_composite_key_is_found_around_extra_comma(mirror):
    key_fields = [Field(name, length=5, primary_key=True) for name in ("Id", "List")]
    mirror.recreate_extension([*key_fields, Field("Name"), MEMBER_FIELD])
    mirror.send("Id,Name,List\na,Ada,x\na,Ada,y\nb,Bo,x\n")
    mirror.send("Id,Name,List\na,Lovelace, Ada,y\nb,Bo,x\n", exit_code=3)
    departed = [
        (row["Id"], row["List"]) for row in mirror.extension.rows() if row["Member"] != "True"
    ]
    assert departed == [("a", "x")]


def test_row_superseded_by_malformed_row_is_rejected(account):
    account.send("Id,Name\n1,Current\n")
    outcome = account.send("Id,Name\n1,Old\n2,Bo\n1,New, with a comma\n", exit_code=3)
    assert get_fields(outcome, "delivered", "rejected") == (1, 2)
    assert [row[:2] for row in account.get_rows()] == [("1", "Current"), ("2", "Bo")]
    assert [row["Id"] for row in read_csv(outcome["rejects"])] == ["1", "1"]


def test_row_after_a_malformed_one_is_sent(account):
    outcome = account.send("Id,Name\n2,Bo\n1,Old, with a comma\n1,New\n", exit_code=3)
    assert get_fields(outcome, "delivered", "rejected") == (2, 1)
    assert [row[:2] for row in account.get_rows()] == [("1", "New"), ("2", "Bo")]


def test_key_that_is_joined_to_its_neighbor_withholds_only_its_own_older_row(account):
    outcome = account.send("Name,Id,Phone\nOld,12,\nBo,2,\nNew12,\n", exit_code=3)
    assert get_fields(outcome, "delivered", "rejected") == (1, 2)
    assert [row[:2] for row in account.get_rows()] == [("2", "Bo")]
