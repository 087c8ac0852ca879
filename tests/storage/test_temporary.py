import errno
import fcntl
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from standpipe.storage.local import create_temporary_directory

LOCK_HOLDER_SCRIPT = """
from standpipe.storage.local import create_temporary_directory
with create_temporary_directory() as first, create_temporary_directory() as second:
    (first / "raw").write_text("rows")
    (second / "rows.csv").write_text("rows")
    print(flush=True)
    input()
"""


@pytest.fixture
def temporary_root(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    return tmp_path


@pytest.fixture
def lock_holder(temporary_root):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", LOCK_HOLDER_SCRIPT], **pipes) as process:
        process.stdout.readline()
        yield process
        process.kill()


def kill_process(process):
    process.kill()
    process.wait()


def list_files_after_cleanup(temporary_root):
    with create_temporary_directory():
        pass
    return sorted(path.name for path in temporary_root.glob("*/*"))


def test_cleanup_deletes_directories_of_killed_process(temporary_root, lock_holder):
    kill_process(lock_holder)
    assert len(list(temporary_root.glob("*/*"))) == 2
    list_files_after_cleanup(temporary_root)
    assert not list(temporary_root.iterdir())


def test_cleanup_keeps_locked_directories_and_runs_once_per_process(temporary_root, lock_holder):
    assert list_files_after_cleanup(temporary_root) == ["raw", "rows.csv"]
    kill_process(lock_holder)
    assert list_files_after_cleanup(temporary_root) == ["raw", "rows.csv"]


def test_cleanup_keeps_directories_of_other_user(temporary_root, lock_holder, monkeypatch):
    kill_process(lock_holder)
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert list_files_after_cleanup(temporary_root) == ["raw", "rows.csv"]


def test_cleanup_keeps_unrelated_directories_with_similar_names(temporary_root):
    for name in ("standpipe-notes", f"standpipe-{'0' * 32}"):
        (temporary_root / name).mkdir()
        (temporary_root / name / "mine").touch()
    (link := temporary_root / f"standpipe-{'1' * 32}").symlink_to("standpipe-notes")
    for name in ("standpipe-notes", link.name):
        (temporary_root / f"{name}.lock").touch()
    assert list_files_after_cleanup(temporary_root) == ["mine"] * 3


def test_lock_file_is_recreated_if_deleted_before_locking(temporary_root, monkeypatch):
    def delete_then_lock(*arguments):
        monkeypatch.undo()
        next(temporary_root.iterdir()).unlink()
        fcntl.flock(*arguments)

    monkeypatch.setattr(fcntl, "flock", delete_then_lock)
    with create_temporary_directory() as directory:
        assert Path(f"{directory}.lock").exists()


def test_directory_has_no_lock_file_if_locks_are_unsupported(temporary_root, monkeypatch):
    def raise_no_locks(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", raise_no_locks)
    with create_temporary_directory() as directory:
        assert list(temporary_root.iterdir()) == [directory]
    assert not directory.exists()
