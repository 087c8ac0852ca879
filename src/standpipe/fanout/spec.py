"""The settings of a fan-out."""

import re
from datetime import date
from typing import Literal, Self, override

from pydantic import BaseModel, Field, field_validator, model_validator

from standpipe.errors import ConfigError
from standpipe.runtime.durations import Duration
from standpipe.runtime.spec import ServerBlock, Spec, Table, Url
from standpipe.state.retention import RetentionSettings
from standpipe.tabular.settings import ReadSettings

UNIT_NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_. -]{0,99}"
_TARGET_PATTERN = re.compile(r"[A-Za-z0-9_. *?-]{1,100}/(?!\.+$)[^\x00-\x1f]{1,200}")


class SendSettings(ReadSettings):
    """How a source's columns become fields. An inbox folder's `_settings.json` holds the same."""

    rename: dict[str, str] = Field(
        {}, description="Maps a column name to a field name, where they differ."
    )
    ignore_columns: list[str] = Field([], description="Columns that are not sent.")
    empty: Literal["clear", "keep"] = Field(
        "clear", description="Whether an empty cell clears its field or leaves it as it is."
    )


class _FanoutSettings(BaseModel):
    source: Url | None = Field(
        None,
        description="A CSV, JSON, xlsx, Parquet or Avro file, compressed or not: a path or a URL.",
    )
    query: str | None = Field(None, description="A SELECT to send instead of a file.")
    table: Table | None = Field(None, description="A DATASET.TABLE to send instead of a file.")
    inbox: Url | None = Field(
        None, description="A directory or bucket whose file paths are UNIT/KEY/anything.csv."
    )
    only: str | None = Field(
        None, description="With `inbox`: the one UNIT or UNIT/KEY directory to process."
    )
    max_age: Duration = Field(
        "2d", description="With `inbox`: hold a file that has waited longer than this."
    )
    fresh: dict[Table, Duration] = Field(
        {},
        description="For each DATASET.TABLE, the maximum time since its last change, such as 24h.",
    )
    config: Url | None = Field(
        None, description="The directory or bucket with a UNIT.json of credentials for each unit."
    )
    to: list[str] = Field(
        [],
        description="Targets as UNIT/KEY, where KEY is a data extension's external key and UNIT "
        "may be a pattern such as *. With `inbox`, the patterns that paths must match.",
    )
    split_by: str | None = Field(None, description="The column that names each row's unit.")
    mode: Literal["upsert", "append", "mirror", "overwrite"] = Field(
        "upsert",
        description="`append` is for data extensions with no primary key. `mirror` also sets "
        "`member_field` to false for keys that left the source. `overwrite` replaces all rows.",
    )
    member_field: str | None = Field(
        None, description="With `mirror`: the field that is true while a key is in the source."
    )
    max_shrink: float = Field(
        0.5,
        ge=0,
        le=1,
        description="The largest share of an audience that a mirror or an overwrite may remove.",
    )
    allow_empty: bool = Field(
        False, description="Let a mirror or an overwrite of an empty source remove all members."
    )
    changes_only: bool = Field(
        False,
        description="Send only rows that changed since Marketing Cloud confirmed them. Edits made "
        "inside Marketing Cloud go unseen until the next full send.",
    )
    full: bool = Field(False, description="With `changes_only`: send every row this time.")
    full_every: float = Field(
        7, gt=0, description="With `changes_only`: the days after which every row is sent again."
    )
    route: Literal["auto", "async", "import", "sync"] = Field(
        "auto",
        description="`async` is the queued API, `import` a file in the unit's File Location, and "
        "`sync` the API that answers at once, for a few rows.",
    )
    import_above_rows: int = Field(
        500_000,
        ge=0,
        description="Above this many rows to send, `auto` imports if the unit has a File Location.",
    )
    create: bool = Field(False, description="Create a missing data extension, with text fields.")
    primary_key: list[str] = Field([], description="With `create`: the key's columns.")
    folder_id: int | None = Field(
        None, description="With `create`: the folder's id, if not the Data Extensions root."
    )
    max_rejected: int = Field(
        0,
        ge=0,
        description="How many rejected rows a target may have. More fail a flow, or stop an "
        "overwrite.",
    )
    afresh: bool = Field(
        False, description="Send all rows, whatever an earlier run has sent or appended."
    )
    append_date: date | None = Field(
        None,
        description="With `mode` append: the day that the rows are for. Equal rows for another "
        "day are appended again. For a query or a table, a flow sets it to its run date.",
    )
    outbox: Url | None = Field(
        None, description="Where rejects and receipts go, if not to rejects/ in the state store."
    )
    batch_bytes: int = Field(5_000_000, ge=100, description="The largest request, in bytes.")
    batch_rows: int = Field(32_000, ge=1, le=32_000, description="The most rows in a request.")
    uploads: int = Field(
        4, ge=1, le=16, description="How many requests are sent to one data extension at once."
    )
    wait_minutes: float = Field(60, gt=0, description="How long a request may stay in the queue.")
    max_bytes_billed: int = Field(10**11, gt=0, description="The most that a query may scan.")
    unit_blocks: dict[str, str] = Field(
        {}, description="A Marketing Cloud Unit Block for each unit's name, beside `config`."
    )
    server_block: ServerBlock = None


