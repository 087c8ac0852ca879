"""The reader's output types: batches of text rows, rejected rows and table parts."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from standpipe.errors import AmbiguousFileError, LimitExceededError
from standpipe.tabular.settings import MAX_ROW_BYTES

MISSING_VALUE: Final = ""
"""Sentinel for a key that a JSON record omits. Empty cells are null, so no value equals it."""
TOTALS_ROW_REASON: Final = "totals row"
"""The key in `TextBatch.skipped_rows` for totals rows."""


@dataclass(frozen=True)
class RejectedRows:
    """Rows as they appear in the file, each with its line number and rejection reason."""

    line_numbers: Sequence[int] | NDArray[np.int64]
    reasons: pa.Array
    rows: pa.Table

    def __len__(self) -> int:
        return len(self.line_numbers)


@dataclass(frozen=True)
class TextBatch:
    """Text columns, named and ordered as in the header. An empty cell is null."""

    table: pa.Table
    find_lines: Callable[[], NDArray[np.int64]]
    """Returns each row's first line number. Lazy, because only errors and rejected rows need it."""
    member: str | None = None
    delimiter: str = ","
    malformed_rows: list[RejectedRows] = field(default_factory=list)
    """Rows that do not match the header. They are not in `table`."""
    skipped_rows: dict[str, int] = field(default_factory=dict)
    """The count, by reason, of rows that were skipped as non-data, such as a totals row."""
    is_sparse: bool = False
    """Whether a cell may be `MISSING_VALUE`."""
    undecodable_line: int | None = None
    """The first line that is not UTF-8. Rows with such lines are in `malformed_rows`."""

    def format_row_location(self, row_index: int) -> str:
        """Return the line and zip member of the row at `row_index`, for use in a message."""
        return format_line_location(self.member, int(self.find_lines()[row_index]))

    def filter_rows(self, mask: NDArray[np.bool_]) -> TextBatch:
        """Return a batch of the rows in `mask`, which keep their line numbers."""
        table, find_lines = self.table.filter(mask), self.find_lines
        return replace(self, table=table, find_lines=lambda: find_lines()[mask])

    def skip_rows(self, mask: NDArray[np.bool_], reason: str) -> TextBatch:
        """Remove the rows in `mask`, and count them under `reason`."""
        if not mask.any():
            return self
        counts = self.skipped_rows | {reason: self.skipped_rows.get(reason, 0) + int(mask.sum())}
        return replace(self.filter_rows(~mask), skipped_rows=counts)

    def to_dense(self) -> TextBatch:
        """Return the batch with each `MISSING_VALUE` replaced by null."""
        if not self.is_sparse:
            return self
        columns = [
            pc.if_else(pc.equal(column, MISSING_VALUE), None, column)
            for column in self.table.columns
        ]
        return replace(self, table=pa.table(columns, self.table.column_names), is_sparse=False)

    @contextmanager
    def translate_ambiguity_errors(self, column_name: str) -> Iterator[None]:
        """Reraise `AmbiguousValueError` as `AmbiguousFileError`, naming the column and line."""
        try:
            yield
        except AmbiguousValueError as error:
            raise AmbiguousFileError(
                f"The value of {column_name} on {self.format_row_location(error.row_index)} is "
                f"ambiguous: {error}"
            ) from None

    def select_rejected_rows(self, reasons: pa.Array) -> RejectedRows:
        """Return the rows whose entry in `reasons` is not null."""
        row_indices = pc.indices_nonzero(reasons.is_valid())
        return RejectedRows(
            self.find_lines()[row_indices], reasons.take(row_indices), self.table.take(row_indices)
        )


@dataclass(frozen=True)
class TablePart:
    """The table in one file, or in one member of a zip."""

    header: list[str]
    chunks: Iterator[Callable[[], TextBatch]]
    """Callables that each parse one chunk. They may be called on any thread."""
    delimiter: str | None = None
    header_line: int | None = None
    column_types: dict[int, str] = field(default_factory=dict)
    """The type that the file declares, such as INT64, by index in `header`."""


class AmbiguousValueError(Exception):
    """A value has two interpretations. The caller adds its column and line to the message."""

    def __init__(self, row_index: int, advice: str) -> None:
        super().__init__(advice)
        self.row_index = row_index


def build_too_long_error(
    subject: str, advice: str = "Shorten it, or remove it."
) -> LimitExceededError:
    """Return the error for a row or record that exceeds `MAX_ROW_BYTES`."""
    return LimitExceededError(
        f"{subject} is longer than {MAX_ROW_BYTES // 10**6} MB, the limit. {advice}"
    )


def format_line_location(member: str | None, line_number: int) -> str:
    """Return a location for a message, such as `line 3` or `line 3 of part.csv`."""
    return f"line {line_number} of {member}" if member else f"line {line_number}"
