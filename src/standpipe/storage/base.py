"""The storage interfaces, and `Location`, the path object that the pipelines use."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Final, override

from standpipe.errors import ChangedError, ConfigError, StandpipeError

BLOCK_BYTES: Final = 1 << 20
MAX_CONNECTIONS: Final = 48
"""The maximum number of concurrent requests of one bucket client."""
ROW_THREAD_COUNT: Final = min(4, os.cpu_count() or 1)
"""How many threads process rows. Each holds rows in memory, and one reader cannot feed more."""
ABSENT_VERSION: Final = ""
"""The `if_version` value that permits a write only if the file does not exist."""


@dataclass(frozen=True)
class File:
    """One version of a file. Reading it fails rather than return another version."""

    location: Location
    size: int
    modified: datetime
    version: str
    crc32c: str | None = None
    """The base64 checksum, as GCS and S3 format it. None if the storage does not provide it."""

    def download(self, target_path: Path) -> None:
        """Copy this version to the local file `target_path`."""
        self.location.storage.download(self, target_path)

    def read(self, start: int = 0, end: int | None = None) -> bytes:
        """Return the bytes from offset `start` up to `end`, by default the end of the file."""
        end = self.size if end is None else min(end, self.size)
        data = self.location.writable_storage.read(self, start, end) if start < end else b""
        if len(data) != end - start:
            raise StandpipeError(f"The read of {self.location} was truncated. Run again.")
        return data

    def delete(self) -> None:
        """Delete this version. A newer version is kept."""
        self.location.writable_storage.delete(self.location.key, self.version)

    def create_changed_error(self) -> ChangedError:
        """Return the error to raise when this version was replaced during a read."""
        return ChangedError(f"{self.location} changed while it was read.")


class ReadableStorage(ABC):
    """Storage that files can be listed in and downloaded from. Keys are slash-separated paths."""

    lists_partial_files: bool = False
    """Whether a file is listed while its upload is still in progress."""

    @abstractmethod
    def get_url(self, key: str) -> str:
        """Return the URL of `key`, or its path in local storage."""

    @abstractmethod
    def stat(self, key: str) -> File | None:
        """Return the file at `key`, or None if `key` is a directory or does not exist."""

    @abstractmethod
    def list_files(self, key: str, depth: int | None) -> Iterator[File]:
        """Yield the files at most `depth` levels below the directory `key`.

        Hidden directories are skipped. A `depth` of None means no limit.
        """

    @abstractmethod
    def is_directory(self, key: str) -> bool:
        """Return whether `key` is a directory."""

    @abstractmethod
    def download(self, file: File, target_path: Path) -> None:
        """Copy `file` to `target_path`, or raise `ChangedError` if it is no longer that version."""

    def close(self) -> None:  # noqa: B027 - most storage holds no connection
        """Close the connection, if there is one."""


class WritableStorage(ReadableStorage):
    """Storage that Standpipe also writes to. Every write is atomic."""

    @abstractmethod
    def read(self, file: File, start: int, end: int) -> bytes:
        """Return the bytes of `file` from offset `start` up to, but not including, `end`."""

    @abstractmethod
    def write(self, key: str, data: bytes) -> None:
        """Create or replace the file at `key` with `data`."""

    @abstractmethod
    def upload_file(self, key: str, path: Path) -> None:
        """Upload the local file `path` to `key`. The caller must not modify `path` afterwards."""

    @abstractmethod
    def delete(self, key: str, if_version: str | None = None) -> None:
        """Delete the file at `key`, unless it is missing or differs from a given `if_version`."""

    @abstractmethod
    def check_write_access(self, key: str) -> None:
        """Raise the error that a write below the directory `key` would raise, without writing."""

    def restrict_to_owner(self, key: str) -> WritableStorage:
        """Return a view of this storage that creates owner-only files below `key`.

        A bucket has no file modes, so it returns itself.
        """
        return self

    def fetch_crc32c(self, file: File) -> str | None:
        """Return the stored checksum of `file`. Unlike `File.crc32c`, this may cost a request."""
        return file.crc32c

    def delete_files(self, keys: Iterable[str]) -> None:
        """Delete the files at `keys`."""
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(self.delete, keys))

    def delete_directory(self, key: str) -> None:
        """Delete everything below the directory `key`."""
        self.delete_files(file.location.key for file in self.list_files(key, None))


class FileUpload(ABC):
    """A file that is written in parts, from any thread and in any order."""

    @abstractmethod
    def write_part(self, part_index: int, offset: int, data: bytes) -> None:
        """Write `data` as the part `part_index`, which starts at byte `offset` of the file."""

    @abstractmethod
    def finish(self, crc32c: str) -> None:
        """Make the file visible. Storage that computes checksums first verifies `crc32c`."""

    @abstractmethod
    def abort(self) -> None:
        """Discard the parts that were written."""


class MultipartStorage(WritableStorage):
    """Storage that accepts multipart uploads, so that an export can be copied to it."""

    @abstractmethod
    def start_upload(self, key: str, part_count: int) -> FileUpload:
        """Start an upload of `part_count` parts to `key`."""

    @abstractmethod
    def abort_uploads(self, key: str) -> None:
        """Discard the incomplete uploads that a killed run left below the directory `key`."""


class Bucket(WritableStorage):
    """An object store, which has no real directories and supports conditional writes."""

    @abstractmethod
    def write_if_version(self, key: str, data: bytes, if_version: str) -> str:
        """Write `data` if the object's version is `if_version`, and return the new version.

        Raises:
            ChangedError: The object has a different version.
        """

    @override
    def check_write_access(self, key: str) -> None:
        # Permissions are checked before preconditions, and version "1" never matches.
        next(self.list_files(key, 1), None)
        probe_key = to_directory_prefix(key) + ".standpipe-check"
        with suppress(ChangedError):
            self.write_if_version(probe_key, b"", "1")
        self.delete(probe_key, "1")

    @override
    def is_directory(self, key: str) -> bool:
        # A trailing slash denotes a directory, even if it is empty.
        return key == to_directory_prefix(key) or any(self.list_files(key, None))


@dataclass(frozen=True)
class Location:
    """A key in a storage, joined with `/` like a `pathlib.Path`."""

    storage: ReadableStorage
    key: str

    def __truediv__(self, name: str) -> Location:
        return Location(self.storage, to_directory_prefix(self.key) + name)

    @override
    def __str__(self) -> str:
        return self.storage.get_url(self.key)

    @property
    def name(self) -> str:
        """The last segment of the key, with invalid UTF-8 escaped."""
        return escape_invalid_utf8(self.key.rpartition("/")[2])

    @property
    def writable_storage(self) -> WritableStorage:
        """The storage, as a `WritableStorage`. Raises `ConfigError` if it is read-only."""
        if not isinstance(self.storage, WritableStorage):
            raise ConfigError(f"{self} is read-only. Use a local directory, gs:// or s3:// here.")
        return self.storage

    def require_writable(self) -> Location:
        """Return this location, or raise `ConfigError` now if its storage is read-only."""
        return Location(self.writable_storage, self.key)

    def restrict_to_owner(self) -> Location:
        """Return the same writable location, below which new local files are owner-only."""
        return Location(self.writable_storage.restrict_to_owner(self.key), self.key)

    def relative_to(self, directory: Location) -> str:
        """Return the path of this location relative to `directory`."""
        return escape_invalid_utf8(self.key.removeprefix(to_directory_prefix(directory.key)))

    def stat(self) -> File | None:
        """Return the file at this location, or None for a directory or a missing file."""
        return self.storage.stat(self.key)

    def list_files(self, depth: int | None = None) -> list[File]:
        """Return the files at most `depth` levels below this directory, sorted by key."""
        return sorted(self.storage.list_files(self.key, depth), key=lambda file: file.location.key)

    def write(self, data: bytes) -> None:
        """Create or replace the file at this location with `data`."""
        self.writable_storage.write(self.key, data)

    def upload_file(self, path: Path) -> None:
        """Upload the local file `path`, which the caller must not modify afterwards."""
        self.writable_storage.upload_file(self.key, path)

    def check_write_access(self) -> None:
        """Raise the error that a write below this directory would raise, without writing."""
        self.writable_storage.check_write_access(self.key)

    def delete(self) -> None:
        """Delete the file at this location, if it exists."""
        self.writable_storage.delete(self.key)

    def delete_directory(self) -> None:
        """Delete everything below this directory."""
        self.writable_storage.delete_directory(self.key)


def escape_invalid_utf8(path: str) -> str:
    """Replace the bytes of `path` that are not valid UTF-8 with backslash escapes.

    A local file name need not be UTF-8, but records and results must be.
    """
    return path.encode(errors="surrogateescape").decode(errors="backslashreplace")


def to_directory_prefix(key: str) -> str:
    """Return the prefix of the keys below the directory `key`: empty, or ending in a slash."""
    return key if not key or key.endswith("/") else key + "/"


def walk_directory(
    key: str, depth: int | None, list_entries: Callable[[str], Iterable[tuple[str, File | None]]]
) -> Iterator[File]:
    """Implement `ReadableStorage.list_files` for storage that has real directories.

    `list_entries` returns each key in a directory with its `File`, or with None if it is not a
    file.
    """
    if depth == 0:
        return
    for entry_key, file in list_entries(key):
        if file:
            yield file
        elif not entry_key.rpartition("/")[2].startswith("."):
            yield from walk_directory(entry_key, depth and depth - 1, list_entries)


def is_included_in_listing(path: str, depth: int | None) -> bool:
    """Return whether `list_files` includes the object at `path`, relative to the listed prefix."""
    *directories, name = path.split("/")
    is_within_depth = depth is None or len(directories) < depth
    return (
        bool(name)
        and is_within_depth
        and not any(directory.startswith(".") for directory in directories)
    )
