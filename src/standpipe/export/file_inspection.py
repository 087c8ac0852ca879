"""Reads a file's schema and row count from its metadata while the file is being copied."""

from abc import ABC, abstractmethod
from io import BytesIO
from json import loads
from typing import override

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq

from standpipe.errors import StandpipeError
from standpipe.storage.base import File
from standpipe.warehouse.avro.schema import ROOT_RECORD_NAME, from_avro_schema
from standpipe.warehouse.schema import Schema, from_arrow_fields

_SYNC_BYTES = 16


class FileInspector(ABC):
    """Collects the schema and the row count of one file.

    A zero-byte file, which BigQuery can write for an empty table, has no schema.
    """

    def __init__(self, file: File) -> None:
        self.file = file
        self.row_count = 0
        self.schema: Schema | None = None
        self.avro_name = ROOT_RECORD_NAME
        self.bytes_read = 0

    def feed(self, data: bytes) -> None:
        """Process the file's next chunk. The first must contain an Avro file's whole header."""
        self.bytes_read += len(data)
        try:
            if data:
                self._parse_chunk(data)
        except (ValueError, EOFError, IndexError, KeyError, OSError, pa.ArrowException) as error:
            raise StandpipeError(
                f"{self.file.location} is truncated or damaged. Run again."
            ) from error

    @abstractmethod
    def _parse_chunk(self, data: bytes) -> None: ...


class AvroInspector(FileInspector):
    """Sums the row counts in Avro block headers, and skips each block without decompressing it."""

    _skip_bytes = 0
    _partial_header = b""

    @override
    def _parse_chunk(self, data: bytes) -> None:
        if self.schema is None:
            stream = BytesIO(data)
            header = loads(fastavro.block_reader(stream).metadata["avro.schema"])
            self.schema, self.avro_name = from_avro_schema(header), header["name"]
            self._skip_bytes = stream.tell()
        data, offset = self._partial_header + data, self._skip_bytes
        self._partial_header = b""
        while offset < len(data):
            try:
                row_count, next_offset = _read_varint(data, offset)
                block_size, next_offset = _read_varint(data, next_offset)
            except IndexError:
                self._partial_header, offset = data[offset:], len(data)
                break
            self.row_count += row_count
            offset = next_offset + block_size + _SYNC_BYTES
        self._skip_bytes = offset - len(data)
        if self.bytes_read == self.file.size and (self._skip_bytes or self._partial_header):
            raise EOFError


class ParquetInspector(FileInspector):
    """Reads the footer of a Parquet file once its last chunk has arrived."""

    @override
    def _parse_chunk(self, data: bytes) -> None:
        if self.bytes_read < self.file.size:
            return
        footer_size = int.from_bytes(data[-8:-4], "little") + 8
        if len(data) < max(8, footer_size):  # the footer starts in an earlier chunk
            trailer = self.file.read(self.file.size - 8)
            footer_size = int.from_bytes(trailer[:4], "little") + 8
            data = self.file.read(max(0, self.file.size - footer_size))
        metadata = pq.read_metadata(pa.BufferReader(b"PAR1" + data[-footer_size:]))
        self.row_count = metadata.num_rows
        self.schema = from_arrow_fields(list(metadata.schema.to_arrow_schema()))


def _read_varint(data: bytes, offset: int) -> tuple[int, int]:
    """Return the non-negative zigzag varint at `offset`, and the offset that follows it."""
    value = shift = 0
    while data[offset] & 0x80:
        value |= (data[offset] & 0x7F) << shift
        offset, shift = offset + 1, shift + 7
    value |= data[offset] << shift
    if value & 1:
        raise ValueError
    return value >> 1, offset + 1
