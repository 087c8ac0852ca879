"""Pack the rows that use a required field's default after all other rows.

A checkpoint identifies requests by index, and format 1 checkpoints exist in which these rows were
rejected. Packing them into separate requests at the end leaves the other requests unchanged.
"""

from collections.abc import Callable
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from standpipe.clients.sfmc.data_extensions import ExtensionField
from standpipe.fanout.rows.row_sets import RowIndices, to_numpy_mask
from standpipe.fanout.rows.validation import ValidatedColumn
from standpipe.fanout.sending.json_batches import JsonBatch, JsonPacker

type ColumnsByField = dict[ExtensionField, ValidatedColumn]


def encode_with_defaults(
    columns: ColumnsByField, encode: Callable[[ColumnsByField], pa.Array]
) -> pa.Array:
    """Return each row's JSON, in a struct with `is_defaulted` if any cell may be defaulted."""
    encoded = encode(columns)
    masks = [column.defaulted for column in columns.values() if column.defaulted is not None]
    if not masks:
        return encoded
    is_defaulted = reduce(pc.or_, masks)
    without_defaulted = encode(
        {field: column.omit_defaulted() for field, column in columns.items()}
    )
    return pa.StructArray.from_arrays(
        [pc.if_else(is_defaulted, without_defaulted, encoded), is_defaulted],
        ["json", "is_defaulted"],
    )


class DefaultsLastPacker:
    """Packs the rows that `encode_with_defaults` returns."""

    def __init__(self, max_bytes: int, max_rows: int) -> None:
        self._limits = max_bytes, max_rows
        self._regular = JsonPacker(*self._limits)
        self._defaulted: JsonPacker | None = None

    def add_rows(self, row_indices: RowIndices, encoded: pa.Array) -> None:
        """Add `encoded` rows to the regular or the defaulted batches."""
        if not pa.types.is_struct(encoded.type):
            self._regular.add_rows(row_indices, encoded)
            return
        self._defaulted = self._defaulted or JsonPacker(*self._limits)
        is_defaulted = to_numpy_mask(encoded.field("is_defaulted"))
        for packer, mask in ((self._regular, ~is_defaulted), (self._defaulted, is_defaulted)):
            if mask.any():
                packer.add_rows(row_indices[mask], encoded.field("json").filter(mask))

    def finish(self) -> list[JsonBatch]:
        """Return the batches of the regular rows, followed by those of the defaulted rows."""
        return [*self._regular.finish(), *(self._defaulted.finish() if self._defaulted else [])]
