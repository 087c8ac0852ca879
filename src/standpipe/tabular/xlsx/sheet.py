"""Reads the non-empty cells of a sheet as text, a few thousand rows at a time."""

import html
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial, reduce
from typing import Final, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from standpipe.errors import FileFormatError, LimitExceededError
from standpipe.tabular.parallel import map_in_order
from standpipe.tabular.settings import MAX_COLUMNS
from standpipe.tabular.text import get_value_bytes, get_value_offsets, slice_bytes
from standpipe.tabular.xlsx import cell_formatters
from standpipe.tabular.xlsx.cell_formatters import CellFormatter, LostValueError
from standpipe.tabular.xlsx.formula_checks import (
    NEVER_CALCULATED_REASON,
    FormulaCells,
    FormulaTracker,
)
from standpipe.tabular.xlsx.shared_strings import SharedStrings
from standpipe.tabular.xlsx.xml_parsing import (
    TAG_CONTENT,
    TagIndex,
    build_corrupt_workbook_error,
    parse_index,
    parse_raw_values,
)

MAX_SHEET_ROWS: Final = 1 << 24  # the limit of any spreadsheet program
_ATTRIBUTE = re.compile(r"""\s([^\s=]+)\s*=\s*(["'])(.*?)\2""", re.DOTALL)
_ROW_NUMBER = rf"""^{TAG_CONTENT}?\sr\s*=\s*["']\s*(?P<number>[^"'\s]+?)(?:\.0*)?["'\s]"""
# Replaces a lost value in an excluded row, so that the row is still counted.
_PLACEHOLDER = "#N/A"
_FORMATTERS_BY_TYPE: dict[str, CellFormatter] = {
    "b": cell_formatters.format_booleans,
    "d": cell_formatters.format_iso_dates,
    "e": cell_formatters.raise_error_value,
}


@dataclass(frozen=True)
class SheetCells:
    """Non-empty cells in reading order. Row and column numbers start at 1."""

    rows: NDArray[np.int64]
    columns: NDArray[np.int64]
    texts: pa.DictionaryArray


class _SheetChunk(NamedTuple):
    tags: TagIndex
    cell_tags: NDArray[np.intp]
    row_numbers: NDArray[np.int64]
    """The row number of each cell."""
    is_excluded: NDArray[np.bool_]
    """Whether each cell is in a row whose values are not used."""


class _CellFormat(NamedTuple):
    """A cell's value type and formatter, as determined by the attributes of its tag."""

    type: str
    formatter: CellFormatter | None


type _RowMarker = Callable[[pa.Array, NDArray[np.int64]], NDArray[np.bool_]]


def read_sheet_cells(
    chunks: Iterator[bytes],
    strings: SharedStrings,
    style_formatters: list[CellFormatter],
    needs_recalculation: bool,
    mark_rows: _RowMarker,
) -> Iterator[SheetCells]:
    """Yield the non-empty cells of each chunk of a sheet's XML.

    `needs_recalculation` is whether the workbook is flagged for recalculation. `mark_rows` takes
    the tags and numbers of rows, and returns a mask of the excluded ones. A lost value in an
    excluded row raises no error.
    """
    tracker = FormulaTracker()
    for cells, formulas in map_in_order(
        partial(_parse_cells, strings, style_formatters), _number_rows(chunks, mark_rows)
    ):
        tracker.add_formulas(formulas)
        if cells:
            yield cells
    if needs_recalculation and (position := tracker.find_first_uncalculated()):
        raise _build_cell_error(*position, NEVER_CALCULATED_REASON)


def parse_column_letters(letters: str) -> int:
    """Return the 1-based number of a column, such as 28 for `AB`."""
    return reduce(lambda number, letter: 26 * number + ord(letter) - ord("A") + 1, letters, 0)


def _number_rows(chunks: Iterator[bytes], mark_rows: _RowMarker) -> Iterator[_SheetChunk]:
    """Index the tags of each chunk, and assign a row number to each cell.

    A row without a number follows the previous row, which may be in an earlier chunk.
    """
    last_row = 0
    for tags in map(TagIndex, chunks):
        starts = tags.find_start_tags(b"row")
        row_tags = tags.get_markup(starts)
        explicit_numbers = pc.struct_field(pc.extract_regex(row_tags, _ROW_NUMBER), 0)
        explicit_numbers = (
            parse_raw_values(explicit_numbers, pa.uint32())
            .cast(pa.int64())
            .fill_null(-1)
            .to_numpy()
        )
        row_numbers = _fill_implicit_numbers(np.append(last_row, explicit_numbers))
        if (np.diff(row_numbers) < 1).any() or (last_row := row_numbers[-1]) > MAX_SHEET_ROWS:
            raise build_corrupt_workbook_error()
        if len(cell_tags := tags.find_start_tags(b"c")):
            row_indices = _find_parent_indices(starts, cell_tags)
            is_excluded = mark_rows(row_tags, row_numbers[1:])
            yield _SheetChunk(
                tags, cell_tags, row_numbers[1:][row_indices], is_excluded[row_indices]
            )


