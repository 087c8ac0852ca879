"""Distinguishes Standpipe's files in the state store from those that other programs create.

File managers, editors and sync tools add names such as `.DS_Store`, `._a.json`, `Thumbs.db`,
`a.json~` and `a (1).json`. A listing therefore keeps only names of the form that Standpipe writes
there. Content is never used to decide, so a damaged file with such a name is still an error.
"""

import re
from collections.abc import Iterable

from standpipe.storage.base import File

_STATE_FILE_NAME = re.compile(r"\w[^\s()~]*")


def is_state_file_name(name: str, *suffixes: str) -> bool:
    """Return whether Standpipe could have written `name`, given the `suffixes` that it uses."""
    return bool(_STATE_FILE_NAME.fullmatch(name)) and name.endswith(suffixes or "")


def select_state_files(files: Iterable[File], *suffixes: str) -> list[File]:
    """Return the `files` whose names pass `is_state_file_name`."""
    return [file for file in files if is_state_file_name(file.location.name, *suffixes)]
