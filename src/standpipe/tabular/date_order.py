"""Infers a column's order of day and month from its unambiguous dates."""

import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import date
from enum import StrEnum
from typing import Final

import pyarrow as pa
import pyarrow.compute as pc

from standpipe.errors import AmbiguousFileError
from standpipe.tabular.batch import TextBatch
from standpipe.tabular.text import to_contiguous_array

# A date with dots is always day first, so it neither needs an order nor determines one.
_NUMERIC_DATE: Final = r"^\D*(?P<date>\d\d?(?:/\d\d?/|-\d\d?-)\d{4})(?:\D|$)"


class DateOrder(StrEnum):
    """The order of day and month in a numeric date."""

    DAY_FIRST = "day first"
    MONTH_FIRST = "month first"


def list_valid_orders(first: int, second: int, year: int) -> list[DateOrder]:
    """Return the orders in which the three numbers are a date."""
    candidates = {DateOrder.DAY_FIRST: (second, first), DateOrder.MONTH_FIRST: (first, second)}
    return [order for order, (month, day) in candidates.items() if _is_date(year, month, day)]


class ColumnDateOrder:
    """The order of day and month in one column. Thread-safe.

    The column is scanned at most once, and only after an ambiguous date or a contradiction.
    """

    def __init__(
        self,
        read_batches: Callable[[], Iterable[TextBatch]],
        column_index: int,
        is_excerpt: bool = False,
    ) -> None:
        """Prepare to infer the order of one column in the batches that `read_batches` returns.

        Args:
            read_batches: Reads all rows from the start.
            column_index: The column's index in each batch.
            is_excerpt: Whether the rows are from another file. Then only `declared_orders`
                determines the order.
        """
        self._read_batches = read_batches
        self._column_index = column_index
        self._is_excerpt = is_excerpt
        self._lock = threading.Lock()
        self._observed_orders: set[DateOrder] = set()
        self._is_scanned = False
        self._order: DateOrder | None = None
        self._contradiction: str | None = None
        self.declared_orders: set[DateOrder] = set()
        """The orders that an excerpt states for the file it is from."""
        self.applied_order: DateOrder | None = None
        """The order in which ambiguous dates have been read, if there were any."""

    def record_order(self, order: DateOrder) -> None:
        """Record the order of an unambiguous date.

        Raises `AmbiguousFileError` if another date contradicts it.
        """
        self._observed_orders.add(order)
        if len(self._observed_orders) > 1:
            self._scan_once()

    def resolve_order(self) -> DateOrder | None:
        """Return the order for an ambiguous date, or None if no other date determines it.

        Raises `AmbiguousFileError` if the column has dates in both orders.
        """
        self._scan_once()
        self.applied_order = self._order
        return self._order

    def _scan_once(self) -> None:
        with self._lock:
            if not self._is_scanned:
                self._scan_column()
                self._is_scanned = True
        if self._contradiction:
            raise AmbiguousFileError(self._contradiction)

    def _scan_column(self) -> None:
        locations = dict.fromkeys(self.declared_orders, "in the original file")
        for batch in self._read_batches():
            column = to_contiguous_array(batch.table.column(self._column_index))
            for order, row_index in _find_first_rows(column).items():
                if order not in locations:
                    locations[order] = f"on {batch.format_row_location(row_index)}"
            if len(locations) > 1:
                self._contradiction = (
                    f"The dates of {batch.table.column_names[self._column_index]} are day first "
                    f"{locations[DateOrder.DAY_FIRST]}, but month first "
                    f"{locations[DateOrder.MONTH_FIRST]}. Write them all in one order, or, if "
                    "those in one order are mistakes, set `date_format` to the other, such as "
                    "%d/%m/%Y or %m/%d/%Y."
                )
                return
        self._order = next(iter(self.declared_orders if self._is_excerpt else locations), None)


def has_ambiguous_date(text: pa.Array) -> bool:
    """Return whether a value of `text` is two different dates in the two orders."""
    with suppress(pa.ArrowInvalid):
        text.cast(pa.timestamp("us"))  # much faster than the pattern, and ISO dates have one order
        return False
    distinct_dates = _extract_dates(pc.unique(text)).drop_null().unique().to_pylist()
    return any(
        first != second and len(list_valid_orders(first, second, year)) > 1
        for first, second, year in map(_split_date, distinct_dates)
    )


def _find_first_rows(text: pa.Array) -> dict[DateOrder, int]:
    """Return, for each order, the index of the first date that is valid only in that order."""
    encoded = pc.dictionary_encode(text)
    dates = _extract_dates(encoded.dictionary)
    row_indices: dict[DateOrder, int] = {}
    for value in dates.drop_null().unique().to_pylist():
        orders = list_valid_orders(*_split_date(value))
        if len(orders) == 1 and orders[0] not in row_indices:
            value_index = pc.index(dates, value).as_py()
            row_indices[orders[0]] = pc.index(encoded.indices, value_index).as_py()
    return row_indices


def _extract_dates(text: pa.Array) -> pa.Array:
    return pc.struct_field(pc.extract_regex(text, _NUMERIC_DATE), "date")


def _split_date(value: str) -> tuple[int, int, int]:
    first, second, year = map(int, value.replace("-", "/").split("/"))
    return first, second, year


def _is_date(year: int, month: int, day: int) -> bool:
    try:
        date(year, month, day)
    except ValueError:
        return False
    return True
