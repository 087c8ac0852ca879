import subprocess
import sys

import pytest

from standpipe.storage import open_files
from standpipe.storage.local import LocalStorage
from standpipe.storage.open_files import find_open_for_writing

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")


def create_file(path):
    path.parent.mkdir(exist_ok=True)
    path.touch()
    return LocalStorage().stat(str(path))


@pytest.mark.parametrize(("mode", "is_open"), [("ab", True), ("r+b", True), ("rb", False)])
def test_file_is_reported_while_another_process_can_write_it(tmp_path, mode, is_open):
    file, same_name = create_file(tmp_path / "a.csv"), create_file(tmp_path / "other/a.csv")
    command = [sys.executable, "-c", "import sys; sys.stdin.read()"]
    with (tmp_path / "a.csv").open(mode) as stream:
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=stream)
    with process:
        assert find_open_for_writing([file, same_name]) == ({file} if is_open else set())
    assert find_open_for_writing([file, same_name]) == set()


def test_file_is_reported_through_a_symlink_and_a_removed_file_is_not(tmp_path):
    removed = create_file(tmp_path / "removed.csv")
    (tmp_path / "removed.csv").unlink()
    with (tmp_path / "upload").open("wb"):
        (tmp_path / "a.csv").symlink_to("upload")
        link = LocalStorage().stat(str(tmp_path / "a.csv"))
        assert find_open_for_writing(iter([removed, link])) == {link}


def test_no_file_is_reported_without_proc(tmp_path, monkeypatch):
    monkeypatch.setattr(open_files, "_PROC_DIRECTORY", tmp_path / "missing")
    file = create_file(tmp_path / "a.csv")
    with (tmp_path / "a.csv").open("ab"):
        assert find_open_for_writing([file]) == set()


@pytest.mark.parametrize("root", ["gs"], indirect=True)
def test_proc_is_not_read_without_local_files(root, monkeypatch):
    monkeypatch.setattr(open_files, "_list_descriptors", lambda: pytest.fail("read /proc"))
    (root / "a.csv").write(b"x")
    assert find_open_for_writing(root.list_files()) == set()
