"""Formats Parquet and Avro values as text cells that convert back without loss."""

from collections.abc import Sequence
from decimal import Decimal

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from standpipe.tabular.text import (
    contains_any_byte,
    convert_to_text,
    rewrite_values,
    to_contiguous_array,
)

_ENCODER = msgspec.json.Encoder(decimal_format="number")


def format_column(values: pa.Array) -> pa.Array:
    """Return `values` as text: nested values as JSON, and bytes as base64."""
    values = values.cast(_simplify_type(values.type), safe=False)
    arrow_type = values.type
    if types.is_nested(arrow_type):
        return format_objects(values.to_pylist(maps_as_pydicts="lossy"))
    if arrow_type in {pa.binary(), pa.uuid(), pa.duration("us")}:
        return format_objects(values.to_pylist())
    cells = to_contiguous_array(convert_to_text(pa.table({"values": values})).column(0))
    if types.is_decimal(arrow_type):
        return rewrite_values(cells, contains_any_byte(cells, b"E"), _remove_exponent)
    return cells


def format_objects(values: Sequence[object]) -> pa.Array:
    """Return Python values as the cells of a JSON source: JSON text, with strings unquoted."""
    text = pa.array([_ENCODER.encode_lines(values)], pa.string())
    cells = pc.split_pattern(text, "\n").flatten()[:-1]
    is_string = pc.starts_with(cells, '"')
    is_empty = pc.is_in(cells, pa.array(["null", '""']))
    cells = rewrite_values(cells, is_string, msgspec.json.Decoder(str).decode)
    return pc.if_else(is_empty, None, cells)


def _remove_exponent(number: str) -> str:
    return f"{Decimal(number):f}".rstrip("0") if "E-" in number else f"{Decimal(number):f}"


def _simplify_type(arrow_type: pa.DataType) -> pa.DataType:
    """Return the type without its storage variants, and with times in microseconds."""
    if isinstance(arrow_type, pa.BaseExtensionType) and arrow_type != pa.uuid():
        return _simplify_type(arrow_type.storage_type)
    if types.is_dictionary(arrow_type):
        return _simplify_type(arrow_type.value_type)
    if types.is_map(arrow_type):
        return pa.map_(_simplify_type(arrow_type.key_type), _simplify_type(arrow_type.item_type))
    if types.is_struct(arrow_type):
        return pa.struct([(field.name, _simplify_type(field.type)) for field in arrow_type])
    if types.is_list_view(arrow_type) or types.is_large_list_view(arrow_type):
        return arrow_type  # Arrow's cast of a view to a list is unreliable
    if types.is_nested(arrow_type):
        return pa.list_(_simplify_type(arrow_type.value_type))
    if types.is_timestamp(arrow_type):
        return pa.timestamp("us", arrow_type.tz and "UTC")
    for predicate, simple_type in (
        (types.is_time, pa.time64("us")),
        (types.is_duration, pa.duration("us")),
        (types.is_float16, pa.float32()),
        (types.is_large_binary, pa.binary()),
        (types.is_binary_view, pa.binary()),
        (types.is_fixed_size_binary, pa.binary()),
    ):
        if predicate(arrow_type):
            return simple_type
    return arrow_type
