"""Vectorized detection of which bytes of CSV text are inside quotes.

Only runs of quote characters matter. A run of even length changes nothing. An odd run after a
delimiter or a line break toggles the state. Any other odd run either closes a value or is plain
text (`5" disk`), so it resets the state to outside quotes.

As in Arrow, a line break is LF, CR or CRLF, in any mix.
"""

import numpy as np
from numpy.typing import NDArray

_QUOTE, _CR, _LF = b'"\r\n'
_TAIL_BYTES = 1 << 14
_TILE_BYTES = 1 << 18

ByteArray = NDArray[np.uint8]


class _QuoteRuns:
    """The runs of quotes in `data[start:]`, assuming that `start` is outside quotes."""

    def __init__(self, data: ByteArray, delimiter: str, start: int = 0) -> None:
        quote_offsets = np.flatnonzero(data[start:] == _QUOTE) + start
        self.starts = quote_offsets[np.diff(quote_offsets, prepend=-2) > 1]
        self.ends = quote_offsets[np.diff(quote_offsets, append=len(data) + 1) > 1] + 1
        self.is_odd = (self.ends - self.starts) % 2 == 1
        self.starts_cell = _build_boundary_table(delimiter)[data[self.starts - 1]] | (
            self.starts == 0
        )
        self.resets_state = self.is_odd & ~self.starts_cell
        toggle_counts = np.cumsum(self.is_odd & self.starts_cell)
        toggles_since_reset = toggle_counts - np.maximum.accumulate(
            np.where(self.resets_state, toggle_counts, 0)
        )
        self.is_inside = np.concatenate([[False], toggles_since_reset % 2 == 1])
        """The state before each run, and after the last."""

    def find_row_ends(self, data: ByteArray, start: int) -> NDArray[np.int64]:
        ends = find_line_ends(data[start:]) + start
        return np.extract(~self.is_inside[np.searchsorted(self.starts, ends)], ends)


def find_last_row_end(text: bytes, delimiter: str) -> int:
    """Return the end offset of the last complete row, or 0. `text` starts at a row boundary."""
    size = len(text) - text.endswith(b"\r")  # the next block may start with its LF
    if b'"' not in text:
        end = text.rfind(b"\n") + 1
        return max(end, text.rfind(b"\r", end, size) + 1)
    data = np.frombuffer(text, np.uint8)[:size]
    for start in (max(0, len(data) - _TAIL_BYTES), 0):
        runs = _QuoteRuns(data, delimiter, start)
        reset_offsets = runs.ends[runs.resets_state & (runs.starts > start)]
        if start and not reset_offsets.size:
            continue
        known_state_offset = int(reset_offsets[0]) if start else 0
        if (ends := runs.find_row_ends(data, known_state_offset)).size:
            return int(ends[-1])
    return 0


def find_row_ends(data: ByteArray, delimiter: str) -> NDArray[np.int64]:
    """Return the end offset of each row. `data` starts at a row boundary."""
    return _QuoteRuns(data, delimiter).find_row_ends(data, 0)


def find_line_ends(data: ByteArray) -> NDArray[np.int64]:
    """Return the end offset of each line, including lines inside quotes."""
    return np.flatnonzero(_get_line_end_mask(data)) + 1


def find_malformed_quote(data: ByteArray, delimiter: str) -> int | None:
    """Return the offset of the first quoted value that is not closed properly, or None.

    A lenient parser would merge such a value with the following rows. `data` ends in a line break.
    """
    if _has_well_paired_quotes(data, delimiter):
        return None
    runs = _QuoteRuns(data, delimiter)
    was_inside = runs.is_inside[:-1]
    opens = runs.starts_cell & ~was_inside
    closes = np.where(was_inside, runs.is_odd, opens & ~runs.is_odd)
    malformed_indices = np.flatnonzero(closes & ~_build_boundary_table(delimiter)[data[runs.ends]])
    if not malformed_indices.size and not runs.is_inside[-1]:
        return None
    stop = malformed_indices[0] + 1 if malformed_indices.size else None
    return int(runs.starts[:stop][opens[:stop]][-1])


