"""The .tools directory, and the helpers that the installers share."""

import shlex
import subprocess
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from tests.servers.running import ServerError

REPOSITORY = Path(__file__).resolve().parents[2]
TOOLS_DIRECTORY = REPOSITORY / ".tools"


@contextmanager
def hold_install_lock(name):
    TOOLS_DIRECTORY.mkdir(exist_ok=True)
    with FileLock(TOOLS_DIRECTORY / f"{name}.lock"):
        yield


def run_command(*command, **options):
    """Return a command's output, or raise `ServerError` with the end of it."""
    command = [str(argument) for argument in command]
    try:
        process = subprocess.run(command, capture_output=True, text=True, timeout=900, **options)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ServerError(f"Could not run {command[0]}: {error}") from error
    if process.returncode:
        tail = (process.stdout + process.stderr)[-2000:]
        raise ServerError(
            f"`{shlex.join(command)}` exited with status {process.returncode}:\n{tail}"
        )
    return process.stdout.strip()
