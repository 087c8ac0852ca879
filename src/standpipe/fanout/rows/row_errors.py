"""Per-row error reasons for the rows that were not delivered, keyed by source row index."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from standpipe.fanout.rows.row_sets import RowIndices, RowMask
from standpipe.fanout.rows.spooled_rows import SpooledChunk, SpooledRows
from standpipe.tabular.batch import RejectedRows
from standpipe.tabular.spool import ByteSpan, Spool
from standpipe.tabular.text import to_contiguous_array


class RowErrors:
    """Row indices with a reason each. Thread-safe.

    They are spooled to disk, because every row of a very large source may be invalid.
    """

    def __init__(self) -> None:
        self._spool = Spool()
        self._groups: list[tuple[int, int, int, ByteSpan]] = []

    def __len__(self) -> int:
        return sum(row_count for row_count, *_ in self._groups)

    def add_rows(self, row_indices: RowIndices, reasons: pa.Array | Sequence[str] | str) -> None:
        """Record `row_indices`, with one reason for each row or one for all."""
        if len(row_indices):
            reasons = pa.repeat(reasons, len(row_indices)) if isinstance(reasons, str) else reasons
            span = self._spool.add_table(pa.table({"row": row_indices, "reason": reasons}))
            self._groups.append(
                (len(row_indices), int(row_indices.min()), int(row_indices.max()), span)
            )

    def to_mask(self, row_count: int, reason_pattern: str | None = None) -> RowMask:
        """Return a mask of the recorded rows, or of those whose reason matches `reason_pattern`."""
        mask = np.zeros(row_count, np.bool_)
        for *_, span in self._groups:
            table = self._spool.read_table(span)
            if reason_pattern:
                table = table.filter(pc.match_substring_regex(table["reason"], reason_pattern))
            mask[table["row"].to_numpy()] = True
        return mask

    def read_chunk_errors(self, chunk: SpooledChunk) -> Iterator[pa.Table]:
        """Yield tables with the `row` and `reason` of the errors in `chunk`."""
        end = chunk.first_row + chunk.row_count
        for _, min_index, max_index, span in self._groups:
            if min_index < end and max_index >= chunk.first_row:
                row_indices = (table := self._spool.read_table(span))["row"].to_numpy()
                yield table.filter((row_indices >= chunk.first_row) & (row_indices < end))


def read_error_rows(
    source: SpooledRows, row_errors: Sequence[RowErrors], include_malformed: bool
) -> Iterator[RejectedRows]:
    """Yield the source's original rows that are in `row_errors`, with reasons, in source order."""
    for chunk in source.chunks:
        parts = list(source.read_malformed_rows(chunk)) if include_malformed else []
        if tables := [table for errors in row_errors for table in errors.read_chunk_errors(chunk)]:
            error_table, batch = pa.concat_tables(tables), source.read_batch(chunk)
            chunk_indices = error_table["row"].to_numpy() - chunk.first_row
            parts.append(
                RejectedRows(
                    batch.find_lines()[chunk_indices],
                    error_table["reason"],
                    batch.table.take(chunk_indices),
                )
            )
        if parts:
            lines = np.concatenate([part.line_numbers for part in parts])
            order = np.argsort(lines)
            reasons = pa.concat_arrays([to_contiguous_array(part.reasons) for part in parts]).take(
                order
            )
            table = pa.concat_tables(part.rows for part in parts).take(order)
            reasons = source.date_orders.append_tags(reasons, source.header)
            yield RejectedRows(lines[order], reasons, table)
