import io
import signal
import subprocess
import sys
import threading
import time

import pytest
from botocore.exceptions import ConnectionClosedError

from standpipe.errors import ChangedError, StandpipeError, StoppedError
from standpipe.runtime.connections import Connections
from standpipe.storage.base import ABSENT_VERSION
from standpipe.storage.file_glob import FileGlob
from standpipe.storage.local import LocalStorage, create_temporary_directory
from standpipe.storage.multipart_copy import PART_BYTES, CopyJob, MultipartCopier

SPECIAL_FILE_NAME = "a b+c%20#?é'.csv"


def test_list_files_returns_nothing_if_directory_is_deleted_concurrently(tmp_path, monkeypatch):
    (directory := tmp_path / "run").mkdir()
    monkeypatch.setattr(
        LocalStorage, "is_directory", lambda self, key: not self.delete_directory(key)
    )
    assert [*LocalStorage().list_files(str(directory), None)] == []


def test_uploaded_file_is_readable_in_full_and_by_range(root, tmp_path):
    (tmp_path / "local").write_bytes(b"0123456789")
    (root / SPECIAL_FILE_NAME).upload_file(tmp_path / "local")
    file = (root / SPECIAL_FILE_NAME).stat()
    file.download(tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == file.read() == b"0123456789"
    assert (file.read(2, 5), file.read(8, 99)) == (b"234", b"89")
    assert root.list_files() == [file]
    assert (root / "missing").stat() is None


def test_stale_file_version_is_neither_read_nor_deleted(root):
    (root / "file").write(b"old")
    stale_file = (root / "file").stat()
    time.sleep(0.01)
    (root / "file").write(b"newer")
    with pytest.raises(ChangedError):
        stale_file.read()
    stale_file.delete()
    assert (root / "file").stat().read() == b"newer"
    (root / "file").stat().delete()
    assert root.list_files() == []


def test_download_of_deleted_file_raises_changed_error(root, tmp_path):
    (root / "file").write(b"rows")
    file = (root / "file").stat()
    file.delete()
    with pytest.raises(ChangedError):
        file.download(tmp_path / "copy")


@pytest.mark.parametrize("root", ["s3"], indirect=True)
def test_fetch_crc32c_of_replaced_file_raises_changed_error(root):
    (root / "file").write(b"old")
    stale_file = (root / "file").stat()
    (root / "file").write(b"newer")
    with pytest.raises(ChangedError):
        root.storage.fetch_crc32c(stale_file)


def test_copy_files_raises_stopped_error_after_stop(tmp_path):
    storage, stop_event = LocalStorage(), threading.Event()
    (tmp_path / "file").write_bytes(b"rows")
    job = CopyJob(storage.stat(str(tmp_path / "file")), str(tmp_path / "copy"), len)
    stop_event.set()
    with MultipartCopier(storage, stop_event) as copier, pytest.raises(StoppedError):
        copier.copy_files([job])
    assert not (tmp_path / "copy").exists()


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("", ["a.csv", "b.zip", "c[1].csv", "d.csv"]),
        ("/*.zip", ["b.zip"]),
        ("/c[1].csv", ["c[1].csv"]),
        ("/*/?.csv", ["x/e.csv", "y/g.csv"]),
        ("/x/**", ["x/deep/f.csv", "x/e.csv"]),
        ("/**/[af].csv", ["a.csv", "x/deep/f.csv"]),
    ],
)
def test_glob_matches_across_listing_pages(root, pattern, expected):
    for name in [
        "a.csv",
        "b.zip",
        "c[1].csv",
        "d.csv",
        "x/e.csv",
        "x/deep/f.csv",
        "y/g.csv",
        ".h/a.csv",
    ]:
        (root / name).write(b"x")
    file_glob = FileGlob.from_location(type(root)(root.storage, root.key + pattern))
    assert [file.location.relative_to(root) for file in file_glob.list_files()] == expected


def test_glob_raises_for_missing_path(root):
    with pytest.raises(StandpipeError, match="There is no file or directory"):
        FileGlob.from_location(root / "Report.zip")


@pytest.mark.parametrize("root", ["gs", "s3"], indirect=True)
def test_write_if_version_raises_after_concurrent_write(root):
    bucket, key = root.storage, (root / "lease").key
    first_version = bucket.write_if_version(key, b"1", ABSENT_VERSION)
    with pytest.raises(ChangedError):
        bucket.write_if_version(key, b"2", ABSENT_VERSION)
    bucket.write_if_version(key, b"3", first_version)
    with pytest.raises(ChangedError):
        bucket.write_if_version(key, b"4", first_version)
    assert (root / "lease").stat().read() == b"3"


