"""The interface that an export requires of a warehouse: list partitions and extract them."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from typing import Literal

from standpipe.storage.base import File, Location
from standpipe.warehouse.schema import Schema
from standpipe.warehouse.table_name import TableName

ExtractFormat = Literal["avro", "parquet"]


@dataclass(frozen=True)
class SourcePartition:
    """The unit of an export: a table, a shard, a partition, or a view's or query's result."""

    schema: Schema
    size_bytes: int
    """Its logical size, or the bytes that its query scans."""
    table: TableName | None = None
    query: str | None = None
    """The query that selects its rows. None if it is an entire stored table."""
    name: str | None = None
    """The name of the shard or partition. None for an entire table, a view or a query."""
    days: tuple[date, date] | None = None
    """The first and last day of a shard or a time partition."""
    row_count: int | None = None
    source_version: str | None = None
    """Changes whenever the rows change. None if the warehouse cannot guarantee that."""


@dataclass(frozen=True)
class ExtractResult:
    """The files that one partition was extracted to."""

    files: list[File]
    row_count: int
    """The number of rows in `files`, according to the warehouse."""
    source_version: str | None
    """The partition's source version, if the files are known to hold that version."""


class Extractor(ABC):
    """Describes a warehouse's data as partitions, and writes them to files."""

    @abstractmethod
    def list_partitions(self, table: TableName) -> list[SourcePartition] | None:
        """Return the partitions of `table`, one if it has none, or None if it is missing."""

    @abstractmethod
    def list_shards(
        self, prefix: TableName, is_selected: Callable[[date], bool]
    ) -> list[SourcePartition] | None:
        """Return the tables named PREFIXyyyymmdd whose day satisfies `is_selected`.

        Return None if no table has such a name, regardless of `is_selected`.
        """

    @abstractmethod
    def describe_query(self, statement: str) -> SourcePartition:
        """Describe the result of the SELECT `statement` as one partition."""

    @abstractmethod
    def extract(
        self,
        partition: SourcePartition,
        file_format: ExtractFormat,
        text_columns: list[str],
        output_directory: Location,
    ) -> ExtractResult:
        """Write `partition` with Snappy compression into the empty `output_directory`.

        The columns named in `text_columns` are cast to text.
        """


def parse_shard_days(names: Iterable[str], prefix: str) -> dict[str, date]:
    """Return the day of each table in `names` that is named PREFIXyyyymmdd.

    `events_intraday_20260101` is not a shard of `events_`, because its rows would count twice.
    """
    days_by_name = {}
    for name in names:
        if re.fullmatch(rf"{re.escape(prefix)}\d{{8}}", name):
            with suppress(ValueError):
                days_by_name[name] = date.fromisoformat(name[-8:])
    return days_by_name
