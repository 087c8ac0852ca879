"""Leases, which let one run at a time write to a target while the others wait."""

import logging
import threading
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import override

from filelock import FileLock, Timeout
from pydantic import Field

from standpipe.errors import ChangedError, StandpipeError
from standpipe.state.file_names import select_state_files
from standpipe.state.layout import StateDirectory
from standpipe.state.records import Record
from standpipe.storage.base import ABSENT_VERSION, Bucket, File, Location
from standpipe.storage.private import create_private_directory, create_private_file

log = logging.getLogger(__name__)

LEASE_TTL_SECONDS = 60.0


class Lease:
    """A held lease.

    In a local directory it is an OS file lock, which cannot expire while its process is alive.
    """

    def check(self) -> None:
        """Raise `ChangedError` if the lease may have expired.

        Call it before a write that must not overlap with another run's.
        """


def acquire_lease(
    state: Location, target: str, dry_run: bool = False, ttl_seconds: float = LEASE_TTL_SECONDS
) -> AbstractContextManager[Lease]:
    """Return a context manager that waits for and holds the lease on `target`.

    A dry run acquires no lease. `ttl_seconds` applies only if `state` is in a bucket.
    """
    if dry_run:
        return nullcontext(Lease())
    location = state / StateDirectory.LEASES / f"{target}.lease"
    if isinstance(location.storage, Bucket):
        return _BucketLease(location.storage, location, target, ttl_seconds).hold()
    return _hold_file_lock(Path(location.key), Path(state.key), target)


@contextmanager
def acquire_part_lease(state: Location, target: str, part: str, dry_run: bool) -> Iterator[Lease]:
    """Hold the lease on one `part` of `target`.

    Runs on different parts work in parallel, but none overlaps with a holder of the exclusive
    lease.
    """
    with ExitStack() as stack:
        with acquire_lease(state, target, dry_run):
            lease = stack.enter_context(acquire_lease(state, f"{target}/{part}", dry_run))
        yield lease


@contextmanager
def acquire_exclusive_lease(state: Location, target: str, dry_run: bool) -> Iterator[Lease]:
    """Hold the lease on all of `target`.

    This blocks new runs from acquiring a part, and waits for the runs that already hold one.
    """

    def wait_for_release(file: File) -> None:
        with acquire_lease(state, f"{target}/{file.location.name.removesuffix('.lease')}"):
            pass

    with acquire_lease(state, target, dry_run) as lease:
        directory = state / StateDirectory.LEASES / target
        if not dry_run and (part_files := directory.list_files()):
            with ThreadPoolExecutor(32) as pool:
                list(pool.map(wait_for_release, select_state_files(part_files, ".lease")))
            directory.delete_directory()
        yield lease


@contextmanager
def _hold_file_lock(path: Path, state_directory: Path, target: str) -> Iterator[Lease]:
    create_private_directory(path.parent, state_directory)
    create_private_file(path)
    lock = FileLock(path)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        log.warning("Waiting for another run to finish with %s.", target)
        lock.acquire()
    try:
        yield Lease()
    finally:
        lock.release()


class _LeaseRecord(Record):
    holder: str | None = Field(alias="holder")
    write_id: str = Field(alias="write")
    """Unique to each write, because on S3 a version is a hash of the content."""


class _BucketLease(Lease):
    """A lease stored as an object that its holder rewrites periodically.

    No two machines' clocks are compared: a waiter acquires the lease after it has observed the
    object's version unchanged for `ttl_seconds`.
    """

    def __init__(self, bucket: Bucket, location: Location, target: str, ttl_seconds: float) -> None:
        self._bucket, self._location = bucket, location
        self._target, self._ttl_seconds = target, ttl_seconds
        self._holder_id = uuid.uuid4().hex
        self._version = ABSENT_VERSION
        self._renewed_at = 0.0
        self._released = threading.Event()

    @override
    def check(self) -> None:
        if time.monotonic() - self._renewed_at > 0.75 * self._ttl_seconds:
            raise ChangedError(
                f"This run could not renew its lease on {self._target}, so it stopped before "
                "another run takes over. Run it again."
            )

    @contextmanager
    def hold(self) -> Iterator[Lease]:
        """Acquire the lease, renew it on a background thread, and release it on exit."""
        self._acquire()
        renewal_thread = threading.Thread(
            target=self._renew_until_released, name="standpipe-lease", daemon=True
        )
        renewal_thread.start()
        try:
            yield self
        finally:
            self._released.set()
            renewal_thread.join()
            with suppress(StandpipeError):  # an unreleased lease expires after its TTL
                self._write_holder(None)

    def _acquire(self) -> None:
        observed_version, observed_at = None, 0.0
        while True:
            with suppress(ChangedError):
                self._version, holder = self._read_holder()
                if observed_version is None and holder:
                    log.warning("Waiting for another run to finish with %s.", self._target)
                if self._version != observed_version:
                    observed_version, observed_at = self._version, time.monotonic()
                if not holder or time.monotonic() - observed_at > self._ttl_seconds:
                    self._write_holder(self._holder_id)
                    return
            time.sleep(self._ttl_seconds / 40)

    def _renew_until_released(self) -> None:
        while not self._released.wait(self._ttl_seconds / 6):
            try:
                self._write_holder(self._holder_id)
            except ChangedError:
                self._renewed_at = float("-inf")
                return
            except StandpipeError as error:
                log.warning("Could not renew the lease on %s: %s", self._target, error)

    def _read_holder(self) -> tuple[str, str | None]:
        """Return the object's version and the current holder's id."""
        file = self._location.stat()
        return (file.version, _LeaseRecord.load(file).holder) if file else (ABSENT_VERSION, None)

    def _write_holder(self, holder: str | None) -> None:
        record = _LeaseRecord(holder=holder, write_id=uuid.uuid4().hex).dump_json()
        started_at = time.monotonic()
        try:
            self._version = self._bucket.write_if_version(
                self._location.key, record.encode(), self._version
            )
        except ChangedError:
            # After a write whose response was lost, the next one looks like a version conflict.
            version, current_holder = self._read_holder()
            if current_holder != self._holder_id:
                raise
            self._version = self._bucket.write_if_version(
                self._location.key, record.encode(), version
            )
        self._renewed_at = started_at
