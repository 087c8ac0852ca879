"""The settings of an export."""

import re
from datetime import date
from typing import Annotated, Literal, Self, override

from pydantic import AfterValidator, BaseModel, Field, field_validator, model_validator

from standpipe.runtime.durations import Duration
from standpipe.runtime.spec import Spec, Url
from standpipe.warehouse.table_name import TableName

_CATALOG_NAME = r"[a-z_][a-z0-9_]{0,229}"


def _validate_table_or_shards(name: str) -> str:
    TableName.parse(name.removesuffix("*"))
    return name


TableOrShards = Annotated[str, AfterValidator(_validate_table_or_shards)]


def validate_destination(to: str) -> str:
    """Return `to`, or raise `ValueError` unless it is an S3 URL or a local directory."""
    if "://" in to and not to.startswith(("s3://", "file://")):
        raise ValueError("must be an s3:// URL or a directory")
    return to


class _ExportSettings(BaseModel):
    table: TableOrShards | None = Field(
        None, description="DATASET.TABLE, a view, or date shards such as DATASET.events_*."
    )
    query: str | None = Field(None, description="A SELECT to export instead of a table.")
    to: Url = Field(description="The s3:// prefix or the directory that holds this export.")
    format: Literal["avro", "parquet"] = Field("avro", description="The files' format.")
    glue: str | None = Field(
        None, description="DATABASE.TABLE in the Glue catalog. Both are created if missing."
    )
    since: date | None = Field(None, description="The first day to export.")
    until: date | None = Field(None, description="The last day to export.")
    month: str | None = Field(
        None,
        pattern=r"^\d{4}-(0[1-9]|1[0-2])$",
        description="YYYY-MM: export only the partitions that begin in it, in parallel with runs "
        "for other months. A run without it must follow, to write the DDL and the views.",
    )
    prune: bool = Field(False, description="Remove partitions that have left the source.")
    replace_query: str | None = Field(
        None,
        description="With `query`: the id of an earlier query whose export this one may replace. "
        "The run that refuses to replace it prints the id.",
    )
    expect_every: Duration | None = Field(
        None, description="Fail if the source has had nothing new for this long, such as 36h."
    )
    max_bytes: int = Field(
        10**12, gt=0, description="Stop before starting if more than this would move."
    )
    egress_price: float = Field(
        0.12, ge=0, description="Dollars for each gigabyte that leaves Google, for the estimate."
    )
    grace_hours: float = Field(
        24, ge=0, description="How long replaced files stay, for queries that still read them."
    )


class ExportSpec(Spec, _ExportSettings):
    """Sync a warehouse table to S3 or to a local directory, for Athena and Hive."""

    _validate_to = field_validator("to")(validate_destination)

    @field_validator("glue")
    @classmethod
    def _validate_glue(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(
            rf"{_CATALOG_NAME}\.{_CATALOG_NAME}", name.lower()
        ):
            raise ValueError("must be DATABASE.TABLE, in letters, digits and underscores")
        return name and name.lower()

    @model_validator(mode="after")
    def _validate_combinations(self) -> Self:
        if bool(self.table) == bool(self.query):
            raise ValueError("set either `table` or `query`")
        if self.replace_query and not self.query:
            raise ValueError("`replace_query` requires `query`")
        if self.glue and not self.to.startswith("s3://"):
            raise ValueError("`glue` needs an s3:// URL in `to`")
        if self.since and self.until and self.since > self.until:
            raise ValueError("`since` is after `until`")
        if self.month and self.prune:
            raise ValueError("`prune` cannot be combined with `month`")
        return self

    @property
    @override
    def title(self) -> str:
        return f"Export {self.table or 'a query'}" + (f" for {self.month}" if self.month else "")

    @property
    def source_name(self) -> str:
        """The source table's name, or `query`."""
        return self.table or "query"

    @property
    def catalog_name(self) -> tuple[str, str]:
        """The database and the table that analysts query."""
        fallback = "default." + self.to.rstrip("/").rpartition("/")[2].replace(".", "_")
        *_, database, table = (self.glue or self.table or fallback).lower().split(".")
        return database, re.sub(r"[^a-z0-9_]", "_", table.rstrip("_*")) or "export"

    @property
    def has_date_filter(self) -> bool:
        """Whether `since`, `until` or `month` is set."""
        return bool(self.since or self.until or self.month)

    def includes_days(self, days: tuple[date, date] | None) -> bool:
        """Return whether the date filter selects a partition with this first and last day.

        A partition without dates is selected only if there is no filter.
        """
        if days is None:
            return not self.has_date_filter
        if self.month and self.month != f"{days[0]:%Y-%m}":
            return False
        return (self.since or date.min) <= days[1] and days[0] <= (self.until or date.max)
