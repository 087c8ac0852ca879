"""The fixed directory in which the fixtures were written, and in which tests restore them.

Stored data holds absolute paths, fingerprints of paths, and file versions that include the
modification time. So the paths are the same on every machine, and the times are stored as JSON.
"""

import json
import os
import shutil
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

FIXTURE_DIRECTORY = Path(__file__).parent / "format_1"
WORK_DIRECTORY = Path("/tmp/standpipe-format-1")
_MODIFICATION_TIMES = "modification_times.json"


@contextmanager
def lock_work_directory():
    """Yield the empty `WORK_DIRECTORY`, excluding other processes, and delete it afterwards."""
    with FileLock(f"{WORK_DIRECTORY}.lock", mode=0o666):
        shutil.rmtree(WORK_DIRECTORY, ignore_errors=True)
        WORK_DIRECTORY.mkdir()
        try:
            yield WORK_DIRECTORY
        finally:
            shutil.rmtree(WORK_DIRECTORY)


def list_files(directory):
    """Return the files below `directory`, by their relative paths."""
    paths = sorted(path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path for path in paths}


def read_json(path):
    return json.loads(path.read_text())


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, indent=1, default=str) + "\n")


def save_directory(pipeline, name, with_times=False):
    """Copy `pipeline/name` from the work directory to the fixtures, without lock files."""
    source, destination = WORK_DIRECTORY / pipeline / name, FIXTURE_DIRECTORY / pipeline / name
    shutil.copytree(source, destination, ignore=shutil.ignore_patterns("leases", ".gitignore"))
    if with_times:
        times = {key: path.stat().st_mtime_ns for key, path in list_files(source).items()}
        write_json(destination.with_name(f"{name}.{_MODIFICATION_TIMES}"), times)


def restore_directory(pipeline, name):
    """Copy `pipeline/name` to the work directory. Files with no stored time count as new."""
    source, destination = FIXTURE_DIRECTORY / pipeline / name, WORK_DIRECTORY / pipeline / name
    shutil.copytree(source, destination, copy_function=shutil.copyfile)
    if (times := source.with_name(f"{name}.{_MODIFICATION_TIMES}")).exists():
        for key, nanoseconds in read_json(times).items():
            os.utime(destination / key, ns=(nanoseconds, nanoseconds))
    return destination
