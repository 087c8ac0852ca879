"""Sending from an inbox: file order, quarantine, settings files and concurrent runs."""

import json
from pathlib import Path

import pytest

from standpipe.fanout.result import FanoutResult
from standpipe.runtime.connections import Connections
from standpipe.sandbox import Faults, Field
from tests.fanout.account_harness import PEOPLE_FIELDS, build_people_csv
from tests.fanout.inbox_harness import InboxHarness
from tests.fixtures import wait_until


@pytest.fixture(params=["folder"])
def inbox(request, account, tmp_path):
    root = (
        tmp_path if request.param == "folder" else f"gs://{request.getfixturevalue('gcs_bucket')}"
    )
    with Connections() as connections:
        yield InboxHarness(
            account,
            connections.resolve_url(f"{root}/inbox"),
            connections.resolve_url(f"{root}/state"),
        )


with_each_store = pytest.mark.parametrize("inbox", ["folder", "bucket"], indirect=True)


@with_each_store
def test_files_are_sent_to_path_target_oldest_first(inbox, account):
    inbox.write_file("a/People/z.csv", build_people_csv(3, "Old"))
    inbox.write_file("a/People/y.csv", build_people_csv(3, "New"))
    inbox.write_file("B/People/x.json", '{"Id": "00000", "Name": "Ada 0"}')
    inbox.process_files()
    assert account.has_rows(build_people_csv(3, "New"))
    assert account.has_rows(build_people_csv(1), "b")
    assert (
        inbox.list_remaining_files()
        == inbox.read_state_files("checkpoints")
        == inbox.read_state_files("pending")
        == []
    )
    receipts = inbox.read_state_files("rejects", ".receipt.txt")
    assert sum("3 of 3 rows arrived in Marketing Cloud." in receipt for receipt in receipts) == 2
    assert inbox.process_files()["targets"] == []


@with_each_store
def test_invalid_file_is_quarantined_and_does_not_block_other_files(inbox, account):
    inbox.write_file("a/People/1.csv", "Id,Colour\n1,red\n")
    inbox.write_file("a/People/2.csv", build_people_csv(1))
    inbox.write_file("a/Typo/3.csv", build_people_csv(2))
    inbox.write_file("nobody/People/4.csv", build_people_csv(3))
    headline = FanoutResult(targets=inbox.process_files(exit_code=1)["targets"]).format_headline()
    assert headline.endswith("API calls, 6 in quarantine.")
    assert account.has_rows(build_people_csv(1))
    assert inbox.list_remaining_files() == []
    assert sorted(inbox.read_state_files("quarantine")) == [
        "Id,Colour\n1,red\n",
        build_people_csv(2),
        build_people_csv(3),
    ]
    assert any("Delete the column Colour" in text for text in inbox.read_state_files("rejects"))
    inbox.process_files()


def test_unit_failure_leaves_files_in_inbox(inbox, account):
    inbox.write_file("a/People/1.csv", build_people_csv(1, "Old"))
    inbox.write_file("a/People/2.csv", build_people_csv(1, "New"))
    account.configure("a", client_secret="expired")
    assert len(inbox.process_files(exit_code=1)["targets"]) == 1
    assert len(inbox.list_remaining_files()) == 2
    account.configure("a")
    inbox.process_files()
    assert account.has_rows(build_people_csv(1, "New"))


def test_rejects_file_is_beside_receipt_and_can_be_resent(inbox, account):
    inbox.write_file("a/People/_settings.json", '{"rename": {"Key": "Id"}, "encoding": "cp1252"}')
    (inbox.root / "a/People/list.csv").write("Key,Name,Phone\n1,Zoë,nope\n2,Bo,\n".encode("cp1252"))
    (result,) = inbox.process_files(exit_code=3)["targets"]
    rejects, receipt = Path(result["rejects"]), Path(result["receipt"])
    assert rejects.parent == receipt.parent
    assert rejects.name in receipt.read_text()
    assert inbox.list_remaining_files() == ["a/People/_settings.json"]
    (inbox.root / f"a/People/{rejects.name}").write(
        rejects.read_bytes().replace(b"nope", b"+4412345")
    )
    inbox.process_files()
    assert account.get_rows()[0] == ("1", "Zoë", "+4412345")


