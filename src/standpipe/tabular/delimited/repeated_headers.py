"""Skips the copies of the header that concatenating files leaves among the rows."""

from functools import lru_cache, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from standpipe.errors import SchemaMismatchError
from standpipe.tabular import text
from standpipe.tabular.batch import TextBatch

REPEATED_HEADER_REASON = "repeated header"
_CASE_FUNCTIONS = (str, str.lower, str.upper)
# Values may equal shorter names by chance, as `a,b` does `A,B`.
_MIN_LOOSE_LENGTH = 5


def skip_repeated_headers(batch: TextBatch, raw_names: list[str]) -> TextBatch:
    """Remove and count the rows that equal the header, with or without a byte order mark.

    With several columns, case, spaces and underscores may differ.

    Raises:
        SchemaMismatchError: If a row has the header's names in another order.
    """
    table, is_single_column = batch.table, batch.table.num_columns == 1
    name_variants = [*table.column_names, *raw_names]
    if is_single_column:  # otherwise, the last column has no byte order mark
        name_variants += [f"\ufeff{name_variants[0]}", f'\ufeff"{name_variants[0]}"']
    indices = _find_candidates(
        text.to_contiguous_array(table.column(table.num_columns - 1)), tuple(name_variants)
    )
    if not indices.size:
        return batch
    is_exact = is_single_column or len("".join(table.column_names)) < _MIN_LOOSE_LENGTH
    names = _normalize_cells(pa.array(table.column_names), is_exact).to_pylist()
    cells = [_normalize_cells(column, is_exact) for column in table.take(indices).columns]
    # Only the rows that consist of names are few enough for a loop.
    has_only_names = reduce(pc.and_, (pc.is_in(column, pa.array(names)) for column in cells))
    rows = zip(*(column.filter(has_only_names).to_pylist() for column in cells), strict=True)
    mask = np.ones(len(table), np.bool_)
    for index, row in zip(indices[has_only_names.to_numpy()], map(list, rows), strict=True):
        mask[index] = row != names
        if row != names and sorted(row) == sorted(names):
            raise SchemaMismatchError(
                f"The header is repeated on {batch.format_row_location(index)} with its columns "
                "in another order. Save the rows from that line on as a file of their own."
            )
    return batch.skip_rows(~mask, REPEATED_HEADER_REASON)


def _find_candidates(column: pa.Array, name_variants: tuple[str, ...]) -> NDArray[np.intp]:
    """Return the indices of the cells that may be one of `name_variants`.

    The first and last byte rule out most cells.
    """
    data, offsets = text.get_value_bytes(column), text.get_value_offsets(column)
    if not data.size:
        return np.empty(0, np.intp)
    is_first_byte, is_last_byte = _build_byte_tables(name_variants)
    indices = np.flatnonzero(is_first_byte.take(data.take(offsets[:-1] - offsets[0], mode="clip")))
    last_bytes = data.take(offsets[indices + 1] - offsets[0] - 1, mode="clip")
    indices = indices[is_last_byte.take(last_bytes)]
    if not indices.size:
        return np.empty(0, np.intp)
    cells = _normalize_cells(column.take(indices), is_exact=False)
    names = _normalize_cells(pa.array(name_variants), is_exact=False)
    return np.extract(pc.is_in(cells, names).to_numpy(zero_copy_only=False), indices)


@lru_cache(maxsize=8)
def _build_byte_tables(name_variants: tuple[str, ...]) -> NDArray[np.bool_]:
    """Return lookup tables of the first and the last bytes of `name_variants`, in any case."""
    encoded_names = [
        convert_case(name).encode()
        for name in name_variants
        if name
        for convert_case in _CASE_FUNCTIONS
    ]
    tables = np.zeros((2, 256), np.bool_)
    tables[0, [encoded[0] for encoded in encoded_names]] = True
    tables[1, [encoded[-1] for encoded in encoded_names]] = True
    return tables


def _normalize_cells(column: pa.Array | pa.ChunkedArray, is_exact: bool) -> pa.ChunkedArray:
    without_bom = pc.replace_substring_regex(column, '^\ufeff(?:"(.*)"$)?', r"\1")
    if is_exact:
        return pc.utf8_trim_whitespace(pc.replace_substring_regex(without_bom, r"[\s\p{Z}]+", " "))
    return pc.utf8_lower(pc.replace_substring_regex(without_bom, r"[\s\p{Z}_]+", ""))
