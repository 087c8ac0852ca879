"""Parquet files in the state store, each marked with the version of its format."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from standpipe.fanout.rows.memory import hold_processing_lock
from standpipe.runtime.downloads import ensure_local_file
from standpipe.state.records import DamagedRecordError, require_supported_format
from standpipe.storage.base import File, Location
from standpipe.storage.local import LocalStorage, create_temporary_directory

_FORMAT_VERSION, _FORMAT_KEY = 1, b"standpipe_format"
_BATCH_ROWS = 1 << 14


class StoredRows:
    """One version of a Parquet state file, which stays readable after the store replaces it."""

    def __init__(self, file: File) -> None:
        self._location = file.location
        with create_temporary_directory() as directory, self._translate_errors():
            path = ensure_local_file(file, directory)
            self._file = pq.ParquetFile(path, pre_buffer=False, page_checksum_verification=True)
            self.metadata: dict[bytes, bytes] = self._file.schema_arrow.metadata or {}
            format_version = int(self.metadata[_FORMAT_KEY])
        require_supported_format(format_version, _FORMAT_VERSION, file.location)
        self.row_count: int = self._file.metadata.num_rows
        self.column_names: list[str] = self._file.schema_arrow.names

    def read_batches(self) -> Iterator[list[pa.Array]]:
        """Yield the rows in batches, each as a list of columns."""
        with self._translate_errors():
            for batch in self._file.iter_batches(_BATCH_ROWS, use_threads=False):
                yield batch.columns

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Raise `DamagedRecordError` in place of the errors that a corrupt file causes."""
        try:
            yield
        except (pa.ArrowInvalid, OSError, KeyError) as error:
            if getattr(error, "errno", None):  # an I/O error does not mean that the file is damaged
                raise
            raise DamagedRecordError(
                f"{self._location} is damaged, or not Standpipe's. Restore or remove it."
            ) from error


def write_rows(
    location: Location,
    columns: dict[str, pa.DataType],
    batches: Iterable[list[pa.Array]],
    metadata: dict[bytes, str] | None = None,
) -> None:
    """Write `batches` to `location` as Parquet, with the format version and `metadata`."""
    schema = pa.schema(columns, {_FORMAT_KEY: str(_FORMAT_VERSION), **(metadata or {})})
    options = {"use_dictionary": False, "write_statistics": False, "write_page_checksum": True}
    with create_temporary_directory() as directory:
        path = directory / "rows.parquet"
        with hold_processing_lock(), pq.ParquetWriter(path, schema, **options) as writer:
            for arrays in batches:
                if len(arrays[0]):
                    writer.write_batch(pa.record_batch(arrays, schema))
        location.upload_file(path)


def write_temporary_rows(
    columns: dict[str, pa.DataType], batches: Iterable[list[pa.Array]]
) -> StoredRows:
    """Write `batches` to a temporary file that is readable for as long as the result exists."""
    with create_temporary_directory() as directory:
        write_rows(
            location := Location(LocalStorage(), str(directory / "rows.parquet")), columns, batches
        )
        file = location.stat()
        assert file
        return StoredRows(file)
