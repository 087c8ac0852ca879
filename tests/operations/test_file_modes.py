import os
import stat
from contextlib import closing
from pathlib import Path

import pytest

from standpipe.runtime.connections import Connections
from standpipe.runtime.spec import Spec
from standpipe.storage.local import create_temporary_directory
from standpipe.warehouse.duckdb.warehouse import DuckDbWarehouse
from tests.fanout.account_harness import build_people_csv, build_phones_csv
from tests.fixtures import wait_until
from tests.ingest.harness import build_daily_report
from tests.operations.operator_cli import backdate_files

DEFAULT_STATE = Path(".standpipe")


@pytest.fixture(autouse=True)
def permissive_umask():
    previous_umask = os.umask(0)
    yield
    assert os.umask(previous_umask) == 0


def get_mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def get_modes(root):
    return {get_mode(path) for path in [Path(root), *Path(root).rglob("*")]}


def assert_private_and_ignored():
    assert get_modes(DEFAULT_STATE) == {0o600, 0o700}
    assert (DEFAULT_STATE / ".gitignore").read_text() == "*\n"


def test_ingest_and_export_state_is_private_and_the_lake_is_not(cli, ingest_harness):
    report = ingest_harness.write_file("1.csv", build_daily_report(1, 2) + "soon,b,2\n")
    assert cli("ingest", report, "--table", "a.b", "--max-rejected", 1).exit_code == 3
    assert cli("export", "a.b", "--to", "lake").exit_code == 0
    assert_private_and_ignored()
    assert get_modes("lake") == {0o666, 0o777}
    assert get_mode(report) == 0o666


def test_fanout_rejects_and_snapshots_are_private(account):
    result = account.send(build_phones_csv(3, bad={1}), "--changes-only", exit_code=3)
    assert get_mode(result["rejects"]) == 0o600
    assert_private_and_ignored()


def test_outbox_and_released_file_follow_the_umask(inbox, operator_cli):
    inbox.write_file("a/People/old.csv", build_people_csv(1))
    backdate_files((inbox.root / "a/People/old.csv").key, days=3)
    inbox.write_file("a/People/new.csv", build_phones_csv(2, bad={1}))
    inbox.process_files("--outbox", "outbox", exit_code=1)
    assert get_modes(inbox.state.key) == {0o600, 0o700}
    operator_cli.run_suggested_command(
        operator_cli.get_status(exit_code=1)["stuck"][0]["commands"][0]
    )
    assert get_modes("outbox") == get_modes(inbox.root.key) == {0o666, 0o777}


def test_default_warehouse_alone_creates_the_gitignore(cli, ingest_harness):
    assert (
        cli(
            "ingest",
            ingest_harness.write_file("1.csv", build_daily_report(1, 1)),
            "--table",
            "a.b",
            "--state",
            "s",
        ).exit_code
        == 0
    )
    assert_private_and_ignored()
    assert not Path("s/.gitignore").exists()


def test_init_creates_a_private_default_state(cli):
    assert cli("init", "--yes").exit_code == 0
    assert_private_and_ignored()


def test_sandbox_creates_a_private_default_state(cli, spawn):
    spawn("sandbox")
    wait_until((DEFAULT_STATE / "sandbox/audience.csv").exists)
    assert get_mode(DEFAULT_STATE) == 0o700
    assert get_mode(DEFAULT_STATE / "sandbox/brand-a.json") == 0o600
    assert (DEFAULT_STATE / ".gitignore").read_text() == "*\n"


def test_dry_run_creates_no_state(cli, ingest_harness):
    assert (
        cli(
            "ingest",
            ingest_harness.write_file("1.csv", build_daily_report(1, 1)),
            "--table",
            "a.b",
            "--dry-run",
        ).exit_code
        == 0
    )
    assert cli("export", "a.missing", "--to", "lake", "--dry-run").exit_code == 1
    assert not DEFAULT_STATE.exists()


def test_existing_directories_and_parents_of_the_state_keep_their_mode(tmp_path):
    (tmp_path / "shared").mkdir(0o770)
    with Connections() as connections:
        for name in ("shared", "parent/state"):
            (connections.open_state(Spec(state=str(tmp_path / name))) / "a/b").write(b"1")
    assert (get_mode(tmp_path / "shared"), get_mode(tmp_path / "parent")) == (0o770, 0o777)
    assert (
        get_modes(tmp_path / "shared/a") == get_modes(tmp_path / "parent/state") == {0o600, 0o700}
    )


def test_only_temporary_files_are_hard_linked_into_the_state(tmp_path):
    (user_file := tmp_path / "report.csv").write_text("1")
    with Connections() as connections:
        state = connections.open_state(Spec(state=str(tmp_path / "state")))
        (state / "copied").upload_file(user_file)
        with create_temporary_directory(state / "staging") as directory:
            (directory / "raw").write_text("2")
            (state / "linked").upload_file(directory / "raw")
            assert (directory / "raw").samefile(tmp_path / "state/linked")
    assert (get_mode(user_file), get_modes(state.key)) == (0o666, {0o600, 0o700})


def test_wal_and_spill_directory_are_private_in_a_shared_directory(tmp_path):
    with closing(DuckDbWarehouse(path := tmp_path / "w.duckdb")) as warehouse:
        for name in "ab":
            warehouse.run_transaction([f"CREATE TABLE {name} AS SELECT 1 AS n"])
            assert Path(f"{path}.wal").stat().st_size
            assert get_mode(path) == get_mode(f"{path}.wal") == 0o600
            warehouse.run_query("CHECKPOINT")
        (row,) = warehouse.run_query("SELECT current_setting('temp_directory') AS path")
        assert get_mode(row["path"]) == 0o700
        warehouse.run_transaction(["DELETE FROM a WHERE false"])
    with closing(DuckDbWarehouse(path, read_only=True)) as warehouse:
        assert warehouse.run_query("FROM b") == [{"n": 1}]
