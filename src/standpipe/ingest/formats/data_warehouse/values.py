"""Convert text cells to typed values, and explain the cells that cannot be converted."""

from datetime import UTC
from functools import lru_cache
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from standpipe.ingest.loading.periods import Grain, Period, parse_date_label
from standpipe.tabular import dates, numbers
from standpipe.tabular.dates import DateNotation
from standpipe.tabular.rounded_numbers import ROUNDED_REASON, find_rounded_integers
from standpipe.warehouse.base import ARROW_TYPES, Column

_TYPE_DESCRIPTIONS = {
    "INT64": "a whole number of at most 64 bits",
    "NUMERIC": "a number with at most 29 digits and {scale} decimals",
    "FLOAT64": "a number",
    "BOOL": "true or false",
    "DATE": "a date",
    "DATETIME": "a date and time with no zone",
    "TIMESTAMP": "a date and time with a zone",
}
_TIME_ZONE_SUFFIX = r"(?i):\d\d(\.\d+)? ?([ap]m)? ?(z|utc|[-+]\d\d(:?\d\d)?)\s*$"

_parse_label_cached = lru_cache(maxsize=10_000)(parse_date_label)


class CellErrors(NamedTuple):
    """The reject reasons for one column of a batch."""

    reasons: pa.Array
    """For each row, why its cell is invalid, or null if it is valid."""
    type_error_mask: pa.Array | None = None
    """The cells that another column type could load. None if there are none."""

    def is_type_error(self, row_index: int) -> bool:
        """Return whether another column type could load the cell at `row_index`."""
        return self.type_error_mask is not None and bool(self.type_error_mask[row_index].as_py())


def convert_values(
    text: pa.Array, column: Column, notation: numbers.NumberNotation, date_notation: DateNotation
) -> pa.Array:
    """Convert `text` to the column's type. A cell that is empty or would lose data becomes null."""
    match column.type:
        case "INT64":
            return numbers.parse_integers(text, notation)
        case "NUMERIC":
            return numbers.parse_decimals(text, notation, column.scale, ARROW_TYPES["NUMERIC"])
        case "FLOAT64":
            return numbers.parse_floats(text, notation)
        case "BOOL":
            return numbers.parse_booleans(text)
        case "DATE":
            times = dates.parse_timestamps(text, date_notation, None)
            days = times.cast(pa.date32())
            return pc.if_else(pc.equal(days.cast(times.type), times), days, None)
        case "DATETIME":
            return dates.parse_timestamps(text, date_notation, None)
        case "TIMESTAMP":
            zoned = pc.if_else(pc.match_substring_regex(text, _TIME_ZONE_SUFFIX), text, None)
            return dates.parse_timestamps(zoned, date_notation, UTC).cast(ARROW_TYPES["TIMESTAMP"])
        case _:
            return text


def find_invalid_cells(text: pa.Array, values: pa.Array) -> pa.Array | None:
    """Return a mask of the non-blank cells of `text` that are null in `values`, or None if none."""
    if values.null_count == text.null_count:
        return None
    invalid_mask = pc.and_not(values.is_null(), pc.utf8_is_space(text).fill_null(True))
    return invalid_mask if invalid_mask.true_count else None


def find_lossy_cells(text: pa.Array, report_type: str, table_type: str) -> pa.Array | None:
    """Return a mask of the cells that `table_type` accepts but alters, such as `007` as INT64.

    Return None if no value of `report_type` can be altered.
    """
    patterns = []
    if report_type == "STRING" and table_type in {"INT64", "NUMERIC", "FLOAT64"}:
        patterns.append(r"^\s*(\+|-?0\d)")
    if report_type in {"STRING", "INT64"} and table_type == "FLOAT64":
        patterns.append(r"^\s*-?\d{16}|^\s*\d+[eE]\d")
    return pc.match_substring_regex(text, "|".join(patterns)).fill_null(False) if patterns else None


def explain_invalid_cells(
    text: pa.Array, mask: pa.Array, column: Column, date_notation: DateNotation
) -> CellErrors:
    """Return the reject reason for each cell in `mask`, which could not be converted."""
    expected = _TYPE_DESCRIPTIONS[column.type].format(scale=column.scale)
    message = f"the value in column {column.name} is not a valid {column.type} ({expected})"
    if column.type in {"DATE", "DATETIME", "TIMESTAMP"}:
        invalid_text = pc.if_else(mask, text, None)
        return CellErrors(dates.explain_invalid_dates(invalid_text, message, date_notation), mask)
    reasons = pc.if_else(mask, message, None)
    if column.type == "INT64" and (is_rounded := find_rounded_integers(text)) is not None:
        reasons = pc.if_else(is_rounded, f"{column.name} {ROUNDED_REASON}", reasons)
        mask = pc.and_not(mask, is_rounded)  # another type would only load the rounded number
    return CellErrors(reasons, mask)


def detect_grain(text: pa.Array, notation: DateNotation) -> Grain | None:
    """Return the grain of the date labels in `text`, or None if no label can be parsed."""
    labels, _ = dates.map_distinct_values(text, lambda label: _parse_label_cached(label, notation))
    grains = [label[0] for label in labels if label]
    # Formatted as a plain timestamp, an hourly report's midnight looks like a day.
    return Grain.HOUR if Grain.HOUR in grains else next(iter(grains), None)


def parse_period_starts(
    text: pa.Array, grain: Grain, named_range: Period | None, notation: DateNotation
) -> tuple[pa.Array, CellErrors | None]:
    """Return the start of each row's period, and the reject reasons if any row has none."""

    def parse_start(label: str) -> tuple[object, str | None]:
        label_grain, start = _parse_label_cached(label, notation) or (None, None)
        if not start:
            advice = dates.suggest_setting(label, notation)
            return None, f"Date holds a value that is not a DATE in any known format{advice}"
        if label_grain != grain and not (grain is Grain.HOUR and ":" in label):
            return None, f"Date names a {label_grain}, but the report is by {grain}"
        if named_range and not grain.get_period(start).overlaps(named_range):
            return None, f"Date is outside the range in the file's name, {named_range}"
        return start, None

    labels, indices = dates.map_distinct_values(text, parse_start)
    starts = pa.array([start for start, _ in labels], pa.timestamp("us")).take(indices)
    if not starts.null_count:
        return starts, None
    reasons = pa.array([reason for _, reason in labels], pa.string()).take(indices)
    return starts, CellErrors(pc.if_else(text.is_null(), "Date is empty", reasons))
