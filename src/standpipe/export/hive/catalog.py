"""The single record of what is exported: Glue parameters, or else a manifest beside the files."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from datetime import date, datetime
from typing import ClassVar, Final, Self, override

from pydantic import Field

from standpipe.state.records import Record, StoredModel
from standpipe.storage.base import Location
from standpipe.warehouse.extractor import ExtractFormat
from standpipe.warehouse.schema import Schema

QUERY_SOURCE: Final = "a query"
"""The stored `source` of a query's export."""


class FileSet(StoredModel):
    """The files of one extract. Their names derive from `count`, so no other file is touched."""

    directory: str = Field(alias="folder")
    """The directory, relative to the export's root."""
    count: int = Field(alias="count")
    superseded_at: datetime | None = Field(default=None, alias="superseded_at")

    def get_paths(self, file_format: ExtractFormat) -> list[str]:
        """Return the files' paths, relative to the export's root."""
        return [f"{self.directory}/part-{index:05}.{file_format}" for index in range(self.count)]


class Publication(Record):
    """The currently visible export of a partition, or of an unpartitioned table."""

    files: FileSet = Field(alias="files")
    rows: int = Field(alias="rows")
    bytes: int = Field(alias="bytes")
    source_version: str | None = Field(alias="stamp")
    """If None, the next run exports the partition again."""
    source_names: list[str] = Field(alias="source_names")
    """The source's column names. Renaming a column changes no partition's source version."""
    is_first: bool = Field(default=True, alias="is_first")
    """False once it has been replaced, so that the DDL sets its location anew."""
    days: tuple[date, date] | None = Field(default=None, alias="days")
    exported_at: datetime = Field(alias="exported_at")
    superseded: list[FileSet] = Field(default=[], alias="superseded")


class ExportedTable(Record):
    """The table-level record of an export."""

    latest_format: ClassVar[int] = 2

    source: str = Field(alias="source")
    to: str = Field(alias="to")
    file_format: ExtractFormat = Field(alias="file_format")
    partition_key: str | None = Field(alias="partition_key")
    columns: Schema = Field(alias="columns")
    """The schema of the exported files."""
    source_columns: Schema = Field(alias="source_columns")
    """The schema in the warehouse, so that a conflict is detected before any extract."""
    avro_name: str = Field(alias="avro_name")
    publication: Publication | None = Field(default=None, alias="whole")
    """Set if there are no partitions."""
    pruned: list[FileSet] = Field(default=[], alias="pruned")
    query_id: str | None = Field(default=None, alias="query_id")
    """Since format 2: the query whose rows `publication` holds."""
    warehouse: str | None = Field(default=None, alias="warehouse")
    """Since format 2: the project or DuckDB file of a table whose name has no project."""

    def with_origin(self, query_id: str | None, warehouse: str | None) -> Self:
        """Return the record in format 2 with these values, or unchanged if neither is set."""
        if not (query_id or warehouse):
            return self
        return self.copy_with(format=2, query_id=query_id, warehouse=warehouse)


class ExportCatalog(ABC):
    """The store of an export's records. Each write is one call, which is atomic for queries."""

    table: ExportedTable | None
    partitions: dict[str, Publication]
    outdated_partitions: set[str | None]
    """Partitions whose columns or location differ from their record. None is the table itself."""
    foreign_partitions: set[str]
    """Partitions that Standpipe did not add."""

    def get_publications(self) -> dict[str | None, Publication]:
        """Return the publications by partition name. None is the key of an unpartitioned table."""
        publication = self.table and self.table.publication
        return {None: publication} if publication else dict(self.partitions.items())

    @abstractmethod
    def refresh(self) -> None:
        """Reload what a run for other partitions may have changed, and a write would overwrite."""

    @abstractmethod
    def put_table(self, table: ExportedTable) -> None:
        """Create or replace the table-level record."""

    @abstractmethod
    def put_partitions(self, partitions: Mapping[str, Publication]) -> None:
        """Create or replace the publications of `partitions`."""

    @abstractmethod
    def drop_partitions(self, names: Collection[str]) -> None:
        """Remove the partitions `names`, without deleting their files."""


class _ExportManifest(Record):
    """The content of a manifest file. It has the format version of its `table`."""

    latest_format: ClassVar[int] = ExportedTable.latest_format

    table: ExportedTable | None = Field(default=None, alias="table")
    partitions: dict[str, Publication] = Field(default={}, alias="partitions")


class ManifestCatalog(ExportCatalog):
    """A catalog that stores all its records in one JSON file."""

    def __init__(self, location: Location) -> None:
        self._location = location
        self.outdated_partitions, self.foreign_partitions = set(), set()
        self.refresh()

    @override
    def refresh(self) -> None:
        manifest = _ExportManifest.find(self._location) or _ExportManifest()
        self.table, self.partitions = manifest.table, manifest.partitions

    @override
    def put_table(self, table: ExportedTable) -> None:
        self._write_manifest(table, self.partitions)

    @override
    def put_partitions(self, partitions: Mapping[str, Publication]) -> None:
        self._write_manifest(self.table, {**self.partitions, **partitions})

    @override
    def drop_partitions(self, names: Collection[str]) -> None:
        self._write_manifest(
            self.table,
            {
                name: publication
                for name, publication in self.partitions.items()
                if name not in names
            },
        )

    def _write_manifest(
        self, table: ExportedTable | None, partitions: dict[str, Publication]
    ) -> None:
        record_format = table.format if table else 1
        _ExportManifest(format=record_format, table=table, partitions=partitions).save(
            self._location
        )
        self.table, self.partitions = table, partitions
