"""Storage on the local file system."""

import os
import re
import shutil
import stat
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import override

from standpipe.errors import StandpipeError
from standpipe.storage import private, temporary
from standpipe.storage.base import (
    File,
    FileUpload,
    Location,
    MultipartStorage,
    escape_invalid_utf8,
    walk_directory,
)
from standpipe.storage.processes import MACHINE_ID, has_process_exited

_MIN_FILE_AGE_SECONDS = 2
# A temporary file's name identifies its writer's process and machine, because several machines may
# share the directory.
_TEMPORARY_NAME_PATTERN = re.compile(r"\.standpipe-(?P<machine>\w+)-(?P<process>\d{1,9})-\w+\.part")


class LocalStorage(MultipartStorage):
    """The local file system. Keys are absolute paths."""

    def __init__(self, private_root: Path | None = None) -> None:
        """With `private_root`, new files and directories from there down are owner-only."""
        self._private_root = private_root
        self._cleaned_directories: set[Path] = set()

    @override
    def restrict_to_owner(self, key: str) -> LocalStorage:
        return LocalStorage(Path(key))

    def create_directory(self, path: Path) -> None:
        """Create `path` and its missing parents, owner-only from `private_root` down."""
        if self._private_root:
            private.create_private_directory(path, self._private_root)
        else:
            path.mkdir(parents=True, exist_ok=True)

    @override
    def get_url(self, key: str) -> str:
        return escape_invalid_utf8(key)

    @override
    def stat(self, key: str) -> File | None:
        with _translate_errors("read", key):
            try:
                stat_result = Path(key).stat()
            except FileNotFoundError, NotADirectoryError:
                return None
        if not stat.S_ISREG(stat_result.st_mode):
            return None
        modified = datetime.fromtimestamp(stat_result.st_mtime, UTC)
        return File(
            Location(self, key), stat_result.st_size, modified, _format_version(stat_result)
        )

    @override
    def list_files(self, key: str, depth: int | None) -> Iterator[File]:
        return walk_directory(key, depth, self._list_entries)

    @override
    def is_directory(self, key: str) -> bool:
        return Path(key).is_dir()

    @override
    def read(self, file: File, start: int, end: int) -> bytes:
        key = file.location.key
        with (
            _translate_errors("read", key),
            suppress(FileNotFoundError),
            Path(key).open("rb") as stream,
        ):
            stream.seek(start)
            data = stream.read(end - start)
            if _format_version(os.fstat(stream.fileno())) == file.version:
                return data
        raise file.create_changed_error()

    @override
    def download(self, file: File, target_path: Path) -> None:
        with _translate_errors("copy", file.location.key):
            try:
                shutil.copyfile(file.location.key, target_path)
            except FileNotFoundError:
                if self.stat(file.location.key):  # the directory of `target_path` is missing
                    raise
                raise file.create_changed_error() from None
        if self.stat(file.location.key) != file:
            raise file.create_changed_error()

    @override
    def write(self, key: str, data: bytes) -> None:
        with self._write_atomically(key) as temporary_path:
            self._prepare_file(temporary_path)
            temporary_path.write_bytes(data)

    @override
    def check_write_access(self, key: str) -> None:
        existing_ancestor = next(path for path in (Path(key), *Path(key).parents) if path.exists())
        if not (existing_ancestor.is_dir() and os.access(existing_ancestor, os.W_OK | os.X_OK)):
            raise StandpipeError(
                f"Cannot write to {key}: {existing_ancestor} is not a writable directory."
            )

    @override
    def start_upload(self, key: str, part_count: int) -> FileUpload:
        upload = self._create_upload(key)
        with _translate_errors("write", key):
            self._prepare_file(upload.path)
        return upload

    @override
    def abort_uploads(self, key: str) -> None:
        for temporary_path in Path(key).rglob(".standpipe-*.part"):
            self.delete(str(temporary_path))

    @override
    def upload_file(self, key: str, path: Path) -> None:
        with self._write_atomically(key) as temporary_path:
            # A hard link shares the file's mode, and a user's file must keep its mode.
            may_link = not self._private_root or temporary.is_temporary(path)
            if may_link and path.stat().st_dev == temporary_path.parent.stat().st_dev:
                if self._private_root:
                    private.set_mode(path, private.FILE_MODE)
                with suppress(OSError):  # not every file system has hard links
                    temporary_path.hardlink_to(path)
            if not temporary_path.exists():
                self._prepare_file(temporary_path)
                shutil.copyfile(path, temporary_path)

    @override
    def delete(self, key: str, if_version: str | None = None) -> None:
        if if_version is None or ((file := self.stat(key)) and file.version == if_version):
            with _translate_errors("delete", key):
                Path(key).unlink(missing_ok=True)

    @override
    def delete_files(self, keys: Iterable[str]) -> None:
        """Delete the files at `keys`, and the directories that become empty, as in a bucket."""
        for key in keys:
            self.delete(key)
            with suppress(OSError):
                Path(key).parent.rmdir()

    @override
    def delete_directory(self, key: str) -> None:
        with _translate_errors("delete", key), suppress(FileNotFoundError):
            shutil.rmtree(key)

    def _list_entries(self, key: str) -> Iterator[tuple[str, File | None]]:
        if self.is_directory(key):
            paths = []
            # Another run may delete the directory at any time.
            with _translate_errors("list", key), suppress(FileNotFoundError):
                paths = _clean_up_and_list(Path(key))
            yield from ((entry_key, self.stat(entry_key)) for entry_key in map(str, paths))

    def _prepare_file(self, path: Path) -> None:
        """Create `path` with owner-only mode before it has content, if this storage is private."""
        if self._private_root:
            private.create_private_file(path)

    def _create_upload(self, key: str) -> _LocalUpload:
        """Return an upload to `key`. The first one in a directory deletes stale temporary files."""
        upload = _LocalUpload(key)
        with _translate_errors("write", key):
            self.create_directory(upload.path.parent)
        if (directory := upload.path.parent) not in self._cleaned_directories:
            self._cleaned_directories.add(directory)
            with suppress(OSError):  # a directory may be writable but not listable
                _clean_up_and_list(directory)
        return upload

    @contextmanager
    def _write_atomically(self, key: str) -> Iterator[Path]:
        """Yield a temporary path that replaces `key` if the block succeeds."""
        upload = self._create_upload(key)
        try:
            with _translate_errors("write", key):
                yield upload.path
            upload.finish()
        finally:
            upload.abort()


