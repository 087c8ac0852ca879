"""The same content is appended once, whatever is rerun, copied, touched, renamed or extended."""

import json
import os
from datetime import date
from pathlib import Path

import pytest

from standpipe.errors import StandpipeError
from standpipe.fanout.audience import append_comparison
from standpipe.fanout.audience.append_log import AppendLog
from standpipe.fanout.sending.checkpoints import Checkpoint
from standpipe.fanout.sending.json_batches import JsonPacker
from standpipe.fanout.sending.sender import RequestSender
from standpipe.fanout.spec import FanoutSpec
from standpipe.flows import run_dates
from standpipe.runtime.connections import Connections
from standpipe.sandbox import Faults, Field
from tests.fanout.account_harness import (
    APPEND_OPTIONS,
    PEOPLE_FIELDS,
    build_people_csv,
    build_phones_csv,
    get_fields,
    read_csv,
)
from tests.fanout.inbox_harness import InboxHarness
from tests.fixtures import build_backend_options, wait_until

LOG_FIELDS = [Field("Id"), Field("Name")]


@pytest.fixture
def phone_log_target(account):
    account.units["a"].add_data_extension("Log", [Field("Id"), PEOPLE_FIELDS[2]])
    return {"to": "a/Log"}


@pytest.fixture
def inbox(account, log_target, tmp_path):
    with Connections() as connections:
        yield InboxHarness(
            account, *(connections.resolve_url(str(tmp_path / name)) for name in ("inbox", "state"))
        )


def count_rows(account, unit="a"):
    return len(account.get_rows(unit, "Log"))


def reverse_rows(text):
    header, *rows = text.splitlines(keepends=True)
    return header + "".join(reversed(rows))


def leave_append_queued(account, text, *options):
    """Run an append that times out while its requests are queued."""
    account.sandbox.faults = Faults(queue_seconds=600)
    problem = account.get_problem(
        text, *APPEND_OPTIONS, *options, "--wait-minutes", "0.001", to="a/Log"
    )
    assert "still in Marketing Cloud's queue" in problem
    account.sandbox.faults = Faults()


def test_data_extension_without_key_requires_append(account, log_target):
    assert "set `mode` to append" in account.get_problem(build_people_csv(2), **log_target)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (build_people_csv(3), []),
        (reverse_rows(build_people_csv(3)), []),
        (build_people_csv(3).replace("\n", "\r\n"), []),
        ('name;ID\n"Ada 0";00000\nAda 1;00001\nAda 2;00002\n', []),
        (build_people_csv(3).replace("Id,", "Key,"), ["--rename", "Key=Id", "--empty", "keep"]),
        (json.dumps([{"Id": f"{index:05}", "Name": f"Ada {index}"} for index in range(3)]), []),
    ],
    ids=["copy", "order", "line-ends", "columns", "settings", "json"],
)
def test_same_content_is_not_appended_again(account, log_target, tmp_path, text, options):
    first_outcome = account.send(build_people_csv(3), *APPEND_OPTIONS, **log_target)
    assert (first_outcome["delivered"], first_outcome["first_sent_at"]) == (3, None)
    (copy := tmp_path / "copy.txt").write_bytes(text.encode())
    second_outcome = account.send(None, copy, *APPEND_OPTIONS, *options, **log_target)
    assert get_fields(second_outcome, "delivered", "unchanged") == (0, 3)
    assert second_outcome["first_sent_at"]
    assert "3 rows already appended, first at 20" in account.last_result.stderr
    assert (account.count_sent_rows(), account.list_checkpoint_files()) == (3, [])


def test_append_log_is_stored_in_bucket(account, log_target, cloud):
    for expected in [(30, 0), (0, 30)]:
        outcome = account.send(
            build_people_csv(30), *APPEND_OPTIONS, "--state", cloud.state, **log_target
        )
        assert get_fields(outcome, "delivered", "unchanged") == expected
    assert not any(b"Ada" in content for content in cloud.read_files("appended").values())


def test_append_log_survives_client_secret_change(account, log_target):
    account.send(build_people_csv(2), *APPEND_OPTIONS, **log_target)
    account.configure("a", **account.units["a"].add_package())
    assert account.send(build_people_csv(2), *APPEND_OPTIONS, **log_target)["unchanged"] == 2


