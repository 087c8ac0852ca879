"""Finds secrets in a deployment's parameters, which Prefect would store and display."""

import re
from collections.abc import Iterator
from typing import Any

from standpipe.project.prefect_yaml import YamlPath
from standpipe.runtime.spec import contains_password

_SECRET_NAME = r"(password|passwd|passphrase|secret|token|private_?key|api_?key|access_key)"
_SECRET_KEY = re.compile(rf"(\w+_)?{_SECRET_NAME}", re.IGNORECASE)
_SECRET_TEXT = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY|\bAKIA[A-Z0-9]{16}\b|\bpn[ub]_[A-Za-z0-9]{36}\b"
    rf"|\{{\{{\s*(prefect\.blocks\.secret\.|\$\w*{_SECRET_NAME}\s*\}})",
    re.IGNORECASE,
)
# The keys of these mappings are column and unit names, which may look like secret names.
_USER_KEYED_SETTINGS = {"columns", "rename", "unit_blocks"}


def find_secrets(value: Any, path: YamlPath = ()) -> Iterator[YamlPath]:
    """Yield the path of each key or string in `value` that looks like a secret."""
    if isinstance(value, dict):
        for key, child in value.items():
            if _SECRET_KEY.fullmatch(str(key)) and not (path and path[-1] in _USER_KEYED_SETTINGS):
                yield (*path, key)
            else:
                yield from find_secrets(child, (*path, key))
    elif isinstance(value, list):
        for index, child in enumerate(value):
            yield from find_secrets(child, (*path, index))
    elif isinstance(value, str):
        is_url = re.match(r"\w+://", value)
        if _SECRET_TEXT.search(value) or (is_url and contains_password(value)):
            yield path
