"""Select one target's rows of a source: for each key, the last row of its business unit."""

import secrets
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Final, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from standpipe.clients.sfmc.data_extensions import ExtensionField
from standpipe.fanout.rows import mapping
from standpipe.fanout.rows.hash_index import HashedRows, HashIndex
from standpipe.fanout.rows.malformed_keys import iterate_key_candidates
from standpipe.fanout.rows.mapping import FieldMapping
from standpipe.fanout.rows.row_errors import RowErrors
from standpipe.fanout.rows.row_sets import RowIndices, RowSet, to_numpy_mask
from standpipe.fanout.rows.spooled_rows import SpooledChunk, SpooledRows
from standpipe.fanout.rows.validation import TEXT_TYPES, ValidatedColumn, validate_column
from standpipe.fanout.spec import FanoutSpec
from standpipe.runtime.executor import raise_if_stopped
from standpipe.tabular import hashes, text
from standpipe.tabular.batch import MISSING_VALUE, TextBatch
from standpipe.tabular.column_types import DATE_TYPES, restore_decimal_point
from standpipe.tabular.parallel import map_in_order

WITHHELD_REASON: Final = "a later row that does not fit the header may have the same key"
_KEY_HASH_SECRET = secrets.token_bytes(16)  # key hashes are never persisted
_PLAIN_DECIMAL = r"^(-?)0*(\d*)(?:(\.\d*[1-9])0*|\.0*)?$"


class KeyBatch(NamedTuple):
    """The primary keys of a batch of rows."""

    row_indices: RowIndices
    values: list[pa.Array]
    """A column for each key field, as it is sent."""

    def hash_keys(self, fields: Sequence[ExtensionField]) -> HashedRows:
        """Hash the keys so that those which Marketing Cloud treats as equal have equal hashes."""
        normalized = list(map(_normalize_key_values, self.values, fields, strict=True))
        return HashedRows(self.row_indices, hashes.hash_rows(normalized, _KEY_HASH_SECRET))


class TargetRows:
    """The source rows to send to one target, deduplicated by primary key."""

    def __init__(
        self,
        source: SpooledRows,
        spec: FanoutSpec,
        field_mappings: tuple[FieldMapping, ...],
        unit: str | None,
    ) -> None:
        self.source, self.field_mappings, self._spec = source, field_mappings, spec
        self._key_mappings = sorted(
            (field_mapping for field_mapping in field_mappings if field_mapping.field.is_key),
            key=lambda field_mapping: field_mapping.field.name,
        )
        mask = np.ones(source.row_count, np.bool_)
        for chunk in source.chunks if unit else ():
            is_unit_row = pc.equal(read_unit_names(source, chunk, spec), (unit or "").lower())
            mask[chunk.first_row : chunk.first_row + chunk.row_count] = to_numpy_mask(
                is_unit_row.fill_null(False)
            )
        unit_rows = self.row_set = RowSet(mask)
        fields = [field_mapping.field for field_mapping in self._key_mappings]
        keys = self.map_batches(
            lambda row_indices, batch: self._extract_keys(row_indices, batch).hash_keys(fields)
        )
        self.key_index = HashIndex(keys if fields else ())
        """The keys of the unit's rows, including superseded ones."""
        # Even an invalid last row supersedes: sending an earlier one would restore an old value.
        self.row_set = RowSet(mask & ~self.key_index.find_duplicates(source.row_count))
        self.superseded_count = len(unit_rows) - len(self.row_set)
        self.malformed_keys = HashIndex(self._hash_malformed_keys())
        """The candidate keys of the source's malformed rows."""
        self.withheld = RowErrors()
        """Rows that are rejected because a later malformed row may have their key."""
        if len(self.malformed_keys):
            self._withhold_outdated_rows()

    def map_batches[T](
        self, function: Callable[[RowIndices, TextBatch], T], subset: RowSet | None = None
    ) -> Iterator[T]:
        """Yield `function(row_indices, batch)` for each chunk, in order, using several threads.

        `subset` defaults to all selected rows.
        """
        row_set = self.row_set if subset is None else subset

        def process_chunk(chunk: SpooledChunk) -> T:
            batch, mask = self.source.read_batch(chunk), row_set.get_chunk_mask(chunk)
            row_indices = chunk.first_row + np.flatnonzero(mask)
            return function(row_indices, batch if mask.all() else batch.filter_rows(mask))

        def iterate_chunks() -> Iterator[SpooledChunk]:
            for chunk in self.source.chunks:
                raise_if_stopped()
                if row_set.get_chunk_mask(chunk).any():
                    yield chunk

        return map_in_order(process_chunk, iterate_chunks())

    def get_validated_column(
        self, batch: TextBatch, field_mapping: FieldMapping
    ) -> ValidatedColumn:
        """Return the validated and converted column of `batch` for `field_mapping`."""
        return validate_mapped_column(self.source, batch, field_mapping, self._spec)

    def read_keys(self, subset: RowSet) -> Iterator[KeyBatch]:
        """Yield the complete keys of `subset`, with the key columns ordered by field name."""
        return self.map_batches(self._extract_keys, subset)

    def _hash_malformed_keys(self) -> Iterator[HashedRows]:
        """Yield candidate key hashes, each with the index of the row after its malformed row."""
        if not (self._key_mappings and self.source.malformed_count):
            return
        column_indices = [
            field_mapping.column_index
            for field_mapping in self._key_mappings
            if field_mapping.column_index is not None
        ]
        for next_row_indices, batch in iterate_key_candidates(self.source, column_indices):
            yield self._extract_keys(next_row_indices, batch).hash_keys(
                [field_mapping.field for field_mapping in self._key_mappings]
            )

    def _withhold_outdated_rows(self) -> None:
        """Reject the rows whose key may recur in a later malformed row.

        They do not count as superseded, because the malformed row's key is uncertain.
        """
        fields = [field_mapping.field for field_mapping in self._key_mappings]
        # Doubling the indices puts each malformed row, at an even index, between its neighbours.
        keys = self.map_batches(
            lambda row_indices, batch: self._extract_keys(2 * row_indices + 1, batch).hash_keys(
                fields
            )
        )
        malformed = (
            HashedRows(2 * row_indices, key_hashes)
            for row_indices, key_hashes in self._hash_malformed_keys()
        )
        is_outdated = HashIndex(chain(keys, malformed)).find_duplicates(
            2 * self.source.row_count + 1
        )[1::2]
        self.withheld.add_rows(np.flatnonzero(is_outdated), WITHHELD_REASON)
        self.row_set = RowSet(self.row_set.to_mask() & ~is_outdated)

    def _extract_keys(self, row_indices: RowIndices, batch: TextBatch) -> KeyBatch:
        values = [
            self.get_validated_column(batch, field_mapping).values
            for field_mapping in self._key_mappings
        ]
        if not any(column.null_count for column in values):
            return KeyBatch(row_indices, values)
        is_complete = np.logical_and.reduce([to_numpy_mask(column.is_valid()) for column in values])
        return KeyBatch(row_indices[is_complete], [column.filter(is_complete) for column in values])