class _LocalUpload(FileUpload):
    """A hidden temporary file that is renamed to `key` once it is complete and synced to disk."""

    def __init__(self, key: str) -> None:
        self._key, self._is_started = key, False
        name = f".standpipe-{MACHINE_ID}-{os.getpid()}-{uuid.uuid4().hex}.part"
        self.path = Path(key).with_name(name)

    @override
    def write_part(self, part_index: int, offset: int, data: bytes) -> None:
        with _translate_errors("write", self._key):
            # Create it only once: recreating a deleted file would leave holes for earlier parts.
            if not self._is_started:
                self.path.touch()
                self._is_started = True
            with self.path.open("r+b") as stream:
                stream.seek(offset)
                stream.write(data)

    @override
    def finish(self, crc32c: str = "") -> None:
        with _translate_errors("write", self._key):
            with self.path.open("rb") as stream:
                os.fsync(stream.fileno())
            self.path.replace(self._key)

    @override
    def abort(self) -> None:
        self.path.unlink(missing_ok=True)


def get_local_path(location: Location) -> Path | None:
    """Return the path of `location`, or None if it is not on the local file system."""
    return Path(location.key) if isinstance(location.storage, LocalStorage) else None


def is_file_stable(file: File) -> bool:
    """Return whether `file` is unchanged, after waiting until a local file is 2 seconds old.

    A bucket lists only complete files, but a new local file may still be being written.
    """
    age_seconds = (datetime.now(UTC) - file.modified).total_seconds()
    if get_local_path(file.location) and 0 <= age_seconds < _MIN_FILE_AGE_SECONDS:
        time.sleep(_MIN_FILE_AGE_SECONDS - age_seconds)
    return file.location.stat() == file


def create_temporary_directory(
    parent_location: Location | None = None,
) -> AbstractContextManager[Path]:
    """Return a context manager for a private temporary directory.

    It is below `parent_location` if that is local, so that `Location.upload_file` can link a file
    instead of copying it. The next holder of that location's lease must delete what a killed run
    leaves there.
    """
    if not (parent_location and isinstance(parent_location.storage, LocalStorage)):
        return temporary.create_locked_directory()
    with _translate_errors("write", parent_location.key):
        parent_location.storage.create_directory(parent := Path(parent_location.key))
    return temporary.create_owner_only_directory(parent / temporary.generate_name())


def _format_version(stat_result: os.stat_result) -> str:
    return f"{stat_result.st_mtime_ns}-{stat_result.st_size}"


def _clean_up_and_list(directory: Path) -> list[Path]:
    """Delete killed runs' temporary files, which may hold rows, and list the regular entries."""
    entries = []
    for path in directory.iterdir():
        if not (match := _TEMPORARY_NAME_PATTERN.fullmatch(path.name)):
            entries.append(path)
        elif has_process_exited(match["machine"], int(match["process"])):
            with suppress(OSError):
                path.unlink()
    return entries


@contextmanager
def _translate_errors(verb: str, key: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StandpipeError(f"Cannot {verb} {key}: {error.strerror or error}.") from error
