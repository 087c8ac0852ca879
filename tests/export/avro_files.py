"""Avro files in the layout of BigQuery's extracts, which differs from the emulator's."""

import io

import fastavro

AVRO_TYPES = {
    "STRING": "string",
    "BYTES": "bytes",
    "INTEGER": "long",
    "FLOAT": "double",
    "BOOLEAN": "boolean",
    "NUMERIC": {"type": "bytes", "logicalType": "decimal", "precision": 38, "scale": 9},
    "DATE": {"type": "int", "logicalType": "date"},
    "TIME": {"type": "long", "logicalType": "time-micros"},
    "TIMESTAMP": {"type": "long", "logicalType": "timestamp-micros"},
    "DATETIME": {"type": "string", "logicalType": "datetime"},
    "GEOGRAPHY": {"type": "string", "sqlType": "GEOGRAPHY"},
    "JSON": {"type": "string", "sqlType": "JSON"},
}


def build_avro_schema(fields, name="Root", namespace=None):
    """Return a schema in which no field has a default, and no array or array item is nullable."""
    inner_namespace = f"{namespace}.{name.lower()}" if namespace else "root"
    avro_fields = []
    for field in fields:
        avro_type = AVRO_TYPES.get(field["type"]) or build_avro_schema(
            field["fields"], field["name"].title(), inner_namespace
        )
        type_by_mode = {"REPEATED": {"type": "array", "items": avro_type}, "REQUIRED": avro_type}
        avro_fields.append(
            {
                "name": field["name"],
                "type": type_by_mode.get(field.get("mode"), ["null", avro_type]),
            }
        )
    naming = {"name": name, "namespace": namespace} if namespace else {"name": name}
    return {"type": "record", **naming, "fields": avro_fields}


def build_avro_file(fields, rows):
    fastavro.writer(file := io.BytesIO(), build_avro_schema(fields), rows, codec="snappy")
    return file.getvalue()


def build_sample_row(fields):
    """Return a row in which each string is its field's name, to detect swapped fields."""
    samples = {"INTEGER": 1, "FLOAT": 1.5, "BOOLEAN": True}
    row = {}
    for field in fields:
        value = (
            build_sample_row(field["fields"])
            if "fields" in field
            else samples.get(field["type"], field["name"])
        )
        row[field["name"]] = [value] if field.get("mode") == "REPEATED" else value
    return row
