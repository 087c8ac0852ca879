"""The durable record of the rows that were appended to one data extension.

    appended/TARGET/log.json     an entry for each run that appended rows
    appended/TARGET/ID.parquet   the hashes of an entry's rows, confirmed or unknown

An append that has not finished has these beside the markers of its checkpoint:

    checkpoints/TARGET/ID/rows.parquet   the hashes of all planned rows, in the order of sending
    checkpoints/TARGET/ID/append.json    its future entry, and the size of each request

Each file is written before the record that names it, and the checkpoint is deleted last.
"""

from collections.abc import Collection, Iterable, Iterator
from datetime import UTC, date, datetime

import numpy as np
import pyarrow as pa
from pydantic import Field

from standpipe.fanout.audience import stored_rows
from standpipe.fanout.audience.stored_rows import StoredRows
from standpipe.fanout.rows.content_hashes import RowContent
from standpipe.fanout.rows.row_sets import RowMask, to_numpy_mask
from standpipe.fanout.sending.checkpoints import Checkpoint
from standpipe.fanout.sending.interrupted_requests import RowResults
from standpipe.state.leases import Lease
from standpipe.state.records import DamagedRecordError, Record, StoredModel
from standpipe.storage.base import Location
from standpipe.tabular import hashes
from standpipe.tabular.hashes import HashArray

_LOG_NAME, _PENDING_NAME, _PLANNED_ROWS_NAME = "log.json", "append.json", "rows.parquet"
_PLANNED_COLUMNS = {"hash": hashes.HASH_ARROW_TYPE}
_COLUMNS = {"hash": hashes.HASH_ARROW_TYPE, "is_confirmed": pa.bool_()}
# A source with more than half of an entry's rows lacks all samples in under 1 of 4,000 cases.
_SAMPLE_COUNT = 12


class AppendEntry(StoredModel):
    """The record of the rows that one run appended."""

    id: str = Field(alias="id")
    """The name of its checkpoint."""
    sent_at: datetime = Field(alias="sent_at")
    source_id: str = Field(alias="source_id")
    """Identifies the version of the source, also in the records that `status` reads."""
    source_row_count: int = Field(alias="source_row_count")
    """The rows of the whole source, appended or not."""
    field_names: list[str] = Field(alias="field_names")
    """The fields that its hashes cover."""
    parent_ids: list[str] = Field(default=[], alias="parent_ids")
    """The entries that it continues. With their ancestors, they hold the rest of its source."""
    append_date: date | None = Field(default=None, alias="append_date")
    is_resend: bool = Field(default=False, alias="is_resend")
    """Whether the source was a file of rejects or unknown rows."""
    afresh_content: str | None = Field(default=None, alias="afresh_content")
    """The source's content hash, from a run with `afresh` until a continuation succeeds."""
    confirmed_samples: list[int] = Field(default=[], alias="confirmed_samples")
    unknown_samples: list[int] = Field(default=[], alias="unknown_samples")
    """The lowest hash prefixes. They select the few files that a run has to read."""
    field_samples: dict[str, list[int]] = Field(default={}, alias="field_samples")
    """For each field that has values, their lowest hash prefixes."""

    @property
    def effective_date(self) -> date:
        """`append_date`, or else the UTC date of `sent_at`."""
        return self.append_date or self.sent_at.astimezone(UTC).date()

    @property
    def samples(self) -> list[int]:
        """The sampled hash prefixes of both confirmed and unknown rows."""
        return [*self.confirmed_samples, *self.unknown_samples]

    def would_sample(self, prefix: int) -> bool:
        """Return whether `prefix` would be among the samples if one of its rows had it."""
        return all(
            len(samples) < _SAMPLE_COUNT or prefix <= samples[-1]
            for samples in (self.confirmed_samples, self.unknown_samples)
        )


class AppendEntries(Record):
    """The stored form of the append log."""

    entries: list[AppendEntry] = Field(default=[], alias="entries")


class PendingAppend(Record):
    """The future entry of an unfinished append, and the row count of each of its requests."""

    entry: AppendEntry = Field(alias="entry")
    row_counts: list[int] = Field(alias="row_counts")


