"""The order of day and month in each source column, and its tag in a rejects file.

A rejects file may lack the rows that determined the order, so its `_reason` cells state it.
"""

import re
from collections.abc import Callable, Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from standpipe.tabular.batch import TextBatch
from standpipe.tabular.date_order import ColumnDateOrder, DateOrder

_TAG = re.compile(r"\[dates in (.+?) are (day first|month first)\]")


class DateOrders:
    """The date order of each column, shared by all targets of a source. Thread-safe."""

    def __init__(self) -> None:
        self._columns: dict[int, ColumnDateOrder] = {}
        self._declared: set[tuple[str, str]] = set()

    def get_column_order(
        self,
        index: int,
        name: str,
        read_batches: Callable[[], Iterable[TextBatch]],
        is_rejects_file: bool,
    ) -> ColumnDateOrder:
        """Return the order of the column `name` at `index`, which is created on first use."""
        column = ColumnDateOrder(read_batches, index, is_excerpt=is_rejects_file)
        column.declared_orders = {
            DateOrder(order) for tagged_name, order in self._declared if tagged_name == name
        }
        return self._columns.setdefault(index, column)

    def read_tags(self, reasons: pa.ChunkedArray) -> None:
        """Record the orders that the `_reason` cells of a rejects file state."""
        matches = pc.extract_regex(reasons, r"(?P<tags>\[dates in .*\])")
        for tags in pc.struct_field(matches, "tags").drop_null().unique().to_pylist():
            self._declared.update(_TAG.findall(tags))

    def append_tags(self, reasons: pa.Array, header: Sequence[str]) -> pa.Array:
        """Return `reasons` with a tag for each column in which ambiguous dates were read."""
        tags = [
            f"[dates in {header[index]} are {column.applied_order}]"
            for index, column in sorted(self._columns.copy().items())
            if column.applied_order
        ]
        return pc.binary_join_element_wise(reasons, *tags, " ") if tags else reasons
