"""Makes verified files visible to queries, and deletes replaced files after a grace period."""

import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime, timedelta
from itertools import count

from standpipe.errors import ConfigError, StandpipeError
from standpipe.export import query_ids, schema_evolution
from standpipe.export.hive.catalog import (
    QUERY_SOURCE,
    ExportCatalog,
    ExportedTable,
    FileSet,
    Publication,
)
from standpipe.export.spec import ExportSpec
from standpipe.export.transfers import CopiedPartition
from standpipe.state.leases import Lease
from standpipe.storage.base import Location
from standpipe.warehouse.extractor import SourcePartition
from standpipe.warehouse.schema import Schema
from standpipe.warehouse.table_name import TableName


class ExportPublisher:
    """Compares the source's partitions with the catalog, and updates the catalog."""

    def __init__(
        self,
        spec: ExportSpec,
        catalog: ExportCatalog,
        root: Location,
        lease: Lease,
        acquire_catalog_lease: Callable[[], AbstractContextManager[Lease]],
        warehouse_name: str,
        journaled_query_id: str | None = None,
    ) -> None:
        """Runs that each export one month serialise catalog access with `acquire_catalog_lease`.

        `journaled_query_id` identifies the exported query where a record of format 1 does not.
        """
        self._acquire_catalog_lease = acquire_catalog_lease
        self._spec, self._catalog, self._root, self._lease = spec, catalog, root, lease
        self._source = spec.table or QUERY_SOURCE
        self._query_id = query_ids.compute_query_id(spec.query) if spec.query else None
        self._journaled_query_id = journaled_query_id
        is_local_table = spec.table and not TableName.parse(spec.table.removesuffix("*")).project
        self._warehouse = warehouse_name if is_local_table else None
        self._is_unchanged = False
        self._publish_lock = threading.Lock()
        self._columns: Schema = ()

    def get_publication(self, partition_name: str | None) -> Publication | None:
        """Return the publication of a partition, or of an unpartitioned table for None."""
        if partition_name is None:
            return self._catalog.table.publication if self._catalog.table else None
        return self._catalog.partitions.get(partition_name)

    def select_outdated(self, partitions: list[SourcePartition]) -> list[SourcePartition]:
        """Return the partitions that changed, or whose files are missing or differ in size."""
        sizes = {
            file.location.relative_to(self._root): file.size
            for file in (self._root / "data").list_files()
        }

        def is_intact(publication: Publication) -> bool:
            paths = publication.files.get_paths(self._spec.format)
            is_complete = all(path in sizes for path in paths)
            return is_complete and sum(sizes[path] for path in paths) == publication.bytes

        def is_current(partition: SourcePartition) -> bool:
            publication = self.get_publication(partition.name)
            if not (
                publication
                and publication.source_version
                and publication.source_version == partition.source_version
            ):
                return False
            # A column that was added since the export is null in this partition anyway.
            names = [column.name for column in partition.schema[: len(publication.source_names)]]
            return names == publication.source_names and is_intact(publication)

        return [partition for partition in partitions if not is_current(partition)]

    def get_tracked_directories(self) -> set[str]:
        """Return all directories that the catalog refers to: live, superseded and pruned."""
        file_sets = [
            file_set
            for publication in self._catalog.get_publications().values()
            for file_set in (publication.files, *publication.superseded)
        ]
        pruned = self._catalog.table.pruned if self._catalog.table else []
        return {file_set.directory for file_set in (*file_sets, *pruned)}

    def validate_partitions(self, partitions: list[SourcePartition]) -> None:
        """Raise an error, before any data is transferred, if `partitions` cannot be published."""
        table, file_format = self._catalog.table, self._spec.format
        expected = (self._source, str(self._root), file_format)
        if table and expected != (table.source, table.to, table.file_format):
            raise ConfigError(
                f"{self._spec.glue or self._root} holds {table.source} as {table.file_format} at "
                f"{table.to}. Keep those settings, or use a separate destination."
            )
        if table and table.warehouse not in {None, self._warehouse}:
            raise ConfigError(
                f"{self._spec.glue or self._root} holds {table.source} of the warehouse "
                f"{table.warehouse}, not of {self._warehouse}. Keep that `warehouse`, or use a "
                "separate destination."
            )
        self._is_unchanged = not partitions
        if table and self._query_id:
            self._check_query(table)
        self._columns = table.source_columns if table and table.partition_key else ()
        for partition in partitions:
            origin = partition.name or self._source
            schema_evolution.get_text_columns(partition.schema, file_format)
            if table and bool(table.partition_key) != bool(partition.name):
                raise StandpipeError(
                    f"{self._source} has gained or lost its partitions since it was first "
                    "exported. Export it to a new destination."
                )
            self._columns = schema_evolution.merge_schemas(
                self._columns, schema_evolution.strip_descriptions(partition.schema), origin
            )
        if table and table.partition_key in {column.name.lower() for column in self._columns}:
            raise StandpipeError(
                f"The new column {table.partition_key} has the name of the partition key. Export "
                "to a new destination, where the partition key gets a different name."
            )

    def publish_partition(self, partition: SourcePartition, copied: CopiedPartition) -> None:
        """Point the catalog at the files in `copied`, and mark the previous ones as superseded."""
        partition_name, publication, schema = partition.name, copied.publication, copied.schema
        with self._publish_lock, self._lock_catalog(partition):
            self._lease.check()
            if previous := self.get_publication(partition_name):
                publication.superseded = [*previous.superseded, _mark_superseded(previous.files)]
                publication.is_first = False
            table = self._catalog.table or self._create_table_record(
                copied.avro_name, bool(partition_name)
            )
            if partition_name is None:
                table = table.with_origin(self._query_id, self._warehouse)
                return self._catalog.put_table(
                    table.copy_with(columns=schema, publication=publication)
                )
            # Widen the table first. Partitions that lack its last fields stay readable.
            source_schema = schema_evolution.strip_descriptions(partition.schema)
            widened_table = table.with_origin(None, self._warehouse).copy_with(
                columns=schema_evolution.merge_schemas(table.columns, schema, partition_name),
                source_columns=schema_evolution.merge_schemas(
                    table.source_columns, source_schema, partition_name
                ),
            )
            if widened_table != table:
                self._catalog.put_table(widened_table)
            return self._catalog.put_partitions({partition_name: publication})

    def prune_partitions(self, names: Collection[str]) -> None:
        """Remove the partitions `names` from the catalog.

        Their files are first listed in the table's record, so that no crash can orphan them.
        """
        table, partitions = self._catalog.table, self._catalog.partitions
        if not (table and names):
            return
        self._lease.check()
        file_sets = [_mark_superseded(partitions[name].files) for name in names]
        file_sets += [file_set for name in names for file_set in partitions[name].superseded]
        self._catalog.put_table(table.copy_with(pruned=[*table.pruned, *file_sets]))
        self._catalog.drop_partitions(names)

    def clean_up(self) -> int:
        """Repair the catalog, delete files whose grace period has passed, and return their count.

        The repair rewrites the catalog entries that differ from their records.
        """
        if not (table := self._catalog.table):
            return 0
        self._lease.check()
        if self._is_unchanged:  # the files hold this query's rows, although it published none
            table = table.with_origin(self._query_id, self._warehouse)
        # A user may have pointed the catalog back at files that are about to be deleted.
        self._write_catalog(
            table, {name: self.get_publication(name) for name in self._catalog.outdated_partitions}
        )
        cutoff = datetime.now(UTC) - timedelta(hours=self._spec.grace_hours)
        publications = self._catalog.get_publications()

        def select_unexpired(file_sets: list[FileSet]) -> list[FileSet]:
            return [
                file_set
                for file_set in file_sets
                if file_set.superseded_at and file_set.superseded_at > cutoff
            ]

        # An interrupted prune has listed files that are still live.
        live_directories = {publication.files.directory for publication in publications.values()}
        pruned = [
            file_set for file_set in table.pruned if file_set.directory not in live_directories
        ]
        retired_files = [
            *pruned,
            *(
                file_set
                for publication in publications.values()
                for file_set in publication.superseded
            ),
        ]
        expired_files = [file_set for file_set in retired_files if not select_unexpired([file_set])]
        paths = {
            name for file_set in expired_files for name in file_set.get_paths(table.file_format)
        }
        self._root.writable_storage.delete_files((self._root / name).key for name in paths)

        changed_publications = {
            name: publication.copy_with(superseded=select_unexpired(publication.superseded))
            for name, publication in publications.items()
            if select_unexpired(publication.superseded) != publication.superseded
        }
        self._write_catalog(table.copy_with(pruned=select_unexpired(pruned)), changed_publications)
        return len(paths)

    def _check_query(self, table: ExportedTable) -> None:
        exported_id = table.query_id or self._journaled_query_id
        # Without an id, equal rows are the only evidence that it is the same query.
        if exported_id or not self._is_unchanged:
            destination = self._spec.glue or self._root
            exported_id = exported_id or query_ids.UNKNOWN_QUERY_ID
            query_ids.require_same_query(self._spec, exported_id, destination)

    @contextmanager
    def _lock_catalog(self, partition: SourcePartition) -> Iterator[None]:
        """In a run for one month, hold the catalog lease, then reload and revalidate."""
        if not self._spec.month:
            yield
            return
        with self._acquire_catalog_lease() as lease:
            self._catalog.refresh()
            self.validate_partitions([partition])
            lease.check()
            yield

    def _write_catalog(
        self, table: ExportedTable, changed_publications: Mapping[str | None, Publication | None]
    ) -> None:
        if None in changed_publications or table != self._catalog.table:
            self._catalog.put_table(
                table.copy_with(publication=changed_publications.get(None, table.publication))
            )
        if partitions := {
            name: publication
            for name, publication in changed_publications.items()
            if name and publication
        }:
            self._catalog.put_partitions(partitions)

    def _create_table_record(self, avro_name: str, is_partitioned: bool) -> ExportedTable:
        # A key with the name of a column, such as GA's `date`, makes the table unreadable.
        column_names = {column.name.lower() for column in self._columns}
        candidate_keys = ("partition_" * prefix_count + "dt" for prefix_count in count())
        return ExportedTable(
            source=self._source,
            to=str(self._root),
            file_format=self._spec.format,
            partition_key=next(key for key in candidate_keys if key not in column_names)
            if is_partitioned
            else None,
            columns=(),
            source_columns=(),
            avro_name=avro_name,
        )


def _mark_superseded(files: FileSet) -> FileSet:
    return files.model_copy(update={"superseded_at": datetime.now(UTC)})
