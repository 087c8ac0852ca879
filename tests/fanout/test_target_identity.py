"""State follows the data extension, and not the name of a unit or the working directory."""

import json
import shutil
from pathlib import Path

import pytest

from standpipe.runtime.connections import Connections
from standpipe.sandbox import Faults, Field, Sandbox
from tests.fanout.account_harness import (
    APPEND_OPTIONS,
    PEOPLE_FIELDS,
    AccountHarness,
    build_people_csv,
    get_fields,
)
from tests.fanout.inbox_harness import InboxHarness
from tests.fixtures import wait_until

MIRROR_OPTIONS = ("--mode", "mirror", "--member-field", "Member", "--max-shrink", "1")
CLUB_FIELDS = [*PEOPLE_FIELDS[:2], Field("Member", "Boolean")]


@pytest.fixture
def other_account(account, cli, tmp_path):
    """Another tenant with the same unit names, MIDs and state store."""
    (directory := tmp_path / "other").mkdir()
    with Sandbox() as sandbox:
        yield AccountHarness(cli, sandbox, directory)


@pytest.fixture
def user_state(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(directory := tmp_path / "user-state"))
    return directory


@pytest.fixture
def change_directory(tmp_path, monkeypatch):
    def change(name="elsewhere"):
        (directory := tmp_path / name).mkdir(exist_ok=True)
        monkeypatch.chdir(directory)

    return change


def share_extension(account, key, fields):
    """Create a data extension in unit a that unit b can also access."""
    extension = account.units["a"].add_data_extension(key, fields)
    account.units["b"].data_extensions[key] = account.units["b"]._extensions_by_id[extension.id] = (
        extension
    )


def get_members(account, unit="a"):
    return {int(row[0]): row[2] == "True" for row in account.get_rows(unit, "Club")}


def test_accounts_with_same_unit_name_have_separate_members(account, other_account):
    for each_account in (account, other_account):
        each_account.units["a"].add_data_extension("Club", CLUB_FIELDS)
    account.send(build_people_csv(3), *MIRROR_OPTIONS, to="a/Club")
    other_account.send("Id,Name\n9,Test\n", *MIRROR_OPTIONS, to="a/Club")
    account.send(build_people_csv(2), *MIRROR_OPTIONS, to="a/Club")
    assert get_members(other_account) == {9: True}
    assert get_members(account) == {0: True, 1: True, 2: False}


def test_accounts_with_same_unit_name_have_separate_snapshots(account, other_account):
    for expected in (0, 3):
        for each_account in (account, other_account):
            assert each_account.send(build_people_csv(3), "--changes-only")["unchanged"] == expected


def test_unit_with_changed_mid_does_not_reuse_state(account):
    for unit in "ab":
        account.units[unit].add_data_extension("Club", CLUB_FIELDS)
    account.send(build_people_csv(3), *MIRROR_OPTIONS, "--changes-only", to="a/Club")
    (account.directory / "units/b.json").unlink()
    account.configure("a", like="b")
    account.send(build_people_csv(1), *MIRROR_OPTIONS, "--changes-only", to="a/Club")
    assert get_members(account, "b") == {0: True}


def test_renamed_unit_keeps_its_members_and_snapshot(account):
    account.units["a"].add_data_extension("Club", CLUB_FIELDS)
    account.send(build_people_csv(3), *MIRROR_OPTIONS, "--changes-only", to="a/Club")
    (account.directory / "units/a.json").rename(account.directory / "units/new.json")
    outcome = account.send(build_people_csv(2), *MIRROR_OPTIONS, "--changes-only", to="new/Club")
    assert get_fields(outcome, "unchanged", "departed") == (2, 1)


def test_other_accounts_lease_and_checkpoint_do_not_interfere(account, other_account, spawn):
    account.sandbox.faults = Faults(queue_seconds=600)
    process = spawn(*account.build_arguments(build_people_csv(2)))
    wait_until(lambda: any(path.suffix == ".sent" for path in account.list_checkpoint_files()))
    assert other_account.send(build_people_csv(2))["delivered"] == 2
    assert process.poll() is None
    assert account.list_checkpoint_files()


@pytest.mark.parametrize("options", [[], ["--afresh"]])
def test_shared_data_extension_is_one_target(account, options):
    share_extension(account, "Log", [Field("Id"), Field("Name")])
    outcome = account.send(
        build_people_csv(3), *APPEND_OPTIONS, *options, "--to", "b/Log", to="a/Log"
    )
    assert "a/Log and b/Log are one shared data extension" in outcome["note"]
    assert outcome["api_calls"] == account.sandbox.calls.total()
    assert account.send(build_people_csv(3), *APPEND_OPTIONS, to="b/Log")["unchanged"] == 3
    assert account.has_rows(build_people_csv(3), key="Log")


