"""Detects files that a process has, or may have, open for writing."""

import fcntl
import logging
import os
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from standpipe.storage.base import File
from standpipe.storage.local import get_local_path

log = logging.getLogger(__name__)

_PROC_DIRECTORY = Path("/proc")
_POLL_SECONDS = 0.1
# A server may report its local time as UTC, so only a file older than any offset is complete.
_MAX_UTC_OFFSET = timedelta(hours=13)


def find_open_for_writing(files: Iterable[File]) -> set[File]:
    """Return the local files that a process has open for writing, in one pass over /proc.

    It takes no lock or lease, so writers are not affected. It cannot see a writer on another
    machine, in another PID namespace or, without root, of another user.
    """
    files_by_inode: dict[tuple[int, int], set[File]] = defaultdict(set)
    file_names = set()
    for file in files:
        if path := get_local_path(file.location):
            with suppress(OSError):
                stat_result = path.stat()
                files_by_inode[stat_result.st_dev, stat_result.st_ino].add(file)
                file_names.add(path.resolve().name)
    if not files_by_inode:
        return set()
    inode_numbers = {str(inode_number) for _, inode_number in files_by_inode}
    open_files: set[File] = set()
    for descriptor in _list_descriptors():
        with suppress(OSError):  # closed since it was listed
            target = descriptor.readlink()
            if not target.is_absolute():  # a socket or a pipe
                continue
            info = _read_descriptor_info(descriptor)
            is_writable = int(info.get("flags", "0"), 8) & (os.O_WRONLY | os.O_RDWR)
            # Only likely matches are stat'ed, as that can block on an unrelated network mount.
            if is_writable and (target.name in file_names or info.get("ino") in inode_numbers):
                stat_result = descriptor.stat()
                open_files.update(files_by_inode.get((stat_result.st_dev, stat_result.st_ino), ()))
    return open_files


def wait_until_closed(file: File, timeout_seconds: float) -> bool:
    """Wait while a local file is open for writing. Return whether it had to wait."""
    if not find_open_for_writing([file]):
        return False
    log.info("Waiting up to %g s for the writer of %s.", timeout_seconds, file.location.name)
    deadline = time.monotonic() + timeout_seconds
    while time.monotonic() < deadline and find_open_for_writing([file]):
        time.sleep(_POLL_SECONDS)
    return True


def may_have_writer(file: File) -> bool:
    """Return False only if no process, on any machine or of any user, can be writing `file`."""
    if not (path := get_local_path(file.location)):
        return file.location.storage.lists_partial_files
    try:
        with path.open("rb") as stream:
            if sys.platform != "linux":
                return os.fstat(stream.fileno()).st_uid != os.geteuid()
            # The kernel grants a read lease only to the owner, and only if it can rule out every
            # writer. Closing ends the lease. The default signal for a broken one would kill us.
            fcntl.fcntl(stream, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(stream, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError:
        return True
    return False


def wait_for_growth(files: Iterable[File], settle_seconds: float) -> list[File]:
    """Wait `settle_seconds` if any of `files` is recent and may have a writer, and return those.

    The caller then checks whether they have changed.
    """

    def is_recent(file: File) -> bool:
        is_local = get_local_path(file.location)
        max_age = timedelta(seconds=settle_seconds) if is_local else _MAX_UTC_OFFSET
        return datetime.now(UTC) - file.modified < max_age

    recent_files = [file for file in files if is_recent(file) and may_have_writer(file)]
    if recent_files and settle_seconds:
        log.info("Waiting %g s to see that new files have stopped growing.", settle_seconds)
        time.sleep(settle_seconds)
    return recent_files


def _list_descriptors() -> Iterator[Path]:
    for process_directory in _list_directory(_PROC_DIRECTORY):
        if process_directory.name.isdigit():
            yield from _list_directory(process_directory / "fd")


def _list_directory(directory: Path) -> list[Path]:
    try:
        return list(directory.iterdir())
    except OSError:  # no /proc, another user's process, or one that has exited
        return []


def _read_descriptor_info(descriptor: Path) -> dict[str, str]:
    text = (descriptor.parent.with_name("fdinfo") / descriptor.name).read_text(errors="replace")
    entries = (line.partition(":") for line in text.splitlines())
    return {name: value.strip() for name, _, value in entries}
