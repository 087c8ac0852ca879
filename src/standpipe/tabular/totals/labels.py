"""Finds the rows that are labelled as a total, a subtotal or another statistic."""

import re
from collections.abc import Iterator
from enum import Enum, auto
from functools import reduce
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from standpipe.tabular.cell_patterns import get_value_type, normalize_name

_NAME_LIKE_WORDS = "sum|summa|suma|somme"
_TOTAL_WORDS = (
    f"totals?|totale[sn]?|totaux|totaal|totalt|totais|eindtotaal|summe|{_NAME_LIKE_WORDS}"
    "|gesamt(?:summe|ergebnis)?|insgesamt|razem|итого|всего|合計|総計|合计|总计|합계"
)
_STATISTIC_WORDS = (
    "average|avg|mean|median|min(?:imum)?|max(?:imum)?|count|durchschnitt|mittelwert|moyenne"
    "|promedio"
)
_TOTAL = re.compile(
    rf"""[-*=_(\[ ]* (?:(?:grand|overall|report|all|(?P<sub>sub|sous|zwischen))[ -]?)?
    (?P<word>{_TOTAL_WORDS}) (?:\ (?:g[eé]n[eé]ral|geral|complessivo|all))?
    (?:\W* | \ ?[:(].* | \ (?:-|for|of)\ .* | \ (?P<subject>.+))""",
    re.VERBOSE | re.IGNORECASE,
)
_GROUP_TOTAL = re.compile(rf"(?P<group>.+) (?:sub)?(?:{_TOTAL_WORDS}):?", re.IGNORECASE)
_STATISTIC = re.compile(rf"\W*(?:{_STATISTIC_WORDS})\W*", re.IGNORECASE)
_ANY_WORD = rf"(?i)({_TOTAL_WORDS})($|[^a-z])|^\W*({_STATISTIC_WORDS})\W*$"
# Labels are searched for in the leading columns, and in all columns of the last row.
_LEADING_COLUMN_COUNT, _TRAILING_ROW_COUNT = 4, 8
_MAX_GROUP_ROW_COUNT = 1_000


class LabelKind(Enum):
    """The kind of aggregate that a label names."""

    TOTAL = auto()
    SUBTOTAL = auto()
    GROUP_TOTAL = auto()
    """`East Total` below `East`. It may also be a product's name."""
    NAME_LIKE = auto()
    """A word such as `Suma`, which is also a name."""
    STATISTIC = auto()


class Label(NamedTuple):
    """The position and kind of a label cell in a batch."""

    row_index: int
    column_index: int
    kind: LabelKind


def has_outer_label(table: pa.Table) -> bool:
    """Return whether the first row or one of the last rows has a label. This is cheap."""
    row_count = len(table)
    row_indices = {0, *range(max(row_count - _TRAILING_ROW_COUNT, 0), row_count)}
    return bool(row_count) and any(_find_label(table, index) for index in row_indices)


def iterate_labels(table: pa.Table) -> Iterator[Label]:
    """Yield the label of each row that has one, in row order."""
    if not table:
        return
    columns = table.columns[:_LEADING_COLUMN_COUNT]
    masks = (pc.match_substring_regex(column, _ANY_WORD).fill_null(False) for column in columns)
    row_indices = {*pc.indices_nonzero(reduce(pc.or_, masks)).to_pylist(), len(table) - 1}
    yield from filter(None, (_find_label(table, index) for index in sorted(row_indices)))


def read_cells(table: pa.Table, row_index: int, column_count: int | None = None) -> list[str]:
    """Return the start of each cell of a row, or of its first `column_count` cells."""
    columns = map(table.column, range(table.num_columns)[:column_count])
    return [(column[row_index].as_py() or "")[:100].strip() for column in columns]


def _find_label(table: pa.Table, row_index: int) -> Label | None:
    """Return the first label cell of the row at `row_index`, or None if the row has no label."""
    column_count = None if row_index == len(table) - 1 else _LEADING_COLUMN_COUNT
    for column_index, cell in enumerate(read_cells(table, row_index, column_count)):
        if kind := _classify_cell(cell, table, row_index, column_index):
            label = Label(row_index, column_index, kind)
            return label if _is_plausible_label(label, read_cells(table, row_index)) else None
    return None


def _classify_cell(
    cell: str, table: pa.Table, row_index: int, column_index: int
) -> LabelKind | None:
    """Return the kind of label that `cell` is, or None if it is a data value."""
    if match := _TOTAL.fullmatch(cell):
        # `Total visits` names a column, and `Total Gym` a product.
        subject = normalize_name(match["subject"] or "")
        if not any(subject in normalize_name(name) for name in table.column_names):
            return None
        if match["sub"]:
            return LabelKind.SUBTOTAL
        is_name_like = re.fullmatch(_NAME_LIKE_WORDS, match["word"].lower())
        return LabelKind.NAME_LIKE if is_name_like else LabelKind.TOTAL
    if match := _GROUP_TOTAL.fullmatch(cell):
        # A pivot table names a group only in its first row.
        start = max(row_index - _MAX_GROUP_ROW_COUNT, 0)
        above = table.column(column_index)[start:row_index].drop_null()
        return LabelKind.GROUP_TOTAL if above[-1:].to_pylist() == [match["group"]] else None
    return LabelKind.STATISTIC if _STATISTIC.fullmatch(cell) else None


def _is_plausible_label(label: Label, cells: list[str]) -> bool:
    """Return False if the other cells show that the label is a name, or no cell follows it."""
    index = label.column_index
    value_types = {get_value_type(cell) for cell in [*cells[:index], *cells[index + 1 :]] if cell}
    may_be_name = label.kind in {LabelKind.NAME_LIKE, LabelKind.STATISTIC}
    is_name = "email_or_url" in value_types or (may_be_name and None in value_types)
    return any(cells[index + 1 :]) and not is_name
