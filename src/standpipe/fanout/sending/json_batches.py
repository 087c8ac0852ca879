"""Encode rows as JSON, and pack them into request batches that are spooled to disk."""

import json
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from standpipe.clients.sfmc.async_rows import EMPTY_VALUE
from standpipe.clients.sfmc.session import StreamingBody
from standpipe.fanout.rows.row_sets import RowIndices
from standpipe.fanout.rows.validation import ValidatedColumn
from standpipe.tabular import text
from standpipe.tabular.spool import ByteSpan, Spool

_BODY_PREFIX, _BODY_SUFFIX = b'{"items":[', b"]}"
ENVELOPE_BYTES = len(_BODY_PREFIX) + len(_BODY_SUFFIX) - 1  # the last row's comma is not sent
_CHUNK_BYTES = 1 << 18


def encode_json_rows(columns: dict[str, ValidatedColumn], terminator: str = ",") -> pa.Array:
    """Return each row as a JSON object followed by `terminator`.

    Values are sent as strings, so that none is rounded.
    """
    # A column that is never omitted goes first, so that every other one can start with a comma.
    ordered = sorted(columns.items(), key=lambda item: item[1].omitted is not None)
    parts: list[pa.Array | str] = []
    separator = "{"
    for index, (name, column) in enumerate(ordered):
        member_prefix = f'{"," if index else ""}{json.dumps(name, ensure_ascii=False)}:"'
        values = _escape_json(column.values)
        values = values.fill_null(EMPTY_VALUE) if values.null_count else values
        if column.omitted is None:
            parts += [separator + member_prefix, values]
            separator = '"'
        else:
            member = pc.binary_join_element_wise(member_prefix, values, '"', "")
            parts += [separator, pc.if_else(column.omitted, "", member)]
            separator = ""
    rows = pc.binary_join_element_wise(*parts, separator + "}" + terminator, "")
    has_fixed_first_member = ordered[0][1].omitted is None
    return rows if has_fixed_first_member else pc.replace_substring_regex(rows, r"^\{,", "{")


def encode_keyed_rows(
    keys: dict[str, ValidatedColumn], values: dict[str, ValidatedColumn]
) -> pa.Array:
    """Return each row in the synchronous API's `keys` and `values` form, followed by a comma."""
    # The API rejects a row without values, so the keys are repeated if all values may be omitted.
    if all(column.omitted is not None for column in values.values()):
        values = keys | values
    parts = encode_json_rows(keys, ',"values":'), encode_json_rows(values, "},")
    return pc.binary_join_element_wise('{"keys":', *parts, "")


def _escape_json(values: pa.Array) -> pa.Array:
    data = text.get_value_bytes(values)
    special_bytes = data[(data < 0x20) | (data == ord('"')) | (data == ord("\\"))]
    if not special_bytes.size:
        return values
    # Descending order escapes the backslash first, because it is the highest of these bytes.
    for byte in np.unique(special_bytes)[::-1]:
        values = pc.replace_substring(values, chr(byte), json.dumps(chr(byte))[1:-1])
    return values


class JsonBatch:
    """The JSON rows of one request. Hundreds may be pending, so even their index is on disk."""

    def __init__(self, body_spool: Spool, index_spool: Spool, index: RowIndices) -> None:
        """Spool `index`, whose three rows are row indices, JSON start offsets and end offsets."""
        self._body_spool, self._index_spool = body_spool, index_spool
        self._index_span, self._row_count = index_spool.add(index.tobytes()), index.shape[1]
        self.size = int((index[2] - index[1]).sum()) + ENVELOPE_BYTES

    def __len__(self) -> int:
        return int(self._row_count)

    def __getitem__(self, selector: slice | Sequence[int]) -> JsonBatch:
        return JsonBatch(self._body_spool, self._index_spool, self._read_index()[:, selector])

    def iter_row_indices(self) -> Iterator[RowIndices]:
        """Yield the source indices of the rows, in request order."""
        yield self._read_index()[0]

    def build_body(self, is_bare_array: bool = False) -> StreamingBody:
        """Return the body: an object with `items`, or with `is_bare_array` only the array."""
        prefix, suffix = (b"[", b"]") if is_bare_array else (_BODY_PREFIX, _BODY_SUFFIX)
        size = self.size - len(_BODY_PREFIX + _BODY_SUFFIX) + len(prefix + suffix)
        return StreamingBody(size, lambda: chain([prefix], self._iter_chunks(), [suffix]))

    def _read_index(self) -> RowIndices:
        return np.frombuffer(self._index_spool.read_bytes(self._index_span), np.int64).reshape(
            3, -1
        )

    def _iter_chunks(self) -> Iterator[bytes]:
        """Yield the rows' JSON without the final comma, reading adjacent rows together."""
        starts, ends = self._read_index()[1:]
        gaps = np.flatnonzero(starts[1:] != ends[:-1])
        starts, ends = starts[np.append(0, gaps + 1)], ends[np.append(gaps, -1)]
        ends[-1] -= 1
        for start, end in zip(starts.tolist(), ends.tolist(), strict=True):
            for offset in range(start, end, _CHUNK_BYTES):
                yield self._body_spool.read_bytes(ByteSpan(offset, min(_CHUNK_BYTES, end - offset)))


class JsonPacker:
    """Fills each request up to `max_bytes` and `max_rows`. The same rows give the same requests."""

    def __init__(self, max_bytes: int, max_rows: int) -> None:
        self._max_content_bytes, self._max_rows = max_bytes - ENVELOPE_BYTES, max_rows
        self._body_spool, self._index_spool = Spool(), Spool()
        self._batches: list[JsonBatch] = []
        self._pending: RowIndices = np.empty((3, 0), np.int64)

    def add_rows(self, row_indices: RowIndices, encoded: pa.Array) -> None:
        """Spool the `encoded` rows, and close each batch that is full."""
        offsets = text.get_value_offsets(encoded).astype(np.int64)
        offsets += self._body_spool.add(text.get_value_bytes(encoded).data).start - offsets[0]
        self._pending = np.hstack([self._pending, [row_indices, offsets[:-1], offsets[1:]]])
        while (row_count := self._count_fitting_rows()) < self._pending.shape[1]:
            self._close_batch(row_count)

    def finish(self) -> list[JsonBatch]:
        """Close the last batch, and return all batches."""
        if self._pending.size:
            self._close_batch(self._pending.shape[1])
        return self._batches

    def _count_fitting_rows(self) -> int:
        """Return how many pending rows go in the next batch. An oversized row goes alone."""
        _, starts, ends = self._pending
        if not starts.size:
            return 0
        fitting_count = int(np.searchsorted(ends, starts[0] + self._max_content_bytes, "right"))
        return max(1, min(fitting_count, self._max_rows))

    def _close_batch(self, row_count: int) -> None:
        self._batches.append(
            JsonBatch(self._body_spool, self._index_spool, self._pending[:, :row_count])
        )
        self._pending = self._pending[:, row_count:]
