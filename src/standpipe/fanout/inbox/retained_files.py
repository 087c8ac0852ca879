"""Keeps a sent inbox file whose writer may only have paused, so that its rest is not lost.

A writer on another machine or of another user cannot be seen. Its file is renamed to a hidden
name instead of being deleted, and the writer's descriptor follows it.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from standpipe.state.records import compute_fingerprint
from standpipe.storage.base import File
from standpipe.storage.local import get_local_path
from standpipe.storage.open_files import may_have_writer

_RETAINED_NAME = re.compile(r"\.standpipe-sent-(?P<name>(?P<size>\d+)-.+)")
_NAME_LENGTH = 40  # even at four bytes a character, the new name stays below 255 bytes
_RETENTION = timedelta(days=1)


def remove_sent_file(file: File) -> None:
    """Remove `file` from the inbox, unless another version has replaced it."""
    path = get_local_path(file.location)
    if not (path and may_have_writer(file)):
        file.delete()
    elif file.location.stat() == file:
        name = (
            f"{file.size}-{compute_fingerprint(path.name, file.version)}-"
            f"{path.name[-_NAME_LENGTH:]}"
        )
        path.rename(path.with_name(f".standpipe-sent-{name}"))


def restore_grown_files(files: Iterable[File], dry_run: bool) -> Iterator[File]:
    """Yield the inbox's `files`, with each retained one that has grown under a visible name.

    Retained files that have stayed unchanged for a day are deleted.
    """
    for file in files:
        path = get_local_path(file.location)
        if not (path and (match := _RETAINED_NAME.fullmatch(path.name))) or dry_run:
            yield file
        elif file.size != int(match["size"]):
            # Its old name may be taken by a newer file.
            restored_path = path.with_name(f"continued-{match['name']}")
            with suppress(FileNotFoundError):  # a concurrent run has renamed it
                path.rename(restored_path)
            if restored := file.location.storage.stat(str(restored_path)):
                yield restored
        elif datetime.now(UTC) - file.modified > _RETENTION:
            file.delete()
