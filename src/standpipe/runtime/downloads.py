"""Downloads of source files, for readers that need a local path."""

from pathlib import Path

from standpipe.runtime import progress
from standpipe.storage.base import File
from standpipe.storage.local import get_local_path


def download_file(file: File, directory: Path) -> Path:
    """Copy `file` into `directory`, where later changes to the source do not affect it."""
    path = directory / "raw"

    def get_downloaded_bytes() -> int:
        try:
            return path.stat().st_size
        except FileNotFoundError:
            return 0

    with progress.track_step(f"Fetching {file.location.name}", get_downloaded_bytes, file.size):
        file.download(path)
    return path


def ensure_local_file(file: File, directory: Path) -> Path:
    """Return the path of `file` if it is local, or else download it into `directory`."""
    return get_local_path(file.location) or download_file(file, directory)
