"""A mirror sets the member field to false for the keys that leave its source."""

from pathlib import Path
from uuid import uuid4

import pyarrow.parquet as pq
import pytest

from standpipe.errors import ConfigError
from standpipe.fanout.rows import hash_index
from standpipe.fanout.spec import FanoutSpec
from standpipe.sandbox import Faults, Field
from standpipe.sandbox.async_rows import AsyncRowsEndpoints
from tests.fanout.account_harness import PEOPLE_FIELDS, get_fields, read_csv
from tests.fanout.mirror_harness import MEMBER_FIELD, MIRROR_OPTIONS, build_members_csv
from tests.fixtures import wait_until


@pytest.mark.parametrize("route", ["async", "sync", "import"])
@pytest.mark.parametrize("changes_options", [[], ["--changes-only"]], ids=["all", "changes"])
def test_departed_key_is_set_to_false_and_can_rejoin(mirror, account, route, changes_options):
    account.allow_imports()
    options = ["--route", route, *changes_options]
    mirror.send(build_members_csv("abCd"), *options)
    assert mirror.send(build_members_csv("abde"), *options)["departed"] == 1
    assert (mirror.get_keys(), mirror.get_keys("False")) == ("abde", "C")
    assert ("C", "Ada", "", "False") in account.get_rows(key="Club")
    assert mirror.send(build_members_csv("ABde"), *options)["departed"] == 0
    mirror.send(build_members_csv("abCde"), *options)
    assert mirror.get_keys() == "Cabde"


def test_keys_depart_while_members_with_rejected_rows_stay(mirror):
    mirror.send(build_members_csv("abcd"))
    result = mirror.send(
        build_members_csv("a", "b,Ada,nope", f"c,{'long' * 9},", "x,y"), exit_code=3
    )
    assert get_fields(result, "rejected", "departed") == (3, 1)
    assert (mirror.get_keys(), mirror.get_keys("False")) == ("abc", "d")
    assert mirror.send(build_members_csv("ab"))["departed"] == 1


def test_keys_are_matched_across_index_slices(mirror, monkeypatch):
    monkeypatch.setattr(hash_index, "_SLICE_ROWS", 3)
    mirror.send(build_members_csv("abcdefghijklmnop"), "--changes-only")
    result = mirror.send(build_members_csv("ponmlkjihgfxyXed"), "--changes-only")
    assert get_fields(result, "delivered", "unchanged", "superseded", "departed") == (2, 13, 1, 3)
    assert mirror.get_keys("False") == "abc"


def test_undelivered_key_does_not_depart(mirror):
    mirror.send(build_members_csv("ab", "c,Ada,nope", f"d,{'long' * 9},"), exit_code=3)
    assert mirror.send(build_members_csv("ab"))["departed"] == 0
    assert mirror.extension.row_count == 2


@pytest.mark.parametrize("cause", ["full", "columns", "another run"])
def test_full_send_keeps_member_list(mirror, account, cause):
    mirror.send(build_members_csv("abc"), "--changes-only")
    if cause == "another run":
        account.send(build_members_csv("a"), to="a/Club")
    options = {"full": ["--full"], "columns": ["--ignore-columns", "Phone"]}.get(cause, [])
    result = mirror.send(build_members_csv("ab"), "--changes-only", *options)
    assert get_fields(result, "delivered", "departed") == (2, 1)
    assert mirror.get_keys("False") == "c"


def test_key_added_by_killed_run_departs(mirror, account, spawn):
    mirror.send(build_members_csv("ab"))
    account.sandbox.faults = Faults(queue_seconds=600)
    process = spawn(*account.build_arguments(build_members_csv("ac"), *MIRROR_OPTIONS, to="a/Club"))
    wait_until(lambda: account.count_sent_rows() == 3)
    account.sandbox.faults = Faults(absent_polls=1)
    wait_until(lambda: account.count_sent_rows() == 5)
    process.kill()
    process.wait()
    account.sandbox.faults = Faults()
    assert (mirror.get_keys(), mirror.get_keys("False")) == ("ac", "b")
    account.cli(
        *account.build_arguments(build_members_csv("ab"), *MIRROR_OPTIONS, to="a/Club")
    )  # its rows may be unknown
    assert (mirror.get_keys(), mirror.get_keys("False")) == ("ab", "c")


def test_unconfirmed_departure_is_reported_and_resent(mirror, account):
    mirror.send(build_members_csv("abc"), "--changes-only")
    account.sandbox.faults = Faults(request_error=True)
    result = mirror.send(build_members_csv("ab"), "--changes-only", exit_code=3)
    assert get_fields(result, "departed", "not_departed") == (0, 1)
    assert [(row["Id"], row["Member"]) for row in read_csv(result["departures"])] == [
        ("c", "false")
    ]
    account.sandbox.faults = Faults()
    assert mirror.send(build_members_csv("ab"), "--changes-only")["departed"] == 1
    assert mirror.get_keys("False") == "c"


