"""The rows to send, read once and spooled to disk for any number of targets."""

import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from standpipe.errors import SchemaMismatchError
from standpipe.fanout.rows.date_orders import DateOrders
from standpipe.runtime import progress
from standpipe.tabular import rejects, text
from standpipe.tabular.batch import RejectedRows, TextBatch
from standpipe.tabular.date_order import ColumnDateOrder
from standpipe.tabular.reader import TableReader
from standpipe.tabular.settings import ReadSettings
from standpipe.tabular.spool import ByteSpan, Spool

MALFORMED_REASON = "the row does not fit the header"
_MALFORMED_ADVICE = "put its values in their columns, then empty this cell"
_CHUNK_BYTES = 4 << 20


@dataclass(frozen=True)
class SpooledChunk:
    """A batch of rows in the spool. Row indices count from 0 across the entire source."""

    first_row: int
    row_count: int
    member: str | None
    span: ByteSpan
    malformed_spans: list[ByteSpan]


@dataclass
class SpooledRows:
    """The rows of a file or a query, spooled to disk as text."""

    origin: str
    """Where the rows came from."""
    header: list[str] = field(default_factory=list)
    delimiter: str = ","
    has_decimal_comma: bool = False
    column_types: dict[int, str] = field(default_factory=dict)
    """The type that the file declares, by index in `header`."""
    digest: str = ""
    chunks: list[SpooledChunk] = field(default_factory=list)
    row_count: int = 0
    malformed_count: int = 0
    """The number of rows that do not match the header. They have no row index."""
    skipped_rows: dict[str, int] = field(default_factory=dict)
    """The number of rows without data, by reason. They have no row index either."""
    is_rejects_file: bool = False
    """Whether the source is a rejects file that is being resent."""
    date_orders: DateOrders = field(default_factory=DateOrders)
    _spool: Spool = field(default_factory=Spool)

    @classmethod
    def from_file(cls, path: Path, origin: str, settings: ReadSettings) -> SpooledRows:
        """Read and spool the file at `path`. A rejects file is restored to its original columns."""
        reader = TableReader(path, settings, _CHUNK_BYTES)
        source = cls(
            origin, reader.header, (reader.first_part and reader.first_part.delimiter) or ","
        )
        source.has_decimal_comma = settings.decimal_mark == "comma"
        source.is_rejects_file = is_rejects_file = rejects.is_rejects_file(reader.header)
        if is_rejects_file:
            source.header = rejects.restore_header(reader.header)
        elif reader.first_part:
            source.column_types = reader.first_part.column_types
        stored_chunks = reader.map_batches(
            lambda batch: source._spool_batch(
                _restore_rejects_batch(batch, source.date_orders) if is_rejects_file else batch
            )
        )
        name = origin.rpartition("/")[2]
        with progress.track_step(f"Reading {name}", lambda: reader.position, reader.size):
            for chunk, malformed_count in stored_chunks:
                source._append_chunk(chunk, malformed_count)
        source.skipped_rows = dict(reader.skipped_rows)
        source.digest = xxhash.xxh3_128_hexdigest(b"".join(reader.member_digests))
        return source

    @classmethod
    def from_batches(cls, batches: Iterable[pa.RecordBatch], origin: str) -> SpooledRows:
        """Spool the record batches of a query as text."""
        source, digest = cls(origin), xxhash.xxh3_128()
        with progress.track_step("Reading the query", lambda: source.row_count, unit="row"):
            for table in _regroup_batches(batches):
                source.header = table.column_names
                lines = source.row_count + 1 + np.arange(len(table))
                source._append_chunk(*source._spool_batch(TextBatch(table, lines.copy)))
                # Hashed row by row, so that the digest does not depend on the batch boundaries.
                digest.update(text.get_value_bytes(text.join_columns(table.columns)).data)
        source.digest = digest.hexdigest()
        return source

    def read_batch(self, chunk: SpooledChunk) -> TextBatch:
        """Return the well-formed rows of `chunk`."""
        stored = self._spool.read_table(chunk.span)
        lines = stored.column(0).to_numpy
        return TextBatch(stored.remove_column(0), lines, chunk.member, self.delimiter)

    def read_malformed_rows(self, chunk: SpooledChunk) -> Iterator[RejectedRows]:
        """Yield the malformed rows of `chunk`, with their line numbers and reasons."""
        for stored in map(self._spool.read_table, chunk.malformed_spans):
            rows = stored.remove_column(0).remove_column(0)
            yield RejectedRows(
                stored.column(0).to_numpy(), text.to_contiguous_array(stored.column(1)), rows
            )

    def get_date_order(self, index: int) -> ColumnDateOrder:
        """Return the order of day and month in the column at `index`."""
        source = weakref.proxy(self)  # a reference cycle would keep the spool file open
        return self.date_orders.get_column_order(
            index,
            self.header[index],
            lambda: map(source.read_batch, source.chunks),
            self.is_rejects_file,
        )

    def find_column(self, name: str) -> int | None:
        """Return the index of the column `name`, ignoring case, or None if there is none.

        Raises:
            SchemaMismatchError: If two columns have that name.
        """
        indices = [
            index
            for index, column_name in enumerate(self.header)
            if column_name.casefold() == name.casefold()
        ]
        if len(indices) > 1:
            raise SchemaMismatchError(f"There are two columns named {name}. Remove or rename one.")
        return indices[0] if indices else None

    def _spool_batch(self, batch: TextBatch) -> tuple[SpooledChunk, int]:
        """Spool `batch`, and return its chunk and the number of its malformed rows."""
        span = self._spool.add_table(batch.table.add_column(0, "", pa.array(batch.find_lines())))
        malformed_spans = [
            self._spool.add_table(
                malformed.rows.add_column(0, "", _add_advice(malformed.reasons)).add_column(
                    0, "", pa.array(malformed.line_numbers)
                )
            )
            for malformed in batch.malformed_rows
        ]
        return SpooledChunk(0, len(batch.table), batch.member, span, malformed_spans), sum(
            map(len, batch.malformed_rows)
        )

    def _append_chunk(self, chunk: SpooledChunk, malformed_count: int) -> None:
        if chunk.row_count or malformed_count:
            self.chunks.append(replace(chunk, first_row=self.row_count))
        self.row_count += chunk.row_count
        self.malformed_count += malformed_count