def find_merged_rows(
    data: ByteArray, delimiter: str, cell_count: int, is_spaced: bool
) -> tuple[int, int] | None:
    """Return the first and last line index of the first record joined by two unescaped quotes.

    Without its two quotes, such a record's lines would be rows of `cell_count` cells. Unless
    `is_spaced`, a delimiter before a space counts as punctuation.
    """
    ends = find_line_ends(data)
    lengths = np.diff(ends, prepend=0)

    def count_per_line(mask: NDArray[np.bool_]) -> NDArray[np.intp]:
        return np.diff(np.searchsorted(np.flatnonzero(mask), ends), prepend=0)

    is_delimiter = data == ord(delimiter)
    if not is_spaced:
        is_delimiter[:-1] &= data[1:] != ord(" ")
    is_row = count_per_line(is_delimiter) == cell_count - 1
    if not is_row.any():
        return None
    is_boundary = is_row & (count_per_line(data == _QUOTE) == 1)
    if cell_count == 1:  # any line is a row, so only a quote that is alone on its line counts
        is_boundary &= lengths - (data[ends - 2] == _CR) <= 2
    if np.count_nonzero(is_boundary) < 2:
        return None
    last_lines = np.searchsorted(ends, find_row_ends(data, delimiter))
    first_lines = np.append(0, last_lines[:-1] + 1)
    row_counts = np.cumsum(is_row | (data[ends - lengths] <= _CR) & (lengths <= 2))
    is_mostly_rows = 4 * (row_counts[last_lines] - row_counts[first_lines]) >= 3 * (
        last_lines - first_lines
    )
    if cell_count == 2:  # two lines in the last column, such as an address, have no other form
        last_bytes = data[ends[last_lines] - 2 - (data[ends[last_lines] - 2] == _CR)]
        is_mostly_rows &= (last_lines - first_lines > 1) | (last_bytes != _QUOTE)
    matches = np.flatnonzero(
        (first_lines < last_lines)
        & is_boundary[first_lines]
        & is_boundary[last_lines]
        & is_mostly_rows
    )
    return (int(first_lines[matches[0]]), int(last_lines[matches[0]])) if matches.size else None


def count_lines(data: ByteArray) -> int:
    """Return the number of line breaks in `data`, including those inside quotes."""
    # The byte after a tile determines whether a CR at its end is part of a CRLF.
    masks = (
        _get_line_end_mask(data[offset : offset + len(tile) + 1])[: len(tile)]
        for offset, tile in _split_tiles(data)
    )
    return sum(int(np.count_nonzero(mask)) for mask in masks)


def _get_line_end_mask(data: ByteArray) -> NDArray[np.bool_]:
    is_line_end: NDArray[np.bool_] = data == _LF
    if (is_cr := data == _CR).any():
        is_cr[:-1] &= ~is_line_end[1:]
        is_line_end |= is_cr
    return is_line_end


def _has_well_paired_quotes(data: ByteArray, delimiter: str) -> bool:
    """Return whether each quote pair has a boundary on both sides: the fast path for strict CSV."""
    is_allowed, quote_count = _build_boundary_table(delimiter + '"'), 0
    for offset, tile in _split_tiles(data):
        offsets = np.flatnonzero(tile == _QUOTE)
        # From an opening quote, step back one byte. From a closing one, step forward.
        offsets[quote_count % 2 :: 2] += offset - 1
        offsets[1 - quote_count % 2 :: 2] += offset + 1
        if not is_allowed.take(data.take(offsets)).all():
            return False
        quote_count += len(offsets)
    return quote_count % 2 == 0


def _split_tiles(data: ByteArray) -> list[tuple[int, ByteArray]]:
    """Return offsets and slices small enough for a comparison's result to fit the CPU cache."""
    return [
        (offset, data[offset : offset + _TILE_BYTES]) for offset in range(0, len(data), _TILE_BYTES)
    ]


def _build_boundary_table(characters: str) -> NDArray[np.bool_]:
    """Return a lookup table that is True for the bytes of `characters`, CR and LF."""
    table = np.zeros(256, np.bool_)
    table[list(f"{characters}\r\n".encode())] = True
    return table
