"""Resolves a path to files: one file, a directory's files, or a glob pattern's matches."""

import glob
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache

from standpipe.errors import StandpipeError
from standpipe.storage.base import File, Location, to_directory_prefix

_WILDCARD_PATTERN = re.compile(r"[*?\[]")


@dataclass(frozen=True)
class FileGlob:
    """A base directory and a pattern that selects files below it.

    `*`, `?` and `[...]` match within one directory level, and `**` matches any number of levels.

    A path segment that names an existing file or directory is literal. After the first segment that
    does not, each segment matches both its own text and what it matches as a pattern.
    """

    directory: Location
    pattern: tuple[str, ...]
    single_file: File | None = None
    """The file, if the path names exactly one."""
    is_entire_directory: bool = False

    @classmethod
    def from_location(cls, location: Location) -> FileGlob:
        """Resolve `location`. Raise `StandpipeError` if its file or directory is missing."""
        file_glob = cls._resolve(location)
        if not (file_glob.single_file or location.storage.is_directory(file_glob.directory.key)):
            raise StandpipeError(
                f"There is no file or directory {file_glob.directory}. Check the path."
            )
        return file_glob

    @classmethod
    def _resolve(cls, location: Location) -> FileGlob:
        if file := location.stat():
            directory = Location(location.storage, location.key[: location.key.rfind("/") + 1])
            return cls(directory, (glob.escape(location.name),), single_file=file)
        return cls._split_at_wildcard(location, location.storage.is_directory)

    @classmethod
    def _split_at_wildcard(
        cls, location: Location, is_directory: Callable[[str], bool]
    ) -> FileGlob:
        """Split the key at the first segment that has a wildcard and is not a directory."""
        segments = location.key.split("/")
        for index, segment in enumerate(segments):
            if _WILDCARD_PATTERN.search(segment) and not is_directory(
                "/".join(segments[: index + 1])
            ):
                prefix = "".join(f"{name}/" for name in segments[:index])
                return cls(Location(location.storage, prefix), tuple(segments[index:]))
        return cls(location, ("*",), is_entire_directory=True)

    def list_files(self) -> list[File]:
        """Return the matching files, sorted by key."""
        if self.single_file:
            return [self.single_file]
        depth = None if "**" in self.pattern else len(self.pattern)
        return [
            file
            for file in self.directory.list_files(depth)
            if self.matches_url(str(file.location))
        ]

    def matches_url(self, url: str) -> bool:
        """Return whether a file at `url` would match, if it existed."""
        prefix = to_directory_prefix(str(self.directory))
        return url.startswith(prefix) and _match_segments(
            self.pattern, url[len(prefix) :].split("/")
        )


def may_match_url(location: Location, url: str) -> bool:
    """Return whether the glob at `location` matches `url`, even if the files no longer exist.

    Only a path with a `[` needs requests to the storage, once for each connection.
    """
    if str(location) in {url, url.rpartition("/")[0], url[: url.rfind("/") + 1]}:
        return True
    return _resolve_cached(location).matches_url(url)


@lru_cache(maxsize=16)
def _resolve_cached(location: Location) -> FileGlob:
    if "[" in location.key:
        with suppress(StandpipeError):  # the ledger can be inspected while the source is down
            return FileGlob._resolve(location)
    return FileGlob._split_at_wildcard(location, is_directory=lambda _: False)


def _match_segments(pattern: tuple[str, ...], segments: list[str]) -> bool:
    if not pattern or not segments:
        return not pattern and not segments
    if pattern[0] == "**":
        return any(
            _match_segments(pattern[1:] or ("*",), segments[skipped_count:])
            for skipped_count in range(len(segments))
        )
    is_match = segments[0] == pattern[0] or fnmatchcase(segments[0], pattern[0])
    return is_match and _match_segments(pattern[1:], segments[1:])