def test_settings_files_merge_and_invalid_one_fails_only_its_directory(inbox, account):
    account.units["a"].add_data_extension("Days", [Field("Day", "Date", primary_key=True)])
    inbox.write_file("_settings.json", '{"date_format": "%m/%d/%Y", "ignore_columns": ["Note"]}')
    inbox.write_file("a/Days/_settings.json", '{"date_format": "%d/%m/%Y"}')
    inbox.write_file("a/Days/1.csv", "Day,Note\n03/04/2026,x\n")
    inbox.write_file("b/People/_settings.json", json.dumps({"config": "elsewhere"}))
    inbox.write_file("b/People/1.csv", build_people_csv(1))
    assert "`config` is not a setting" in inbox.process_files(exit_code=1)["targets"][1]["problem"]
    assert account.get_rows(key="Days") == [("4/3/2026 12:00:00 AM",)]
    assert "b/People/1.csv" in inbox.list_remaining_files()


def test_only_allowed_paths_are_processed(inbox, account):
    paths = ["a/People/draft.csv.part", "b/People/1.csv", "b/People/deeper/1.csv", "b/loose.csv"]
    for path in paths:
        inbox.write_file(path, build_people_csv(1))
    assert inbox.process_files(to="a/*")["ignored"] == paths
    assert (len(inbox.list_remaining_files()), account.sandbox.submitted) == (4, [])


def test_outbox_inside_inbox_is_refused(inbox):
    assert (
        "inside the inbox"
        in inbox.process_files("--outbox", f"{inbox.root}/done", exit_code=2)["problem"]
    )


def test_dry_run_leaves_inbox_unchanged(inbox, account):
    inbox.write_file("a/People/1.csv", "Id,Colour\n1,red\n")
    inbox.write_file("a/People/2.csv", build_people_csv(1))
    assert len(inbox.process_files("--dry-run", exit_code=1)["targets"]) == 2
    assert (len(inbox.list_remaining_files()), inbox.state.list_files()) == (2, [])


@with_each_store
def test_file_replaced_during_send_is_not_lost(inbox, account, spawn):
    inbox.write_file("a/People/list.csv", build_people_csv(2, "Old"))
    account.sandbox.faults = Faults(queue_seconds=600)
    process = spawn(*account.build_arguments(None, *inbox.build_arguments(), to=None))
    wait_until(lambda: account.sandbox.submitted)
    inbox.write_file("a/People/list.csv", build_people_csv(2, "New"))
    account.sandbox.faults = Faults()
    assert process.wait(60) == 0
    assert account.has_rows(build_people_csv(2, "New"))
    assert inbox.list_remaining_files() == []


@with_each_store
def test_concurrent_runs_append_each_file_once(inbox, account, spawn):
    account.units["a"].add_data_extension("Log", [Field("Id"), Field("Name")])
    for index in range(3):
        inbox.write_file(f"a/Log/{index}.csv", build_people_csv(2, f"File {index}"))
    arguments = account.build_arguments(None, *inbox.build_arguments(), "--mode", "append", to=None)
    assert [process.wait(60) for process in [spawn(*arguments), spawn(*arguments)]] == [0, 0]
    assert len(account.get_rows(key="Log")) == 6


def test_partly_appended_file_resumes_with_other_settings(inbox, account):
    account.units["a"].add_data_extension("Log", [Field("Id"), Field("Name")])
    inbox.write_file("a/Log/list.csv", build_people_csv(2))
    account.sandbox.faults = Faults(queue_seconds=600)
    inbox.process_files("--mode", "append", "--wait-minutes", "0.001", exit_code=1)
    account.sandbox.faults = Faults()
    inbox.write_file("a/Log/_settings.json", '{"empty": "keep"}')
    assert inbox.process_files("--mode", "append")["targets"][0]["delivered"] == 2
    inbox.write_file("a/Log/list.csv", "Id,Name\nnew,Bo\n")
    inbox.process_files("--mode", "append")
    assert len(account.get_rows(key="Log")) == 3


def test_directory_settings_are_validated_with_spec(inbox, account):
    account.allow_imports()
    inbox.write_file("a/People/_settings.json", '{"empty": "keep"}')
    inbox.write_file("a/People/1.csv", build_people_csv(2))
    (outcome,) = inbox.process_files("--mode", "overwrite", exit_code=1)["targets"]
    assert "`empty` cannot be keep" in outcome["problem"]
    assert (account.get_rows(), len(inbox.list_remaining_files())) == ([], 2)


def test_key_with_brackets_matches_literally(inbox, account):
    account.units["a"].add_data_extension("People [EU]", PEOPLE_FIELDS)
    inbox.write_file("a/People [EU]/1.csv", build_people_csv(2))
    inbox.process_files(to="a/People [EU]")
    assert account.has_rows(build_people_csv(2), "a", "People [EU]")


def test_damaged_record_of_another_target_does_not_fail_cleanup(inbox, account):
    (inbox.state / "journal/fanout/b/other/1.json").write(b"{")
    inbox.write_file("a/People/1.csv", build_people_csv(2))
    assert inbox.process_files()["targets"][0]["delivered"] == 2
