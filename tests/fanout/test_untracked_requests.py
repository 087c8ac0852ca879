"""A request whose id was never recorded may still be queued, and may overwrite newer rows."""

import json
import os
import time
from datetime import UTC, datetime, timedelta

import pytest

from standpipe.sandbox import Faults
from standpipe.storage.base import Location
from standpipe.storage.local import LocalStorage
from tests.fanout.account_harness import build_people_csv, get_fields, read_csv
from tests.fanout.inbox_harness import InboxHarness
from tests.fixtures import wait_until


@pytest.fixture(params=[[], ["--changes-only"]], ids=["all", "changes"])
def options(request):
    return request.param


@pytest.fixture
def kill_before_reply(account, spawn):
    def kill_run(*arguments):
        sent_count = account.count_sent_rows()
        account.sandbox.faults = Faults(latency=0.5, queue_seconds=600)
        process = spawn(*arguments)
        wait_until(lambda: account.count_sent_rows() > sent_count)
        process.kill()
        process.wait()
        account.sandbox.faults = Faults(queue_seconds=600)

    return kill_run


@pytest.fixture
def killed_run(account, kill_before_reply, options):
    kill_before_reply(*account.build_arguments(build_people_csv(3, "Old"), *options))


def set_request_age(account, minutes):
    (path,) = account.list_state_files("journal/untracked")
    sent_at = datetime.now(UTC) - timedelta(minutes=minutes)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"sent_at": sent_at.isoformat()}))


def test_overwritten_rows_are_reported_as_unknown_and_sent_again(account, options, killed_run):
    outcome = account.send(build_people_csv(3, "New"), *options, "--route", "sync", exit_code=3)
    assert get_fields(outcome, "delivered", "unknown", "not_sent") == (0, 3, 0)
    assert all("may overwrite it" in row["_reason"] for row in read_csv(outcome["unknown_rows"]))
    account.sandbox.faults = Faults()  # the queued request is applied
    assert account.has_rows(build_people_csv(3, "Old"))
    set_request_age(account, minutes=61)
    assert account.send(build_people_csv(3, "New"), *options)["delivered"] == 3
    assert (
        account.has_rows(build_people_csv(3, "New")),
        account.list_state_files("journal/untracked"),
    ) == (
        True,
        [],
    )


def test_early_retry_does_not_hide_the_request(account, options, killed_run):
    for _ in range(2):
        assert (
            account.send(build_people_csv(3, "New"), *options, "--route", "sync", exit_code=3)[
                "unknown"
            ]
            == 3
        )
        set_request_age(account, minutes=59)


def test_rerun_with_same_rows_succeeds_and_keeps_untracked_request(account, options, killed_run):
    account.sandbox.faults = Faults()
    assert account.send(build_people_csv(3, "Old"), *options)["delivered"] == 3
    assert account.send(build_people_csv(3, "New"), *options, exit_code=3)["unknown"] == 3


def test_untracked_request_expires_after_an_hour(account, options, killed_run):
    account.sandbox.faults = Faults()
    account.send(build_people_csv(3, "Old"), *options)
    set_request_age(account, minutes=61)
    assert account.send(build_people_csv(3, "New"), *options)["delivered"] == 3


def test_same_source_with_other_settings_makes_rows_unknown(account, options, killed_run):
    account.sandbox.faults = Faults()
    assert (
        account.send(build_people_csv(3, "Old"), *options, "--empty", "keep", exit_code=3)[
            "unknown"
        ]
        == 3
    )


def test_second_kill_restarts_expiry_time(account, kill_before_reply):
    kill_before_reply(*account.build_arguments(build_people_csv(3, "Old")))
    for path in account.list_checkpoint_files():
        os.utime(path, (time.time() - 7_200,) * 2)
    kill_before_reply(*account.build_arguments(build_people_csv(3, "Old")))
    assert account.send(build_people_csv(3, "New"), "--route", "sync", exit_code=3)["unknown"] == 3


def test_newer_inbox_files_wait_until_the_request_has_expired(account, kill_before_reply, tmp_path):
    root = Location(LocalStorage(), str(tmp_path))
    inbox = InboxHarness(account, root / "inbox", root / ".standpipe")
    inbox.write_file("a/People/1.csv", build_people_csv(3, "Old"))
    kill_before_reply(*account.build_arguments(None, *inbox.build_arguments(), to=None))
    account.sandbox.faults = Faults()
    inbox.write_file("a/People/2.csv", build_people_csv(3, "Newer"))
    inbox.write_file("a/People/3.csv", build_people_csv(3, "Newest"))
    _, waiting_outcome = inbox.process_files(exit_code=1)["targets"]
    assert ("stays in the inbox" in waiting_outcome["problem"], waiting_outcome["not_sent"]) == (
        True,
        3,
    )
    assert (sorted(inbox.list_remaining_files()), account.list_checkpoint_files()) == (
        ["a/People/2.csv", "a/People/3.csv"],
        [],
    )
    set_request_age(account, minutes=61)
    inbox.process_files()
    assert (account.has_rows(build_people_csv(3, "Newest")), inbox.list_remaining_files()) == (
        True,
        [],
    )


def test_request_that_was_repeated_within_a_run_is_tracked(account, options):
    account.sandbox.faults = Faults(reset_after_write_chance=0.5)
    account.send(build_people_csv(30, "Old"), *options, "--batch-rows", 3)
    assert len(account.sandbox.submitted) > 10
    account.sandbox.faults = Faults()
    assert account.send(build_people_csv(30, "New"), *options, exit_code=3)["unknown"] == 30
    set_request_age(account, minutes=61)
    assert account.send(build_people_csv(30, "New"), *options)["delivered"] == 30
