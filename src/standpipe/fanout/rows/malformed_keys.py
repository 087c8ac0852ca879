"""The cells of a malformed row that may be its key.

A stray delimiter moves the later cells to the right, and a missing one moves them to the left.
Where it stands is unknown, so each possible position of the key counts. A missing one may also
have joined the key to its neighbor.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement, islice

import numpy as np
import pyarrow as pa

from standpipe.fanout.rows.row_sets import RowIndices
from standpipe.fanout.rows.spooled_rows import SpooledRows
from standpipe.tabular.batch import TextBatch
from standpipe.tabular.settings import DELIMITERS

_ANY_DELIMITER = re.compile(f"[{re.escape(''.join(DELIMITERS.values()))}]")
_MAX_SHIFT = 16
# Splitting at every character would take the key `123` for `1` and `12` as well.
_POSSIBLE_JOINT = re.compile(r"(?<=\d)(?=\D)|(?<=\D)(?=\d)|(?<=[a-z])(?=[A-Z])|[\s.:;,|]")
_MAX_JOINT_COUNT = 8


def iterate_key_candidates(
    source: SpooledRows, column_indices: Sequence[int]
) -> Iterator[tuple[RowIndices, TextBatch]]:
    """Yield batches that hold only the candidate keys, in the columns at `column_indices`.

    Each candidate comes with the index of the first well-formed row after its malformed row.
    """
    column_indices, column_count = sorted(column_indices), len(source.header)
    for chunk in source.chunks:
        for malformed in source.read_malformed_rows(chunk):
            rows = zip(*(column.to_pylist() for column in malformed.rows.columns), strict=True)
            candidates = [
                (line, key)
                for line, cells in zip(malformed.line_numbers, rows, strict=True)
                for variant in _list_variants(
                    _restore_cells(cells, source.delimiter), column_indices, column_count
                )
                for key in _list_candidate_keys(variant, column_indices, column_count)
            ]
            if not candidates:
                continue
            lines = np.array([line for line, _ in candidates], np.int64)
            columns = [pa.nulls(len(lines), pa.string())] * column_count
            for index, column_index in enumerate(column_indices):
                columns[column_index] = pa.array([key[index] for _, key in candidates], pa.string())
            table = pa.table(columns, names=source.header)
            next_row_indices = chunk.first_row + np.searchsorted(
                source.read_batch(chunk).find_lines(), lines
            )
            yield next_row_indices, TextBatch(table, lines.copy, chunk.member, source.delimiter)


def _restore_cells(cells: Sequence[str | None], delimiter: str) -> list[str]:
    """Undo the reader's padding of a short row, or its merging of excess cells into the last."""
    texts = [cell or "" for cell in cells]
    if not any(texts[1:]):  # the entire row may use another delimiter
        return _ANY_DELIMITER.split(texts[0])
    if texts[-1]:
        return [*texts[:-1], *texts[-1].split(delimiter)]
    while not texts[-1]:
        texts.pop()
    return texts


def _list_variants(cells: list[str], positions: list[int], width: int) -> Iterator[list[str]]:
    """Yield `cells` and, if they are too few, each way to split a cell that may hold a key."""
    yield cells
    if len(cells) < width:
        indices = {index for position in positions for index in (position - 1, position)}
        for index in indices.intersection(range(len(cells))):
            for joint in islice(_POSSIBLE_JOINT.finditer(cells[index]), _MAX_JOINT_COUNT):
                parts = [cells[index][: joint.start()], cells[index][joint.end() :]]
                yield [*cells[:index], *parts, *cells[index + 1 :]]


def _list_candidate_keys(
    cells: list[str], column_indices: list[int], column_count: int
) -> set[tuple[str, ...]]:
    max_shift = max(-_MAX_SHIFT, min(len(cells) - column_count, _MAX_SHIFT))
    shifts = range(max_shift + 1) if max_shift >= 0 else range(0, max_shift - 1, -1)
    keys = set()
    for key_shifts in combinations_with_replacement(shifts, len(column_indices)):
        indices = [
            column_index + shift
            for column_index, shift in zip(column_indices, key_shifts, strict=True)
        ]
        # An extra delimiter before the first cell would leave that cell empty. A shift by
        # `column_count` is a second row, after a lost line ending.
        is_first_shifted = (
            column_indices[0] == 0 and indices[0] % column_count != 0 and bool(cells[0].strip())
        )
        if not is_first_shifted and all(
            0 <= index < len(cells) and cells[index] for index in indices
        ):
            keys.add(tuple(cells[index] for index in indices))
    return keys