@pytest.mark.parametrize("operation", ["list", "write"])
def test_temporary_file_is_unlisted_and_deleted_after_writer_exits(tmp_path, operation):
    start_upload_code = (
        f"LocalStorage().start_upload({str(tmp_path / 'record.json')!r}, 1).write_part(0, 0, "
        "b'half')"
    )
    script = f"from standpipe.storage.local import LocalStorage; {start_upload_code}"
    live_upload = LocalStorage().start_upload(str(tmp_path / "live"), 1)
    live_upload.write_part(0, 0, b"whole")
    subprocess.run([sys.executable, "-c", script], check=True)
    assert len(list(tmp_path.glob("*.part"))) == 2
    if operation == "list":
        assert list(LocalStorage().list_files(str(tmp_path), None)) == []
    else:
        LocalStorage().write(str(tmp_path / "other"), b"")
    live_upload.finish("")
    assert ((tmp_path / "live").read_bytes(), list(tmp_path.glob("*.part"))) == (b"whole", [])


def test_local_upload_raises_if_temporary_file_was_deleted(tmp_path):
    upload = LocalStorage().start_upload(str(tmp_path / "file"), 2)
    upload.write_part(0, 0, b"first")
    next(tmp_path.glob("*.part")).unlink()
    with pytest.raises(StandpipeError, match="Cannot write"):
        upload.write_part(1, 5, b"second")


def test_retried_multipart_creation_aborts_duplicate_upload(aws, s3_bucket):
    aws.s3.create_multipart_upload(Bucket=s3_bucket, Key="file.bak")
    with Connections() as connections:
        bucket = connections.resolve_url(f"s3://{s3_bucket}").storage
        bucket.client.meta.events.register_first(
            "needs-retry.s3.CreateMultipartUpload",
            lambda attempts, **_: 0.01 if attempts == 1 else None,
        )
        bucket.start_upload("file", part_count=2).abort()
    remaining_uploads = aws.s3.list_multipart_uploads(Bucket=s3_bucket)["Uploads"]
    assert [upload["Key"] for upload in remaining_uploads] == ["file.bak"]


def test_gcs_read_raises_on_checksum_mismatch(gcs_bucket, gcs_guard):
    with Connections() as connections:
        (record := connections.resolve_url(f"gs://{gcs_bucket}/record")).write(b"intact")
        gcs_guard.corrupt = lambda name: True
        with pytest.raises(StandpipeError, match="damaged in transit"):
            record.stat().read()


@pytest.mark.parametrize("operation", ["read", "download", "copy"])
def test_s3_transfer_raises_on_checksum_mismatch(aws, s3_bucket, tmp_path, operation):
    def corrupt_body(parsed, **_):
        parsed["Body"] = io.BytesIO(parsed["Body"].read().upper())

    (local_path := tmp_path / "local").write_bytes(b"a" * 2 * PART_BYTES)
    with Connections() as connections, MultipartCopier(LocalStorage(), threading.Event()) as copier:
        (location := connections.resolve_url(f"s3://{s3_bucket}/file")).upload_file(local_path)
        location.storage.client.meta.events.register("after-call.s3.GetObject", corrupt_body)
        file, copy_path = location.stat(), tmp_path / "copy"
        operations = {
            "read": file.read,
            "download": lambda: file.download(copy_path),
            "copy": lambda: copier.copy_files([CopyJob(file, str(copy_path), len)]),
        }
        with pytest.raises(StandpipeError, match="damaged in transit"):
            operations[operation]()


def test_interrupted_s3_upload_prints_no_traceback(aws, s3_bucket, tmp_path, capfd):
    def send_interrupt(**_):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.1)
        raise ConnectionClosedError(endpoint_url=aws.url)

    (local_path := tmp_path / "local").write_bytes(b"rows")
    with Connections() as connections:
        location = connections.resolve_url(f"s3://{s3_bucket}/file")
        location.storage.client.meta.events.register("before-send.s3.PutObject", send_interrupt)
        with pytest.raises(KeyboardInterrupt):
            location.upload_file(local_path)
    assert "Traceback" not in capfd.readouterr().err


def test_temporary_directory_is_deleted_despite_interrupt(monkeypatch):
    def raise_interrupt(*_, **__):
        monkeypatch.undo()
        raise KeyboardInterrupt

    monkeypatch.setattr("os.unlink", raise_interrupt)
    with pytest.raises(KeyboardInterrupt), create_temporary_directory() as directory:
        (directory / "rows").write_bytes(b"rows")
    assert not directory.exists()
