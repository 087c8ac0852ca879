"""Build the date notation of each column of a report."""

from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from standpipe.tabular.batch import TextBatch
from standpipe.tabular.date_order import ColumnDateOrder
from standpipe.tabular.dates import DateNotation
from standpipe.tabular.reader import TableReader
from standpipe.tabular.settings import ReadSettings


def build_date_notations(
    path: Path, settings: ReadSettings, column_count: int, first_seen_at: datetime | None
) -> list[DateNotation]:
    """Return a notation for each column. One with an ambiguous date reads `path` once more.

    Two-digit years count from `first_seen_at`, so that a later reload gives the same dates.
    """

    def read_batches() -> Iterator[TextBatch]:
        return TableReader(path, settings).map_batches(lambda batch: batch)

    year = (first_seen_at or datetime.now(UTC)).year
    return [
        DateNotation(
            settings.date_format, settings.locale, ColumnDateOrder(read_batches, index), year
        )
        for index in range(column_count)
    ]
