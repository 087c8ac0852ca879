"""Validation of an inbox's location, and the settings files in its directories."""

import json
from typing import Any, Final

from pydantic import ValidationError

from standpipe.errors import ConfigError, StandpipeError, format_validation_error
from standpipe.fanout.spec import FanoutSpec, SendSettings
from standpipe.storage.base import Location, to_directory_prefix
from standpipe.storage.local import get_local_path

SETTINGS_FILE_NAME: Final = "_settings.json"


def validate_inbox(root: Location, state: Location, outbox: Location) -> None:
    """Raise if `root` is a missing local directory, or contains `state` or `outbox`.

    They are allowed inside it if their relative path starts with a dot.
    """
    for name, location in (("state", state), ("outbox", outbox)):
        prefix, root_prefix = to_directory_prefix(str(location)), to_directory_prefix(str(root))
        if prefix.startswith(root_prefix) and not prefix.startswith(f"{root_prefix}."):
            raise ConfigError(
                f"`{name}` is inside the inbox, where its files would be sent. Move it outside."
            )
    if get_local_path(root) and not root.storage.is_directory(root.key):
        raise StandpipeError(f"There is no directory {root}. Check `inbox`.")


def load_directory_spec(spec: FanoutSpec, root: Location, path: str) -> FanoutSpec:
    """Return `spec` with the settings of the inbox directory `path` applied.

    The result is validated by the same rules as the deployment's spec.
    """
    try:
        settings = spec.model_dump(exclude_unset=True) | load_directory_settings(root, path)
        return FanoutSpec.model_validate(settings)
    except ValidationError as error:
        raise StandpipeError(
            f"The {SETTINGS_FILE_NAME} for {path} does not fit this run: "
            f"{format_validation_error(error)}"
        ) from None


def load_directory_settings(root: Location, path: str) -> dict[str, Any]:
    """Return the merged settings files for the UNIT/KEY directory `path`.

    The key's directory overrides the unit's, which overrides the inbox root.
    """
    settings: dict[str, Any] = {}
    for directory in (root, root / path.partition("/")[0], root / path):
        if not (file := (directory / SETTINGS_FILE_NAME).stat()):
            continue
        try:
            file_settings = SendSettings.model_validate(json.loads(file.read(0, 1 << 20)))
        except ValueError as error:
            detail = (
                format_validation_error(error)
                if isinstance(error, ValidationError)
                else f"{error}."
            )
            raise StandpipeError(f"{file.location} is not valid: {detail}") from error
        settings |= file_settings.model_dump(exclude_unset=True)
    return settings