def test_extended_source_sends_only_new_rows(account, log_target):
    for row_count, expected in [
        (5, (5, 0)),
        (8, (3, 5)),
        (12, (4, 8)),
        (25, (13, 12)),
        (8, (0, 8)),
    ]:
        outcome = account.send(build_people_csv(row_count), *APPEND_OPTIONS, **log_target)
        assert get_fields(outcome, "delivered", "unchanged") == expected
    assert account.has_rows(build_people_csv(25), key="Log")


def test_large_extended_source_in_another_order_sends_only_new_rows(
    account, log_target, monkeypatch
):
    monkeypatch.setattr("standpipe.fanout.rows.spooled_rows._CHUNK_BYTES", 1 << 14)
    monkeypatch.setattr("standpipe.fanout.rows.hash_index._RUN_ROWS", 1_000)
    monkeypatch.setattr("standpipe.fanout.rows.hash_index._SLICE_ROWS", 1_000)
    account.send(build_people_csv(18_000), "--mode", "append", **log_target)
    outcome = account.send(reverse_rows(build_people_csv(18_500)), "--mode", "append", **log_target)
    assert get_fields(outcome, "delivered", "unchanged") == (500, 18_000)
    assert account.has_rows(build_people_csv(18_500), key="Log")


def test_duplicate_rows_are_compared_as_multiset(account, log_target):
    for row_count in (2, 3, 3):
        account.send("Id,Name\n" + "1,Ada\n" * row_count, *APPEND_OPTIONS, **log_target)
        assert count_rows(account) == row_count


def test_independent_source_with_common_row_is_sent_in_full(account, log_target):
    other_text = "Id,Name\n00000,Ada 0\n7,Bo\n"
    for text in (build_people_csv(3), other_text, build_people_csv(3), other_text):
        account.send(text, *APPEND_OPTIONS, **log_target)
    assert count_rows(account) == 5


@pytest.mark.parametrize(
    "text",
    [build_people_csv(20).replace("Ada 7", "Bo"), build_people_csv(19)],
    ids=["edited", "shortened"],
)
@pytest.mark.parametrize("options", [[], ["--dry-run"]], ids=["run", "dry-run"])
def test_edited_copy_is_refused(account, log_target, text, options):
    account.send(build_people_csv(20), *APPEND_OPTIONS, **log_target)
    assert "has 19 of the 20 rows" in account.get_problem(
        text, *APPEND_OPTIONS, *options, **log_target
    )
    assert account.has_rows(build_people_csv(20), key="Log")


def test_retry_after_rejects_stays_incomplete_until_the_row_is_fixed(account, phone_log_target):
    for _ in range(3):
        outcome = account.send(
            build_phones_csv(12, bad={3}), *APPEND_OPTIONS, **phone_log_target, exit_code=3
        )
        assert [row["Id"] for row in read_csv(outcome["rejects"])] == ["3"]
        assert count_rows(account) == 11
        assert account.cli("status").exit_code == 1
    outcome = account.send(build_phones_csv(12, bad={}), *APPEND_OPTIONS, **phone_log_target)
    assert (outcome["delivered"], count_rows(account)) == (1, 12)
    assert account.cli("status").exit_code == 0


def test_fixed_rejects_file_and_fixed_source_append_the_row_once(account, phone_log_target):
    path = Path(
        account.send(
            build_phones_csv(4, bad={3}), *APPEND_OPTIONS, **phone_log_target, exit_code=3
        )["rejects"]
    )
    path.write_bytes(path.read_bytes().replace(b"nope", b""))
    assert account.send(None, path, *APPEND_OPTIONS, **phone_log_target)["delivered"] == 1
    assert (
        account.send(build_phones_csv(4, bad={}), *APPEND_OPTIONS, **phone_log_target)["unchanged"]
        == 4
    )
    assert count_rows(account) == 4


