"""What FTP and SFTP share: a login, one connection, and resumable downloads."""

import logging
import time
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import IO, Final, override

import stamina
from pydantic import SecretStr

from standpipe.errors import StandpipeError, TransientError
from standpipe.storage.base import File, Location, ReadableStorage, walk_directory

log = logging.getLogger(__name__)

TIMEOUT_SECONDS: Final = 60
# Adobe allows 20 new connections a minute from one IP address: a burst of 10, then one every 6 s.
_CONNECTION_BURST_COUNT, _CONNECTION_INTERVAL_SECONDS = 10, 6


@dataclass(frozen=True)
class ServerLogin:
    """The credentials for a file server, and the host key or certificate that identifies it."""

    host: str | None = None
    """If set, the only host that these credentials may be sent to."""
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    private_key: str | None = field(default=None, repr=False)
    passphrase: str | None = field(default=None, repr=False)
    host_key: str | None = None
    certificate: str | None = None


def reveal_secret(secret: SecretStr | None) -> str | None:
    """Return the plain text of `secret`, or None if it is unset or empty."""
    return secret.get_secret_value() if secret else None


class LoginError(StandpipeError):
    """Authentication or host key verification failed.

    A caller whose login comes from another source reports `problem` with its own advice.
    """

    def __init__(self, problem: str, advice: str) -> None:
        super().__init__(f"{problem} {advice}")
        self.problem = problem


class FileServer(ReadableStorage):
    """A file server. All calls share one connection, which is reopened only after it fails."""

    lists_partial_files = True

    def __init__(self, scheme: str, host: str, port: int | None, login: ServerLogin) -> None:
        self._scheme, self._host, self._port, self._login = scheme, host, port, login
        self._host_and_port = (f"[{host}]" if ":" in host else host) + (f":{port}" if port else "")
        self._connection_count = 0

    @abstractmethod
    def _stat(self, key: str) -> File | None: ...

    @abstractmethod
    def _is_directory(self, key: str) -> bool: ...

    @abstractmethod
    def _list_entries(self, key: str) -> dict[str, File | None]:
        """Return a directory's entries by key, with None for each that is not a file."""

    @abstractmethod
    def _download_remainder(self, file: File, output: IO[bytes]) -> None:
        """Write the rest of `file` to `output`, starting at the current offset of `output`."""

    @override
    def get_url(self, key: str) -> str:
        return f"{self._scheme}://{self._host_and_port}{key}"

    @override
    def stat(self, key: str) -> File | None:
        return self._call_with_retries(lambda: self._stat(key))

    @override
    def is_directory(self, key: str) -> bool:
        return self._call_with_retries(lambda: self._is_directory(key))

    @override
    def list_files(self, key: str, depth: int | None) -> Iterator[File]:
        def list_entries(directory: str) -> Iterable[tuple[str, File | None]]:
            if not self.is_directory(directory):
                return ()
            return self._call_with_retries(lambda: self._list_entries(directory)).items()

        return walk_directory(key, depth, list_entries)

    @override
    def download(self, file: File, target_path: Path) -> None:
        with target_path.open("wb") as output:
            while output.tell() < file.size:
                self._call_with_retries(lambda: self._resume_download(file, output))
        # Check last: if the file changed at any time, the downloaded chunks may be inconsistent.
        self._call_with_retries(lambda: self._require_unchanged(file))

    def _resume_download(self, file: File, output: IO[bytes]) -> None:
        """Continue a download, and raise `TransientError` only if no byte was received.

        A long download therefore survives any number of dropped connections.
        """
        start_offset = output.tell()
        self._require_unchanged(file)
        try:
            self._download_remainder(file, output)
        except TransientError:
            if output.tell() == start_offset:
                raise
            log.warning("The download of %s dropped at byte %d.", file.location, output.tell())
            self.close()
        if output.tell() == start_offset:
            raise TransientError(f"{file.location} ends at byte {start_offset} of {file.size}.")

    def _throttle_connection(self) -> None:
        """Sleep if the connection burst is used up. Call it before each new connection."""
        self._connection_count += 1
        if self._connection_count > _CONNECTION_BURST_COUNT:
            time.sleep(_CONNECTION_INTERVAL_SECONDS)

    def _require_unchanged(self, file: File) -> None:
        if self._stat(file.location.key) != file:
            raise file.create_changed_error()

    def _build_file(self, key: str, size: int, modified: datetime) -> File:
        return File(Location(self, key), size, modified, f"{int(modified.timestamp())}-{size}")

    def _call_with_retries[T](self, operation: Callable[[], T]) -> T:
        """Call `operation`, and retry it on a new connection after a `TransientError`."""

        @stamina.retry(on=TransientError, attempts=4, timeout=None, wait_initial=0.5)
        def run_attempt() -> T:
            try:
                return operation()
            except TransientError:
                self.close()
                raise

        return run_attempt()
