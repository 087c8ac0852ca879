"""Converts the schema tree to and from Avro schemas, in the layout of BigQuery's extracts."""

from dataclasses import replace
from typing import Any, Final

from standpipe.warehouse.schema import Schema, SchemaNode

_AVRO_PRIMITIVE_TYPES = {"STRING": "string", "BYTES": "bytes", "INT64": "long", "FLOAT64": "double"}
_AVRO_PRIMITIVE_TYPES |= {"BOOL": "boolean"}
_AVRO_LOGICAL_TYPES = {
    "DATE": ("int", "date"),
    "TIME": ("long", "time-micros"),
    "TIMESTAMP": ("long", "timestamp-micros"),
    "DATETIME": ("string", "datetime"),
}
_TYPES_BY_AVRO_PRIMITIVE = {
    avro_type: name for name, avro_type in _AVRO_PRIMITIVE_TYPES.items()
} | {"int": "INT64", "float": "FLOAT64"}
_TYPES_BY_AVRO_LOGICAL = {
    logical_type: name
    for name, (base_type, logical_type) in _AVRO_LOGICAL_TYPES.items()
    if base_type != "string"
}


ROOT_RECORD_NAME: Final = "Root"


def to_avro_schema(
    schema: Schema, name: str = ROOT_RECORD_NAME, for_hive: bool = False
) -> dict[str, Any]:
    """Convert `schema` to an Avro record schema called `name`.

    Each field has a default, so the result can also read files that lack the field. Query engines
    disagree on microsecond times, so `for_hive` omits the logical types of TIME, TIMESTAMP and
    DATETIME.
    """
    used_names = {name}

    def assign_name(node: SchemaNode, path: str) -> str:
        avro_name = (
            node.avro_name
            if node.avro_name and node.avro_name not in used_names
            else _derive_record_name(path)
        )
        used_names.add(avro_name)
        return avro_name

    def build_record(fields: Schema, name: str, path: str) -> dict[str, Any]:
        avro_fields = [
            _build_field(node, build_type(node, f"{path}.{node.name}")) for node in fields
        ]
        return {"type": "record", "name": name, "fields": avro_fields}

    def build_type(node: SchemaNode, path: str) -> Any:
        if node.fields:
            return build_record(node.fields, assign_name(node, path), path)
        if node.digits:
            precision, scale = node.digits
            decimal_attributes = {"logicalType": "decimal", "precision": precision, "scale": scale}
            if not node.fixed_bytes:
                return {"type": "bytes", **decimal_attributes}
            return {
                "type": "fixed",
                "name": assign_name(node, path),
                "size": node.fixed_bytes,
                **decimal_attributes,
            }
        if node.type in _AVRO_PRIMITIVE_TYPES:
            return _AVRO_PRIMITIVE_TYPES[node.type]
        base_type, logical_type = _AVRO_LOGICAL_TYPES[node.type]
        return (
            base_type
            if for_hive and node.type != "DATE"
            else {"type": base_type, "logicalType": logical_type}
        )

    return build_record(schema, name, "root")


def from_avro_schema(record: dict[str, Any]) -> Schema:
    """Convert the Avro record schema `record` to a schema tree."""
    return _parse_fields(record, {})


def _build_field(node: SchemaNode, avro_type: Any) -> dict[str, Any]:
    if not node.repeated:
        return {"name": node.name, "type": ["null", avro_type], "default": None}
    if node.holds_nulls:
        array_type = {"type": "array", "items": ["null", avro_type]}
        return {"name": node.name, "type": ["null", array_type], "default": None}
    return {"name": node.name, "type": {"type": "array", "items": avro_type}, "default": []}


def _derive_record_name(path: str) -> str:
    """Return BigQuery's record name for `path`: `root.Event_Params` for `root.event_params`."""
    namespace, _, field = path.rpartition(".")
    return f"{namespace.lower()}." + "_".join(
        word[:1].upper() + word[1:] for word in field.split("_")
    )


def _parse_fields(record: dict[str, Any], named_types: dict[str, Any]) -> Schema:
    return tuple(
        _parse_node(field["name"], field["type"], named_types) for field in record["fields"]
    )


def _parse_node(name: str, avro_type: Any, named_types: dict[str, Any]) -> SchemaNode:
    """Convert one Avro type to a node, and add the named types that it defines to `named_types`."""
    if isinstance(avro_type, list):
        node = _parse_node(
            name, next(branch for branch in avro_type if branch != "null"), named_types
        )
        return replace(node, holds_nulls=node.repeated)
    if isinstance(avro_type, str):
        avro_type = named_types.get(avro_type) or {"type": avro_type}
    full_name = ".".join(filter(None, [avro_type.get("namespace"), avro_type.get("name")])) or None
    if full_name:
        named_types[avro_type["name"]] = named_types[full_name] = avro_type
    if avro_type["type"] == "record":
        return SchemaNode(
            name, "RECORD", _parse_fields(avro_type, named_types), avro_name=full_name
        )
    if avro_type["type"] == "array":
        item = _parse_node(name, avro_type["items"], named_types)
        return replace(item, repeated=True, holds_nulls=isinstance(avro_type["items"], list))
    if avro_type.get("logicalType") == "decimal":
        digits = avro_type["precision"], avro_type.get("scale", 0)
        return SchemaNode(
            name, "NUMERIC", digits=digits, avro_name=full_name, fixed_bytes=avro_type.get("size")
        )
    type_name = _TYPES_BY_AVRO_LOGICAL.get(
        avro_type.get("logicalType")
    ) or _TYPES_BY_AVRO_PRIMITIVE.get(avro_type["type"])
    return SchemaNode(name, type_name or avro_type["type"])