def test_request_without_a_reply_stays_unknown_until_its_rows_are_resent(
    account, log_target, spawn
):
    account.sandbox.faults = Faults(latency=0.3)
    process = spawn(*account.build_arguments(build_people_csv(5), *APPEND_OPTIONS, **log_target))
    wait_until(lambda: account.sandbox.submitted)
    process.kill()
    process.wait()
    account.sandbox.faults = Faults()
    for _ in range(2):
        outcome = account.send(build_people_csv(5), *APPEND_OPTIONS, **log_target, exit_code=3)
        assert outcome["unknown"] == len(read_csv(outcome["unknown_rows"])) == 5
    assert account.has_rows(build_people_csv(5), key="Log")
    for expected in (5, 0):
        assert (
            account.send(None, outcome["unknown_rows"], *APPEND_OPTIONS, **log_target)["delivered"]
            == expected
        )
    assert account.send(build_people_csv(5), *APPEND_OPTIONS, **log_target)["unchanged"] == 5


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (build_people_csv(25), []),
        (reverse_rows(build_people_csv(25)), []),
        (build_people_csv(27), ["--batch-bytes", "200"]),
    ],
    ids=["same", "order", "extended"],
)
def test_unfinished_append_resumes_without_duplicates(account, log_target, text, options):
    leave_append_queued(account, build_people_csv(25))
    row_count = text.count("\n") - 1
    assert account.send(text, *APPEND_OPTIONS, *options, **log_target)["delivered"] == row_count
    assert account.has_rows(build_people_csv(row_count), key="Log")
    assert account.list_checkpoint_files() == []


def test_requests_in_another_order_than_the_source_are_recovered(
    account, phone_log_target, monkeypatch
):
    finish = JsonPacker.finish
    monkeypatch.setattr(JsonPacker, "finish", lambda packer: finish(packer)[::-1])
    leave_append_queued(account, build_phones_csv(25, bad={3}))
    outcome = account.send(
        build_phones_csv(27, bad={3, 25}), *APPEND_OPTIONS, **phone_log_target, exit_code=3
    )
    assert [row["Id"] for row in read_csv(outcome["rejects"])] == ["3", "25"]
    account.send(build_phones_csv(45, bad={30}), *APPEND_OPTIONS, **phone_log_target, exit_code=3)
    account.send(build_phones_csv(45, bad={}), *APPEND_OPTIONS, **phone_log_target)
    assert sorted(int(row[0]) for row in account.get_rows(key="Log")) == list(range(45))


def test_unfinished_append_continues_after_another_source(account, phone_log_target):
    leave_append_queued(account, build_phones_csv(12, bad={3}))
    account.send("Id,Phone\nother,\n", *APPEND_OPTIONS, **phone_log_target)
    outcome = account.send(
        build_phones_csv(12, bad={3}), *APPEND_OPTIONS, **phone_log_target, exit_code=3
    )
    assert (outcome["rejected"], count_rows(account)) == (1, 12)


@pytest.mark.parametrize(
    "faults",
    [Faults(deadlock_chance=0.3), Faults(max_body_bytes=150)],
    ids=["deadlocks", "halving"],
)
@pytest.mark.parametrize(
    ("owner", "method"), [(AppendLog, "add_entry"), (AppendLog, "_save"), (Checkpoint, "delete")]
)
def test_append_that_fails_while_it_is_recorded_is_not_repeated(
    account, log_target, monkeypatch, faults, owner, method
):
    def fail(*_):
        raise StandpipeError("The state store is down.")

    account.sandbox.faults = faults
    with monkeypatch.context() as patch:
        patch.setattr(owner, method, fail)
        account.get_problem(build_people_csv(25), *APPEND_OPTIONS, **log_target)
    sent_count = account.count_sent_rows()
    assert account.send(build_people_csv(25), *APPEND_OPTIONS, **log_target)["delivered"] == 25
    assert account.has_rows(build_people_csv(25), key="Log")
    assert (account.count_sent_rows(), account.list_checkpoint_files()) == (sent_count, [])


def test_dry_run_counts_an_unfinished_append_and_writes_nothing(account, log_target):
    leave_append_queued(account, build_people_csv(5))
    before = account.list_state_files("")
    assert (
        account.send(build_people_csv(7), *APPEND_OPTIONS, "--dry-run", **log_target)["delivered"]
        == 7
    )
    assert account.list_state_files("") == before


