"""State that format 1 stored under a unit's name goes only to the account that it belongs to."""

from datetime import datetime

import pytest

from standpipe.errors import StandpipeError
from standpipe.sandbox import Sandbox
from standpipe.storage.local import LocalStorage
from tests.stored_formats.directories import list_files, write_json
from tests.stored_formats.fanout_state import DIRECTORY, build_arguments

SOURCE, STATE = DIRECTORY / "source", DIRECTORY / "state"
LEGACY_MEMBERS = STATE / "members/fanout/a/club/member.parquet"


@pytest.fixture
def send(cli, units):
    """Run a scenario's fan-out, and return its first target's outcome."""

    def run_fanout(scenario, *options, text=None, status=0):
        if text:
            (SOURCE / f"{scenario}.csv").write_text(text)
        result = cli(*build_arguments(scenario), *options)
        assert result.exit_code == status, result.stderr
        return result.json["targets"][0]

    return run_fanout


@pytest.fixture
def other_unit(units):
    """Unit a of another tenant, with empty copies of the data extensions."""
    with Sandbox() as sandbox:
        unit = sandbox.add_unit("a")
        for key, extension in units["a"].data_extensions.items():
            unit.add_data_extension(key, extension.fields)
        yield unit


def configure_unit(unit):
    write_json(DIRECTORY / "units/a.json", unit.credentials)


def get_members(unit):
    return {row["Id"]: row["Member"] == "True" for row in unit.data_extensions["Club"].rows()}


def test_members_do_not_reach_another_account_with_the_same_unit_name(send, units, other_unit):
    configure_unit(other_unit)
    assert send("mirror", text="Id,Name\n9,Test\n")["departed"] == 0
    assert get_members(other_unit) == {"9": True}
    configure_unit(units["a"])
    assert send("mirror", text="Id,Name\n0,Ada\n1,Ada\n3,Ada\n")["departed"] == 1
    assert get_members(units["a"]) == {"0": True, "1": True, "2": False, "3": True}


def test_first_mirror_replaces_the_legacy_members(send):
    assert send("mirror")["departed"] == 0
    assert not LEGACY_MEMBERS.exists()
    assert send("mirror", text="Id,Name\n0,Ada\n1,Ada\n3,Ada\n")["departed"] == 1


def test_dry_run_reads_legacy_state_and_moves_nothing(send):
    before = list_files(STATE)
    assert send("changes", "--dry-run")["unchanged"] == 3
    assert send("mirror", "--dry-run", text="Id,Name\n0,Ada\n1,Ada\n3,Ada\n")["departed"] == 1
    assert list_files(STATE) == before


def test_snapshot_and_checkpoints_stay_when_another_account_runs(send, units, other_unit):
    configure_unit(other_unit)
    assert (send("changes")["delivered"], send("unfinished_append")["delivered"]) == (3, 6)
    assert other_unit.data_extensions["Log"].row_count == 6
    configure_unit(units["a"])
    assert send("changes")["unchanged"] == 3
    send("unfinished_append")
    assert units["a"].data_extensions["Log"].row_count == 6


def test_run_without_changes_only_invalidates_the_legacy_snapshot(cli, send):
    arguments = [
        argument for argument in build_arguments("changes") if argument != "--changes-only"
    ]
    assert cli(*arguments).exit_code == 0
    assert send("changes")["why_all"] == "another run wrote to the data extension"


@pytest.mark.parametrize("scenario", ["changes", "mirror", "unfinished_append"])
@pytest.mark.parametrize("write_count", range(4))
def test_interrupted_migration_is_repeated(cli, send, units, monkeypatch, scenario, write_count):
    remaining_writes = iter(range(write_count))

    def limit_writes(method):
        def write(storage, key, *arguments):
            is_migrated = any(
                f"/{prefix}/" in key for prefix in ("snapshots", "members", "appended")
            )
            if is_migrated and next(remaining_writes, None) is None:
                raise StandpipeError("The state store is down.")
            method(storage, key, *arguments)

        return write

    (SOURCE / "mirror.csv").write_text("Id,Name\n0,Ada\n1,Ada\n3,Ada\n")
    with monkeypatch.context() as patch:
        for name in ("write", "upload_file", "delete_directory"):
            patch.setattr(LocalStorage, name, limit_writes(getattr(LocalStorage, name)))
        cli(*build_arguments(scenario))
    outcome = send(scenario)
    if scenario == "changes":
        assert (outcome["unchanged"], list_files(STATE / "snapshots/fanout")) == (3, {})
    elif scenario == "mirror":
        assert get_members(units["a"]) == {"0": True, "1": True, "2": False, "3": True}
    else:
        assert [unit.data_extensions["Log"].row_count for unit in units.values()] == [6, 6]


def test_legacy_append_is_not_resent_after_it_has_finished(send, units):
    send("unfinished_append")
    outcome = send("unfinished_append")
    assert outcome["unchanged"] == 6
    assert datetime.fromisoformat(outcome["first_sent_at"]).minute == 20
    assert [unit.data_extensions["Log"].row_count for unit in units.values()] == [6, 6]


def test_legacy_append_rejects_a_changed_source_until_afresh(send, units):
    text = (SOURCE / "unfinished_append.csv").read_text() + "9,Zoe\n"
    for _ in range(2):
        assert "would arrive twice" in send("unfinished_append", text=text, status=1)["problem"]
    assert send("unfinished_append", "--afresh")["delivered"] == 7


def test_legacy_inbox_append_with_other_settings_cannot_be_retried(cli, send):
    assert "would arrive twice" in send("append_inbox", "--empty", "keep", status=1)["problem"]
    (pipeline,) = cli("status", "--state", STATE, "--json").json["pipelines"]
    (file,) = (file for file in pipeline["stuck"] if "Dropped" in file["name"])
    assert cli("deliveries", "retry", file["id"], "--state", STATE).exit_code == 2
