"""Convert a report's file to Parquet files for the load job."""

import itertools
from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from standpipe.errors import TooManyRejectsError
from standpipe.ingest.formats.data_warehouse.report import RowError, TypedBatch, TypedReport
from standpipe.ingest.loading.periods import (
    Grain,
    Period,
    get_span,
    intersect_periods,
    merge_periods,
)
from standpipe.ingest.loading.row_counts import RowCounts, parse_row_key, select_counts
from standpipe.runtime.formatting import format_count
from standpipe.tabular.dates import DateNotation
from standpipe.tabular.rejects import RejectsFile
from standpipe.tabular.text import get_value_bytes, to_contiguous_array

_SAMPLE_ROW_COUNT = 1_000


@dataclass
class StagedReport:
    """A report's valid rows as local Parquet files, with its row counts and rejects."""

    report: TypedReport
    rejects: RejectsFile
    part_paths: list[Path] = field(default_factory=list)
    row_count: int = 0
    row_counts: RowCounts = field(default_factory=Counter)
    rejected_starts: set[datetime | None] = field(default_factory=set)
    """The period starts of the rejected rows. None stands for an unreadable date."""

    @cached_property
    def coverage(self) -> list[Period]:
        """The periods for which it has rows. Undated rows cover the range in the file's name."""
        named_range = [self.report.named_range] if self.report.named_range else []
        if not self.report.grain:
            return named_range if self.row_count else []
        periods = merge_periods(key for key in self.row_counts if isinstance(key, Period))
        return intersect_periods(periods, named_range) if named_range else periods

    @property
    def claim(self) -> list[Period]:
        """The periods that it restates: the range in its name, or else its coverage."""
        named_range = self.report.named_range
        if not (named_range and self.row_count):
            return self.coverage
        # A name gives whole days, but an hourly schedule delivers such a day an hour at a time.
        is_hourly = self.report.grain is Grain.HOUR
        if is_hourly and named_range.end - named_range.start <= timedelta(days=2):
            return self.coverage
        return [named_range]

    @property
    def period(self) -> Period | None:
        """The span of its claim. None if it has no dates or no rows."""
        return get_span(claim) if (claim := self.claim) else None

    @property
    def read_count(self) -> int:
        """The number of rows read, valid and rejected."""
        return self.row_count + self.rejects.row_count

    def list_labels(self) -> list[str]:
        """Return the distinct values of a date column that is staged as text."""
        columns = (
            pq.read_table(part, columns=[self.report.label_column])[0] for part in self.part_paths
        )
        return sorted({label for column in columns for label in column.unique().to_pylist()})

    def count_rows(self, periods: list[Period]) -> RowCounts:
        """Count the rows that a load of `periods` inserts. Without dates, that is all of them."""
        if self.period and not periods:
            return Counter()
        return select_counts(self.row_counts, periods)


def stage_report(report: TypedReport, directory: Path, max_rejected: int) -> StagedReport:
    """Validate every row of `report`, and write the valid ones as Parquet to `directory`.

    Memory holds a few batches, whatever the report's size. Raise `TooManyRejectsError` if more than
    `max_rejected` rows are invalid.
    """
    part_numbers = itertools.count()
    parquet_options: dict[str, Any] = {}

    def write_part(batch: TypedBatch) -> tuple[TypedBatch, Path | None, RowCounts]:
        nonlocal parquet_options
        part_path = directory / f"{next(part_numbers):06}.parquet" if batch.table else None
        if part_path:
            parquet_options = parquet_options or _choose_parquet_options(
                batch.table[:_SAMPLE_ROW_COUNT]
            )
            pq.write_table(batch.table, part_path, **parquet_options)
        return replace(batch, table=None), part_path, _count_rows(report, batch)

    staged = StagedReport(report, RejectsFile(directory / "rejects.csv"))
    first_error: RowError | None = None
    for batch, part_path, row_counts in report.map_batches(write_part):
        if part_path:
            staged.part_paths.append(part_path)
        staged.row_count += row_counts.total()
        staged.row_counts.update(row_counts)
        staged.rejected_starts |= batch.rejected_starts
        first_error = first_error or batch.first_error
        rejected_count = staged.rejects.row_count + sum(map(len, batch.rejects))
        if first_error and rejected_count > max_rejected:
            raise _build_rejects_error(first_error, max_rejected)
        for rejects in batch.rejects:
            staged.rejects.append_rows(rejects)
    pa.default_memory_pool().release_unused()  # the warehouse may be in this process
    return staged


def _build_rejects_error(first_error: RowError, max_rejected: int) -> TooManyRejectsError:
    summary = "A row cannot be loaded,"
    if max_rejected:
        summary = f"More than {format_count(max_rejected, 'row')} cannot be loaded, the first"
    type_advice = " change the type in `columns`," if first_error.is_type_error else ""
    return TooManyRejectsError(
        f"{summary} on {first_error.location}: {first_error.reason}. "
        f"Fix the report,{type_advice} or raise `max_rejected`."
    )


def _count_rows(report: TypedReport, batch: TypedBatch) -> RowCounts:
    counts: RowCounts = Counter()
    if report.grain:
        for start, row_count in batch.counts_by_start.items():
            counts[report.grain.get_period(start)] += row_count
    elif report.is_weekly and report.label_column in batch.table.column_names:
        for group in pc.value_counts(batch.table[report.label_column]).to_pylist():
            counts[parse_row_key(group["values"], DateNotation())] += group["counts"]
    elif batch.table:
        counts[None] = len(batch.table)
    return counts


def _choose_parquet_options(sample: pa.Table) -> dict[str, Any]:
    """Choose each column's dictionary encoding and compression from a sample of its rows."""
    columns = dict(zip(sample.column_names, map(to_contiguous_array, sample.columns), strict=True))
    dictionary_columns = [
        name
        for name, column in columns.items()
        if pc.count_distinct(column).as_py() < len(column) / 2
    ]
    return {
        "use_dictionary": dictionary_columns,
        "compression": {
            name: "lz4" if name not in dictionary_columns and _is_compressible(column) else "none"
            for name, column in columns.items()
        },
        "write_statistics": False,  # the files are read once, in full
        "write_batch_size": 1 << 16,
        "store_schema": False,
    }


def _is_compressible(column: pa.Array) -> bool:
    """Return whether LZ4 saves 30% of a string column. Other types count as compressible.

    Ids do not compress, and they are the slowest to try.
    """
    if column.type != pa.string():
        return True
    buffer = get_value_bytes(column)
    return bool(len(pa.compress(buffer, "lz4_raw")) < 0.7 * len(buffer))