def test_each_target_gets_the_rows_once(account, log_target):
    account.units["b"].add_data_extension("Log", LOG_FIELDS)
    account.configure("b", client_secret="wrong")
    account.get_problem(build_people_csv(2), *APPEND_OPTIONS, "--to", "b/Log", **log_target)
    account.configure("b")
    account.run(build_people_csv(3), *APPEND_OPTIONS, "--to", "b/Log", **log_target)
    assert all(account.has_rows(build_people_csv(3), unit, "Log") for unit in "ab")


def test_concurrent_runs_append_once(account, log_target, spawn):
    arguments = account.build_arguments(build_people_csv(25), *APPEND_OPTIONS, **log_target)
    assert [process.wait(60) for process in [spawn(*arguments), spawn(*arguments)]] == [0, 0]
    assert account.has_rows(build_people_csv(25), key="Log")


def test_recreated_data_extension_gets_the_rows_again(account, log_target):
    account.send(build_people_csv(2), *APPEND_OPTIONS, **log_target)
    account.units["a"].remove_data_extension("Log")
    account.units["a"].add_data_extension("Log", LOG_FIELDS)
    assert account.send(build_people_csv(2), *APPEND_OPTIONS, **log_target)["delivered"] == 2


def test_afresh_appends_again_each_time_that_it_succeeds(account, log_target):
    for options, expected in [([], 2), (["--afresh"], 4), ([], 4), (["--afresh"], 6)]:
        account.send(build_people_csv(2), *APPEND_OPTIONS, *options, **log_target)
        assert count_rows(account) == expected


def test_retry_of_afresh_with_rejects_adds_no_duplicates(account, phone_log_target):
    account.send(build_phones_csv(4, bad={3}), *APPEND_OPTIONS, **phone_log_target, exit_code=3)
    for _ in range(2):
        account.send(
            build_phones_csv(4, bad={3}),
            *APPEND_OPTIONS,
            "--afresh",
            **phone_log_target,
            exit_code=3,
        )
        assert count_rows(account) == 6


@pytest.mark.parametrize("options", [["--afresh"], []])
def test_unfinished_afresh_continues(account, log_target, options):
    account.send(build_people_csv(5), *APPEND_OPTIONS, **log_target)
    leave_append_queued(account, build_people_csv(5), "--afresh")
    assert (
        account.send(build_people_csv(5), *APPEND_OPTIONS, *options, **log_target)["delivered"] == 5
    )
    assert count_rows(account) == 10


def test_missing_hash_file_fails_the_append_and_afresh_overrides_that(account, log_target):
    account.send(build_people_csv(2), *APPEND_OPTIONS, **log_target)
    (path,) = (path for path in account.list_state_files("appended") if path.suffix == ".parquet")
    path.unlink()
    assert f"{path} is missing" in account.get_problem(
        build_people_csv(2), *APPEND_OPTIONS, **log_target
    )
    assert (
        account.send(build_people_csv(2), *APPEND_OPTIONS, "--afresh", **log_target)["delivered"]
        == 2
    )


def test_query_is_appended_once_for_each_date(account, log_target, embedded):
    embedded.run_sql("CREATE TABLE {dataset}.t AS SELECT '1' AS Id, 'Ada' AS Name")
    query = ["--query", "SELECT * FROM data.t", *APPEND_OPTIONS, *build_backend_options(embedded)]
    for day, expected in [("2026-01-01", 1), ("2026-01-02", 2), ("2026-01-01", 2), (None, 2)]:
        account.send(None, *query, *(["--append-date", day] if day else []), **log_target)
        assert count_rows(account) == expected


@pytest.mark.parametrize(
    ("settings", "is_dated"),
    [
        ({"query": "SELECT 1", "mode": "append"}, True),
        ({"table": "a.b", "mode": "append"}, True),
        ({"source": "a.csv", "mode": "append"}, False),
        ({"table": "a.b"}, False),
    ],
)
def test_flow_passes_its_run_date_to_an_append_from_a_warehouse(settings, is_dated):
    spec = run_dates.apply_run_date(FanoutSpec(**settings, to=["a/b"]), day := date(2026, 1, 1))
    job_spec = FanoutSpec(**spec.model_dump(mode="json", exclude_unset=True))
    assert job_spec.append_date == (day if is_dated else None)


