"""Temporary directories that are deleted on exit or, after a kill, by a later process.

Each one in the system's temporary directory has a sibling lock file, which is created first and
deleted last. Unlike a process id, a held lock means the same in every container and on every
machine.
"""

import fcntl
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

_NAME_PATTERN = f"standpipe-{'[0-9a-f]' * 32}"
_LOCK_FILE_PATTERN = f"{_NAME_PATTERN}.lock"


def generate_name() -> str:
    """Return a unique name for a temporary directory."""
    return f"standpipe-{uuid.uuid4().hex}"


def is_temporary(path: Path) -> bool:
    """Return whether `path` is inside a directory that `generate_name` named."""
    return path.full_match(f"**/{_NAME_PATTERN}/**")


@contextmanager
def create_owner_only_directory(path: Path) -> Iterator[Path]:
    """Create the directory `path` with mode 0700, and delete it when the block exits."""
    try:
        path.mkdir(0o700)
        yield path
    finally:
        _delete_despite_interrupt(shutil.rmtree, path)


@contextmanager
def create_locked_directory() -> Iterator[Path]:
    """Yield an owner-only directory in the system's temporary directory, and hold its lock."""
    delete_stale_directories()
    parent = Path(tempfile.gettempdir())
    while True:
        lock_path = parent / f"{generate_name()}.lock"
        try:
            with os.fdopen(os.open(lock_path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)) as file:
                if _acquire_lock(lock_path, file.fileno()):
                    with create_owner_only_directory(lock_path.with_suffix("")) as directory:
                        yield directory
                    return
        finally:
            if not lock_path.with_suffix("").exists():
                _delete_despite_interrupt(os.unlink, lock_path)


def _acquire_lock(lock_path: Path, descriptor: int) -> bool:
    """Lock the file. Return False if a cleanup deleted it between its creation and the lock."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
    except OSError:  # no lock support: delete the lock file so that cleanups skip the directory
        lock_path.unlink(missing_ok=True)
        return True
    return lock_path.exists()


def delete_stale_directories() -> None:
    """Delete the temporary directories of killed processes, on a process's first call only."""
    _delete_unlocked_directories(Path(tempfile.gettempdir()))


@cache
def _delete_unlocked_directories(parent: Path) -> None:
    for lock_path in parent.glob(_LOCK_FILE_PATTERN):
        with suppress(OSError):
            if lock_path.lstat().st_uid == os.geteuid():
                with os.fdopen(os.open(lock_path, os.O_RDWR | os.O_NOFOLLOW)) as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    _delete_despite_interrupt(shutil.rmtree, lock_path.with_suffix(""))
                    lock_path.unlink()


def _delete_despite_interrupt(delete: Callable[[Path], None], path: Path) -> None:
    """Call `delete(path)`, ignoring a missing path. Complete it before re-raising an interrupt."""
    try:
        with suppress(FileNotFoundError):
            delete(path)
    except KeyboardInterrupt:  # the deletion may be incomplete
        _delete_despite_interrupt(delete, path)
        raise
