"""Validate a source against a data extension's fields, and pack it, before any row is sent."""

import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from standpipe.fanout.rows import mapping
from standpipe.fanout.rows.mapping import FieldMapping
from standpipe.fanout.rows.memory import hold_processing_lock
from standpipe.fanout.rows.row_errors import RowErrors
from standpipe.fanout.rows.row_sets import RowIndices, RowSet, to_numpy_mask
from standpipe.fanout.rows.spooled_rows import SpooledRows
from standpipe.fanout.rows.target_rows import TargetRows, read_unit_names
from standpipe.fanout.rows.validation import ValidatedColumn, differs_from_format_1
from standpipe.fanout.sending.transports import BatchPacker, RequestBatch, Transport
from standpipe.fanout.spec import FanoutSpec
from standpipe.tabular.batch import TextBatch
from standpipe.tabular.text import to_contiguous_array


@dataclass
class SendPlan:
    """The request batches for a set of rows, with the rows that validation rejected.

    `cleared_counts` has, by field name, the number of rows that send an empty value.
    """

    batches: Sequence[RequestBatch] = ()
    rejected: RowErrors = field(default_factory=RowErrors)
    reason_counts: Counter[str] = field(default_factory=Counter)
    cleared_counts: Counter[str] = field(default_factory=Counter)
    differs_from_format_1: bool = False

    def qualify_digest(self, row_digest: str) -> str:
        """Return `row_digest` for a checkpoint, marked if format 1 planned other requests."""
        return f"{row_digest} cleaned" if self.differs_from_format_1 else row_digest

    @property
    def row_count(self) -> int:
        """The number of rows in all batches."""
        return sum(map(len, self.batches))


@dataclass(frozen=True)
class _ValidatedBatch:
    valid_indices: RowIndices
    encoded: pa.Array
    invalid_indices: RowIndices
    reasons: pa.Array
    cleared_counts: dict[str, int]
    differs_from_format_1: bool


class SendPlanner:
    """Builds and caches the row selections and send plans of one source.

    Targets with identical fields share one plan, so twenty units cost little more than one. A
    selection or a plan, with its files, is kept only while a target references it.
    """

    def __init__(self, source: SpooledRows, spec: FanoutSpec) -> None:
        self.source, self._spec = source, spec
        self.unmatched_count = 0
        """The number of rows that name no unit, set by `count_rows_by_unit`."""
        mapping.find_split_column(source, spec)  # a missing column fails the run, not each target
        self._target_rows = WeakValueDictionary[
            tuple[tuple[FieldMapping, ...], str | None], TargetRows
        ]()
        self._plans = WeakValueDictionary[tuple[TargetRows, str, str], SendPlan]()
        self._finalizers: list[Callable[[], None]] = []

    def close(self) -> None:
        """Delete the named files of the plans that an exception's traceback still references."""
        for finalize in self._finalizers:
            finalize()

    def select_rows(self, field_mappings: tuple[FieldMapping, ...], unit: str) -> TargetRows:
        """Return the rows of `unit` under `field_mappings`, from the cache if possible."""
        key = field_mappings, unit if self._spec.split_by else None
        with hold_processing_lock():
            if not (target_rows := self._target_rows.get(key)):
                target_rows = self._target_rows[key] = TargetRows(self.source, self._spec, *key)
            return target_rows

    def get_plan(
        self, target_rows: TargetRows, row_set: RowSet, transport: Transport[Any]
    ) -> SendPlan:
        """Return the plan for sending `row_set` through `transport`, from the cache if possible."""
        key = target_rows, row_set.digest, transport.route
        with hold_processing_lock():
            if not (plan := self._plans.get(key)):
                self._finalizers.append(
                    weakref.finalize(plan := SendPlan(), (exit_stack := ExitStack()).close)
                )
                packer = exit_stack.enter_context(
                    transport.open_packer(
                        [field_mapping.field for field_mapping in target_rows.field_mappings]
                    )
                )
                _populate_plan(plan, target_rows, row_set, transport, packer)
                self._plans[key] = plan
            return plan

    def count_rows_by_unit(self, units: Sequence[str]) -> tuple[dict[str, int], RowErrors]:
        """Return the row count of each of `units`, and the rows that name none of them."""
        if not self._spec.split_by:
            return dict.fromkeys(
                units, self.source.row_count + self.source.malformed_count
            ), RowErrors()
        counts, unmatched = np.zeros(len(units) + 1, np.int64), RowErrors()
        unit_names = pa.array([unit.lower() for unit in units])
        for chunk in self.source.chunks:
            row_units = read_unit_names(self.source, chunk, self._spec)
            unit_indices = pc.index_in(row_units, unit_names).fill_null(len(units)).to_numpy()
            counts += np.bincount(unit_indices, minlength=len(counts))
            unmatched.add_rows(
                chunk.first_row + np.flatnonzero(unit_indices == len(units)),
                format_unmatched_reason(self._spec),
            )
        self.unmatched_count = len(unmatched)
        return dict(zip(units, counts.tolist(), strict=False)), unmatched


def format_unmatched_reason(spec: FanoutSpec) -> str:
    """Return the rejection reason for a row whose `split_by` value names no unit of the run."""
    return f"{spec.split_by} names none of this run's business units"


def _populate_plan(
    plan: SendPlan,
    target_rows: TargetRows,
    row_set: RowSet,
    transport: Transport[Any],
    packer: BatchPacker[RequestBatch],
) -> None:
    for validated in target_rows.map_batches(
        partial(_validate_batch, target_rows, transport), row_set
    ):
        packer.add_rows(validated.valid_indices, validated.encoded)
        plan.rejected.add_rows(validated.invalid_indices, validated.reasons)
        plan.cleared_counts += validated.cleared_counts
        plan.differs_from_format_1 |= validated.differs_from_format_1
        plan.reason_counts += {
            item["values"]: item["counts"]
            for item in pc.value_counts(validated.reasons).to_pylist()
        }
    plan.batches = packer.finish()


def _validate_batch(
    target_rows: TargetRows, transport: Transport[Any], row_indices: RowIndices, batch: TextBatch
) -> _ValidatedBatch:
    columns = {
        field_mapping.field: target_rows.get_validated_column(batch, field_mapping)
        for field_mapping in target_rows.field_mappings
    }
    encoded = transport.encode_rows(columns)
    reason_arrays = [reason for column in columns.values() for reason in column.reasons]
    reasons = pc.coalesce(*reason_arrays, pa.nulls(len(row_indices), pa.string()))
    is_invalid = to_numpy_mask(reasons.is_valid())
    cleared_counts = {
        field.name: int((to_numpy_mask(_find_cleared_cells(column)) & ~is_invalid).sum())
        for field, column in columns.items()
        if column.values.null_count
    }
    encoded = encoded.filter(~is_invalid) if is_invalid.any() else encoded
    differs = any(
        differs_from_format_1(
            to_contiguous_array(batch.table.column(field_mapping.column_index)),
            columns[field_mapping.field],
            field_mapping.field,
        )
        for field_mapping in target_rows.field_mappings
        if field_mapping.column_index is not None and not field_mapping.is_verbatim
    )
    return _ValidatedBatch(
        row_indices[~is_invalid],
        encoded,
        row_indices[is_invalid],
        reasons.drop_null(),
        cleared_counts,
        differs,
    )


def _find_cleared_cells(column: ValidatedColumn) -> pa.Array:
    """Return a mask of the cells that are sent empty, and so clear their field."""
    is_empty = column.values.is_null()
    return is_empty if column.omitted is None else pc.and_not(is_empty, column.omitted)