def extend_file(path):
    path.write_text(build_people_csv(7))
    os.utime(path, (path.stat().st_mtime - 60,) * 2)


@pytest.mark.parametrize(
    ("change", "row_count"),
    [
        (lambda path: os.utime(path, (path.stat().st_mtime + 60,) * 2), 5),
        (lambda path: path.rename(path.with_name("renamed.csv")), 5),
        (extend_file, 7),
    ],
    ids=["touched", "renamed", "extended"],
)
def test_inbox_file_changed_during_send_adds_no_duplicates(
    inbox, account, monkeypatch, change, row_count
):
    inbox.write_file("a/Log/list.csv", build_people_csv(5))
    send = RequestSender.send

    def change_and_send(*arguments):
        monkeypatch.setattr(RequestSender, "send", send)
        change(Path(inbox.root.key, "a/Log/list.csv"))
        send(*arguments)

    monkeypatch.setattr(RequestSender, "send", change_and_send)
    inbox.process_files(*APPEND_OPTIONS)
    assert account.has_rows(build_people_csv(row_count), key="Log")
    assert inbox.list_remaining_files() == []
    receipts = inbox.read_state_files("rejects", ".receipt.txt")
    assert sum("5 rows already appended, first at 20" in text for text in receipts) == 1


def format_ids(ids):
    return "Id,Name\n" + "".join(f"{row_id},Ada\n" for row_id in ids)


@pytest.mark.parametrize(
    ("earlier_sources", "ids", "phrase"),
    [
        ([[7]], range(50), "1 of the 1 row"),
        ([range(100), range(150)], range(50, 200), "100 of the 150 rows"),
        ([range(100), range(150)], range(120), "120 of the 150 rows"),
        ([range(2_000)], [5, 900], "2 of the 2,000 rows"),
        ([range(20)], range(1, 200), "19 of the 20 rows"),
    ],
    ids=["short-append", "rolling", "shortened", "excerpt", "edited-and-extended"],
)
def test_ambiguous_overlap_is_refused_until_afresh(
    account, log_target, earlier_sources, ids, phrase
):
    for earlier_ids in earlier_sources:
        account.send(format_ids(earlier_ids), "--mode", "append", **log_target)
    assert phrase in account.get_problem(format_ids(ids), "--mode", "append", **log_target)
    for options in (["--afresh"], []):
        account.send(format_ids(ids), "--mode", "append", *options, **log_target)
        assert count_rows(account) == len(earlier_sources[-1]) + len(ids)


def test_large_source_with_two_rows_of_short_append_is_sent_in_full(account, log_target):
    for ids in ([1, 2, 3], [1, 2, *range(100, 1_100)]):
        assert account.send(format_ids(ids), "--mode", "append", **log_target)["delivered"] == len(
            ids
        )


@pytest.fixture
def note_log_target(account):
    account.units["a"].add_data_extension("Log", [*LOG_FIELDS, Field("Note", length=5)])
    return {"to": "a/Log"}


def format_notes(notes):
    return "Id,Name,Note\n" + "".join(f"{index},Ada,{note}\n" for index, note in enumerate(notes))


def test_rerun_that_ignores_a_column_sends_only_the_rejected_row(account, note_log_target):
    text = format_notes(["ok"] * 9 + ["too long"])
    account.send(text, *APPEND_OPTIONS, **note_log_target, exit_code=3)
    assert "no column for note" in account.get_problem(
        format_ids(range(10)), *APPEND_OPTIONS, **note_log_target
    )
    for _ in range(2):
        account.send(text, *APPEND_OPTIONS, "--ignore-columns", "Note", **note_log_target)
        assert count_rows(account) == 10


def test_added_column_continues_an_append_only_if_it_is_empty_in_the_old_rows(
    account, note_log_target
):
    account.send(format_ids(range(10)), *APPEND_OPTIONS, **note_log_target)
    assert "10 of the 10 rows" in account.get_problem(
        format_notes(["new"] * 11), *APPEND_OPTIONS, **note_log_target
    )
    account.send(format_notes([""] * 10 + ["new"]), *APPEND_OPTIONS, **note_log_target)
    assert count_rows(account) == 11