def _parse_cells(
    strings: SharedStrings, style_formatters: list[CellFormatter], chunk: _SheetChunk
) -> tuple[SheetCells | None, FormulaCells]:
    tags, cell_tags, rows, is_excluded = chunk
    columns, cell_formats, format_indices = _parse_cell_tags(
        tags.get_markup(cell_tags), style_formatters
    )
    starts_row = np.diff(rows, prepend=0) > 0
    columns = _fill_implicit_numbers(np.where(starts_row & (columns < 0), 1, columns))
    types = np.array([cell_format.type for cell_format in cell_formats])
    raw_values = _read_raw_values(tags, cell_tags, is_inline=(types == "inlineStr")[format_indices])
    is_filled = np.diff(get_value_offsets(raw_values)) > 0
    formulas, is_lost = _read_formulas(chunk, columns, types[format_indices], raw_values)
    cell_groups = []
    for format_index, cell_format in enumerate(cell_formats):
        if len(same_format := np.flatnonzero(is_filled & (format_indices == format_index))):
            for indices in filter(
                len, (same_format[~is_excluded[same_format]], same_format[is_excluded[same_format]])
            ):
                try:
                    texts = _format_values(raw_values.take(indices), cell_format, strings)
                except LostValueError as error:
                    if not is_excluded[cell_index := indices[error.cell_index]]:
                        raise _build_cell_error(
                            rows[cell_index], columns[cell_index], str(error)
                        ) from None
                    is_lost[indices] = True
                else:
                    cell_groups.append(SheetCells(rows[indices], columns[indices], texts))
    if lost_count := int(is_lost.sum()):
        texts = pa.DictionaryArray.from_arrays(np.zeros(lost_count, np.intp), [_PLACEHOLDER])
        cell_groups.append(SheetCells(rows[is_lost], columns[is_lost], texts))
    return _combine_cell_groups(cell_groups) if cell_groups else None, formulas


def _read_formulas(
    chunk: _SheetChunk, columns: NDArray[np.int64], types: NDArray[np.str_], raw_values: pa.Array
) -> tuple[FormulaCells, NDArray[np.bool_]]:
    """Return the formulas in use, and a mask of the excluded cells whose formula has no result."""
    tags, cell_tags, rows, is_excluded = chunk
    is_lost = np.zeros(len(cell_tags), np.bool_)
    cell_indices = _find_parent_indices(cell_tags, tags.find_start_tags(b"f"))
    results = raw_values.take(cell_indices)
    if (is_empty := np.diff(get_value_offsets(results)) == 0).any():
        # Only a string result can be empty, and even then the cell has a value element.
        is_text = (types[cell_indices] == "str") & np.isin(
            cell_indices, _find_parent_indices(cell_tags, tags.find_start_tags(b"v"))
        )
        is_lost[cell_indices[is_empty & ~is_text]] = True
        if len(missing := np.flatnonzero(is_lost & ~is_excluded)):
            raise _build_cell_error(rows[missing[0]], columns[missing[0]], NEVER_CALCULATED_REASON)
    is_zero = (types[cell_indices] == "n") & np.asarray(pc.is_in(results, pa.array(["0", "0.0"])))
    is_blank = is_zero | is_empty
    # An excluded row's result can show that its column was calculated, but not the opposite.
    is_used = ~(is_excluded[cell_indices] & is_blank)
    return FormulaCells(
        rows[cell_indices][is_used], columns[cell_indices][is_used], is_blank[is_used]
    ), is_lost


def _parse_cell_tags(
    tags: pa.Array, style_formatters: list[CellFormatter]
) -> tuple[NDArray[np.int64], list[_CellFormat], NDArray[np.intp]]:
    """Return each cell's column or -1, the distinct formats, and each cell's index into them."""
    distinct = _zero_row_numbers(tags).dictionary_encode()
    attributes = list(map(_parse_cell_attributes, distinct.dictionary.to_pylist()))
    columns = [column for column, _, _ in attributes]
    cell_formats = [
        _get_cell_format(cell_type, style, style_formatters) for _, cell_type, style in attributes
    ]
    index_by_format = {
        cell_format: format_index
        for format_index, cell_format in enumerate(dict.fromkeys(cell_formats))
    }
    format_indices = np.array([index_by_format[cell_format] for cell_format in cell_formats])
    indices = distinct.indices.to_numpy()
    return np.array(columns)[indices], list(index_by_format), format_indices[indices]


