"""Keeps a project's secrets and row data out of Git."""

from pathlib import Path
from typing import Final

FILE_NAME: Final = ".gitignore"
PRIVATE_PATTERNS: Final = (".env", ".standpipe/", "/inbox/", "/lake/", "/reports/")


def list_missing_patterns(path: Path) -> list[str]:
    """Return the `PRIVATE_PATTERNS` that Git does not read from the file at `path`."""
    lines = path.read_bytes().splitlines() if is_read_by_git(path) else []
    return [
        pattern for pattern in PRIVATE_PATTERNS if pattern.encode() not in map(bytes.rstrip, lines)
    ]


def is_read_by_git(path: Path) -> bool:
    """Return whether `path` is a regular file. Git does not follow a symlinked .gitignore."""
    return path.is_file() and not path.is_symlink()


def append_missing_patterns(path: Path) -> None:
    """Append the missing `PRIVATE_PATTERNS` to the file at `path`."""
    lines = ["", "# Standpipe's secrets and rows", *list_missing_patterns(path), ""]
    with path.open("ab") as file:
        file.write("\n".join(lines).encode())
