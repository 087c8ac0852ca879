"""The command as a subprocess, with and without a terminal."""

import os
import pty
import re
import select
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from standpipe.sandbox import Faults, Sandbox
from tests.fanout.account_harness import AccountHarness, build_people_csv
from tests.fixtures import wait_until

BIN_DIRECTORY = Path(sys.executable).parent


@pytest.fixture
def slow_fanout(cli, tmp_path):
    """An account with enough latency to observe progress, and the arguments of a fan-out to it."""
    (tmp_path / "people.csv").write_text(build_people_csv(400))
    with Sandbox(faults=Faults(latency=0.3)) as sandbox:
        options = ["--config", "units", "--to", "a/People", "--batch-rows=2", "--uploads=1"]
        yield AccountHarness(cli, sandbox, tmp_path), ["fanout", "people.csv", *options]


def test_terminal_shows_progress_bar_and_sigint_prints_resume_hint(slow_fanout, tmp_path):
    account, arguments = slow_fanout
    master_fd, slave_fd = pty.openpty()
    process = subprocess.Popen(
        [BIN_DIRECTORY / "standpipe", *arguments],
        env=os.environ | {"TERM": "xterm", "COLUMNS": "120"},
        stdout=slave_fd,
        stderr=slave_fd,
    )
    output = bytearray()

    def search_output(pattern):
        while select.select([master_fd], [], [], 0)[0]:
            output.extend(os.read(master_fd, 1 << 16))
        return re.search(pattern, output.decode(errors="replace"))

    try:
        wait_until(
            lambda: search_output(r"Sending to a/People.*━.* of 400 rows, [\d.]+ rows?/s, .* left")
        )
        process.send_signal(signal.SIGINT)
        wait_until(lambda: search_output(r"Stopped. Run the same command again to resume.\r\n$"))
        assert process.wait(30) == 130
    finally:
        process.kill()
        process.wait()
        os.close(master_fd)
        os.close(slave_fd)
    assert b"Traceback" not in output
    assert output.rfind(b"\x1b[?25h") > output.rfind(b"\x1b[?25l")  # the cursor is restored
    assert 0 < len(account.get_rows()) < 400


@pytest.mark.parametrize(
    "command", [[BIN_DIRECTORY / "standpipe"], [sys.executable, "-m", "standpipe"]]
)
def test_sigint_during_startup_exits_without_output(tmp_path, command):
    # Shadow a library that the command imports first, so that the signal's timing is deterministic.
    (tmp_path / "cyclopts.py").write_text("import signal\nsignal.raise_signal(signal.SIGINT)")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    result = subprocess.run([*command, "status"], env=environment, capture_output=True)
    assert (result.returncode, result.stdout, result.stderr) == (130, b"", b"")


def test_progress_is_plain_lines_without_terminal(slow_fanout, spawn):
    process = spawn(*slow_fanout[1])
    line = next(stderr_line for stderr_line in process.stderr if stderr_line.startswith("Sending"))
    assert re.fullmatch(r"Sending to a/People: \d+ of 400 rows, [\w ,./]+\n", line)


def test_help_imports_no_data_or_cloud_library():
    command = [sys.executable, "-X", "importtime", "-m", "standpipe", "ingest", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = set(re.findall(r"\| +(\w+)", result.stderr))
    assert "cyclopts" in imported
    assert not imported & {"boto3", "duckdb", "httpx", "numpy", "pandas", "prefect", "pyarrow"}


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize(
    ("command_line", "expected"),
    [
        ("ing", "ingest"),
        ("ingest --on-o", "--on-overlap"),
        ("ingest --on-overlap r", "replace"),
        ("deliveries retra", "retract"),
        ("ingest compl", "completion"),  # a file name
    ],
)
def test_bash_completes_commands_options_and_values(cli, command_line, expected):
    Path("completion").write_text(cli("completion", "bash").stdout)
    script = f"""
        . ./completion
        COMP_LINE="standpipe {command_line}"; COMP_POINT=${{#COMP_LINE}}
        COMP_WORDS=($COMP_LINE); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
        $(complete -p standpipe | sed 's/.*-F \\([^ ]*\\).*/\\1/')
        echo "${{COMPREPLY[@]}}"
    """
    result = subprocess.run(["bash", "-c", script], capture_output=True, text=True, check=True)
    assert result.stdout.split() == [expected]