def _zero_row_numbers(tags: pa.Array) -> pa.Array:
    """Rewrite B17 as B00, so that a column's tags are equal and Python parses only a few."""
    text, bounds = get_value_bytes(tags).copy(), get_value_offsets(tags).astype(np.intp)
    is_digit = text - ord("0") < 10
    digit_offsets = np.flatnonzero((text[:-1] - ord("A") < 26) & is_digit[1:]) + 1
    for _ in str(MAX_SHEET_ROWS):
        text[digit_offsets] = ord("0")
        digit_offsets = digit_offsets[is_digit[digit_offsets + 1]] + 1
    return slice_bytes(text.tobytes(), bounds[:-1], bounds[1:])


@lru_cache(4 * MAX_COLUMNS)
def _parse_cell_attributes(tag: str) -> tuple[int, str, int]:
    """Return a cell's column number (-1 if absent), type and style index."""
    attributes = {name: html.unescape(value) for name, _, value in _ATTRIBUTE.findall(tag)}
    column = -1
    if attributes.get("r"):
        if not (match := re.fullmatch(r"\$?([A-Z]{1,3})\$?\d+", attributes["r"].upper())):
            raise build_corrupt_workbook_error()
        column = parse_column_letters(match[1])
    return column, attributes.get("t", "n"), parse_index(attributes.get("s") or "0")


def _get_cell_format(
    cell_type: str, style_index: int, style_formatters: list[CellFormatter]
) -> _CellFormat:
    if cell_type == "n":
        return _CellFormat(
            cell_type, style_formatters[style_index if style_index < len(style_formatters) else 0]
        )
    return _CellFormat(cell_type, _FORMATTERS_BY_TYPE.get(cell_type))


def _read_raw_values(
    tags: TagIndex, cell_tags: NDArray[np.intp], is_inline: NDArray[np.bool_]
) -> pa.Array:
    value_tags, text_tags = tags.find_start_tags(b"v"), tags.find_text_runs()
    if not np.diff(parent_indices := _find_parent_indices(cell_tags, value_tags)).all():
        raise build_corrupt_workbook_error()
    leaves = (
        value_tags[~is_inline[parent_indices]],
        text_tags[is_inline[_find_parent_indices(cell_tags, text_tags)]],
    )
    return tags.get_texts(cell_tags, np.sort(np.concatenate(leaves), kind="stable"))


def _format_values(
    raw_values: pa.Array, cell_format: _CellFormat, strings: SharedStrings
) -> pa.DictionaryArray:
    if cell_format.type == "s":
        return strings.get_strings(parse_raw_values(raw_values, pa.int64()).to_numpy())
    texts = cell_format.formatter(raw_values) if cell_format.formatter else raw_values
    return pa.DictionaryArray.from_arrays(np.arange(len(texts)), texts)


def _combine_cell_groups(groups: list[SheetCells]) -> SheetCells | None:
    """Return the non-empty cells of all `groups` in reading order, or None if there are none."""
    rows = np.concatenate([group.rows for group in groups])
    columns = np.concatenate([group.columns for group in groups])
    dictionary_offsets = np.cumsum([0, *(len(group.texts.dictionary) for group in groups[:-1])])
    indices = np.concatenate(
        [
            group.texts.indices.to_numpy() + dictionary_offset
            for group, dictionary_offset in zip(groups, dictionary_offsets, strict=True)
        ]
    )
    texts = pa.concat_arrays([group.texts.dictionary for group in groups])
    # A shared string may be empty.
    filled_indices = np.flatnonzero(np.diff(get_value_offsets(texts))[indices])
    if not len(filled_indices):
        return None
    if columns[filled_indices].max() > MAX_COLUMNS:
        raise LimitExceededError(f"The sheet has more than {MAX_COLUMNS:,} columns, the limit.")
    positions = rows * MAX_COLUMNS + columns
    order = filled_indices[np.argsort(positions[filled_indices], kind="stable")]
    if not np.diff(positions[order]).all():
        raise build_corrupt_workbook_error()
    return SheetCells(
        rows[order], columns[order], pa.DictionaryArray.from_arrays(indices[order], texts)
    )


def _find_parent_indices(parents: NDArray[np.intp], children: NDArray[np.intp]) -> NDArray[np.intp]:
    """Return the index of the last parent tag before each child tag."""
    indices = np.searchsorted(parents, children) - 1
    if (indices[:1] < 0).any():
        raise build_corrupt_workbook_error()
    return indices


def _fill_implicit_numbers(numbers: NDArray[np.int64]) -> NDArray[np.int64]:
    """Replace each -1 with the preceding number plus one."""
    indices = np.arange(len(numbers))
    last_explicit = np.maximum.accumulate(np.where(numbers < 0, 0, indices))
    filled: NDArray[np.int64] = numbers[last_explicit] + indices - last_explicit
    return filled


def _build_cell_error(row: int, column: int, reason: str) -> FileFormatError:
    return FileFormatError(f"The cell {_format_column_letters(column)}{row} {reason}")


def _format_column_letters(column: int) -> str:
    if not column:
        return ""
    prefix, letter_index = divmod(column - 1, 26)
    return _format_column_letters(prefix) + chr(ord("A") + letter_index)