class FanoutSpec(Spec, RetentionSettings, SendSettings, _FanoutSettings):
    """Send a file or a query to data extensions, and account for every row."""

    @property
    @override
    def title(self) -> str:
        """The run's title, which names its source and first target."""
        if self.inbox:
            return f"Send {self.only or 'all'} from the inbox"
        suffix = f" and {len(self.to) - 1} more" if len(self.to) > 1 else ""
        return f"Send {self.source_name or 'a query'} to {self.to[0]}{suffix}"

    @property
    def source_name(self) -> str | None:
        """The file name of `source`, or else `table`. None for a query or an inbox."""
        return self.source.rpartition("/")[2] if self.source else self.table

    @property
    def target_patterns(self) -> list[str]:
        """The UNIT/KEY patterns that a target must match. An empty `to` allows all targets."""
        return self.to or ["*/*"]

    @property
    @override
    def uses_warehouse(self) -> bool:
        """Whether the source is a query or a table."""
        return bool(self.query or self.table)

    @property
    def is_idempotent(self) -> bool:
        """Whether a row that is sent twice is still stored once."""
        return self.mode != "append"

    def require_explicit_mode(self) -> None:
        """Raise `ConfigError` if the source is a query or a table and `mode` is not set.

        Scheduled runs call this, because nobody would notice that the default, upsert, keeps
        customers who opted out.
        """
        if self.uses_warehouse and "mode" not in self.model_fields_set:
            raise ConfigError(
                "A scheduled query must state its `mode`, because the default keeps customers who "
                "have left the source. Set it to mirror or overwrite to take them out of the "
                "audience, or to upsert or append to keep them."
            )

    @field_validator("to")
    @classmethod
    def _validate_targets(cls, targets: list[str]) -> list[str]:
        if not all(map(_TARGET_PATTERN.fullmatch, targets)):
            raise ValueError("must be UNIT/KEY, such as brand-a/Audience or '*/Audience'")
        return targets

    @field_validator("unit_blocks")
    @classmethod
    def _validate_unit_names(cls, blocks: dict[str, str]) -> dict[str, str]:
        if not all(re.fullmatch(UNIT_NAME_PATTERN, name) for name in blocks):
            raise ValueError("a unit's name takes letters, digits, spaces, dots and dashes")
        return blocks

    @model_validator(mode="after")
    def _validate_setting_combinations(self) -> Self:
        if sum(map(bool, [self.source, self.query, self.table, self.inbox])) != 1:
            raise ValueError("give one of `source`, `query`, `table` and `inbox`")
        if not (self.to or self.inbox):
            raise ValueError("`to` must name at least one UNIT/KEY")
        if not self.inbox and any("*" in target.partition("/")[2] for target in self.to):
            raise ValueError("in `to`, only the unit may be a pattern")
        if self.inbox and (self.split_by or self.afresh):
            raise ValueError("`split_by` and `afresh` do not go with `inbox`")
        if self.only and not self.inbox:
            raise ValueError("`only` goes with `inbox`")
        if self.fresh and not self.uses_warehouse:
            raise ValueError("`fresh` goes with `query` or `table`")
        if self.decimal_mark and self.uses_warehouse:
            raise ValueError("`decimal_mark` is for files")
        if self.create and self.mode in {"upsert", "mirror"} and not self.primary_key:
            raise ValueError("`create` needs `primary_key`, unless `mode` is append or overwrite")
        if (self.primary_key or self.folder_id) and not self.create:
            raise ValueError("`primary_key` and `folder_id` go with `create`")
        return self

    @model_validator(mode="after")
    def _validate_mode_settings(self) -> Self:
        if (self.mode == "mirror") != bool(self.member_field):
            raise ValueError("`mode` mirror and `member_field` go together")
        if self.changes_only and self.mode not in {"upsert", "mirror"}:
            raise ValueError("`changes_only` needs `mode` upsert or mirror")
        if self.append_date and self.mode != "append":
            raise ValueError("`append_date` goes with `mode` append")
        if self.mode == "append" and self.route not in {"auto", "async"}:
            raise ValueError("an append goes only by `route` async")
        if self.mode == "overwrite" and self.route not in {"auto", "import"}:
            raise ValueError("an overwrite goes only by `route` import")
        if self.empty == "keep" and (self.route == "import" or self.mode == "overwrite"):
            raise ValueError("an import cannot leave a field as it is, so `empty` cannot be keep")
        return self
