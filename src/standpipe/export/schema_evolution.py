"""Schema evolution: how a source's schema maps to files, and how partitions' schemas merge."""

import re
from dataclasses import replace

from standpipe.errors import StandpipeError
from standpipe.warehouse.extractor import ExtractFormat
from standpipe.warehouse.schema import Schema, SchemaNode, walk_schema

_NATIVE_TYPES = {"STRING", "BYTES", "INT64", "FLOAT64", "BOOL", "NUMERIC", "RECORD"}
_NATIVE_TYPES |= {"DATE", "TIME", "DATETIME", "TIMESTAMP"}
_TEXT_IN_AVRO = {"JSON", "GEOGRAPHY"}
_TYPES_WITH_TEXT_FORM = {"BIGNUMERIC", "INTERVAL", "RANGE", *_TEXT_IN_AVRO}
_MAX_DIGITS = 38
_VALID_NAME = re.compile(r"[A-Za-z_]\w{0,254}", re.ASCII)


def get_text_columns(schema: Schema, file_format: ExtractFormat) -> list[str]:
    """Return the columns that must be exported as text to be lossless.

    Raises:
        StandpipeError: If a column's name or type cannot be exported at all.
    """
    native_types = _NATIVE_TYPES | _TEXT_IN_AVRO if file_format == "avro" else _NATIVE_TYPES
    text_columns, seen_paths = [], set()
    for path, node in walk_schema(schema):
        if not _VALID_NAME.fullmatch(node.name) or path.lower() in seen_paths:
            raise StandpipeError(
                f"The name of {path} cannot be used in Athena, which allows only letters, digits "
                "and underscores and ignores case. Export a query that renames it."
            )
        seen_paths.add(path.lower())
        if node.type in native_types:
            continue
        if node.type not in _TYPES_WITH_TEXT_FORM or node.repeated or "." in path:
            raise StandpipeError(
                f"{path} is {node}, which Athena cannot read from {file_format.title()}. Export a "
                "query that casts it to STRING."
            )
        text_columns.append(path)
    return text_columns


def to_file_schema(schema: Schema, file_format: ExtractFormat) -> Schema:
    """Return the schema of this source's files, in types that the catalog supports."""
    for path, node in walk_schema(schema):
        if node.digits and node.digits[0] > _MAX_DIGITS:
            raise StandpipeError(f"{path} is {node}, too wide for Athena. Cast it to STRING.")
    return _convert_types(schema, datetime_type="STRING" if file_format == "avro" else "TIMESTAMP")


def _convert_types(schema: Schema, datetime_type: str) -> Schema:
    return tuple(
        replace(
            node,
            type="STRING"
            if node.type in _TYPES_WITH_TEXT_FORM
            else node.type.replace("DATETIME", datetime_type),
            fields=_convert_types(node.fields, datetime_type),
        )
        for node in schema
    )


def strip_descriptions(schema: Schema) -> Schema:
    """Return `schema` without descriptions at any depth."""
    return tuple(
        replace(node, description=None, fields=strip_descriptions(node.fields)) for node in schema
    )


def copy_descriptions(schema: Schema, source: Schema) -> Schema:
    """Return `schema` with the descriptions of `source`.

    Glue accepts comments for top-level columns only, as one line of up to 255 characters.
    """
    comments = {
        node.name: " ".join(re.sub(r"[\x00-\x1f]", " ", node.description).split())[:255]
        for node in source
        if node.description
    }
    return tuple(replace(node, description=comments.get(node.name)) for node in schema)


def merge_schemas(existing: Schema, new: Schema, origin: str, parent: str = "") -> Schema:
    """Merge `new` into `existing`, matching fields by name.

    New fields go last, because query engines match struct fields by position.

    Raises:
        StandpipeError: If a field differs in type or in the case of its name.
    """
    merged = {node.name.lower(): node for node in existing}
    for node in new:
        old = merged.setdefault(node.name.lower(), node)
        if old is not node:
            merged[node.name.lower()] = _merge_node(old, node, origin, parent + node.name)
    return tuple(merged.values())


def list_added_fields(existing: Schema, widened: Schema) -> list[str]:
    """Return the paths of the new fields. A new record is listed without its subfields."""
    existing_paths = {"", *(path for path, _ in walk_schema(existing))}
    return [
        path
        for path, _ in walk_schema(widened)
        if path not in existing_paths and path.rpartition(".")[0] in existing_paths
    ]


def _merge_node(old: SchemaNode, new: SchemaNode, origin: str, path: str) -> SchemaNode:
    if old.name != new.name or str(old) != str(new):
        pair = (f"named {old.name}", f"named {new.name}") if old.name != new.name else (old, new)
        raise StandpipeError(
            f"{path} is {pair[1]} in {origin}, but {pair[0]} in other partitions, and one table "
            "cannot read both. Export those days to another `to`, with `since` and `until`."
        )
    return replace(
        old,
        fields=merge_schemas(old.fields, new.fields, origin, f"{path}."),
        holds_nulls=old.holds_nulls or new.holds_nulls,
        description=old.description or new.description,
    )
