"""Builds Blocks from STANDPIPE_KIND__NAME__FIELD variables, so that no secret is typed in."""

import logging
import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Final

from prefect.blocks.core import Block
from prefect.blocks.notifications import MicrosoftTeamsWebhook, SlackWebhook
from prefect.client.orchestration import SyncPrefectClient
from prefect.exceptions import ObjectNotFound
from prefect.utilities.collections import deep_merge
from prefect_aws import AwsCredentials
from prefect_gcp import GcpCredentials
from pydantic import ValidationError

from standpipe.blocks import FtpLogin, MarketingCloudUnit, SftpLogin
from standpipe.errors import ConfigError, StandpipeError, format_validation_error
from standpipe.storage.google import translate_errors

BLOCK_TYPES: Final[dict[str, type[Block]]] = {
    "FTP": FtpLogin,
    "SFTP": SftpLogin,
    "UNIT": MarketingCloudUnit,
    "GCP": GcpCredentials,
    "AWS": AwsCredentials,
    "SLACK": SlackWebhook,
    "TEAMS": MicrosoftTeamsWebhook,
}
_VARIABLE_PATTERN = re.compile(
    r"STANDPIPE_([A-Z]+)__([A-Z0-9_]+?)__(\w+)", re.ASCII | re.IGNORECASE
)


@dataclass(frozen=True)
class BlockChange:
    """A Block to create or update."""

    name: str
    block: Block
    is_new: bool

    @property
    def slug(self) -> str:
        """The Block's identifier in Prefect, as TYPE/NAME."""
        return f"{self.block.get_block_type_slug()}/{self.name}"


def register_block_types() -> None:
    """Register each of `BLOCK_TYPES` with the Prefect server."""
    for block_type in BLOCK_TYPES.values():
        block_type.register_type_and_schema()


def plan_block_changes(
    client: SyncPrefectClient, environment: Mapping[str, str]
) -> list[BlockChange]:
    """Return the Blocks to create or update from the variables in `environment`.

    An existing Block keeps the fields that no variable sets. If anything is invalid, one
    `ConfigError` lists all the problems, so that nothing is saved.
    """
    fields_by_block: defaultdict[tuple[str, str], dict[str, Any]] = defaultdict(dict)
    problems = []
    for variable, value in sorted(environment.items()):
        if not (variable.startswith("STANDPIPE_") and "__" in variable):
            continue
        if problem := _describe_name_problem(match := _VARIABLE_PATTERN.fullmatch(variable)):
            problems.append(f"{variable} {problem}.")
        elif match and value:
            *parent_fields, field = match[3].lower().split("__")
            fields = fields_by_block[match[1].upper(), match[2].lower().replace("_", "-")]
            for name in parent_fields:
                fields = fields.setdefault(name, {})
            fields[field] = value
    planned_changes = []
    for (kind, name), fields in fields_by_block.items():
        try:
            planned_changes.append(_build_change(client, BLOCK_TYPES[kind], name, fields))
        except StandpipeError as error:
            problems.append(f"The {BLOCK_TYPES[kind].get_block_type_name()} Block {name}: {error}")
    if problems:
        raise ConfigError(" ".join([*problems, "Nothing was saved."]))
    return planned_changes


def _describe_name_problem(match: re.Match[str] | None) -> str | None:
    """Return what is wrong with a variable's name, or None if it is valid."""
    if not (match and (block_type := BLOCK_TYPES.get(match[1].upper()))):
        return f"must be STANDPIPE_KIND__NAME__FIELD, where KIND is one of {', '.join(BLOCK_TYPES)}"
    if match[3].lower().partition("__")[0] not in block_type.model_fields:
        return f"names no field. The fields are {', '.join(block_type.model_fields).upper()}"
    return None


def _build_change(
    client: SyncPrefectClient, block_type: type[Block], name: str, fields: dict[str, Any]
) -> BlockChange:
    """Merge `fields` into the stored Block, if there is one, and validate the result."""
    if not str(fields.get("url", "https://")).startswith("https://"):
        raise ConfigError("`url` must start with https://.")
    logging.getLogger("apprise").disabled = True  # it would log a webhook's secret URL
    stored_fields = None
    with suppress(ObjectNotFound):
        stored_fields = client.read_block_document_by_name(
            name, block_type.get_block_type_slug()
        ).data
    try:
        with translate_errors("use it"):
            block = block_type.model_validate(deep_merge(stored_fields or {}, fields))
    except ValidationError as error:
        raise ConfigError(format_validation_error(error)) from None
    except ValueError:  # from Google's parser, whose message may quote the key
        raise ConfigError("its key cannot be read.") from None
    return BlockChange(name, block, is_new=stored_fields is None)
