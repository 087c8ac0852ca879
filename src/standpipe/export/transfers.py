"""Transfers a partition from the warehouse, through staging, to a new destination directory."""

import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime

from pydantic import Field

from standpipe.errors import StandpipeError
from standpipe.export import schema_evolution
from standpipe.export.file_inspection import AvroInspector, ParquetInspector
from standpipe.export.hive.catalog import FileSet, Publication
from standpipe.runtime import progress
from standpipe.state.file_names import select_state_files
from standpipe.state.records import Record
from standpipe.storage.base import File, Location, MultipartStorage
from standpipe.storage.multipart_copy import CopyJob, MultipartCopier
from standpipe.warehouse.avro.schema import ROOT_RECORD_NAME
from standpipe.warehouse.extractor import ExtractFormat, Extractor, SourcePartition
from standpipe.warehouse.schema import Schema


class ExtractCheckpoint(Record):
    """The record of an extract that is in staging, and may be partly copied."""

    extract: str = Field(alias="extract")
    partition: str | None = Field(alias="partition")
    source_version: str | None = Field(alias="stamp")
    rows: int = Field(alias="rows")
    files: FileSet = Field(alias="files")
    file_format: ExtractFormat = Field(alias="file_format")


@dataclass(frozen=True)
class CopiedPartition:
    """A partition whose files are copied and verified, but not yet published."""

    extract_name: str
    publication: Publication
    schema: Schema
    avro_name: str
    bytes_moved: int


@dataclass
class TransferManager:
    """Extracts and copies partitions, and resumes the transfers of a killed run."""

    extractor: Extractor
    copier: MultipartCopier
    file_format: ExtractFormat
    root: Location
    staging: Location
    checkpoints: Location
    _resumable: dict[str | None, ExtractCheckpoint] = field(default_factory=dict)

    def recover_checkpoints(
        self,
        outdated: list[SourcePartition],
        tracked_directories: set[str],
        selected_names: set[str | None] | None,
    ) -> None:
        """Keep a killed run's extracts that are still current, and delete the others.

        `selected_names` limits this to some partitions, while other runs process the rest.
        """
        source_versions = {
            partition.name: partition.source_version
            for partition in outdated
            if partition.source_version
        }
        for checkpoint in ExtractCheckpoint.load_all(self.checkpoints.list_files()):
            if selected_names is not None and checkpoint.partition not in selected_names:
                continue
            assert isinstance(self.root.storage, MultipartStorage)
            self.root.storage.abort_uploads((self.root / checkpoint.files.directory).key)
            if checkpoint.files.directory in tracked_directories:
                self.clean_up_extract(checkpoint.extract)
            elif (
                source_versions.get(checkpoint.partition, "") == checkpoint.source_version
                and checkpoint.file_format == self.file_format
                and len(self._list_staged_files(checkpoint)) == checkpoint.files.count
                and checkpoint.partition not in self._resumable
            ):
                self._resumable[checkpoint.partition] = checkpoint
            else:
                self._discard_extract(checkpoint)
        if selected_names is None:
            paths = (file.location.relative_to(self.staging) for file in self.staging.list_files())
            staged_names = {path.partition("/")[0] for path in paths if "/" in path}
            resumable_names = {checkpoint.extract for checkpoint in self._resumable.values()}
            for extract_name in staged_names - resumable_names:
                (self.staging / extract_name).delete_directory()

    def copy_partition(self, partition: SourcePartition) -> CopiedPartition:
        """Extract `partition` or resume its extract, copy the files, and verify the row count.

        Call `clean_up_extract` once the copy is published.
        """
        name = partition.name or "the table"
        if checkpoint := self._resumable.get(partition.name):
            files = self._list_staged_files(checkpoint)
            existing_sizes = {
                file.location.key: file.size
                for file in (self.root / checkpoint.files.directory).list_files()
            }
        else:
            with progress.track_step(f"Extracting {name}"):
                checkpoint, files = self._extract_partition(partition)
            existing_sizes = {}
        inspectors = [
            (AvroInspector if self.file_format == "avro" else ParquetInspector)(file)
            for file in files
        ]
        keys = [(self.root / name).key for name in checkpoint.files.get_paths(self.file_format)]
        # A file at the destination has passed its checksum. It is reread only for its row count.
        jobs = [
            CopyJob(
                inspector.file,
                None if existing_sizes.get(key) == inspector.file.size else key,
                inspector.feed,
            )
            for inspector, key in zip(inspectors, keys, strict=True)
        ]
        total_bytes = sum(file.size for file in files)
        with progress.track_step(
            f"Copying {name}",
            lambda: sum(inspector.bytes_read for inspector in inspectors),
            total_bytes,
            is_primary=True,
        ):
            self.copier.copy_files(jobs)
        if (row_count := sum(inspector.row_count for inspector in inspectors)) != checkpoint.rows:
            self._discard_extract(checkpoint)
            raise StandpipeError(
                f"The warehouse counts {checkpoint.rows:,} rows, but the files hold {row_count:,}. "
                "Nothing was published."
            )
        publication = Publication(
            files=checkpoint.files,
            rows=row_count,
            bytes=total_bytes,
            source_version=checkpoint.source_version,
            source_names=[column.name for column in partition.schema],
            days=partition.days,
            exported_at=datetime.now(UTC),
        )
        bytes_moved = sum(job.file.size for job in jobs if job.destination_key)
        # The files' schema takes precedence, if any of them has one.
        schema_inspector = next((inspector for inspector in inspectors if inspector.schema), None)
        file_schema = schema_evolution.to_file_schema(
            (schema_inspector and schema_inspector.schema) or partition.schema, self.file_format
        )
        schema = schema_evolution.copy_descriptions(file_schema, partition.schema)
        avro_name = schema_inspector.avro_name if schema_inspector else ROOT_RECORD_NAME
        return CopiedPartition(checkpoint.extract, publication, schema, avro_name, bytes_moved)

    def clean_up_extract(self, extract_name: str) -> None:
        """Delete the staged files and the checkpoint of an extract."""
        (self.staging / extract_name).delete_directory()
        (self.checkpoints / f"{extract_name}.json").delete()

    def _list_staged_files(self, checkpoint: ExtractCheckpoint) -> list[File]:
        files = (self.staging / checkpoint.extract).list_files()
        return select_state_files(files, f".{checkpoint.file_format}")

    def _extract_partition(
        self, partition: SourcePartition
    ) -> tuple[ExtractCheckpoint, list[File]]:
        name = f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{uuid.uuid4().hex[:12]}"
        text_columns = schema_evolution.get_text_columns(partition.schema, self.file_format)
        extract = self.extractor.extract(
            partition, self.file_format, text_columns, self.staging / name
        )
        # No `dt=` in the path: MSCK REPAIR would make one partition of a day's old and new files.
        directory = "/".join(filter(None, ["data", partition.name, name]))
        checkpoint = ExtractCheckpoint(
            extract=name,
            partition=partition.name,
            source_version=extract.source_version,
            rows=extract.row_count,
            files=FileSet(directory=directory, count=len(extract.files)),
            file_format=self.file_format,
        )
        checkpoint.save(self.checkpoints / f"{name}.json")
        return checkpoint, extract.files

    def _discard_extract(self, checkpoint: ExtractCheckpoint) -> None:
        """Delete an unpublished extract from both the destination and staging."""
        names = checkpoint.files.get_paths(checkpoint.file_format)
        self.root.writable_storage.delete_files((self.root / name).key for name in names)
        self.clean_up_extract(checkpoint.extract)
