"""Writes rejected rows as a CSV that is safe to open in a spreadsheet and round-trips."""

import codecs
from pathlib import Path
from typing import Final

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from standpipe.tabular.batch import MISSING_VALUE, RejectedRows
from standpipe.tabular.text import to_contiguous_array

METADATA_COLUMNS: Final = ["_line", "_reason"]
_MISSING_VALUE_TEXT = "(unchanged)"
_MALFORMED_TAG = "[malformed]"
# Files of format 1 have no tag. Their malformed rows' reasons end in exactly this text.
_FORMAT_1_MALFORMED_SUFFIX = "put its values in their columns, then empty this cell"
# A spreadsheet evaluates a cell with such a prefix as a formula, unless an apostrophe precedes it.
# A cell that starts with an apostrophe is escaped too, so that escaping is reversible.
_NEEDS_ESCAPE = r"([=+\-@\t\r']|\(unchanged\)$)"


class RejectsFile:
    """A CSV of rejected rows, created when the first row is added.

    It uses the source's delimiter, which keeps numbers unambiguous.
    """

    def __init__(self, path: Path, delimiter: str = ",") -> None:
        self.path, self.row_count, self._delimiter = path, 0, delimiter

    def append_rows(self, rejected: RejectedRows) -> None:
        """Append the rows with their line numbers and reasons."""
        if not rejected:
            return
        names = _escape_cells(
            pa.array([*METADATA_COLUMNS, *rejected.rows.column_names])
        ).to_pylist()
        cells = [_escape_cells(column) for column in [rejected.reasons, *rejected.rows.columns]]
        table = pa.table([pa.array(rejected.line_numbers, pa.int64()), *cells], names=names)
        options = csv.WriteOptions(include_header=not self.row_count, delimiter=self._delimiter)
        with self.path.open("ab") as file:
            if not self.row_count:
                file.write(codecs.BOM_UTF8)  # otherwise Excel misreads non-ASCII characters
            csv.write_csv(table, file, options)
        self.row_count += len(rejected)


def is_rejects_file(header: list[str]) -> bool:
    """Return whether `header` starts with `METADATA_COLUMNS`."""
    return header[: len(METADATA_COLUMNS)] == METADATA_COLUMNS


def tag_malformed(reasons: pa.Array) -> pa.Array:
    """Prefix `reasons` with the tag that keeps a row from being resent until a user removes it."""
    return pc.binary_join_element_wise(_MALFORMED_TAG, reasons, " ")


def find_malformed_rows(table: pa.Table) -> pa.Array:
    """Return a mask of the rows of a rejects file whose `_reason` marks them as malformed."""
    reasons = to_contiguous_array(table.column(METADATA_COLUMNS.index("_reason")))
    has_tag = pc.starts_with(reasons, _MALFORMED_TAG)
    return pc.or_(has_tag, pc.ends_with(reasons, _FORMAT_1_MALFORMED_SUFFIX)).fill_null(False)


def restore_header(header: list[str]) -> list[str]:
    """Return the source's column names from the `header` of a rejects file."""
    names: list[str] = _unescape_cells(
        pa.array(header[len(METADATA_COLUMNS) :], pa.string())
    ).to_pylist()
    return names


def restore_rows(table: pa.Table) -> pa.Table:
    """Return the rows of a rejects file unescaped and without the metadata columns."""
    cells = [_unescape_cells(column) for column in table.columns[len(METADATA_COLUMNS) :]]
    return pa.table(cells, names=restore_header(table.column_names))


def _escape_cells(text: pa.Array) -> pa.Array:
    escaped = pc.replace_substring_regex(text, f"^{_NEEDS_ESCAPE}", r"'\1")
    return pc.if_else(pc.equal(text, MISSING_VALUE), _MISSING_VALUE_TEXT, escaped)


def _unescape_cells(text: pa.Array) -> pa.Array:
    unescaped = pc.replace_substring_regex(text, f"^'{_NEEDS_ESCAPE}", r"\1")
    return pc.if_else(pc.equal(text, _MISSING_VALUE_TEXT), MISSING_VALUE, unescaped)
