"""Keeps a file from being sent while it is still being written."""

import time

from standpipe.errors import StandpipeError
from standpipe.storage.base import File
from standpipe.storage.open_files import find_open_for_writing, wait_for_growth, wait_until_closed

_TIMEOUT_SECONDS = 60
_SETTLE_SECONDS = 10


def wait_for_writer(file: File) -> None:
    """Wait until `file` is closed and has stopped growing. It may be another version by then.

    Raises:
        StandpipeError: If it is still open or growing after the timeout.
    """
    is_open = wait_until_closed(file, _TIMEOUT_SECONDS) and find_open_for_writing([file])
    if is_open or not _wait_until_unchanged(file):
        raise StandpipeError(
            f"{file.location} is still open for writing after {_TIMEOUT_SECONDS:g} s, so it may be "
            "incomplete. It was not sent. Close it, and run again."
        )


def _wait_until_unchanged(file: File) -> bool:
    """Return False if a writer that cannot be seen keeps changing `file` until the timeout."""
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while wait_for_growth([file], _SETTLE_SECONDS):
        current = file.location.stat()
        if not current or current == file:
            break
        if time.monotonic() > deadline:
            return False
        file = current
    return True
