"""DuckDB's memory limits for writing a table."""

import re
from typing import Final, NamedTuple, Self

from standpipe.storage.base import ROW_THREAD_COUNT

ROW_GROUP_SIZE: Final = 16_384
"""DuckDB buffers a whole row group as it writes. Its default is too large for a wide table."""
DDL_BATCH_SIZE: Final = 50
"""Statements per transaction. Each column change copies all other columns until the commit."""
_MAX_PARALLEL_COLUMN_COUNT = 250
_MAX_MEGABYTES = 8_000
# Match the message, because a commit reports it as a transaction error.
_OUT_OF_MEMORY_PATTERN = re.compile(r"iB/[\d.]+ \wiB used\)")


class MemoryLimits(NamedTuple):
    """DuckDB's thread count, memory limit and checkpoint threshold.

    The limit is close to what writing needs, because DuckDB fills the rest with written data.
    """

    thread_count: int
    megabytes: float
    wal_megabytes: float
    """Small commits stay in memory until a checkpoint, which is cheap if the table is narrow."""

    @classmethod
    def for_table(cls, column_count: int) -> Self:
        """Return the limits for writing a table with `column_count` columns."""
        wal_megabytes = min(16, max(4, column_count * 0.4))
        # In a parallel insert, threads allocate whole blocks for each column. A single thread
        # allocates only what the values need, and leaves no partial row groups for a checkpoint to
        # rewrite.
        if column_count > _MAX_PARALLEL_COLUMN_COUNT:
            return cls(1, max(128, column_count * 0.35), wal_megabytes)
        return cls(ROW_THREAD_COUNT, ROW_THREAD_COUNT * max(40, column_count * 0.55), wal_megabytes)

    def increase_for_error(self, error: Exception) -> Self | None:
        """Return four times the memory if `error` is out-of-memory and the cap allows, or None.

        DuckDB holds 2,048 rows at once, regardless of their length.
        """
        larger_limits = self._replace(megabytes=self.megabytes * 4)
        may_help = (
            _OUT_OF_MEMORY_PATTERN.search(str(error)) and larger_limits.megabytes < _MAX_MEGABYTES
        )
        return larger_limits if may_help else None

    def to_sql(self) -> str:
        """Return the SET statements that apply these limits."""
        return (
            f"SET threads = {self.thread_count}; SET memory_limit = '{self.megabytes:.0f}MB'; "
            f"SET checkpoint_threshold = '{self.wal_megabytes:.0f}MiB'; "
            "SET preserve_insertion_order = false; "
            "SET read_ahead_depth = 0"  # its threads each keep memory that the limit does not count
        )
