"""Read one Adobe report as batches of typed rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from standpipe.errors import SchemaMismatchError, UnsafeSourceError
from standpipe.ingest.formats.data_warehouse import values
from standpipe.ingest.formats.data_warehouse.columns import ReportField, map_header
from standpipe.ingest.formats.data_warehouse.date_notations import build_date_notations
from standpipe.ingest.formats.data_warehouse.values import CellErrors
from standpipe.ingest.loading.periods import Grain, find_range_in_name
from standpipe.ingest.spec import ReportSettings
from standpipe.ingest.transform import TransformHook
from standpipe.tabular.batch import RejectedRows, TextBatch, format_line_location
from standpipe.tabular.column_types import DATE_TYPES, restore_decimal_point
from standpipe.tabular.dates import DateNotation
from standpipe.tabular.numbers import NumberNotation
from standpipe.tabular.reader import TableReader
from standpipe.tabular.rejects import is_rejects_file
from standpipe.tabular.rounded_numbers import ROUNDED_REASON, find_rounded_integers
from standpipe.tabular.text import to_contiguous_array
from standpipe.warehouse.base import ARROW_TYPES, Column

# A year beside other text, or a spreadsheet's serial number of a day.
_LOOKS_LIKE_DATE = r"\D20\d\d\b|\b20\d\d[^\d.]|^[45]\d{4}(\.\d+)?$"


@dataclass(frozen=True)
class RowError:
    """The location of a rejected row, and why it was rejected."""

    location: str
    reason: str
    is_type_error: bool
    """Whether another column type could load the value."""


@dataclass(frozen=True)
class TypedBatch:
    """One batch's valid rows as an Arrow table, and its rejected rows."""

    table: pa.Table
    rejects: list[RejectedRows]
    first_error: RowError | None
    """The error of the earliest row in `rejects`."""
    counts_by_start: dict[datetime, int]
    """The row count for each value of `Date`."""
    rejected_starts: set[datetime | None]
    """The values of `Date` in the rejected rows. None stands for those that are unreadable."""


def add_expected_names[T: ReportSettings](settings: T, table: Sequence[Column]) -> T:
    """Return `settings` with the names that identify the header of a report for `table`."""
    names = [name for column in table for name in (column.name, column.description) if name]
    return settings.with_expected_names([*names, *settings.columns])