def test_rejected_departure_is_dropped_only_with_afresh(mirror):
    mirror.recreate_extension(
        [PEOPLE_FIELDS[0], Field("Name", required=True), PEOPLE_FIELDS[2], MEMBER_FIELD]
    )
    mirror.send(build_members_csv("abc"))
    mirror.extension.clear()
    for options in ([], [], ["--afresh"]):
        assert mirror.send(build_members_csv("ab"), *options, exit_code=3)["not_departed"] == 1
    assert mirror.send(build_members_csv("ab"))["not_departed"] == 0


def test_afresh_keeps_departure_that_failed_for_another_reason(mirror, account):
    mirror.send(build_members_csv("abc"))
    account.sandbox.faults = Faults(deadlock_chance=1)
    assert mirror.send(build_members_csv("ab"), "--afresh", exit_code=3)["not_departed"] == 1
    account.sandbox.faults = Faults()
    mirror.send(build_members_csv("ab"))
    assert mirror.get_keys() == "ab"


def test_rerun_keeps_record_of_request_without_status(mirror, account, monkeypatch):
    short_timeout_options, original_status, polled_requests = (
        ["--wait-minutes", 0.001],
        AsyncRowsEndpoints.get_status,
        [],
    )

    def hide_first_request(self, unit, request, fault_state):
        polled_requests.append(request)
        return original_status(
            self, unit, str(uuid4()) if request == polled_requests[0] else request, fault_state
        )

    monkeypatch.setattr(AsyncRowsEndpoints, "get_status", hide_first_request)
    mirror.send(build_members_csv("abc"), *short_timeout_options, exit_code=3)
    mirror.send(build_members_csv("abc"), *short_timeout_options)
    assert (
        mirror.send(build_members_csv("ab"), *short_timeout_options, exit_code=3)["not_departed"]
        == 1
    )
    no_wait_options = ["--wait-minutes", 1e-6, "--route", "sync"]
    assert [
        mirror.send(build_members_csv("ab"), *no_wait_options)["departed"] for _ in range(2)
    ] == [1, 0]


def test_each_member_field_has_separate_member_list(mirror, account):
    mirror.recreate_extension([*PEOPLE_FIELDS, MEMBER_FIELD, Field("Promo", "Boolean")])
    mirror.send(build_members_csv("abc"))
    account.send(
        build_members_csv("abd"), "--mode", "mirror", "--member-field", "Promo", to="a/Club"
    )
    mirror.send(build_members_csv("ab"))
    assert mirror.get_keys() == "ab"


@pytest.mark.parametrize("content", ["", "Id,Name\n"])
def test_empty_source_requires_allow_empty(mirror, content):
    mirror.send(build_members_csv("ab"))
    assert "`allow_empty`" in mirror.get_problem(content, "--max-shrink", "1")
    assert mirror.get_keys() == "ab"
    assert mirror.send(content, "--allow-empty")["departed"] == 2
    assert mirror.get_keys("False") == "ab"


def test_removing_more_than_half_requires_max_shrink(mirror, account):
    mirror.send(build_members_csv("abcdef"))
    assert "would lose 4 of its 6 rows" in mirror.get_problem(build_members_csv("abxyz"))
    assert account.count_sent_rows() == 6
    assert mirror.send(build_members_csv("abc"))["departed"] == 3
    assert mirror.send(build_members_csv("a"), "--max-shrink", "0.7")["departed"] == 2


def test_mirror_refuses_rejects_file(mirror):
    result = mirror.send(build_members_csv("a", "b,Ada,nope"), exit_code=3)
    fixed_content = Path(result["rejects"]).read_bytes().replace(b"nope", b"")
    assert "This is a rejects file" in mirror.get_problem(fixed_content)


def test_member_column_overrides_default_value(mirror):
    mirror.send("Id,Member\na,yes\nb,no\nc,yes\n")
    mirror.send("Id,Member\na,yes\nb,no\n")
    assert (mirror.get_keys(), mirror.get_keys("False")) == ("a", "bc")


