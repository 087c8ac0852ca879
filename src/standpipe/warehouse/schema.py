"""A nested table's schema as a tree, with BigQuery's type names."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, override

import pyarrow as pa
from pyarrow import types
from pydantic import Field

from standpipe.errors import StandpipeError


@dataclass(frozen=True)
class SchemaNode:
    """A column or a nested field. The aliases are its keys in an export's record."""

    name: Annotated[str, Field(alias="name")]
    type: Annotated[str, Field(alias="type")]
    """A BigQuery type, with NUMERIC for any decimal, or else the source's own name for it."""
    fields: Annotated[tuple[SchemaNode, ...], Field(alias="fields")] = ()
    repeated: Annotated[bool, Field(alias="repeated")] = False
    digits: Annotated[tuple[int, int] | None, Field(alias="digits")] = None
    """A decimal's precision and scale."""
    avro_name: Annotated[str | None, Field(alias="avro_name")] = None
    """The name of this record or `fixed` in Avro files. Strict readers require it to match."""
    fixed_bytes: Annotated[int | None, Field(alias="fixed_bytes")] = None
    """The size in bytes, if Avro files store this decimal as `fixed` rather than as `bytes`."""
    holds_nulls: Annotated[bool, Field(alias="holds_nulls")] = False
    """Whether the array or its items may be null, which BigQuery's never are."""
    description: Annotated[str | None, Field(alias="description")] = None

    @override
    def __repr__(self) -> str:
        """Return the text that a DuckDB export's stored source version hashes.

        It is written out so that renaming this class or a field does not export everything again.
        """
        return (
            f"Node(name={self.name!r}, type={self.type!r}, fields={self.fields!r}, "
            f"repeated={self.repeated!r}, digits={self.digits!r}, avro_name={self.avro_name!r}, "
            f"fixed_bytes={self.fixed_bytes!r}, holds_nulls={self.holds_nulls!r}, "
            f"description={self.description!r})"
        )

    @override
    def __str__(self) -> str:
        type_name = f"{self.type}({self.digits[0]},{self.digits[1]})" if self.digits else self.type
        return f"ARRAY<{type_name}>" if self.repeated else type_name


Schema = tuple[SchemaNode, ...]


def walk_schema(schema: Schema, path_prefix: str = "") -> Iterator[tuple[str, SchemaNode]]:
    """Yield every node with its dotted path, parents before their fields."""
    for node in schema:
        yield path_prefix + node.name, node
        yield from walk_schema(node.fields, f"{path_prefix}{node.name}.")


def from_arrow_fields(fields: Sequence[pa.Field], path_prefix: str = "") -> Schema:
    """Convert Arrow fields to a schema tree. `path_prefix` qualifies names in error messages."""
    return tuple(_build_node(field.name, field.type, path_prefix + field.name) for field in fields)


def to_arrow_struct(schema: Schema, leaf_types: dict[str, pa.DataType]) -> pa.StructType:
    """Convert `schema` to an Arrow struct type.

    `leaf_types` gives the Arrow type for each type that is neither a record nor a decimal.
    """

    def to_arrow_type(node: SchemaNode) -> pa.DataType:
        if node.repeated:
            return pa.list_(to_arrow_type(replace(node, repeated=False)))
        if node.fields:
            return to_arrow_struct(node.fields, leaf_types)
        return pa.decimal128(*node.digits) if node.digits else leaf_types[node.type]

    return pa.struct({node.name: to_arrow_type(node) for node in schema})


def _build_node(name: str, arrow_type: pa.DataType, path: str) -> SchemaNode:
    if (
        types.is_list(arrow_type)
        or types.is_large_list(arrow_type)
        or types.is_fixed_size_list(arrow_type)
    ):
        if (item := _build_node(name, arrow_type.value_type, path)).repeated:
            raise StandpipeError(f"{path} is an array of arrays. Export a query that flattens it.")
        return replace(item, repeated=True, holds_nulls=True)
    if types.is_struct(arrow_type):
        return SchemaNode(name, "RECORD", from_arrow_fields(list(arrow_type), f"{path}."))
    if types.is_decimal(arrow_type):
        return SchemaNode(name, "NUMERIC", digits=(arrow_type.precision, arrow_type.scale))
    if arrow_type == pa.uint64():
        return SchemaNode(name, "NUMERIC", digits=(20, 0))
    if types.is_timestamp(arrow_type):
        return SchemaNode(name, "TIMESTAMP" if arrow_type.tz else "DATETIME")
    for is_match, type_name in (
        (types.is_integer, "INT64"),
        (types.is_floating, "FLOAT64"),
        (types.is_boolean, "BOOL"),
        (types.is_string, "STRING"),
        (types.is_large_string, "STRING"),
        (types.is_dictionary, "STRING"),
        (types.is_binary, "BYTES"),
        (types.is_date, "DATE"),
        (types.is_time, "TIME"),
    ):
        if is_match(arrow_type):
            return SchemaNode(name, type_name)
    return SchemaNode(name, str(arrow_type))