class TypedReport:
    """A report file whose headers are mapped to columns and whose values are converted."""

    def __init__(
        self,
        path: Path,
        name: str,
        settings: ReportSettings,
        table: Sequence[Column],
        first_seen_at: datetime | None = None,
    ) -> None:
        """Open the report. `table` has the existing table's columns, or is empty without one."""
        settings = add_expected_names(settings, table)
        self.path, self.settings, self._table_columns = path, settings, table
        self._transform = TransformHook(settings.transform) if settings.transform else None
        self.reader = TableReader(path, settings)
        if is_rejects_file(self.reader.header):
            raise UnsafeSourceError(
                "This is a file of rejects, and a delivery must have all the rows of its days. Fix "
                "the original report, and deliver all of it again."
            )
        column_count = len(self.reader.header)
        self._notations = build_date_notations(path, settings, column_count, first_seen_at)
        self._file_types = self.reader.first_part.column_types if self.reader.first_part else {}
        for index, file_type in self._file_types.items():
            if file_type in DATE_TYPES:
                self._notations[index] = DateNotation()
        self.named_range = find_range_in_name(name)
        self.grain: Grain | None = None
        """None if rows have no date."""
        self.label_column: str | None = None
        """The name of the column that holds the date labels, whatever its type."""
        self.is_weekly = False
        self.fields = self._map_fields()
        self.columns = [field.column for field in self.fields]
        """The destination columns. A transform's columns are known after its first batch."""
        self._is_transformed = False

    @property
    def date_column(self) -> Column | None:
        """The DATE or DATETIME column by which SQL can select rows by period, if any."""
        date_columns = [
            field.column for field in self.fields if field.is_date and field.column.type != "STRING"
        ]
        return date_columns[0] if date_columns and self.grain else None

    def map_batches[T](self, function: Callable[[TypedBatch], T]) -> Iterator[T]:
        """Apply `function` to each typed and transformed batch, and yield the results in order."""
        # The first rows that a transform returns determine its types, so it runs sequentially.
        if self._transform:
            return (
                function(self._apply_transform(*converted))
                for converted in self.reader.map_batches(self._convert_batch)
            )
        return self.reader.map_batches(lambda batch: function(self._convert_batch(batch)[0]))

    def _map_fields(self) -> list[ReportField]:
        """Map the header to fields, and choose the date field from the first batch."""
        fields = map_header(
            self.reader.header, self.settings.columns, self._table_columns, self._file_types
        )
        if batch := self.reader.first_batch:
            # `Date`, or else the finest of `Hour`, `Day` and so on that holds date labels.
            candidates = sorted(
                (list(Grain).index(field.date_candidate.unit) if field.date_candidate else 0, index)
                for index, field in enumerate(fields)
                if field.is_date or field.date_candidate
            )
            # Beside `Day` = 5, `Month` = January 2026 is only part of the date.
            max_unit = max(candidates[0][0], list(Grain).index(Grain.DAY)) if candidates else 0
            for _, index in (pair for pair in candidates if pair[0] <= max_unit):
                fields[index] = self._resolve_date_field(fields[index], batch.to_dense(), index)
                if self.label_column:
                    break
        if self._transform:  # its input has the report's types, not those of its earlier output
            return [
                replace(field, column=replace(field.column, type=field.report_type))
                for field in fields
            ]
        return fields

    def _resolve_date_field(self, field: ReportField, batch: TextBatch, index: int) -> ReportField:
        """Type a date field for the grain of the first rows, if they hold date labels.

        This also sets `grain`, `label_column` and `is_weekly`.
        """
        with batch.translate_ambiguity_errors(field.header):
            text = to_contiguous_array(batch.table.column(index))
            grain = values.detect_grain(text, self._notations[index])
        if candidate := field.date_candidate:
            # Dates in an unknown format are rejected, and do not make the report undated.
            if grain is None and not pc.match_substring_regex(text, _LOOKS_LIKE_DATE).true_count:
                return field
            # Any four digits parse as a year, such as 2100 in an `Hour` column.
            if grain is Grain.YEAR and candidate.unit is not Grain.YEAR:
                return field
            field = replace(field, column=candidate.column)
        if grain is None and field.column.type == "STRING":
            return replace(field, is_date=False)
        grain = grain or Grain.DAY
        valid_types = {Grain.WEEK: ["STRING"], Grain.HOUR: ["DATETIME", "STRING"]}.get(
            grain, ["DATE", "DATETIME", "STRING"]
        )
        column = field.column
        if column.type not in valid_types:
            if column in self._table_columns:
                raise SchemaMismatchError(
                    f"The column {column.name} is {column.type} in the table, but from "
                    f"{batch.format_row_location(0)} on this report is by {grain}, which needs "
                    f"{valid_types[0]}. Load it into a table of its own."
                )
            column = replace(column, type=valid_types[0])
        if column.type == "STRING":  # queries parse its labels with only the ledger's settings
            self._notations[index] = replace(self._notations[index], column_order=None)
        self.label_column, self.is_weekly = column.name, grain is Grain.WEEK
        self.grain = None if self.is_weekly else grain
        return replace(field, column=column, report_type=column.type, is_date=not self.is_weekly)

    def _convert_batch(self, batch: TextBatch) -> tuple[TypedBatch, Callable[[int], str]]:
        """Return the typed batch, and a function that formats the location of a valid row."""
        batch, columns, starts = batch.to_dense(), {}, None
        column_errors: list[CellErrors] = []
        for index, (field, notation) in enumerate(zip(self.fields, self._notations, strict=True)):
            text = to_contiguous_array(batch.table.column(index))
            if field.column.type == "STRING":
                text = restore_decimal_point(text, self._file_types.get(index))
            with batch.translate_ambiguity_errors(field.header):
                if field.is_date and self.grain:
                    starts, errors = values.parse_period_starts(
                        text, self.grain, self.named_range, notation
                    )
                    arrow_type = ARROW_TYPES[field.column.type]
                    typed_values = text if arrow_type == text.type else starts.cast(arrow_type)
                else:
                    typed_values, errors = self._convert_column(text, field, batch, notation)
            columns[field.column.name] = typed_values
            if errors is not None:
                column_errors.append(errors)
        table, rejects, valid_indices = pa.table(columns), list(batch.malformed_rows), None
        rejected_starts: set[datetime | None] = {None} if rejects else set()
        if column_errors:
            first_reasons = pc.coalesce(*(errors.reasons for errors in column_errors))
            rejects.append(batch.select_rejected_rows(first_reasons))
            if starts:
                rejected_starts.update(starts.filter(first_reasons.is_valid()).unique().to_pylist())
            valid_indices = pc.indices_nonzero(first_reasons.is_null())
            table, starts = table.take(valid_indices), starts and starts.take(valid_indices)
        counts = pc.value_counts(starts).to_pylist() if starts else []
        counts_by_start = {group["values"]: group["counts"] for group in counts}
        first_error = _find_first_error(rejects, column_errors, batch.member)
        typed_batch = TypedBatch(table, rejects, first_error, counts_by_start, rejected_starts)
        return typed_batch, lambda row_index: batch.format_row_location(
            row_index if valid_indices is None else valid_indices[row_index].as_py()
        )

    def _convert_column(
        self, text: pa.Array, field: ReportField, batch: TextBatch, date_notation: DateNotation
    ) -> tuple[pa.Array, CellErrors | None]:
        """Return a column's typed values, and the reject reasons if any value is invalid.

        Raise `SchemaMismatchError` if the table has another type, which would alter a value.
        """
        column = field.column
        if field.is_identifier and (is_rounded := find_rounded_integers(text)) is not None:
            return text, CellErrors(pc.if_else(is_rounded, f"{column.name} {ROUNDED_REASON}", None))
        notation = NumberNotation(self.settings.decimal_mark, batch.delimiter)
        typed_values = values.convert_values(text, column, notation, date_notation)
        invalid_mask = values.find_invalid_cells(text, typed_values)
        if field.report_type != column.type:
            lossy_mask = values.find_lossy_cells(text, field.report_type, column.type)
            if lossy_mask is not None:
                invalid_mask = (
                    lossy_mask if invalid_mask is None else pc.or_(invalid_mask, lossy_mask)
                )
            if invalid_mask is not None and invalid_mask.true_count:
                raise SchemaMismatchError(
                    f"The column {column.name} is {column.type} in the table, but "
                    f"{field.report_type} in this report, and the value on "
                    f"{batch.format_row_location(pc.index(invalid_mask, True).as_py())} would not "
                    "be kept as it is. Change the table, or set the column's name or type in "
                    "`columns`."
                )
            return typed_values, None
        if invalid_mask is None:
            return typed_values, None
        return typed_values, values.explain_invalid_cells(text, invalid_mask, column, date_notation)

    def _apply_transform(
        self, batch: TypedBatch, format_location: Callable[[int], str]
    ) -> TypedBatch:
        assert self._transform
        if not batch.table:
            return batch
        transformed = self._transform(batch.table, self.label_column)
        if not self._is_transformed:
            date_columns = [self.date_column] if self.date_column else []
            self.columns = self._transform.resolve_columns(
                transformed, self.columns, [*date_columns, *self._table_columns]
            )
            self._is_transformed = True
        return replace(
            batch, table=self._transform.cast_batch(transformed, self.columns, format_location)
        )


def _find_first_error(
    rejects: list[RejectedRows], column_errors: list[CellErrors], member: str | None
) -> RowError | None:
    """Return the error of a batch's earliest rejected row, or None.

    If there are `column_errors`, their rows are the last element of `rejects`.
    """
    if not rejects:
        return None
    earliest = min(rejects, key=lambda rows: rows.line_numbers[0])
    is_type_error = False
    if column_errors and earliest is rejects[-1]:
        # A row's reason comes from its first invalid column.
        first_cells = [
            (row_index, errors)
            for errors in column_errors
            if (row_index := pc.index(errors.reasons.is_valid(), True).as_py()) >= 0
        ]
        row_index, errors = min(first_cells, key=lambda cell: cell[0])
        is_type_error = errors.is_type_error(row_index)
    location = format_line_location(member, int(earliest.line_numbers[0]))
    return RowError(location, str(earliest.reasons[0]), is_type_error)
