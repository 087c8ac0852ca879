"""Google Cloud Storage, through the official client."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import override

from google.api_core.exceptions import NotFound, PreconditionFailed
from google.auth.credentials import Credentials, with_scopes_if_required
from google.auth.transport.requests import AuthorizedSession
from google.cloud.storage import Blob, Client
from google.cloud.storage.exceptions import DataCorruption, InvalidResponse
from google.cloud.storage.retry import DEFAULT_RETRY
from requests.adapters import HTTPAdapter

from standpipe.errors import StandpipeError
from standpipe.storage import google
from standpipe.storage.base import (
    ABSENT_VERSION,
    BLOCK_BYTES,
    MAX_CONNECTIONS,
    Bucket,
    File,
    Location,
    is_included_in_listing,
    to_directory_prefix,
)
from standpipe.storage.checksum import Crc32c

_SINGLE_SHOT_OPTIONS = {"raw_download": True, "checksum": None, "single_shot_download": True}
_CHUNK_BYTES = 16 * BLOCK_BYTES


class GcsBucket(Bucket):
    """A Google Cloud Storage bucket. A file's version is its generation."""

    def __init__(self, name: str, credentials: Credentials) -> None:
        session = AuthorizedSession(with_scopes_if_required(credentials, Client.SCOPE))
        for scheme in ("https://", "http://"):
            session.mount(scheme, HTTPAdapter(pool_maxsize=MAX_CONNECTIONS))
        self._bucket = Client(None, credentials, _http=session).bucket(name)

    @override
    def get_url(self, key: str) -> str:
        return f"gs://{self._bucket.name}/{key}"

    @override
    def stat(self, key: str) -> File | None:
        if key == to_directory_prefix(key):
            return None
        with self._translate_errors("read", key):
            blob = self._bucket.get_blob(key)
        return self._build_file(blob) if blob else None

    @override
    def list_files(self, key: str, depth: int | None) -> Iterator[File]:
        prefix = to_directory_prefix(key)
        with self._translate_errors("list", key):
            for blob in self._bucket.list_blobs(
                prefix=prefix, delimiter="/" if depth == 1 else None
            ):
                if is_included_in_listing(blob.name.removeprefix(prefix), depth):
                    yield self._build_file(blob)

    @override
    def read(self, file: File, start: int, end: int) -> bytes:
        # Unlike `download_as_bytes`, this holds a part in memory only once.
        chunks: list[bytes] = []
        sink = SimpleNamespace(write=chunks.append, seek=lambda _: chunks.clear())
        with self._use_blob(file) as blob:
            blob.download_to_file(sink, start=start, end=end - 1, **_SINGLE_SHOT_OPTIONS)
        data = b"".join(chunks)
        if len(data) == file.size:
            Crc32c(data).verify(file.crc32c, file)
        return data

    @override
    def download(self, file: File, target_path: Path) -> None:
        # Unlike a ranged read, a full download has its checksum verified by the client.
        with self._use_blob(file) as blob, target_path.open("wb") as output:
            blob.download_to_file(output, raw_download=True)

    @override
    def write(self, key: str, data: bytes) -> None:
        with self._translate_errors("write", key):
            self._bucket.blob(key).upload_from_string(data, retry=DEFAULT_RETRY)

    @override
    def write_if_version(self, key: str, data: bytes, if_version: str) -> str:
        blob = self._bucket.blob(key)
        with self._translate_errors("write", key):
            generation = 0 if if_version == ABSENT_VERSION else int(if_version)
            blob.upload_from_string(data, if_generation_match=generation)
        return str(blob.generation)

    @override
    def upload_file(self, key: str, path: Path) -> None:
        with self._translate_errors("write", key):
            blob = self._bucket.blob(key, chunk_size=_CHUNK_BYTES)
            blob.upload_from_filename(str(path), retry=DEFAULT_RETRY)

    @override
    def delete(self, key: str, if_version: str | None = None) -> None:
        generation = int(if_version) if if_version else None
        with self._translate_errors("delete", key), suppress(NotFound, PreconditionFailed):
            self._bucket.delete_blob(key, if_generation_match=generation, retry=DEFAULT_RETRY)

    @override
    def close(self) -> None:
        self._bucket.client.close()

    def _build_file(self, blob: Blob) -> File:
        location = Location(self, blob.name)
        return File(location, blob.size, blob.updated, str(blob.generation), blob.crc32c)

    @contextmanager
    def _use_blob(self, file: File) -> Iterator[Blob]:
        """Yield the blob of `file`'s generation. Raise `ChangedError` if it no longer exists."""
        with self._translate_errors("read", file.location.key):
            try:
                yield self._bucket.blob(file.location.key, generation=int(file.version))
            except NotFound as error:
                raise file.create_changed_error() from error

    @contextmanager
    def _translate_errors(self, verb: str, key: str) -> Iterator[None]:
        action = f"{verb} {self.get_url(key)}"
        try:
            with google.translate_errors(action):
                yield
        except DataCorruption as error:
            raise StandpipeError(
                f"Cannot {action}: the data was damaged in transit. Run again."
            ) from error
        except InvalidResponse as error:
            status_code = error.response.status_code
            raise StandpipeError(f"Cannot {action}: GCS returned HTTP {status_code}.") from error
