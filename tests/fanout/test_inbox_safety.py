"""No inbox file is sent partially, ignored silently, or sent over newer values."""

import os
import time
from pathlib import Path

import pytest

from standpipe.fanout import open_sources
from standpipe.runtime.connections import Connections
from standpipe.sandbox import Field
from standpipe.storage import open_files
from tests.fanout.account_harness import APPEND_OPTIONS, build_people_csv
from tests.fanout.inbox_harness import InboxHarness

requires_proc = pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="It reads /proc.")


@pytest.fixture
def inbox(account, tmp_path):
    with Connections() as connections:
        yield InboxHarness(
            account, *(connections.resolve_url(str(tmp_path / name)) for name in ("inbox", "state"))
        )


def write_aged_file(inbox, path, text, age_seconds):
    inbox.write_file(path, text)
    os.utime(Path(inbox.root.key, path), (time.time() - age_seconds,) * 2)


def get_status(inbox):
    return inbox.account.cli("status", "--state", inbox.state, "--json")


@requires_proc
@pytest.mark.parametrize("is_named", [True, False], ids=["named", "inbox"])
def test_open_file_is_sent_after_writer_closes_it(inbox, account, monkeypatch, is_named):
    inbox.write_file("a/People/1.csv", "Id,Name\n12")
    path = Path(inbox.root.key, "a/People/1.csv")
    with path.open("a") as writer:

        def finish_writing(*_):
            writer.write("345,Ada\n")
            writer.close()
            os.utime(path, (time.time() - 60,) * 2)

        monkeypatch.setattr(open_files.log, "info", finish_writing)  # called as the wait begins
        outcome = account.send(None, path) if is_named else inbox.process_files()["targets"][0]
    assert (outcome["delivered"], account.get_rows()) == (1, [("12345", "Ada", "")])


@requires_proc
def test_file_that_stays_open_fails_and_blocks_newer_files(inbox, account, monkeypatch):
    monkeypatch.setattr(open_sources, "_TIMEOUT_SECONDS", 0)
    inbox.write_file("a/People/1.csv", build_people_csv(1, "Old"))
    inbox.write_file("a/People/2.csv", build_people_csv(1, "New"))
    with (path := Path(inbox.root.key, "a/People/1.csv")).open("a"):
        assert "still open for writing" in account.get_problem(None, path)
        assert "still open for writing" in inbox.process_files(exit_code=1)["targets"][0]["problem"]
    assert (len(inbox.list_remaining_files()), account.sandbox.submitted) == (2, [])
    inbox.process_files()
    assert account.has_rows(build_people_csv(1, "New"))


def test_empty_file_stays_and_does_not_block_other_files(inbox, account):
    inbox.write_file("a/People/empty.csv", "")
    inbox.write_file("a/People/next.csv", build_people_csv(1))
    assert "0 bytes" in inbox.process_files(exit_code=1)["targets"][0]["problem"]
    assert (inbox.list_remaining_files(), get_status(inbox).exit_code) == (
        ["a/People/empty.csv"],
        1,
    )
    inbox.write_file("a/People/empty.csv", build_people_csv(2))
    inbox.process_files()
    assert account.has_rows(build_people_csv(2))
    assert get_status(inbox).exit_code == 0


def test_empty_file_is_held_after_max_age(inbox):
    write_aged_file(inbox, "a/People/empty.csv", "", 3 * 86_400)
    assert inbox.process_files(exit_code=1)["targets"][0]["quarantined"]


@pytest.mark.parametrize(
    "path", ["list.csv", "a/list.csv", "People/list.csv", "a/People/2027/list.csv"]
)
@pytest.mark.parametrize("to", [None, "a/Peo*"])
def test_misplaced_file_fails_with_one_receipt_until_it_is_moved(inbox, account, path, to):
    inbox.write_file(path, build_people_csv(1))
    inbox.write_file("README.txt", "Drop files in UNIT/KEY.")
    assert inbox.process_files("--dry-run", to=to, exit_code=1)["targets"][0]["receipt"] is None
    for _ in range(2):
        assert inbox.process_files(to=to, exit_code=1)["ignored"] == ["README.txt"]
    (receipt,) = inbox.read_state_files("rejects", ".receipt.txt")
    assert receipt.startswith(f"File: {path}\n")
    assert "Move it to UNIT/KEY/" in receipt
    inbox.process_files("--only", "a/Other" if path.startswith("a/People/") else "a/People", to=to)
    status = get_status(inbox)
    assert (status.exit_code, f"{path}: Its path names no target" in status.stdout) == (1, True)
    os.renames(Path(inbox.root.key, path), Path(inbox.root.key, "a/People/list.csv"))
    inbox.process_files(to=to)
    assert account.has_rows(build_people_csv(1))
    assert get_status(inbox).exit_code == 0


