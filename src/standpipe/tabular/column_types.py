"""The column types that a Parquet or Avro file declares, by their BigQuery names."""

from typing import Final

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from standpipe.tabular.text import contains_any_byte

DATE_TYPES: Final = frozenset({"DATE", "DATETIME", "TIMESTAMP"})
"""Their cells are in ISO 8601, so `date_format` does not apply to them."""
FRACTION_TYPES: Final = frozenset({"FLOAT64", "NUMERIC"})
"""Their cells use `decimal_mark`, like the text cells beside them in a row or a rejects file."""


def get_column_type(arrow_type: pa.DataType) -> str | None:
    """Return the type of a table column for `arrow_type`, or None for a column of only nulls."""
    if types.is_dictionary(arrow_type):
        return get_column_type(arrow_type.value_type)
    if types.is_timestamp(arrow_type):
        return "TIMESTAMP" if arrow_type.tz else "DATETIME"
    for predicate, column_type in (
        (types.is_null, None),
        (types.is_uint64, "NUMERIC"),
        (types.is_decimal, "NUMERIC"),
        (types.is_integer, "INT64"),
        (types.is_floating, "FLOAT64"),
        (types.is_boolean, "BOOL"),
        (types.is_date, "DATE"),
    ):
        if predicate(arrow_type):
            return column_type
    return "STRING"


def restore_decimal_point(cells: pa.Array, column_type: str | None) -> pa.Array:
    """Return `cells` with a decimal point in FLOAT64 and NUMERIC values, for a text destination."""
    if column_type not in FRACTION_TYPES or not contains_any_byte(cells, b",").true_count:
        return cells
    return pc.replace_substring_regex(cells, r"^(-?\d+),(\d+(?:e[-+]?\d+)?)$", r"\1.\2")
