"""Records of the files that are not in the ledger yet: in progress, held or failed."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from typing import Any, ClassVar, Final, Self

from pydantic import Field, model_validator

from standpipe.errors import BadFileError, StandpipeError
from standpipe.ingest.ledger_entry import FILE_FIELDS, LedgerEntry
from standpipe.ingest.loading.history import LedgerHistory
from standpipe.state.attempts import MAX_CRASHES
from standpipe.state.layout import StateDirectory
from standpipe.state.records import Record, compute_fingerprint
from standpipe.storage.base import Location

_CRASH_BACKOFF: Final = timedelta(days=1)


class HeldError(StandpipeError):
    """The delivery is valid, but only the user can decide whether and how it is loaded."""


class PendingDelivery(Record):
    """One version of a file that is not in the ledger yet.

    Adobe reuses names, so a held file may soon exist only in the archive.
    """

    latest_format: ClassVar[int] = 2
    format: int = Field(default=2, alias="format")

    file: str = Field(alias="file")
    file_version: str = Field(alias="file_version")
    file_size: int | None = Field(default=None, alias="file_size")
    file_hash: str | None = Field(default=None, alias="file_hash")
    delivered_at: datetime = Field(alias="delivered_at")
    first_seen_at: datetime = Field(alias="first_seen_at")
    archive: str = Field(alias="archive")
    spec: str = Field(default="", alias="spec")
    """The fingerprint of the settings of the last attempt. Empty before the first."""
    settings: dict[str, Any] = Field(default={}, alias="settings")
    """The `ROW_SETTINGS` of the last attempt."""
    crashes: int = Field(default=0, alias="crashes")
    """1 while the first attempt has no recorded end. `CrashCount` counts the later ones."""
    failure: str | None = Field(default=None, alias="failure")
    """Why the file cannot be loaded with those settings."""
    held: str | None = Field(default=None, alias="held")
    """Why it is held for the user's decision."""
    transient_failure: str | None = Field(default=None, alias="setback")
    """Why the last attempt failed, if the next may succeed."""
    compared_with: str | None = Field(default=None, alias="compared_with")
    """The later version of the path that was last found not to replace it."""

    @model_validator(mode="before")
    @classmethod
    def _migrate_format_1(cls, fields: Any) -> Any:
        if not isinstance(fields, dict) or fields.get("format") != 1:
            return fields
        seen_at = min(datetime.fromisoformat(fields.get("delivered_at", "")), datetime.now(UTC))
        migrated = {"format": 2, "crashes": 0, "delivered_at": seen_at, "first_seen_at": seen_at}
        return fields | migrated

    @classmethod
    def from_entry(cls, entry: LedgerEntry) -> Self:
        """Return a pending delivery for a ledger entry's file, to load it from the archive."""
        return cls(settings=entry.settings, **entry.model_dump(include=FILE_FIELDS))

    @property
    def key(self) -> str:
        """The id of this file version, which also names its record."""
        return compute_fingerprint(self.file, self.file_version)

    @property
    def name(self) -> str:
        """The file's name, without its directory."""
        return self.file.rpartition("/")[2]

    def is_committed(self, history: LedgerHistory) -> bool:
        """Return whether the ledger has this version, so that the record is obsolete."""
        return (self.file, self.file_version) in history.entries_by_version

    @property
    def problem(self) -> str | None:
        """Why the last attempt was held or failed, if it was."""
        return self.held or self.failure or self.transient_failure

    def has_failed(self, settings_fingerprint: str) -> bool:
        """Return whether another attempt with these settings could only fail the same way."""
        return self.failure is not None and self.spec == settings_fingerprint


class CrashCount(Record):
    """The number of attempts at one file that started and never ended.

    It is separate from the pending record because deleting it needs no disk space. So a run that
    fails on a full disk cannot be mistaken for one that crashed on the file.
    """

    spec: str = Field(alias="spec")
    crashes: int = Field(alias="crashes")
    started_at: datetime = Field(alias="started_at")


