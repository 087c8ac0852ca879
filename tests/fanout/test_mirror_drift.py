"""A mirror also corrects members that were added or changed by other means."""

import pytest

from standpipe.sandbox import Faults, Field
from standpipe.storage.base import Location
from standpipe.storage.local import LocalStorage
from tests.fanout.account_harness import PEOPLE_FIELDS, get_fields
from tests.fanout.inbox_harness import InboxHarness
from tests.fanout.mirror_harness import MEMBER_FIELD, MIRROR_OPTIONS, build_members_csv

with_and_without_snapshot = pytest.mark.parametrize(
    "options", [[], ["--changes-only"]], ids=["all", "changes"]
)


def set_members(mirror, keys, value="true"):
    for key in keys:
        mirror.extension.write_row({"Id": str(key), "Member": value}, upsert=True)


def count_soap_calls(account):
    return account.sandbox.calls["folders"]  # the sandbox's name for its SOAP route


@with_and_without_snapshot
def test_first_mirror_removes_a_customer_who_left_before_it(mirror, options):
    set_members(mirror, "abc")
    set_members(mirror, "d", "false")
    outcome = mirror.send(build_members_csv("AB"), *options)
    assert (outcome["departed"], "3 members" in outcome["note"]) == (1, True)
    assert (mirror.get_keys().lower(), mirror.get_keys("False")) == ("ab", "cd")


@with_and_without_snapshot
def test_member_reset_to_true_departs_again(mirror, options):
    mirror.send(build_members_csv("abc"), *options)
    mirror.send(build_members_csv("ab"), *options)
    set_members(mirror, "c")
    assert mirror.send(build_members_csv("ab"), *options)["departed"] == 1
    assert mirror.get_keys() == "ab"


def test_member_reset_to_false_is_sent_despite_unchanged_row(mirror):
    mirror.send(build_members_csv("abc"), "--changes-only")
    set_members(mirror, "b", "false")
    assert get_fields(
        mirror.send(build_members_csv("abc"), "--changes-only"), "delivered", "unchanged"
    ) == (1, 2)
    assert mirror.get_keys() == "abc"


@pytest.mark.parametrize("text", [build_members_csv("abc"), "Id,Member\na,yes\nb,no\nc,yes\n"])
def test_members_are_not_read_while_their_count_is_the_expected_one(mirror, account, text):
    mirror.send(build_members_csv("abcd"))
    mirror.send(text)
    mirror.send(text)
    assert count_soap_calls(account) == 0
    set_members(mirror, "z")
    mirror.send(text)
    mirror.send(text)
    assert (count_soap_calls(account), "z" in mirror.get_keys("False")) == (1, True)


def test_false_row_reset_to_true_is_sent_despite_unchanged_row(mirror):
    text = "Id,Member\na,true\nb,false\nc,true\n"
    mirror.send(text, "--changes-only")
    set_members(mirror, "b")
    assert get_fields(mirror.send(text, "--changes-only"), "delivered", "unchanged") == (1, 2)
    assert mirror.get_keys() == "ac"


def test_departure_is_repeated_although_another_unit_left_the_run_unfinished(mirror, account):
    account.units["b"].add_data_extension("Club", [*PEOPLE_FIELDS, MEMBER_FIELD])
    mirror.send(build_members_csv("abcd"))
    account.configure("b", client_secret="expired")
    for _ in range(2):
        set_members(mirror, "d")
        account.run(
            build_members_csv("abc"), *MIRROR_OPTIONS, "--to", "b/Club", to="a/Club", exit_code=1
        )
        assert mirror.get_keys() == "abc"


def test_uncorrectable_drift_does_not_hide_other_drift(mirror):
    mirror.send(build_members_csv("abc"))
    set_members(mirror, "b", "false")
    text = build_members_csv("ac", f"b,{'long' * 9},")
    mirror.send(text, exit_code=3)
    set_members(mirror, "z")
    mirror.send(text, exit_code=3)
    assert mirror.get_keys() == "ac"


def test_rows_that_are_always_rejected_cause_no_read(mirror, account):
    for _ in range(3):
        mirror.send(build_members_csv("ab", f"c,{'long' * 9},", "d,Ada,nope"), exit_code=3)
    assert count_soap_calls(account) == 0


def test_max_shrink_and_dry_run_count_members_with_false_row(mirror):
    false_rows = "".join(f"{key},false\n" for key in "uvwxyz")
    mirror.send(f"Id,Member\na,true\nb,true\nc,true\n{false_rows}")
    assert "would lose 2 of its 3 rows" in mirror.get_problem(
        f"Id,Member\na,true\nb,false\n{false_rows}"
    )
    assert mirror.send("Id,Member\na,true\nb,false\nc,true\n", "--dry-run")["rows_removed"] == 1


def test_full_run_reads_the_members_even_if_their_count_agrees(mirror):
    mirror.send(build_members_csv("abc"), "--changes-only")
    set_members(mirror, "z")
    set_members(mirror, "a", "false")
    mirror.send(build_members_csv("abc"), "--changes-only", "--full")
    assert mirror.get_keys() == "abc"


@pytest.mark.parametrize("faults", [Faults(), Faults(row_cap=True)], ids=["paged", "capped"])
def test_members_are_read_past_the_first_page(mirror, account, faults):
    set_members(mirror, range(2_600))
    account.sandbox.faults = faults
    assert mirror.send(build_members_csv(range(2_590)))["departed"] == 10
    assert mirror.get_keys("False") == "".join(map(str, range(2_590, 2_600)))


