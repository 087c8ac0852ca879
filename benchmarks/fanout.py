"""Measures fan-out to a Marketing Cloud stub: all rows, changed rows, and file import."""

import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from benchmarks import inputs
from benchmarks.inputs import write_audience, write_wide_audience
from benchmarks.marketing_cloud import build_fanout_command, serve_account
from benchmarks.measure import (
    BENCHMARK_DIRECTORY,
    ROUND_COUNT,
    WORK_DIRECTORY,
    compare_commands,
    get_or_create_input,
    install_peer_environment,
)

_MIRROR_OPTIONS = ["--mode", "mirror", "--member-field", "Member"]


def measure_instant_server() -> None:
    _compare_with_pandas(inputs.create_audience(1_000_000), 1_000_000, latency=0)


def measure_slow_server() -> None:
    _compare_with_pandas(inputs.create_audience(1_000_000), 1_000_000, latency=0.2, round_count=1)


def measure_wide_rows() -> None:
    path = get_or_create_input("audience-wide.csv", lambda path: write_wide_audience(path, 50_000))
    for latency in (0, 0.2):
        _compare_with_pandas(path, 50_000, latency)


def measure_small_file() -> None:
    _compare_with_pandas(inputs.create_audience(1_000), 1_000, latency=0.2)


def measure_twenty_units() -> None:
    """Measure 20 units. With a million rows, the CPU is the bottleneck rather than latency."""
    for row_count in (100_000, 1_000_000):
        with serve_account(path := inputs.create_audience(row_count), 0.2) as account:
            commands = {
                "1 unit": build_fanout_command(path),
                "20 units": build_fanout_command(path, to="*/Audience"),
                "20 mirrors": build_fanout_command(
                    path, "--changes-only", *_MIRROR_OPTIONS, to="*/Audience"
                ),
            }

            def check_run(
                name: str, directory: Path, stdout: str, row_count: int = row_count
            ) -> None:
                account.assert_row_count(row_count * int(name.split()[0]), stdout)

            compare_commands(f"{row_count:,} rows, 200 ms a request", commands, check_run)


def measure_memory() -> None:
    with serve_account(path := inputs.create_audience(10_000_000), 0) as account:
        compare_commands(
            "10,000,000 rows",
            {"Standpipe": build_fanout_command(path)},
            lambda name, directory, stdout: account.assert_row_count(10_000_000, stdout),
            round_count=1,
        )


def measure_changes_only() -> None:
    _measure_one_percent_changed(10_000_000)


def measure_mirror() -> None:
    _measure_one_percent_changed(10_000_000, *_MIRROR_OPTIONS, round_count=1)


def measure_file_import() -> None:
    """Measure an import through OpenSSH. It lasts five real minutes, so polling is realistic."""
    from tests.servers import sftp
    from tests.servers.sftp_openssh import OpenSshBackend

    path = inputs.create_audience(row_count := 23_000_000)
    with (
        tempfile.TemporaryDirectory(dir=WORK_DIRECTORY) as work_directory,
        sftp.run_server(
            Path(work_directory), partial(OpenSshBackend().run_server, allow_keys=True)
        ) as server,
    ):
        login = {
            name: getattr(server, name) for name in ("url", "host_key", "username", "private_key")
        }
        with serve_account(path, 0.2, file_location={"key": "SFTP", **login}) as account:
            account.import_directory, account.import_seconds = server.directory, 300

            def check_run(name: str, directory: Path, stdout: str) -> None:
                account.assert_row_count(row_count, stdout)
                assert not any(server.directory.iterdir()), "the file was not removed"

            title = f"{path.stat().st_size / 1e9:.2f} GB, {row_count:,} rows, by an import of 300 s"
            compare_commands(
                title, {"Standpipe": build_fanout_command(path)}, check_run, round_count=1
            )


CASES = [
    measure_instant_server,
    measure_slow_server,
    measure_wide_rows,
    measure_small_file,
    measure_twenty_units,
    measure_memory,
]
CASES += [measure_changes_only, measure_mirror, measure_file_import]


def _compare_with_pandas(
    path: Path, row_count: int, latency: float, round_count: int = ROUND_COUNT
) -> None:
    with serve_account(path, latency) as account:
        pandas_command = [
            install_peer_environment(),
            BENCHMARK_DIRECTORY / "fanout_peer.py",
            account.url,
            path,
        ]
        compare_commands(
            f"{path.name}: {row_count:,} rows, {latency * 1000:.0f} ms a request",
            {"Standpipe": build_fanout_command(path), "pandas recipe": pandas_command},
            lambda name, directory, stdout: account.assert_row_count(row_count, stdout),
            round_count,
        )


def _measure_one_percent_changed(
    row_count: int, *options: str, round_count: int = ROUND_COUNT
) -> None:
    edited = get_or_create_input(
        f"audience-{row_count}-edited.csv", lambda path: write_audience(path, row_count, 100)
    )
    with (
        serve_account(edited, 0.2) as account,
        tempfile.TemporaryDirectory(dir=WORK_DIRECTORY) as work_directory,
    ):
        previous_state, state = Path(work_directory, "yesterday"), Path(work_directory, "state")
        change_options = ["--changes-only", *options]
        initial_command = build_fanout_command(
            inputs.create_audience(row_count),
            *change_options,
            "--state",
            previous_state,
            to="u1/Changes",
        )
        subprocess.run(list(map(str, initial_command)), check=True, capture_output=True)
        account.assert_row_count(row_count, "")
        account.stored_row_count, account.watched_key = row_count, "Changes"
        shutil.copytree(previous_state, state)

        def check_run(name: str, directory: Path, stdout: str) -> None:
            account.assert_row_count(row_count if "Every" in name else row_count // 100, stdout)
            if name == "The changes":
                assert sorted(map(int, account.ids)) == list(range(0, row_count, 100))
                account.ids.clear()
                shutil.rmtree(state)
                shutil.copytree(previous_state, state)

        commands = {
            "The changes": build_fanout_command(
                edited, *change_options, "--state", state, to="u1/Changes"
            ),
            "As many rows, with nothing to compare": build_fanout_command(
                inputs.create_audience(row_count // 100), *options
            ),
            "Every row": build_fanout_command(edited, *options),
            "Every row, and a snapshot": build_fanout_command(edited, *change_options),
        }
        compare_commands(
            f"1% of {row_count:,} rows changed, 200 ms a request", commands, check_run, round_count
        )
