"""Builders of Parquet, Avro and Deflate64 files."""

import io
import struct
import zipfile
import zlib

import fastavro
import inflate64
import pyarrow as pa
import pyarrow.parquet as pq

from tests.tabular.helpers import build_zip


def build_parquet(columns, **options):
    pq.write_table(pa.table(columns), file := io.BytesIO(), **options)
    return file.getvalue()


def build_avro(field_types, rows, **options):
    fields = [{"name": name, "type": schema} for name, schema in field_types.items()]
    records = (dict(zip(field_types, row, strict=True)) for row in rows)
    schema = {"type": "record", "name": "Row", "fields": fields}
    fastavro.writer(file := io.BytesIO(), schema, records, **options)
    return file.getvalue()


def build_deflate64_zip(content):
    deflater = inflate64.Deflater()
    compressed = deflater.deflate(content) + deflater.flush()
    archive = bytearray(build_zip({"Report.csv": compressed}, zipfile.ZIP_STORED))
    for method_offset in (8, archive.rindex(b"PK\1\2") + 10):
        fields = (9, zlib.crc32(content), len(compressed), len(content))
        struct.pack_into("<H4xIII", archive, method_offset, *fields)
    return bytes(archive)
