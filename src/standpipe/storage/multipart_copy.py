"""Copies files between storages in parallel parts, without local disk, verifying both checksums."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from typing import Final, Self

from standpipe.errors import StandpipeError, StoppedError
from standpipe.storage.base import File, FileUpload, MultipartStorage
from standpipe.storage.checksum import Crc32c

PART_BYTES: Final = 5 << 20  # S3's minimum part size; memory use is this times STREAM_COUNT
STREAM_COUNT: Final = 26
_MAX_PART_COUNT = 10_000


@dataclass(frozen=True)
class CopyJob:
    """One file to copy."""

    file: File
    destination_key: str | None
    """The key to write. If None, the file is only read and verified."""
    inspect_chunk: Callable[[bytes], None]
    """Called with every chunk of the file exactly once, in order."""


class MultipartCopier:
    """Copies files to `destination`. All copies of a run share its thread pool."""

    def __init__(self, destination: MultipartStorage, stop_event: threading.Event) -> None:
        self._destination, self._stop_event = destination, stop_event
        self._pool = ThreadPoolExecutor(STREAM_COUNT, "standpipe-copy")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def copy_files(self, jobs: list[CopyJob]) -> None:
        """Copy the files of `jobs`, each of which appears only after its checksum is verified.

        The first failure aborts the remaining transfers and is raised.
        """
        failures: list[BaseException] = []
        transfers = [
            _FileTransfer(job, self._destination, failures, self._stop_event) for job in jobs
        ]
        # Parts are queued in order, so a running part never waits for one that is still queued.
        futures: list[Future[None]] = [
            self._pool.submit(transfer.copy_part, part_index)
            for transfer in transfers
            for part_index in range(transfer.part_count)
        ]
        wait(futures)
        if failures:
            for transfer in transfers:
                transfer.abort()
            raise failures[0]


class _FileTransfer:
    """The copy of one file. Parts are read and uploaded in parallel, but hashed in order."""

    def __init__(
        self,
        job: CopyJob,
        destination: MultipartStorage,
        failures: list[BaseException],
        stop_event: threading.Event,
    ) -> None:
        self._job, self._destination = job, destination
        self._failures, self._stop_event = failures, stop_event
        self._part_bytes = max(PART_BYTES, -(-job.file.size // _MAX_PART_COUNT))
        self.part_count = max(1, -(-job.file.size // self._part_bytes))
        self._checksum = Crc32c()
        self._upload: FileUpload | None = None
        self._condition = threading.Condition()
        self._hashed_part_count = self._uploaded_part_count = 0

    def copy_part(self, part_index: int) -> None:
        """Copy one part. On failure, record the error and wake the parts that are waiting."""
        try:
            if self._stop_event.is_set():
                raise StoppedError
            if not self._failures:
                self._read_and_upload_part(part_index)
        except BaseException as error:
            self._failures.append(error)
        if self._failures:
            with self._condition:
                self._condition.notify_all()

    def abort(self) -> None:
        """Abort the upload, if it has started and is not finished."""
        if self._upload:
            with suppress(StandpipeError):  # the next run cleans it up
                self._upload.abort()

    def _read_and_upload_part(self, part_index: int) -> None:
        file, offset = self._job.file, part_index * self._part_bytes
        data = file.read(offset, offset + self._part_bytes)
        with self._condition:
            self._condition.wait_for(
                lambda: self._hashed_part_count == part_index or self._failures
            )
            if self._failures:
                return
            if part_index == 0 and self._job.destination_key:
                self._upload = self._destination.start_upload(
                    self._job.destination_key, self.part_count
                )
            self._checksum.update(data)
            self._hashed_part_count += 1
            if self._hashed_part_count == self.part_count:
                self._checksum.verify(file.location.writable_storage.fetch_crc32c(file), file)
            self._job.inspect_chunk(data)
            self._condition.notify_all()
        if not self._upload:
            return
        self._upload.write_part(part_index, offset, data)
        with self._condition:
            self._uploaded_part_count += 1
            is_last = self._uploaded_part_count == self.part_count
        if is_last:
            self._upload.finish(self._checksum.base64_digest)
            self._upload = None
