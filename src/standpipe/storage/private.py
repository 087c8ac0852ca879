"""Creates local files and directories that only their owner can access, whatever the umask."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Final

FILE_MODE: Final = 0o600
DIRECTORY_MODE: Final = 0o700
_DEFAULT_STATE_NAME = ".standpipe"


def create_private_file(path: Path, mode: int = FILE_MODE) -> None:
    """Create an empty file with `mode`. An existing file keeps its content and its mode."""
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode))
        set_mode(path, mode)


def create_private_directory(path: Path, root: Path | None = None) -> None:
    """Create each missing directory from `root` (by default `path`) down to `path` with mode 0700.

    Existing directories keep their mode, and missing parents of `root` follow the umask, because
    they may also hold an export. A default state directory on the way counts as the root, and
    gets a `.gitignore`.
    """
    is_private = False
    for directory in [*reversed(path.parents), path]:
        is_default_state = directory.name == _DEFAULT_STATE_NAME
        is_private = is_private or is_default_state or directory == (root or path)
        if not directory.is_dir():
            _create_directory(directory, is_private)
        if is_default_state:
            _write_gitignore(directory / ".gitignore")


def _create_directory(path: Path, is_private: bool) -> None:
    path.mkdir(DIRECTORY_MODE if is_private else 0o777, exist_ok=True)
    if is_private:
        set_mode(path, DIRECTORY_MODE)


def set_mode(path: Path, mode: int) -> None:
    """Set the mode, unless the file system has none or a concurrent run has removed `path`."""
    with suppress(OSError):
        path.chmod(mode)


def _write_gitignore(path: Path) -> None:
    """Write `path` if it is missing or empty. After a failure, the next write tries again."""
    with suppress(OSError):
        create_private_file(path)
        if not path.stat().st_size:
            path.write_text("*\n")