def _normalize_key_values(values: pa.Array, field: ExtensionField) -> pa.Array:
    """Normalize keys as Marketing Cloud compares them: without case, and with 1.50 equal to 1.5."""
    if field.type == "Decimal":
        plain = pc.replace_substring_regex(values, _PLAIN_DECIMAL, r"\1\2\3")
        return pc.if_else(pc.equal(plain, "-"), "", plain)
    if text.get_value_bytes(values).max(initial=0) < 0x80:
        return pc.ascii_lower(values)
    # Arrow lowercases a dotted capital I to a plain i, and never produces a final sigma.
    dotted = pc.replace_substring(values, "\u0130", "i\u0307")
    return pc.replace_substring(pc.utf8_lower(dotted), "\u03c2", "\u03c3")


def validate_mapped_column(
    source: SpooledRows, batch: TextBatch, field_mapping: FieldMapping, spec: FanoutSpec
) -> ValidatedColumn:
    """Return the column of `batch` for `field_mapping`, validated and converted."""
    if field_mapping.column_index is None:
        return ValidatedColumn(pa.repeat("true", len(batch.table)), None, [])
    with batch.translate_ambiguity_errors(source.header[field_mapping.column_index]):
        cells = text.to_contiguous_array(batch.table.column(field_mapping.column_index))
        column_type = source.column_types.get(field_mapping.column_index)
        if field_mapping.field.type in TEXT_TYPES:
            cells = restore_decimal_point(cells, column_type)
        elif column_type in DATE_TYPES:
            spec = spec.model_copy(update={"date_format": None})
        if field_mapping.is_verbatim and field_mapping.field.type in TEXT_TYPES:
            return ValidatedColumn(cells, None, [])
        if spec.mode == "overwrite":  # an overwrite leaves an omitted field empty
            cells = pc.if_else(pc.equal(cells, MISSING_VALUE), None, cells)
        elif text.fold_name(field_mapping.field.name) == text.fold_name(spec.member_field or ""):
            cells = pc.if_else(pc.equal(cells, MISSING_VALUE), "true", cells)
        date_order = source.get_date_order(field_mapping.column_index)
        return validate_column(cells, field_mapping.field, spec, batch.delimiter, date_order)


def read_unit_names(source: SpooledRows, chunk: SpooledChunk, spec: FanoutSpec) -> pa.Array:
    """Return the `split_by` value of each row in `chunk`, trimmed and lowercased."""
    names = source.read_batch(chunk).table.column(mapping.find_split_column(source, spec))
    return pc.utf8_lower(pc.utf8_trim_whitespace(text.to_contiguous_array(names)))
