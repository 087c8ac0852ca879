"""Builds a command's options from its spec, so that each setting is declared once."""

import inspect
from collections.abc import Callable
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, get_args, get_origin

from cyclopts import Group, Parameter
from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from standpipe.errors import ConfigError, format_validation_error
from standpipe.runtime.spec import Spec, is_url_field
from standpipe.tabular.settings import ReadSettings

NO_VALUE = "none"
_OPTIONS_GROUP = Group("Options", sort_key=1)
_RUN_GROUP = Group("Run", sort_key=3)
_GROUPS_BY_MODEL = ((ReadSettings, Group("Reading files", sort_key=2)), (Spec, _RUN_GROUP))
_FLAG = Parameter(negative=(), show_default=False, group=_RUN_GROUP)

UrlOrPath = str | Path
"""Always parsed as `str`. Including `Path` makes shells complete it with file names."""
JsonFlag = Annotated[bool, _FLAG, Parameter("--json", help="Print the result as one JSON object.")]
DryRunFlag = Annotated[bool, _FLAG, Parameter(help="Report the changes without applying them.")]
YesFlag = Annotated[bool, _FLAG, Parameter(help="Use the defaults instead of prompting.")]
FileOption = Annotated[
    Path | None, Parameter(help="The deployments file, if not ./prefect.yaml.", group=_RUN_GROUP)
]
StateOption = Annotated[
    str | None,
    Parameter(help="Use the pipelines that have run with this state store.", group=_RUN_GROUP),
]


def with_settings[M: BaseModel](
    model: type[M], positional: str | None = None
) -> Callable[[Callable[..., int]], Callable[..., int]]:
    """Replace a command's first parameter, a `model`, with an option for each of its fields."""
    # The command line has no Prefect server to load Blocks from.
    block_settings = model.get_block_setting_names() if issubclass(model, Spec) else []
    fields = {
        name: field for name, field in model.model_fields.items() if name not in block_settings
    }

    def decorate(command: Callable[..., int]) -> Callable[..., int]:
        _, *command_parameters = inspect.signature(command).parameters.values()
        options = [build_option(name, field, name == positional) for name, field in fields.items()]
        signature = inspect.Signature(
            sorted([*options, *command_parameters], key=lambda parameter: parameter.kind)
        )

        def build_spec(*arguments: Any, **keywords: Any) -> M:
            raw_values = signature.bind(*arguments, **keywords).arguments
            try:
                return model(
                    **{
                        name: convert_value(name, fields[name], raw_values[name])
                        for name in fields
                        if name in raw_values
                    }
                )
            except ValidationError as error:
                raise ConfigError(format_validation_error(error)) from None

        def call_command(*arguments: Any, **keywords: Any) -> int:
            other_keywords = {name: value for name, value in keywords.items() if name not in fields}
            return command(build_spec(*arguments, **keywords), **other_keywords)

        copy_command_metadata(command, call_command, signature)
        vars(call_command).update(spec_of=build_spec)
        return call_command

    return decorate


def copy_command_metadata(
    command: Callable[..., int], wrapper: Callable[..., int], signature: inspect.Signature
) -> None:
    """Give `wrapper` the name and help text of `command`, and `signature` for Cyclopts to parse."""
    wrapper.__name__, wrapper.__doc__ = command.__name__, command.__doc__
    vars(wrapper).update(__signature__=signature)
    wrapper.__annotations__ = {
        parameter.name: parameter.annotation for parameter in signature.parameters.values()
    }


def build_option(
    name: str, field: FieldInfo, is_positional: bool = False, override_group: Group | None = None
) -> inspect.Parameter:
    """Return the parameter for a setting. With `override_group`, its default is None."""
    value_type: Any = field.annotation
    # Drop the constraints, which the spec validates. The parser's messages would quote the value.
    if any(
        get_origin(member) is Annotated for member in get_args(value_type)
    ) and NoneType in get_args(value_type):
        value_type = get_args(get_args(value_type)[0])[0] | None
    if is_url_field(field):
        value_type = UrlOrPath | None
    default = inspect.Parameter.empty if field.is_required() else field.default
    help_text = (field.description or "").replace("`", "")
    if get_origin(value_type) is dict:
        default = []
        value_type, help_text = (
            list[str],
            f"{help_text} Pass NAME=VALUE once per entry, or none for no entries.",
        )
    elif name in {"delimiter", "decimal_mark"}:  # the spec also takes the characters
        value_type, help_text = (
            str | None,
            f"{help_text} One of {', '.join(get_args(get_args(value_type)[0]))}.",
        )
    group = next(
        (group for model, group in _GROUPS_BY_MODEL if name in model.model_fields), _OPTIONS_GROUP
    )
    negative: tuple[str, ...] = ()
    if override_group:
        default, group = None, override_group if group is _OPTIONS_GROUP else group
        negative = (f"--no-{name.replace('_', '-')}",) if value_type is bool else ()
        value_type |= None
    parameter = Parameter(
        help=help_text, negative=negative, show_default=bool(default), json_list=False
    )
    annotation: Any
    if is_positional:
        annotation = Annotated[value_type, parameter]
        return inspect.Parameter(
            name, inspect.Parameter.POSITIONAL_ONLY, default=default, annotation=annotation
        )
    annotation = Annotated[value_type, parameter, Parameter(group=group)]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
    )


def convert_value(name: str, field: FieldInfo, raw_value: Any) -> Any:
    """Convert an option's value. `none` sets an optional setting to None, and a dict to {}.

    A path is exempt, because a file or directory can have that name.
    """
    if get_origin(field.annotation) is not dict:
        is_nullable = NoneType in get_args(field.annotation) and not is_url_field(field)
        return None if is_nullable and raw_value == NO_VALUE else raw_value
    if raw_value == [NO_VALUE]:
        return {}
    if not all("=" in entry for entry in raw_value):
        raise ConfigError(f"`{name}` takes NAME=VALUE, or {NO_VALUE} alone.")
    return dict(entry.rsplit("=", 1) for entry in raw_value)