def test_short_source_with_mostly_rejects_is_fixed_in_place(account, phone_log_target):
    account.send(build_phones_csv(3, bad={0, 1}), *APPEND_OPTIONS, **phone_log_target, exit_code=3)
    account.send(build_phones_csv(3, bad={}), *APPEND_OPTIONS, **phone_log_target)
    assert count_rows(account) == 3


@pytest.mark.parametrize("sends_rejects_file", [False, True])
@pytest.mark.parametrize("options", [["--afresh"], ["--append-date", "2026-01-01"]])
def test_fixed_source_continues_its_append(account, phone_log_target, options, sends_rejects_file):
    outcome = account.send(
        build_phones_csv(10, bad={3}), *APPEND_OPTIONS, *options, **phone_log_target, exit_code=3
    )
    if sends_rejects_file:
        path = Path(outcome["rejects"])
        path.write_bytes(path.read_bytes().replace(b"nope", b""))
        account.send(None, path, *APPEND_OPTIONS, **phone_log_target)
    account.send(build_phones_csv(10, bad={}), *APPEND_OPTIONS, *options, **phone_log_target)
    assert count_rows(account) == 10
    assert (
        account.send(build_phones_csv(10, bad={}), *APPEND_OPTIONS, "--afresh", **phone_log_target)[
            "delivered"
        ]
        == 10
    )


@pytest.mark.parametrize(("action", "row_count"), [("release", 51), ("retry", 1)])
def test_overlapping_inbox_file_is_held_until_it_is_released(inbox, account, action, row_count):
    inbox.write_file("a/Log/mon.csv", format_ids([7]))
    inbox.write_file("a/Log/tue.csv", format_ids(range(50)))
    problem = inbox.process_files(*APPEND_OPTIONS, exit_code=1)["targets"][1]["problem"]
    assert ("deliveries release" in problem, "afresh" in problem) == (True, False)
    state = ["--state", str(inbox.state)]
    (file,) = account.cli("status", *state, "--json").json["pipelines"][0]["stuck"]
    assert "deliveries release" in file["commands"][0]
    assert account.cli("deliveries", action, file["id"], *state).exit_code == 0
    status = int(action == "retry")
    inbox.process_files(*APPEND_OPTIONS, exit_code=status)
    inbox.write_file("a/Log/copy.csv", format_ids(range(50)))
    inbox.process_files(*APPEND_OPTIONS, exit_code=status)
    assert (count_rows(account), inbox.read_state_files("journal/released")) == (row_count, [])


@pytest.mark.parametrize("ids", [range(100), range(20, 100), range(150)])
def test_copy_without_a_column_is_refused_from_any_path(account, note_log_target, tmp_path, ids):
    account.send(format_notes(["ok"] * 100), "--mode", "append", **note_log_target)
    (path := tmp_path / "copy.csv").write_text(format_ids(ids))
    assert "no column for note" in account.get_problem(
        None, path, "--mode", "append", **note_log_target
    )
    for options in (["--afresh"], []):
        account.send(None, path, "--mode", "append", *options, **note_log_target)
        assert count_rows(account) == 100 + len(ids)


def test_new_rows_with_fewer_columns_are_appended(account, note_log_target):
    account.send(format_notes(["ok"] * 100), "--mode", "append", **note_log_target)
    account.send(format_ids(range(100, 200)), "--mode", "append", **note_log_target)
    both_sources = format_ids(range(200))
    assert "no column for note" in account.get_problem(
        both_sources, "--mode", "append", **note_log_target
    )
    assert count_rows(account) == 200


def test_short_excerpt_of_an_old_append_is_refused(account, log_target, monkeypatch):
    monkeypatch.setattr(append_comparison, "_RECENT_ENTRY_COUNT", 1)
    for ids in (range(5_000), range(5_000, 5_020)):
        account.send(format_ids(ids), "--mode", "append", **log_target)
    assert "3 of the 5,000 rows" in account.get_problem(
        format_ids([7, 8, 9]), "--mode", "append", **log_target
    )