class PendingStore:
    """One table's pending records. In a dry run, changes stay in memory."""

    def __init__(self, state: Location, state_key: str, dry_run: bool) -> None:
        self._directory = state / StateDirectory.PENDING / state_key
        self._crash_directory = state / StateDirectory.CHECKPOINTS / state_key / "crashes"
        self._dry_run = dry_run
        self._records: defaultdict[str, dict[str, PendingDelivery]] = defaultdict(dict)
        for record in PendingDelivery.load_all(self._directory.list_files()):
            self._records[record.file][record.file_version] = record

    def list_all(self) -> list[PendingDelivery]:
        """Return all pending deliveries."""
        return [record for versions in self._records.values() for record in versions.values()]

    def list_versions(self, url: str) -> list[PendingDelivery]:
        """Return the pending versions of one path, in the order in which they were first seen."""
        versions = self._records.get(url, {}).values()
        return sorted(versions, key=lambda record: record.first_seen_at)

    def save(self, delivery: PendingDelivery) -> None:
        """Create or overwrite a delivery's record."""
        if not self._dry_run:
            delivery.save(self._directory / f"{delivery.key}.json")
        self._records[delivery.file][delivery.file_version] = delivery

    def delete(self, delivery: PendingDelivery) -> None:
        """Delete a delivery's record and its crash count."""
        if not self._dry_run:
            if delivery.spec:
                (self._crash_directory / f"{delivery.key}.json").delete()
            (self._directory / f"{delivery.key}.json").delete()
        self._records[delivery.file].pop(delivery.file_version, None)
        if not self._records[delivery.file]:
            del self._records[delivery.file]

    def find_crash_problem(
        self, delivery: PendingDelivery, settings_fingerprint: str
    ) -> str | None:
        """Return why the file is not attempted now, if it crashed `MAX_CRASHES` consecutive runs.

        The machine may be the cause, so the file is attempted again after `_CRASH_BACKOFF`.
        """
        crash_record = self._find_crash_count(delivery, settings_fingerprint)
        if not crash_record or crash_record.crashes < MAX_CRASHES:
            return None
        if datetime.now(UTC) - crash_record.started_at > _CRASH_BACKOFF:
            return None
        return (
            f"{crash_record.crashes} runs crashed while processing this file, so it is tried only "
            "once a day. Give the run more memory or disk, and set `retry` to try it now."
        )

    @contextmanager
    def track_attempt(self, delivery: PendingDelivery, settings_fingerprint: str) -> Iterator[None]:
        """Record an attempt's start, and then delete the record or store why the attempt failed."""
        crash_location = self._crash_directory / f"{delivery.key}.json"
        is_retry = bool(delivery.spec) and not self._dry_run
        if is_retry:
            crash_record = self._find_crash_count(delivery, settings_fingerprint)
            crash_count = 1 + (crash_record.crashes if crash_record else delivery.crashes)
            CrashCount(
                spec=settings_fingerprint, crashes=crash_count, started_at=datetime.now(UTC)
            ).save(crash_location)
        else:
            self.save(delivery.copy_with(spec=settings_fingerprint, crashes=1))
        try:
            yield
        except BaseException as error:
            _set_error(delivery, error)
            delivery.spec, delivery.crashes = settings_fingerprint, 0
            with suppress(StandpipeError):  # `error` is the one to report
                if is_retry:
                    crash_location.delete()
                self.save(delivery)
            raise
        self.delete(delivery)

    def _find_crash_count(
        self, delivery: PendingDelivery, settings_fingerprint: str
    ) -> CrashCount | None:
        if not delivery.spec:
            return None
        crash_record = CrashCount.find(self._crash_directory / f"{delivery.key}.json")
        return crash_record if crash_record and crash_record.spec == settings_fingerprint else None


def _set_error(delivery: PendingDelivery, error: BaseException) -> None:
    """Store `error` in the delivery as a failure, a hold or a transient failure, by its class."""
    delivery.failure = str(error) if isinstance(error, BadFileError) else None
    delivery.held = str(error) if isinstance(error, HeldError) else None
    delivery.transient_failure = None
    if isinstance(error, StandpipeError) and not (delivery.failure or delivery.held):
        delivery.transient_failure = f"{error} Each run tries it again."
