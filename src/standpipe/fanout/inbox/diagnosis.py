"""Collects all problems of a source. A send reports only the first, and one reason per row."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from standpipe.clients.sfmc.data_extensions import DataExtension
from standpipe.clients.sfmc.request_results import REJECTION_PREFIX
from standpipe.errors import BadFileError
from standpipe.fanout.rows import mapping
from standpipe.fanout.rows.mapping import ColumnMatch, FieldMapping
from standpipe.fanout.rows.row_errors import RowErrors
from standpipe.fanout.rows.row_sets import RowIndices, RowMask, to_numpy_mask
from standpipe.fanout.rows.spooled_rows import SpooledChunk, SpooledRows, remove_advice
from standpipe.fanout.rows.target_rows import validate_mapped_column
from standpipe.fanout.spec import FanoutSpec
from standpipe.tabular.text import to_contiguous_array

_MAX_LISTED_ROWS = 10
_REMOTE_REJECTION_REASON = "Marketing Cloud refused it"


@dataclass
class RowProblem:
    """The rows that were rejected for one reason."""

    row_count: int = 0
    first_row_numbers: list[int] = field(default_factory=list)
    """The first row numbers, as a spreadsheet shows them."""


@dataclass
class SourceDiagnosis:
    """The file, column and row problems of a source, for its receipt. It holds no row values."""

    errors: list[str] = field(default_factory=list)
    """The messages of errors that stop the whole source, except for column errors."""
    columns: ColumnMatch | None = None
    row_problems: dict[str, RowProblem] = field(default_factory=dict)

    def add_error(self, error: BadFileError) -> None:
        """Add the message of `error`, unless it is a duplicate or a column error."""
        if not isinstance(error, mapping.ColumnError) and str(error) not in self.errors:
            self.errors.append(str(error))

    def analyze_source(
        self,
        source: SpooledRows,
        extension: DataExtension,
        spec: FanoutSpec,
        row_errors: Sequence[RowErrors] | None = None,
    ) -> None:
        """Check the columns, and each cell of the rows in `row_errors`, or else of all rows."""
        try:
            self.columns = mapping.match_columns(source, extension, spec)
        except BadFileError as error:
            return self.add_error(error)
        links = [*self.columns.field_mappings, *self.columns.suggested_mappings]
        extra_line_count = 0
        for chunk in source.chunks:
            batch = source.read_batch(chunk)
            lines = batch.find_lines()
            extra_lines = _count_extra_lines(batch.table, lines)
            offsets = extra_line_count + np.concatenate([[0], np.cumsum(extra_lines)])
            extra_line_count = int(offsets[-1])
            row_numbers = lines - offsets[:-1]
            for indices, reasons in self._check_rows(source, chunk, links, spec, row_errors):
                self._add_rows(row_numbers[indices], reasons)
            for malformed in source.read_malformed_rows(chunk):
                numbers = (
                    malformed.line_numbers - offsets[np.searchsorted(lines, malformed.line_numbers)]
                )
                self._add_rows(numbers, remove_advice(malformed.reasons))
        return None

    def _check_rows(
        self,
        source: SpooledRows,
        chunk: SpooledChunk,
        links: list[FieldMapping],
        spec: FanoutSpec,
        row_errors: Sequence[RowErrors] | None,
    ) -> Iterator[tuple[RowIndices, pa.Array]]:
        """Yield indices in `chunk` with their reasons. A link that stops the source is removed."""
        error_tables = [
            table for errors in row_errors or () for table in errors.read_chunk_errors(chunk)
        ]
        is_selected: RowMask = np.full(chunk.row_count, row_errors is None)
        for table in error_tables:
            is_selected[table["row"].to_numpy() - chunk.first_row] = True
        if not is_selected.any():
            return
        indices, batch = (
            np.flatnonzero(is_selected),
            source.read_batch(chunk).filter_rows(is_selected),
        )
        has_cell_error = np.zeros(chunk.row_count, np.bool_)
        for link in links.copy():
            try:
                cells = validate_mapped_column(source, batch, link, spec)
            except BadFileError as error:
                self.add_error(error)
                links.remove(link)
                continue
            if cells.reasons:
                reasons = pc.coalesce(*cells.reasons)
                bad_indices = indices[to_numpy_mask(reasons.is_valid())]
                has_cell_error[bad_indices] = True
                yield bad_indices, reasons.drop_null()
        for table in error_tables:
            indices, reasons = (
                table["row"].to_numpy() - chunk.first_row,
                to_contiguous_array(table["reason"]),
            )
            # The rest of Marketing Cloud's reason may quote the row.
            reasons = pc.if_else(
                pc.starts_with(reasons, REJECTION_PREFIX), _REMOTE_REJECTION_REASON, reasons
            )
            yield indices[~has_cell_error[indices]], reasons.filter(~has_cell_error[indices])

    def _add_rows(self, row_numbers: RowIndices, reasons: pa.Array) -> None:
        for reason in reasons.unique().to_pylist():
            numbers = row_numbers[to_numpy_mask(pc.equal(reasons, reason))]
            problem = self.row_problems.setdefault(reason, RowProblem())
            problem.row_count += len(numbers)
            candidates = [*problem.first_row_numbers, *np.sort(numbers)[:_MAX_LISTED_ROWS].tolist()]
            problem.first_row_numbers = sorted(candidates)[:_MAX_LISTED_ROWS]


def _count_extra_lines(table: pa.Table, lines: RowIndices) -> RowIndices:
    """Return, for each row, the lines that its cells' line breaks add to the file."""
    line_breaks = np.zeros(len(lines), np.int64)
    for column in table.columns:
        line_breaks += pc.count_substring(column, "\n").fill_null(0).to_numpy()
    # In a workbook or in JSON, a line break in a cell does not move the next row.
    line_breaks[:-1] = np.clip(np.diff(lines) - 1, 0, line_breaks[:-1])
    return line_breaks