def _restore_rejects_batch(batch: TextBatch, date_orders: DateOrders) -> TextBatch:
    """Restore a batch of a rejects file to the source's columns.

    A malformed row's cells may be in the wrong columns, so it stays malformed until the user marks
    it as fixed.
    """
    date_orders.read_tags(batch.table.column(rejects.METADATA_COLUMNS.index("_reason")))
    is_malformed = rejects.find_malformed_rows(batch.table)
    malformed = [
        replace(part, rows=rejects.restore_rows(part.rows)) for part in batch.malformed_rows
    ]
    batch = replace(batch, table=rejects.restore_rows(batch.table))
    if is_malformed.true_count:
        malformed.append(
            batch.select_rejected_rows(
                pc.if_else(is_malformed, "the row is not marked as fixed", None)
            )
        )
    well_formed = batch.filter_rows(~is_malformed.to_numpy(zero_copy_only=False))
    return replace(well_formed, malformed_rows=malformed)


def _add_advice(reasons: pa.Array) -> pa.Array:
    return rejects.tag_malformed(pc.binary_join_element_wise(reasons, _MALFORMED_ADVICE, "; "))


def remove_advice(reasons: pa.Array) -> pa.Array:
    """Return malformed rows' `reasons` without the tag and the advice for a rejects file."""
    return pc.replace_substring_regex(reasons, rf"^\[\w+\] |; {_MALFORMED_ADVICE}$", "")


def _regroup_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Convert `batches` to text, and combine them into tables of about `_CHUNK_BYTES`."""
    pending: list[pa.Table] = []
    for batch in batches:
        pending.append(text.convert_to_text(batch))
        if sum(table.nbytes for table in pending) >= _CHUNK_BYTES:
            yield pa.concat_tables(pending)
            pending = []
    if pending:
        yield pa.concat_tables(pending)
