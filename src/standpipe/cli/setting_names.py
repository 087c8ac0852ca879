"""Formats setting names in messages: as the current command's option, or with where to set them."""

import re
from collections.abc import Mapping

from cyclopts import App

from standpipe.project.registry import SETTING_NAMES, SPECS

_QUOTED_NAME = re.compile(r"`(\w+)`")


def format_settings(text: str, command: App | None) -> str:
    """Return `text` with each setting in backticks as the option that `command` has for it.

    The other settings stay as they are, and a last sentence says where to set them.
    """
    names = [name for name in dict.fromkeys(_QUOTED_NAME.findall(text)) if name in SETTING_NAMES]
    if not names:
        return text
    options = _list_options(command)
    text = _QUOTED_NAME.sub(lambda match: options.get(match[1], match[0]), text)
    if missing := [name for name in names if name not in options]:
        return f"{text} ({_describe_location(missing)})"
    return text


def _list_options(command: App | None) -> Mapping[str, str]:
    """Return the option or the positional argument for each setting that `command` takes."""
    if not (command and command.default_command):
        return {}
    options = {}
    for argument in command.assemble_argument_collection():
        if (name := argument.field_info.name) in SETTING_NAMES:
            option = f"--{name.replace('_', '-')}"
            options[name] = option if option in argument.names else name.upper()
    return options


def _describe_location(names: list[str]) -> str:
    commands = [
        f"`standpipe {kind}`"
        for kind, spec in SPECS.items()
        if set(names) <= spec.model_fields.keys() - set(spec.get_block_setting_names())
    ]
    quoted = " and ".join(f"`{name}`" for name in names)
    alternative = f", or on {' or '.join(commands)}" if commands else ""
    return f"{quoted} can be set in the deployment's spec{alternative}."
