"""Detects formulas whose cached result was not calculated by a spreadsheet.

A library cannot calculate. It stores no result, or else 0 or an empty string, and flags the
workbook for recalculation on load. Libraries that are given real results set the same flag, so in a
flagged workbook a 0 is trusted only if its column also has a formula with another result.
"""

from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray

NEVER_CALCULATED_REASON = (
    "has a formula that was never calculated. Open the workbook in a spreadsheet, recalculate it "
    "and save it."
)
_RECALCULATION_FLAGS = {
    "fullCalcOnLoad": {"1", "true"},
    "calcOnSave": {"0", "false"},
    "calcCompleted": {"0", "false"},
}


class FormulaCells(NamedTuple):
    """The formula cells of a chunk of rows, in reading order."""

    rows: NDArray[np.int64]
    columns: NDArray[np.int64]
    is_blank: NDArray[np.bool_]
    """Whether the result is 0 or an empty string."""


def needs_recalculation(workbook_xml: Element) -> bool:
    """Return whether the workbook's calculation properties say that its results may be stale."""
    attributes = (
        attribute
        for settings in workbook_xml.iterfind("{*}calcPr")
        for attribute in settings.items()
    )
    return any(value in _RECALCULATION_FLAGS.get(name, ()) for name, value in attributes)


class FormulaTracker:
    """Tracks the columns in which every formula result so far is 0 or an empty string."""

    def __init__(self) -> None:
        self._first_rows, self._calculated_columns = dict[int, int](), set[int]()

    def add_formulas(self, formulas: FormulaCells) -> None:
        """Record each column's first formula, and which columns have a non-blank result."""
        self._calculated_columns.update(np.unique(formulas.columns[~formulas.is_blank]).tolist())
        columns, first_indices = np.unique(formulas.columns, return_index=True)
        rows = formulas.rows[first_indices]
        self._first_rows = (
            dict(zip(columns.tolist(), rows.tolist(), strict=True)) | self._first_rows
        )

    def find_first_uncalculated(self) -> tuple[int, int] | None:
        """Return the row and column of the first formula in a column of only blank results."""
        cells = (
            (row, column)
            for column, row in self._first_rows.items()
            if column not in self._calculated_columns
        )
        return min(cells, default=None)
