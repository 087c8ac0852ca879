"""Recognizes non-data files by name: markers, signatures, notes and temporary files."""

from pathlib import PurePosixPath

_UPLOAD_SUFFIXES = {".crdownload", ".filepart", ".part", ".partial", ".tmp"}
_UPLOAD_SUFFIXES |= {".download", ".inprogress", ".temp", ".upload", ".uploading", ".writing"}
_METADATA_SUFFIXES = {
    ".done": "a completion marker",
    ".fin": "a completion marker",
    ".manifest": "a manifest",
    ".md5": "a checksum",
    ".sha256": "a checksum",
    ".sig": "a signature",
}
_METADATA_NAMES = {
    "_success": "a completion marker",
    "desktop.ini": "a Windows system file",
    "thumbs.db": "a Windows system file",
}
_NOTE_SUFFIXES = {"", ".md", ".txt"}
_NOTE_WORDS = ("manifest", "readme")


def find_skip_reason(path: str) -> str | None:
    """Return why the name suggests that the file holds no data, or None if it does not."""
    file = PurePosixPath(path.lower())
    if reason := _find_temporary_reason(path):
        return reason
    if description := _METADATA_SUFFIXES.get(file.suffix):
        return f"its suffix marks {description}"
    if description := _METADATA_NAMES.get(file.name):
        return f"its name marks {description}"
    if file.suffix in _NOTE_SUFFIXES:
        return next((f"its name marks a {word}" for word in _NOTE_WORDS if word in file.stem), None)
    return None


def is_side_file(path: str) -> bool:
    """Return whether the name suggests that the file holds no data."""
    return find_skip_reason(path) is not None


def is_temporary_file(path: str) -> bool:
    """Return whether the name marks a partial upload, or a backup, hidden or lock file.

    Such a file is not data, whatever it holds.
    """
    return _find_temporary_reason(path) is not None


def _find_temporary_reason(path: str) -> str | None:
    file = PurePosixPath(path.lower())
    if file.name.startswith("._") or "__macosx" in file.parts:
        return "it is a macOS resource fork"
    if file.suffix in _UPLOAD_SUFFIXES:
        return "its suffix marks an unfinished upload"
    if file.name.endswith("~"):
        return "its name marks an editor's backup"
    if file.name.startswith("~$"):
        return "its name marks an Office lock file"
    return "it is a hidden file" if file.name.startswith(".") else None
