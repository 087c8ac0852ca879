"""One row of error-prone types, for the smoke tests."""

import io
from datetime import date
from decimal import Decimal

import fastavro

HIT = {"type": "record", "name": "Hit", "fields": [{"name": "hitNumber", "type": "long"}]}
DECIMAL = {"type": "bytes", "logicalType": "decimal", "precision": 38, "scale": 9}
SCHEMA = {
    "type": "record",
    "name": "Root",
    "fields": [
        {"name": "day", "type": {"type": "int", "logicalType": "date"}},
        {"name": "price", "type": DECIMAL},
        {"name": "raw", "type": "bytes"},
        {"name": "hits", "type": {"type": "array", "items": HIT}},
    ],
}
COLUMNS = {
    "day": "date",
    "price": "decimal(38,9)",
    "raw": "binary",
    "hits": "array<struct<hitnumber:bigint>>",
}
ROW = date(2024, 1, 2), Decimal("12.34"), b"\x00\xff", [(7,)]


def build_avro_file():
    file = io.BytesIO()
    record = dict(zip(COLUMNS, ROW, strict=True)) | {"hits": [{"hitNumber": 7}]}
    fastavro.writer(file, SCHEMA, [record], codec="snappy")
    return file.getvalue()
