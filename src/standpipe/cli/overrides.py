"""Options that override a deployment's settings for one command."""

import inspect
from collections.abc import Callable, Collection, Mapping
from copy import copy
from typing import Any, Final

from cyclopts import Group
from pydantic.fields import FieldInfo

from standpipe.cli.options import NO_VALUE, build_option, convert_value, copy_command_metadata
from standpipe.errors import ConfigError
from standpipe.project.registry import SPECS

# An error's advice names one item to add. Replacing the list would send an ignored column.
_EXTENDED_LISTS: Final = {"ignore_columns", "retired"}
_GROUP = Group("Settings of the deployment", sort_key=1.5)


def with_overrides(names: Collection[str]) -> Callable[[Callable[..., int]], Callable[..., int]]:
    """Replace a command's `**overrides` with an option for each setting in `names`.

    The command receives only the options that were given. A name that is already one of its
    parameters is left out, and so is a Block's.
    """

    def decorate(command: Callable[..., int]) -> Callable[..., int]:
        *parameters, _ = inspect.signature(command).parameters.values()
        existing_names = {parameter.name for parameter in parameters}
        parameters += [
            build_option(name, _describe_field(name), override_group=_GROUP)
            for name in names
            if name not in existing_names
        ]

        def call_command(*arguments: Any, **keywords: Any) -> int:
            return command(*arguments, **keywords)

        copy_command_metadata(command, call_command, inspect.Signature(parameters))
        return call_command

    return decorate


def list_overridable_settings() -> list[str]:
    """Return the settings of all kinds of pipeline, except those that name a Block."""
    names = (
        name
        for spec in SPECS.values()
        for name in spec.model_fields
        if name not in spec.get_block_setting_names()
    )
    return list(dict.fromkeys(names))


def resolve_overrides(
    kind: str, name: str, settings: Mapping[str, Any], overrides: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the value of each overridden setting of the pipeline `kind`/`name`.

    Mappings and `_EXTENDED_LISTS` add to their value in `settings`, and `none` empties them.
    Raises `ConfigError` for a setting of another kind of pipeline.
    """
    fields, values = SPECS[kind].model_fields, {}
    for setting, raw_value in overrides.items():
        if setting not in fields:
            kinds = [other for other, spec in SPECS.items() if setting in spec.model_fields]
            raise ConfigError(
                f"`{setting}` applies to {' and '.join(kinds)}, not to {kind}/{name}. Omit it."
            )
        value = convert_value(setting, fields[setting], raw_value)
        if isinstance(value, dict) and value:
            value = settings.get(setting, {}) | value
        elif setting in _EXTENDED_LISTS:
            value = [] if value == [NO_VALUE] else [*settings.get(setting, []), *value]
        values[setting] = value
    return values


def _describe_field(name: str) -> FieldInfo:
    """Return the setting's field, with each kind's description unless all kinds share one."""
    fields = {
        kind: spec.model_fields[name] for kind, spec in SPECS.items() if name in spec.model_fields
    }
    kinds_by_description: dict[str | None, list[str]] = {}
    for kind, field in fields.items():
        kinds_by_description.setdefault(field.description, []).append(kind)
    field = copy(list(fields.values())[-1])
    field.description = " ".join(
        f"{description}" if len(kinds) == len(SPECS) else f"({', '.join(kinds)}) {description}"
        for description, kinds in kinds_by_description.items()
    )
    return field