def test_shared_data_extension_has_one_list_of_members(account):
    share_extension(account, "Club", CLUB_FIELDS)
    account.send(build_people_csv(3), *MIRROR_OPTIONS, to="a/Club")
    assert account.send(build_people_csv(2), *MIRROR_OPTIONS, to="b/Club")["departed"] == 1


def test_shared_data_extension_has_one_lease(account, spawn):
    share_extension(account, "Club", CLUB_FIELDS)
    account.sandbox.faults = Faults(queue_seconds=600)
    spawn(*account.build_arguments(build_people_csv(2), to="a/Club"))
    wait_until(lambda: account.sandbox.submitted)
    second_process = spawn(*account.build_arguments(build_people_csv(2), to="b/Club"))
    assert any("Waiting for another run" in line for line in second_process.stderr)


def test_split_by_refuses_a_shared_data_extension(account):
    share_extension(account, "Club", CLUB_FIELDS)
    options = [*MIRROR_OPTIONS, "--split-by", "Unit", "--to", "b/Club"]
    outcome = account.send("Id,Unit\n1,a\n2,b\n", *options, to="a/Club", exit_code=1)
    assert "`split_by` cannot keep their rows apart" in outcome["problem"]
    assert (outcome["unknown"], account.sandbox.submitted) == (2, [])


@pytest.mark.parametrize("options", [[], ["--dry-run"]])
def test_another_default_state_is_refused_for_all_targets(
    account, tmp_path, change_directory, options
):
    account.send(build_people_csv(1))
    change_directory()
    problem = account.get_problem(build_people_csv(2), *options, to="*/People", exit_code=2)
    assert f"a/People kept its state in {tmp_path / '.standpipe'}" in problem
    assert [account.count_sent_rows(unit) for unit in "abc"] == [1, 0, 0]
    account.send(build_people_csv(2), to="b/People")  # a target that has no earlier state
    account.send(build_people_csv(2), "--state", tmp_path / ".standpipe")


def test_another_default_state_leaves_an_inbox_file_where_it_is(
    account, tmp_path, change_directory
):
    account.send(build_people_csv(1))
    change_directory()
    with Connections() as connections:
        inbox = InboxHarness(
            account, connections.resolve_url(str(tmp_path / "inbox")), ".standpipe"
        )
        inbox.write_file("a/People/1.csv", build_people_csv(2))
        assert "kept its state in" in inbox.process_files(exit_code=2)["problem"]
        assert inbox.list_remaining_files() == ["a/People/1.csv"]


def test_default_state_moves_once_the_earlier_one_is_gone(account, tmp_path, change_directory):
    account.send(build_people_csv(1))
    change_directory()
    shutil.move(tmp_path / ".standpipe", ".standpipe")
    account.send(build_people_csv(2))
    change_directory(".")
    assert str(tmp_path / "elsewhere") in account.get_problem(build_people_csv(2), exit_code=2)


def test_default_state_may_be_reached_through_a_link(account, tmp_path, change_directory):
    account.send(build_people_csv(1), "--changes-only")
    change_directory()
    Path(".standpipe").symlink_to(tmp_path / ".standpipe")
    assert account.send(build_people_csv(1), "--changes-only")["unchanged"] == 1


def test_explicit_local_state_is_recorded_until_the_named_record_is_deleted(
    account, user_state, tmp_path
):
    for name in ("first", "second"):
        account.send(build_people_csv(1), "--state", tmp_path / name)
    problem = account.get_problem(build_people_csv(1), exit_code=2)
    (record,) = user_state.rglob("*.json")
    assert f"kept its state in {tmp_path / 'second'}" in problem
    assert problem.endswith(f"delete the file {record}.")
    record.unlink()
    account.send(build_people_csv(1))


def test_user_state_is_written_only_for_local_state_without_dry_run(
    account, user_state, tmp_path, cloud
):
    account.send(build_people_csv(1), "--state", cloud.state)
    account.send(build_people_csv(1), "--dry-run")
    assert not user_state.exists()
    account.send(build_people_csv(1))
    (record,) = user_state.rglob("*.json")
    assert json.loads(record.read_text())["path"] == str(tmp_path / ".standpipe")


def test_unwritable_home_directory_only_warns(account, user_state, cloud):
    user_state.write_text("a file, below which nothing can be created")
    account.send(build_people_csv(1), "--state", cloud.state)
    assert "will not be refused" not in account.last_result.stderr
    assert account.send(build_people_csv(2))["delivered"] == 2
    assert "will not be refused" in account.last_result.stderr