class AppendLog:
    """The appends to one data extension.

    Use it under the target's lease. In a dry run it changes only in memory.
    """

    def __init__(self, directory: Location, lease: Lease, dry_run: bool) -> None:
        self._directory, self._lease, self._dry_run = directory, lease, dry_run
        self.entries = (AppendEntries.find(directory / _LOG_NAME) or AppendEntries()).entries
        self._unsaved_files: dict[str, StoredRows] = {}

    def has_entry(self, entry_id: str) -> bool:
        """Return whether the log has an entry with `entry_id`."""
        return any(entry.id == entry_id for entry in self.entries)

    def add_entry(
        self, entry: AppendEntry, planned_hashes: Iterable[HashArray], results: RowResults
    ) -> None:
        """Record the planned rows that are confirmed or unknown. Others can be sent again."""
        if not (results.confirmed.any() or results.unknown.any()):
            return

        def build_batches() -> Iterator[list[pa.Array]]:
            offset = 0
            for row_hashes in planned_hashes:
                rows = slice(offset, offset := offset + len(row_hashes))
                confirmed, unknown = results.confirmed[rows], results.unknown[rows]
                entry.confirmed_samples = update_samples(
                    entry.confirmed_samples, row_hashes[confirmed]
                )
                entry.unknown_samples = update_samples(entry.unknown_samples, row_hashes[unknown])
                mask = confirmed | unknown
                yield [hashes.to_arrow(row_hashes[mask]), pa.array(confirmed[mask])]

        self._lease.check()
        if self._dry_run:
            self._unsaved_files[entry.id] = stored_rows.write_temporary_rows(
                _COLUMNS, build_batches()
            )
        else:
            stored_rows.write_rows(
                self._directory / f"{entry.id}.parquet", _COLUMNS, build_batches()
            )
        self.entries.append(entry)
        self._save()

    def open_rows(self, entry: AppendEntry) -> StoredRows:
        """Open the file of the row hashes of `entry`."""
        return self._unsaved_files.get(entry.id) or _open_hash_file(
            self._directory / f"{entry.id}.parquet"
        )

    def clear_afresh_hashes(self, content_hashes: Collection[str]) -> None:
        """Clear `content_hashes` from the entries, so that `afresh` appends those rows again."""
        entries = [entry for entry in self.entries if entry.afresh_content in content_hashes]
        for entry in entries:
            entry.afresh_content = None
        if entries:
            self._save()

    def _save(self) -> None:
        if not self._dry_run:
            self._lease.check()
            AppendEntries(entries=self.entries).save(self._directory / _LOG_NAME)


def read_hashes(file: StoredRows) -> Iterator[tuple[HashArray, RowMask]]:
    """Yield an entry's hashes in batches, each with the flags of its confirmed rows."""
    for row_hashes, is_confirmed in file.read_batches():
        yield hashes.from_arrow(row_hashes), to_numpy_mask(is_confirmed)


def save_pending(
    checkpoint: Checkpoint, pending: PendingAppend, planned_hashes: Iterable[HashArray]
) -> None:
    """Save `pending` and `planned_hashes` in the checkpoint's directory.

    Call it before the first request, so that any later run can tell which rows each one carried.
    """
    batches = ([hashes.to_arrow(row_hashes)] for row_hashes in planned_hashes)
    stored_rows.write_rows(checkpoint.directory / _PLANNED_ROWS_NAME, _PLANNED_COLUMNS, batches)
    pending.save(checkpoint.directory / _PENDING_NAME)


def find_pending(checkpoint: Checkpoint) -> PendingAppend | None:
    """Return the pending append of `checkpoint`, or None if it has none."""
    return PendingAppend.find(checkpoint.directory / _PENDING_NAME)


def read_planned_hashes(checkpoint: Checkpoint) -> Iterator[HashArray]:
    """Yield the hashes of the checkpoint's planned rows in batches, in request order."""
    for (row_hashes,) in _open_hash_file(checkpoint.directory / _PLANNED_ROWS_NAME).read_batches():
        yield hashes.from_arrow(row_hashes)


def get_prefixes(row_hashes: HashArray) -> np.typing.NDArray[np.int64]:
    """Return the first 8 bytes of each hash, as a number."""
    return np.ascontiguousarray(row_hashes).view("<i8")[::2]


def update_samples(samples: list[int], row_hashes: HashArray) -> list[int]:
    """Return the lowest of `samples` and the prefixes of `row_hashes`."""
    prefixes = get_prefixes(row_hashes)
    if len(prefixes) > _SAMPLE_COUNT:
        prefixes = np.partition(prefixes, _SAMPLE_COUNT)[:_SAMPLE_COUNT]
    return sorted({*samples, *prefixes.tolist()})[:_SAMPLE_COUNT]


def sample_fields(content: RowContent) -> dict[str, list[int]]:
    """Return the `field_samples` of an entry for `content`."""
    samples: dict[str, list[int]] = {}
    for field_name, value_hashes in content.hash_values():
        samples[field_name] = update_samples(samples.get(field_name, []), value_hashes)
    return samples


def _open_hash_file(location: Location) -> StoredRows:
    if not (file := location.stat()):
        raise DamagedRecordError(
            f"{location} is missing, so the rows of an earlier append are not known. Restore it, "
            f"or remove the files in its directory to forget what they record."
        )
    return StoredRows(file)
