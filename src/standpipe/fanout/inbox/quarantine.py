"""Inbox files that are moved to the state store for an operator, so that newer ones can be sent."""

from datetime import UTC, date, datetime
from pathlib import Path
from typing import Final, Literal

from pydantic import Field

from standpipe.errors import ChangedError
from standpipe.fanout.targets import FanoutTarget
from standpipe.state.layout import StateDirectory
from standpipe.state.records import Record, compute_fingerprint
from standpipe.storage.base import File, Location

RECORD_SUFFIX: Final = ".why.json"


class QuarantinedFile(Record):
    """The record of a quarantined file. It is stored beside the file and deleted with it."""

    unit: str = Field(alias="unit")
    key: str = Field(alias="key")
    inbox: str = Field(alias="inbox")
    path: str = Field(alias="path")
    """The file's path relative to the inbox."""
    dropped: datetime = Field(alias="dropped")
    """When the file arrived in the inbox."""
    kept_until: date | None = Field(alias="kept_until")
    kept_at: str = Field(alias="kept_at")
    """The quarantined copy's path relative to the state store's root."""
    condition: Literal["held", "overlapping", "quarantined"] = Field(alias="condition")
    """`overlapping` is held because it may repeat appended rows. Releasing it appends all."""
    why: str = Field(alias="why")
    may_be_appended: bool = Field(alias="may_be_appended")
    """Whether sending it again could duplicate rows."""

    @property
    def id(self) -> str:
        """The id by which `status` and `deliveries` refer to the file."""
        return compute_fingerprint(self.kept_at)

    @property
    def target(self) -> FanoutTarget:
        """The target that the file's path names."""
        return FanoutTarget(self.unit, self.key)

    @property
    def is_expired(self) -> bool:
        """Whether `kept_until` has passed."""
        return self.kept_until is not None and datetime.now(UTC).date() > self.kept_until

    def save_with_file(self, state: Location, local_file: Path) -> None:
        """Upload `local_file` to quarantine, and then save this record beside it."""
        (state / self.kept_at).upload_file(local_file)
        self.save(state / f"{self.kept_at}{RECORD_SUFFIX}")

    def get_stored_file(self, state: Location) -> File:
        """Return the quarantined copy, or raise `ChangedError` if it no longer exists."""
        if not (file := (state / self.kept_at).stat()):
            raise ChangedError(f"{self.path} is no longer in quarantine.")
        return file

    def delete_with_file(self, state: Location) -> None:
        """Delete the quarantined copy and this record."""
        state.writable_storage.delete_files(
            (state / f"{self.kept_at}{suffix}").key for suffix in ("", RECORD_SUFFIX)
        )


def list_quarantined_files(state: Location) -> list[QuarantinedFile]:
    """Return all quarantined files, oldest first, which is the order in which to release them."""
    files = (state / StateDirectory.QUARANTINE / "fanout").list_files()
    record_keys = {file.location.key + RECORD_SUFFIX for file in files}
    records = QuarantinedFile.load_all(file for file in files if file.location.key in record_keys)
    return sorted(records, key=lambda record: record.dropped)