def test_pattern_that_matches_no_unit_is_an_error(inbox):
    inbox.write_file("a/People/1.csv", build_people_csv(1))
    assert (
        "No unit matches brand-*"
        in inbox.process_files(to="brand-*/People", exit_code=2)["problem"]
    )


def test_older_file_is_held_until_it_is_released(inbox, account):
    write_aged_file(inbox, "a/People/new.csv", build_people_csv(1, "New"), 60)
    inbox.process_files()
    for unit in "ab":
        write_aged_file(inbox, f"{unit}/People/old.csv", build_people_csv(1, "Old"), 120)
    held_outcome, sent_outcome = inbox.process_files(exit_code=1)["targets"]
    assert "was sent already, so it is held" in held_outcome["problem"]
    assert (account.has_rows(build_people_csv(1, "New")), sent_outcome["delivered"]) == (True, 1)
    (file,) = get_status(inbox).json["pipelines"][0]["stuck"]
    assert account.cli("deliveries", "release", file["id"], "--state", inbox.state).exit_code == 0
    inbox.process_files()
    assert account.has_rows(build_people_csv(1, "Old"))


def test_unsent_newer_file_does_not_hold_older_file(inbox, account):
    write_aged_file(inbox, "a/People/bad.csv", "Id,Colour\n1,red\n", 60)
    inbox.process_files(exit_code=1)
    write_aged_file(inbox, "a/People/old.csv", build_people_csv(1), 120)
    assert inbox.process_files()["targets"][0]["delivered"] == 1


def test_future_modification_time_does_not_hold_later_file(inbox, account):
    write_aged_file(inbox, "a/People/1.csv", build_people_csv(1, "Old"), -86_400)
    inbox.process_files()
    write_aged_file(inbox, "a/People/2.csv", build_people_csv(1, "New"), -60)
    inbox.process_files()
    assert account.has_rows(build_people_csv(1, "New"))


def test_older_file_is_appended(inbox, account):
    account.units["a"].add_data_extension("Log", [Field("Id"), Field("Name")])
    for name, age_seconds in [("New", 60), ("Old", 120)]:
        write_aged_file(inbox, "a/Log/1.csv", build_people_csv(1, name), age_seconds)
        inbox.process_files(*APPEND_OPTIONS)
    assert len(account.get_rows(key="Log")) == 2


@pytest.fixture
def invisible_writers(monkeypatch, tmp_path):
    """Hide all processes, as those of another user or machine are hidden."""
    monkeypatch.setattr(open_files, "_PROC_DIRECTORY", tmp_path / "missing")


@requires_proc
def test_file_that_an_invisible_writer_extends_is_sent_whole(
    account, invisible_writers, monkeypatch, tmp_path
):
    with (path := tmp_path / "people.csv").open("w") as writer:
        print("Id,Name\n12", end="", file=writer, flush=True)

        def finish_writing(*_):
            writer.write("345,Ada\n")
            writer.close()

        monkeypatch.setattr(open_sources, "_SETTLE_SECONDS", 2)
        monkeypatch.setattr(open_files.log, "info", finish_writing)  # called as the wait begins
        account.send(None, path)
    assert account.get_rows() == [("12345", "Ada", "")]


@requires_proc
def test_rest_of_an_invisible_writers_file_is_sent_by_a_later_run(
    inbox, account, invisible_writers
):
    inbox.write_file("a/People/1.csv", "Id,Name\n1,Ada\n2,B")
    with Path(inbox.root.key, "a/People/1.csv").open("a") as writer:
        inbox.process_files()
        os.utime(writer.fileno(), (time.time() - 500,) * 2)
        assert inbox.process_files()["targets"] == []
        writer.write("o\n3,Cy\n")
    inbox.process_files()
    assert [row[:2] for row in account.get_rows()] == [("1", "Ada"), ("2", "Bo"), ("3", "Cy")]
    assert inbox.list_remaining_files() == []


@requires_proc
def test_retained_file_is_deleted_after_a_day_without_changes(inbox, invisible_writers):
    write_aged_file(
        inbox, path := f"a/People/{'x' * 220}.csv", build_people_csv(1), age_seconds=25 * 3_600
    )
    with Path(inbox.root.key, path).open("a"):
        inbox.process_files()
    assert len(inbox.list_remaining_files()) == 1
    assert (inbox.process_files()["targets"], inbox.list_remaining_files()) == ([], [])


def test_file_in_hidden_top_level_directory_is_ignored(inbox):
    inbox.write_file(".hidden/x/file.csv", "Id,Name\n1,x\n")
    inbox.process_files()
    assert (inbox.root / ".hidden/x/file.csv").stat()
    assert not inbox.read_state_files("quarantine")
