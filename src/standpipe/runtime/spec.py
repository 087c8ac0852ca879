"""The settings that every pipeline has."""

import os
import re
from pathlib import Path
from typing import Annotated, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from pydantic.fields import FieldInfo

from standpipe.warehouse.table_name import TableName

# A password may contain a slash, so `host:21/a@b` is treated as one unless it names its user.
_URL_WITH_PASSWORD = re.compile(
    r"(s?ftps?://[^/:\[@]*:.*|(\w+://)?[^/:\[]*:(?!//)[^/]*)@", re.I | re.S
)
_SCHEME = "(bigquery|gs|s3|s?ftps?):"
_REMOTE_URL, _MISTYPED_URL = re.compile(f"{_SCHEME}//", re.I), re.compile(f"{_SCHEME}(?!//)", re.I)


def contains_password(url: str) -> bool:
    """Return whether `url` appears to contain a password."""
    return bool(_URL_WITH_PASSWORD.match(url))


def to_absolute_path(path: str) -> str:
    """Return `path` as an absolute path, with `~` expanded and symbolic links not resolved."""
    return os.path.abspath(Path(path).expanduser())  # noqa: PTH100 - `resolve` follows links


def _validate_url(url: str) -> str:
    if contains_password(url):
        raise ValueError(
            "must not hold a password, because URLs are logged. Use a Block, or "
            "STANDPIPE_FTP_PASSWORD or STANDPIPE_SFTP_PASSWORD"
        )
    if match := _MISTYPED_URL.match(url):
        raise ValueError(f"would be a local path. Write {match[1]}://")
    return url


def _normalize_table_name(text: str) -> str:
    return str(TableName.parse(text))


_URL_VALIDATOR = AfterValidator(_validate_url)
Url = Annotated[str, Field(min_length=1), _URL_VALIDATOR]
Table = Annotated[str, AfterValidator(_normalize_table_name)]
ServerBlock = Annotated[
    str | None, Field(description="The FTP Login or SFTP Login Block for the source's server.")
]


def is_url_field(field: FieldInfo) -> bool:
    """Return whether `field` has the type `Url`, possibly within a union."""
    return _URL_VALIDATOR in field.metadata or Url in get_args(field.annotation)


class Spec(BaseModel):
    """Specs are stored and shown by Prefect, so they hold the names of Blocks, never secrets."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, hide_input_in_errors=True, defer_build=True
    )

    warehouse: Url = Field(
        ".standpipe/warehouse.duckdb", description="bigquery://PROJECT, or a DuckDB file."
    )
    state: Url = Field(
        ".standpipe",
        description="The directory or bucket URL for archives, staging, leases and rejects.",
    )
    dry_run: bool = Field(False, description="Read and check everything, but write nothing.")
    gcp_block: str | None = Field(
        None, description="A GcpCredentials Block. If unset, Google's default credentials apply."
    )
    aws_block: str | None = Field(
        None, description="An AwsCredentials Block. If unset, AWS's default credentials apply."
    )

    @classmethod
    def get_block_setting_names(cls) -> list[str]:
        """Return the names of the settings that refer to Blocks."""
        return [name for name in cls.model_fields if name.endswith(("_block", "_blocks"))]

    @property
    def title(self) -> str:
        """A short description of what a run does."""
        raise NotImplementedError

    @property
    def uses_warehouse(self) -> bool:
        """Whether a run connects to `warehouse`."""
        return True

    @property
    def is_portable(self) -> bool:
        """Whether all of its URLs are remote, so that another machine can run it."""
        return all(map(_REMOTE_URL.match, self.get_urls().values()))

    def get_urls(self) -> dict[str, str]:
        """Return the URLs and paths that a run uses, by setting name."""
        return {
            name: getattr(self, name)
            for name, field in type(self).model_fields.items()
            if is_url_field(field)
            if getattr(self, name) and (name != "warehouse" or self.uses_warehouse)
        }

    @property
    def location_summary(self) -> str:
        """The warehouse and the state location, as one line of text."""
        return f"Warehouse: {self.warehouse}  State: {self.state}"