def test_typed_composite_key_departs_in_any_source_format(mirror, account):
    day_field, price_field = (
        Field("Day", "Date", primary_key=True),
        Field("Id", "Decimal", 6, 3, True),
    )
    mirror.recreate_extension([price_field, day_field, MEMBER_FIELD])
    options = ["--date-format", "%d/%m/%Y", "--decimal-mark", "comma"]
    mirror.send("Id;Day\n1,125;03/04/2026\n2,5;03/04/2026\n", *options)
    assert mirror.send("Day;Id\n03/04/2026;2,50\n", *options)["departed"] == 1
    assert account.get_rows(key="Club") == [
        ("1.125", "4/3/2026 12:00:00 AM", "False"),
        ("2.500", "4/3/2026 12:00:00 AM", "True"),
    ]


@pytest.mark.parametrize(
    ("field_type", "staying_key", "leaving_key"),
    [
        (("Decimal", 6, 2), "0.3", "0.30000000000000004"),
        (("Decimal", 6, 2), "0.00", "-0"),
        (("Text", 9), "\u03bf\u03b4\u03bf\u03c2", "\u039f\u0394\u039f\u03a3"),
        (("Text", 9), "\u0130z", "iz"),
    ],
    ids=["rounding", "zero", "sigma", "dotted i"],
)
def test_member_stays_when_equivalent_key_leaves(
    mirror, account, field_type, staying_key, leaving_key
):
    mirror.recreate_extension(
        [Field("Id", *field_type, primary_key=True), Field("Name"), MEMBER_FIELD]
    )
    for rows in (f"{staying_key},a\n{leaving_key},b\n", f"{staying_key},a\n"):
        options = [*MIRROR_OPTIONS, "--changes-only"]
        cli_result = account.cli(
            *account.build_arguments(f"Id,Name\n7,c\n{rows}", *options, to="a/Club")
        )
    assert cli_result.exit_code == 0
    assert sorted(row[1] for row in account.get_rows(key="Club") if row[2] == "True") == ["a", "c"]


def test_member_list_stores_only_current_keys(mirror, account):
    mirror.send(build_members_csv("abc"))
    mirror.send(build_members_csv("ab"))
    (path,) = account.list_state_files("members")
    assert pq.read_table(path).to_pydict() == {"Id": ["a", "b"]}
    path.write_bytes(b"not Parquet")
    assert "is damaged" in mirror.get_problem(build_members_csv("a"))


def test_changed_primary_key_fails_mirror(mirror):
    mirror.send(build_members_csv("ab"))
    mirror.extension.fields = (
        Field("Id"),
        Field("Name", length=9, primary_key=True),
        PEOPLE_FIELDS[2],
        MEMBER_FIELD,
    )
    assert "primary key of Club has changed" in mirror.get_problem(build_members_csv("a"))


def test_dry_run_counts_departures(mirror, account):
    mirror.send(build_members_csv("abc"))
    assert mirror.send(build_members_csv("ab"), "--dry-run")["departed"] == 1
    assert mirror.get_keys() == "abc"
    arguments = account.build_arguments(
        build_members_csv("ab"), *MIRROR_OPTIONS, "--dry-run", to="a/Club"
    )
    arguments.remove("--json")
    assert "1 member would leave the audience" in account.cli(*arguments).stdout
    assert mirror.send(build_members_csv("ab"))["departed"] == 1


def test_member_field_must_exist_or_be_created(account):
    assert "no Boolean or Text field named member" in account.get_problem(
        build_members_csv("a"), *MIRROR_OPTIONS
    )
    account.send(
        build_members_csv("a"), *MIRROR_OPTIONS, "--create", "--primary-key", "Id", to="a/New"
    )
    assert account.get_rows(key="New") == [("a", "Ada", "", "True")]


@pytest.mark.parametrize("source", [{"query": "SELECT 1"}, {"table": "a.b"}])
def test_scheduled_query_requires_explicit_mode(source):
    with pytest.raises(ConfigError, match="must state its `mode`"):
        FanoutSpec(**source, to=["a/b"]).require_explicit_mode()
    explicit_spec = FanoutSpec(**source, to=["a/b"], mode="upsert")
    FanoutSpec(**explicit_spec.model_dump(exclude_unset=True)).require_explicit_mode()
    FanoutSpec(source="people.csv", to=["a/b"]).require_explicit_mode()


@pytest.mark.parametrize("changes_options", [[], ["--changes-only"]], ids=["all", "changes"])
def test_json_record_without_member_field_is_member(mirror, changes_options):
    mirror.send(build_members_csv("abc"), *changes_options)
    mirror.send(build_members_csv("ab"), *changes_options)
    mirror.send(
        '[{"Id": "a", "Member": false}, {"Id": "b"}, {"Id": "c"}, {"Id": "d"}]', *changes_options
    )
    assert (mirror.get_keys(), mirror.get_keys("False")) == ("bcd", "a")
