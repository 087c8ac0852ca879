"""Spools data to an anonymous temporary file, which not even a crash leaves behind."""

import os
import tempfile
import threading
import weakref
from collections.abc import Callable
from functools import cached_property
from typing import IO, NamedTuple

import pyarrow as pa


class ByteSpan(NamedTuple):
    """A byte range in a spool."""

    start: int
    size: int


class Spool:
    """Thread-safe, append-only storage on disk. The file is deleted on garbage collection."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.size = 0

    @cached_property
    def _file(self) -> IO[bytes]:
        """The file, opened lazily because many spools stay empty and descriptors are limited."""
        file = tempfile.TemporaryFile()  # noqa: SIM115 - closed by the finalizer
        # Close the raw file, because flushing the buffer would fail again on a full disk.
        weakref.finalize(self, file.raw.close)
        return file

    def add(self, data: bytes | memoryview) -> ByteSpan:
        """Append `data`, and return its byte range."""
        return self._append(lambda file: file.write(data))

    def read_bytes(self, span: ByteSpan) -> bytes:
        """Return the bytes in `span`."""
        return os.pread(self._file.fileno(), span.size, span.start)

    def add_table(self, table: pa.Table) -> ByteSpan:
        """Append `table` as an Arrow IPC stream, and return its byte range."""
        combined = table.combine_chunks()

        def write_table(file: IO[bytes]) -> None:
            with pa.ipc.new_stream(file, combined.schema) as writer:
                writer.write_table(combined)

        return self._append(write_table)

    def read_table(self, span: ByteSpan) -> pa.Table:
        """Return the table that `add_table` stored in `span`."""
        return pa.ipc.open_stream(self.read_bytes(span)).read_all()

    def _append(self, write: Callable[[IO[bytes]], object]) -> ByteSpan:
        with self._lock:
            start = self._file.tell()
            write(self._file)
            self._file.flush()
            self.size = self._file.tell()
            return ByteSpan(start, self.size - start)
