"""The settings of an ingest."""

import json
import re
from datetime import date
from typing import Annotated, Any, Final, Literal, Self, get_args, override

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from standpipe.runtime.durations import Duration
from standpipe.runtime.spec import ServerBlock, Spec, Table, Url
from standpipe.state.records import compute_fingerprint
from standpipe.state.retention import RetentionSettings
from standpipe.tabular.settings import ReadSettings
from standpipe.warehouse.table_name import TableName

DEFAULT_SOURCE: Final = "default"

ColumnType = Literal[
    "STRING", "INT64", "NUMERIC", "FLOAT64", "BOOL", "DATE", "DATETIME", "TIMESTAMP"
]


class ColumnOverride(BaseModel):
    """Another name or type for one column."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str | None = Field(
        None, pattern=r"^[A-Za-z][A-Za-z0-9_]{0,299}$", description="The column's name."
    )
    type: ColumnType | None = Field(None, description="The column's type.")

    @model_validator(mode="before")
    @classmethod
    def _parse_text(cls, raw_value: object) -> object:
        """Parse `NAME`, `TYPE` or `NAME:TYPE`. Lowercase `date` is a name, not the type."""
        if not isinstance(raw_value, str):
            return raw_value
        name, separator, type_name = raw_value.partition(":")
        if not separator and name.upper() in get_args(ColumnType) and name != "date":
            return {"type": name}
        return {"name": name or None, "type": type_name or None}

    @field_validator("type", mode="before")
    @classmethod
    def _normalize_type(cls, type_name: object) -> object:
        return type_name.upper() if isinstance(type_name, str) else type_name


# Prefect checks a deployment's parameters against the JSON schema, so that must allow text too.
_AllowText = BeforeValidator(
    lambda raw_value: raw_value, json_schema_input_type=ColumnOverride | str
)


class ReportSettings(ReadSettings):
    """Settings that convert a report's text to typed columns."""

    columns: dict[str, Annotated[ColumnOverride, _AllowText]] = Field(
        {}, description="For a header or a column's default name, another NAME, TYPE or NAME:TYPE."
    )
    transform: str | None = Field(
        None,
        pattern=r"^[\w.]+:[\w.]+$",
        description="module:function that takes a batch as a DataFrame and returns it with "
        "columns added or changed.",
    )

    @field_validator("transform", mode="before")
    @classmethod
    def _convert_to_import_path(cls, hook: object) -> object:
        """Replace a callable with its `module:function` import path."""
        if not callable(hook):
            return hook
        name = getattr(hook, "__qualname__", "<")
        if "<" in name:
            raise ValueError("must be a function at the top level of a module")
        return f"{hook.__module__}:{name}"


ROW_SETTINGS: Final = frozenset({*ReportSettings.model_fields, "source_from"} - {"max_unpacked_gb"})
"""The settings that determine which values a file's rows get. The ledger stores them."""


class _IngestSettings(BaseModel):
    source: Url | None = Field(
        None,
        description=(
            "A file, a directory or a glob pattern: a path, or an ftp://, ftps://, sftp://, gs:// "
            "or s3:// URL."
        ),
    )
    table: Table = Field(description="DATASET.TABLE. It is created if it is missing.")
    on_overlap: Literal["hold", "replace", "append", "fill"] = Field(
        "hold",
        description="For a delivery that covers periods already loaded: `hold` it and fail, "
        "`replace` those periods, `append` it beside them, or `fill` in only its other periods.",
    )
    max_shrink: float = Field(
        0.5,
        ge=0,
        le=1,
        description="With `replace`: hold a delivery that would remove more than this fraction "
        "of a loaded period's rows.",
    )
    replace_foreign_rows: bool = Field(
        False, description="Let `replace` also delete rows that Standpipe did not load."
    )
    source_from: str | None = Field(
        None,
        description="What names a delivery's source, such as its report suite: `folder`, a "
        "regular expression whose first group finds it in the file's name, or `single` if all "
        "files are one source whatever their paths.",
    )
    known_sources_only: bool = Field(
        False, description="Refuse a file whose source the table has not had before."
    )
    max_rejected: int = Field(
        0, ge=0, description="How many bad rows a delivery may hold. They go to a rejects file."
    )
    settle_seconds: float = Field(
        10,
        ge=0,
        description=(
            "How long a new file's size must stay unchanged before it is loaded, if it is on a "
            "server or its writer cannot be detected."
        ),
    )
    expect_every: Duration | None = Field(
        None, description="Fail if a source has sent nothing new for this long, such as 8d."
    )
    retired: list[str] = Field([], description="Sources from which nothing more is expected.")
    retry: bool = Field(False, description="Retry files that have failed permanently.")
    reload: bool = Field(False, description="Load archived deliveries again, not new ones.")
    since: date | None = Field(None, description="With `reload`: the first day to load again.")
    until: date | None = Field(None, description="With `reload`: the last day to load again.")
    server_block: ServerBlock = None