def test_count_that_ignores_the_filter_is_not_trusted(mirror, account):
    mirror.send(build_members_csv("abc"))
    set_members(mirror, "a", "false")
    account.sandbox.faults = Faults(row_cap=True)
    mirror.send(build_members_csv("abc"))
    assert count_soap_calls(account) == 1


def test_max_shrink_guards_the_members_that_were_read(mirror, account):
    set_members(mirror, "abcdef")
    assert "would lose 4 of its 6 rows" in mirror.get_problem(build_members_csv("ab"))
    assert (mirror.get_keys(), account.count_sent_rows()) == ("abcdef", 0)


@pytest.mark.parametrize("row_cap", [False, True])
@pytest.mark.parametrize("soap_status", ["Error: API Permission Failed", "OK"])
def test_nothing_is_sent_if_the_members_cannot_be_read(mirror, account, soap_status, row_cap):
    set_members(mirror, "z", "false")
    set_members(mirror, "abc")
    account.sandbox.faults = Faults(soap_error=soap_status, row_cap=row_cap)
    mirror.get_problem(build_members_csv("ab"))
    assert (account.count_sent_rows(), account.list_state_files("members")) == (0, [])


def test_dry_run_counts_the_members_that_were_read_and_stores_nothing(mirror, account):
    set_members(mirror, "abc")
    assert mirror.send(build_members_csv("ab"), "--dry-run")["departed"] == 1
    assert (mirror.get_keys(), account.list_state_files("members")) == ("abc", [])


@pytest.mark.parametrize(
    ("key_field", "keys"),
    [
        (Field("Id", "Date", primary_key=True), ["2026-03-04", "2026-11-02 15:04:05"]),
        (Field("Id", "Decimal", 6, 2, primary_key=True), ["1.5", "20"]),
        (Field("Id", "EmailAddress", primary_key=True), ["Ada@Example.com", "bo@example.com"]),
    ],
    ids=["date", "decimal", "address"],
)
@pytest.mark.parametrize("staying_index", [0, 1])
def test_keys_match_as_marketing_cloud_formats_them(
    mirror, account, key_field, keys, staying_index
):
    mirror.recreate_extension([key_field, MEMBER_FIELD])
    account.send(f"Id,Member\n{keys[0]},true\n{keys[1]},true\n", to="a/Club")
    assert mirror.send(f"Id\n{keys[staying_index]}\n")["departed"] == 1
    members = [row["Member"] == "True" for row in mirror.extension.rows()]
    assert members == [staying_index == 0, staying_index == 1]


PROMO_MIRROR_OPTIONS = ["--mode", "mirror", "--member-field", "Promo"]


@pytest.fixture
def send_inbox_file(mirror, account, tmp_path):
    """A function that sends an inbox file, after c has left the mirror, and returns its problem."""
    mirror.recreate_extension([*PEOPLE_FIELDS, MEMBER_FIELD, Field("Promo", "Boolean")])
    mirror.send(build_members_csv("abc"))
    mirror.send(build_members_csv("ab"))
    root = Location(LocalStorage(), str(tmp_path))
    inbox = InboxHarness(account, root / "inbox", root / ".standpipe")

    def send_file(text, *options, age=0):
        inbox.age_seconds = age + 1
        inbox.write_file("a/Club/list.csv", text)
        result = account.cli(
            *account.build_arguments(None, *inbox.build_arguments(), *options, to=None)
        )
        return result.json["targets"][0]["problem"]

    return send_file


@pytest.mark.parametrize("options", [[], PROMO_MIRROR_OPTIONS])
def test_inbox_file_to_a_mirrored_target_is_refused(send_inbox_file, mirror, options):
    assert "is a mirror" in send_inbox_file("Id,Member\nc,true\n", *options)
    assert mirror.get_keys() == "ab"


def test_inbox_of_one_mirror_cannot_write_the_field_of_another(send_inbox_file, mirror, account):
    account.send(build_members_csv("abc"), *PROMO_MIRROR_OPTIONS, to="a/Club")
    assert "by its field member" in send_inbox_file(
        "Id,Member\na,true\nb,true\nc,true\n", *PROMO_MIRROR_OPTIONS
    )
    assert (send_inbox_file(build_members_csv("bc"), *PROMO_MIRROR_OPTIONS), mirror.get_keys()) == (
        None,
        "ab",
    )


def test_inbox_of_the_same_mirror_holds_only_a_file_older_than_its_last_run(
    send_inbox_file, mirror
):
    assert "so it is held" in send_inbox_file(build_members_csv("abc"), *MIRROR_OPTIONS, age=3_600)
    assert (send_inbox_file(build_members_csv("abd"), *MIRROR_OPTIONS), mirror.get_keys()) == (
        None,
        "abd",
    )


@pytest.mark.parametrize("options", [[], ["--changes-only", "--full-every", "1e-9"]])
def test_swapped_members_show_in_the_count_after_a_full_send(mirror, options):
    mirror.send(build_members_csv("abc"), *options)
    set_members(mirror, "z")
    set_members(mirror, "b", "false")
    mirror.send(build_members_csv("abc"), *options)
    assert mirror.send(build_members_csv("abc"), *options)["departed"] == 1
    assert mirror.get_keys() == "abc"
