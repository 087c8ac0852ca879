"""The archive of delivered files: storing them, verifying them and comparing their bytes."""

from enum import Enum, auto
from pathlib import Path

import xxhash

from standpipe.errors import ChangedError, StandpipeError
from standpipe.ingest.ledger_entry import LedgerEntry
from standpipe.ingest.loading.pending import PendingDelivery
from standpipe.ingest.spec import IngestSpec
from standpipe.runtime import progress
from standpipe.runtime.downloads import download_file, ensure_local_file
from standpipe.state.layout import StateDirectory
from standpipe.storage.base import BLOCK_BYTES, File, Location

type ArchivedVersion = LedgerEntry | PendingDelivery

_COMPARE_BLOCK_BYTES = 4 * BLOCK_BYTES


class ArchiveError(StandpipeError):
    """An archived file is missing, or differs from the file that was delivered."""


class ByteRelation(Enum):
    """How a file's bytes relate to those of another version."""

    EQUAL = auto()
    EXTENDS = auto()
    IS_PREFIX = auto()
    DIFFERENT = auto()


def hash_file(path: Path, byte_count: int) -> str:
    """Return the XXH3-128 hash of the first `byte_count` bytes of a file."""
    digest = xxhash.xxh3_128()
    with path.open("rb") as file:
        while block := file.read(min(BLOCK_BYTES, byte_count - file.tell())):
            digest.update(block)
    return digest.hexdigest()


class DeliveryArchive:
    """The delivered files in the state store. A dry run stores none."""

    def __init__(self, state: Location, dry_run: bool) -> None:
        self._state, self._dry_run = state, dry_run

    def delete_expired(
        self, spec: IngestSpec, state_key: str, pending: list[PendingDelivery]
    ) -> None:
        """Delete files older than `retain_days`, except pending ones, which may be sole copies."""
        pending_keys = {self.get_location(delivery).key for delivery in pending}
        directory = self._state / StateDirectory.ARCHIVE / state_key
        spec.delete_expired(
            "archive", directory, lambda file: file.location.key not in pending_keys
        )

    def get_location(self, version: ArchivedVersion) -> Location:
        """Return the location of a version's archived file."""
        return self._state / version.archive

    def fetch_delivery(
        self, delivery: PendingDelivery, listed_file: File | None, directory: Path
    ) -> Path:
        """Return a local copy of a delivery, archive it if it is new, and set its size and hash.

        `listed_file` is the file at the source, if this version is still there.
        """
        try:
            path = self.fetch_archived(delivery, directory)
        except ArchiveError:
            if not listed_file:
                if delivery.file_hash or self.get_location(delivery).stat():
                    raise
                raise ChangedError(
                    "The file was replaced or removed before it could be archived."
                ) from None
            path = self._store_file(delivery, listed_file, directory)
            delivery.file_hash = None
        delivery.file_size = path.stat().st_size
        delivery.file_hash = delivery.file_hash or hash_file(path, delivery.file_size)
        return path

    def fetch_archived(self, version: ArchivedVersion, directory: Path) -> Path:
        """Return a local copy of an archived file, verified by its recorded size and hash."""
        location = self.get_location(version)
        if not (file := location.stat()):
            raise ArchiveError(
                f"{location} is missing, so nothing changed. Check that `state` is the state store "
                "that loaded it, and that `retain_days` has not expired it."
            )
        if version.file_size not in {None, file.size}:
            raise self.build_corruption_error(version)
        path = ensure_local_file(file, directory)
        if version.file_hash and version.file_hash != hash_file(path, file.size):
            raise self.build_corruption_error(version)
        return path

    def build_corruption_error(self, version: ArchivedVersion) -> ArchiveError:
        """Return the error for an archived file that differs from its recorded size or hash."""
        return ArchiveError(
            f"{self.get_location(version)} does not match its recorded hash, so nothing changed. "
            f"The archived file was truncated or edited. Copy the original {version.name} over it, "
            "and run again."
        )

    def compare_bytes(self, path: Path, version: ArchivedVersion) -> ByteRelation:
        """Return how the bytes at `path` relate to those of `version`."""
        size, other_size = path.stat().st_size, version.file_size
        if version.file_hash and other_size is not None and other_size <= size:
            has_common_prefix = hash_file(path, other_size) == version.file_hash
        elif archived := self.get_location(version).stat():
            other_size = other_size or archived.size
            has_common_prefix = archived.size == other_size and _has_common_prefix(path, archived)
        else:
            return ByteRelation.DIFFERENT
        if not has_common_prefix:
            return ByteRelation.DIFFERENT
        if size == other_size:
            return ByteRelation.EQUAL
        return ByteRelation.EXTENDS if size > other_size else ByteRelation.IS_PREFIX

    def _store_file(self, delivery: PendingDelivery, listed_file: File, directory: Path) -> Path:
        if self._dry_run:
            return ensure_local_file(listed_file, directory)
        path = download_file(listed_file, directory)
        with progress.track_step(f"Archiving {delivery.name}"):
            self.get_location(delivery).upload_file(path)
        return path


def _has_common_prefix(path: Path, archived: File) -> bool:
    """Return whether the shorter of two files is a prefix of the longer."""
    size = min(path.stat().st_size, archived.size)
    with path.open("rb") as file:
        for start in range(0, size, _COMPARE_BLOCK_BYTES):
            end = min(start + _COMPARE_BLOCK_BYTES, size)
            if file.read(end - start) != archived.read(start, end):
                return False
    return True