class IngestSpec(Spec, RetentionSettings, ReportSettings, _IngestSettings):
    """Load Adobe Analytics Data Warehouse deliveries into a table."""

    @field_validator("source_from")
    @classmethod
    def _validate_source_from(cls, rule: str | None) -> str | None:
        try:
            if rule is None or rule in {"folder", "single"} or re.compile(rule).groups:
                return rule
        except re.error as error:
            raise ValueError(f"is not a regular expression: {error}") from None
        raise ValueError(
            "must be `folder`, `single`, or a regular expression with a group, like ^(.+?)_"
        )

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        if not self.source and not self.reload:
            raise ValueError("`source` is required, unless `reload` is set")
        if (self.since or self.until) and not self.reload:
            raise ValueError("`since` and `until` require `reload`")
        if self.since and self.until and self.since > self.until:
            raise ValueError("`since` is after `until`")
        return self

    @property
    @override
    def title(self) -> str:
        return f"{'Reload' if self.reload else 'Load'} {self.table}"

    @property
    def table_name(self) -> TableName:
        """`table`, parsed into its dataset and name."""
        return TableName.parse(self.table)

    def find_source(self, url: str) -> str | None:
        """Return the source that a file belongs to, or None if `source_from` finds none."""
        *_, directory, name = url.split("/")
        if self.source_from is None or self.source_from == "single":
            return DEFAULT_SOURCE
        if self.source_from == "folder":
            return directory
        match = re.search(self.source_from, name)
        return (match and match[1]) or None

    def dump_row_settings(self) -> dict[str, Any]:
        """Return the stored form of `ROW_SETTINGS`: JSON values by name, without defaults."""
        return self.model_dump(mode="json", include=set(ROW_SETTINGS), exclude_defaults=True)

    def with_row_settings(self, settings: dict[str, Any]) -> Self:
        """Return a copy whose `ROW_SETTINGS` are `settings`, as `dump_row_settings` gives them."""
        other_settings = self.model_dump(exclude=set(ROW_SETTINGS), exclude_unset=True)
        spec = self.model_validate(
            other_settings | {name: settings[name] for name in settings.keys() - {"date_format"}}
        )
        # An earlier version may have stored a `date_format` that validation now rejects.
        stored_format = settings.get("date_format")
        return spec.model_copy(update={"date_format": stored_format}) if stored_format else spec

    def inherit_row_settings(self, settings: dict[str, Any]) -> Self:
        """Return a copy that takes from `settings` the `ROW_SETTINGS` that it does not set.

        A `transform` that masks a column thus applies whether it is stored in `settings` or set in
        this spec.
        """
        explicit_names = ROW_SETTINGS & self.model_fields_set
        inherited = {name: value for name, value in settings.items() if name not in explicit_names}
        return self.with_row_settings(inherited | self.dump_row_settings())

    def get_fingerprint(self) -> str:
        """Return a hash of each setting that could make a failed file load."""
        settings = [self.dump_row_settings(), self.max_rejected, self.max_unpacked_bytes]
        return compute_fingerprint(json.dumps(settings, sort_keys=True))


class PreviewSpec(ReportSettings):
    """Settings of `standpipe preview`."""

    source: Url = Field(description="The file: a path or a URL.")
