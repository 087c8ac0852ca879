"""Amazon S3, through boto3."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from shutil import copyfileobj
from typing import TYPE_CHECKING, Any, override

import stamina
from botocore.exceptions import (
    ClientError,
    IncompleteReadError,
    ReadTimeoutError,
    ResponseStreamingError,
)

from standpipe.errors import ChangedError
from standpipe.storage import aws
from standpipe.storage.base import (
    ABSENT_VERSION,
    BLOCK_BYTES,
    Bucket,
    File,
    FileUpload,
    Location,
    MultipartStorage,
    is_included_in_listing,
    to_directory_prefix,
)
from standpipe.storage.checksum import Crc32c

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

_MAX_SINGLE_REQUEST_BYTES = 8 * BLOCK_BYTES
# S3 returns no checksum for a range or a listing, so Standpipe stores its own as object metadata.
_CRC32C_METADATA_KEY = "standpipe-checksum"
# boto3 retries a request, but not the reading of its body.
_retry_body_read = stamina.retry(
    on=(IncompleteReadError, ReadTimeoutError, ResponseStreamingError), attempts=4, timeout=None
)


class S3Bucket(Bucket, MultipartStorage):
    """An S3 bucket. A file's version is its ETag and its modification time."""

    def __init__(self, name: str, client: S3Client) -> None:
        self.name, self.client = name, client

    @override
    def get_url(self, key: str) -> str:
        return f"s3://{self.name}/{key}"

    @override
    def stat(self, key: str) -> File | None:
        if key == to_directory_prefix(key):
            return None
        with self.translate_errors("read", key):
            try:
                head = self.client.head_object(Bucket=self.name, Key=key)
            except ClientError as error:
                if aws.get_error_code(error) in {"404", "NoSuchKey"}:
                    return None
                raise
        return self._build_file(key, head["ContentLength"], head["LastModified"], head["ETag"])

    @override
    def list_files(self, key: str, depth: int | None) -> Iterator[File]:
        prefix = to_directory_prefix(key)
        list_options: dict[str, Any] = {"Delimiter": "/"} if depth == 1 else {}
        with self.translate_errors("list", key):
            paginator = self.client.get_paginator("list_objects_v2")
            for page in paginator.paginate(Bucket=self.name, Prefix=prefix, **list_options):
                for entry in page.get("Contents", []):
                    if is_included_in_listing(entry["Key"].removeprefix(prefix), depth):
                        yield self._build_file(
                            entry["Key"], entry["Size"], entry["LastModified"], entry["ETag"]
                        )

    @override
    def read(self, file: File, start: int, end: int) -> bytes:
        @_retry_body_read
        def read_range() -> bytes:
            response = self._get_object(file, Range=f"bytes={start}-{end - 1}")
            with closing(response["Body"]) as body:
                data = bytes(body.read())
            if len(data) == file.size:
                Crc32c(data).verify(response["Metadata"].get(_CRC32C_METADATA_KEY), file)
            return data

        with self._expect_existing_key("read", file.location.key):
            return read_range()

    @override
    def download(self, file: File, target_path: Path) -> None:
        @_retry_body_read
        def download_object() -> None:
            response = self._get_object(file)
            with closing(response["Body"]) as body, target_path.open("wb") as output:
                copyfileobj(body, output, BLOCK_BYTES)
            if expected_checksum := response["Metadata"].get(_CRC32C_METADATA_KEY):
                Crc32c.from_file(target_path).verify(expected_checksum, file)

        with self._expect_existing_key("read", file.location.key):
            download_object()

    @override
    def write(self, key: str, data: bytes) -> None:
        with self.translate_errors("write", key):
            self._put_object(key, data)

    @override
    def write_if_version(self, key: str, data: bytes, if_version: str) -> str:
        condition: dict[str, Any] = (
            {"IfNoneMatch": "*"}
            if if_version == ABSENT_VERSION
            else {"IfMatch": _extract_etag(if_version)}
        )
        with self._expect_existing_key("write", key):
            return self._put_object(key, data, **condition)

    @override
    def upload_file(self, key: str, path: Path) -> None:
        # boto3's transfers start threads, whose retry after an interrupt can print a traceback.
        if path.stat().st_size <= _MAX_SINGLE_REQUEST_BYTES:
            return self.write(key, path.read_bytes())
        extra_arguments = {"Metadata": {_CRC32C_METADATA_KEY: Crc32c.from_file(path).base64_digest}}
        with self.translate_errors("write", key):
            return self.client.upload_file(str(path), self.name, key, extra_arguments)

    @override
    def fetch_crc32c(self, file: File) -> str | None:
        with self.translate_errors("read", key := file.location.key):
            head = self.client.head_object(Bucket=self.name, Key=key)
        if head["ETag"] != _extract_etag(file.version):
            raise file.create_changed_error()
        return head["Metadata"].get(_CRC32C_METADATA_KEY)

    @override
    def start_upload(self, key: str, part_count: int) -> FileUpload:
        return _MultipartUpload(self, key) if part_count > 1 else _SinglePartUpload(self, key)

    @override
    def abort_uploads(self, key: str) -> None:
        self.abort_stale_uploads(to_directory_prefix(key), lambda *_: True)

    def abort_stale_uploads(self, prefix: str, is_stale: Callable[[str, str], bool]) -> None:
        """Abort the multipart uploads under `prefix` that satisfy `is_stale(key, upload_id)`."""
        with self.translate_errors("abort the uploads in", prefix):
            paginator = self.client.get_paginator("list_multipart_uploads")
            for page in paginator.paginate(Bucket=self.name, Prefix=prefix):
                for upload in page.get("Uploads", []):
                    if is_stale(upload["Key"], upload["UploadId"]):
                        self.client.abort_multipart_upload(
                            Bucket=self.name, Key=upload["Key"], UploadId=upload["UploadId"]
                        )

    @override
    def delete(self, key: str, if_version: str | None = None) -> None:
        condition: dict[str, Any] = {"IfMatch": _extract_etag(if_version)} if if_version else {}
        # The ETag alone cannot distinguish the file that was read from an identical re-upload.
        if if_version and ((file := self.stat(key)) is None or file.version != if_version):
            return
        with suppress(ChangedError), self._expect_existing_key("delete", key):
            self.client.delete_object(Bucket=self.name, Key=key, **condition)

    def translate_errors(self, verb: str, key: str) -> AbstractContextManager[None]:
        """Return a context manager that translates boto3's errors for an operation on `key`."""
        return aws.translate_errors(f"{verb} {self.get_url(key)}")

    def _put_object(self, key: str, data: bytes, **options: Any) -> str:
        options["Metadata"] = {_CRC32C_METADATA_KEY: Crc32c(data).base64_digest}
        return self.client.put_object(Bucket=self.name, Key=key, Body=data, **options)["ETag"]

    def _get_object(self, file: File, **options: Any) -> Any:
        key, etag = file.location.key, _extract_etag(file.version)
        return self.client.get_object(Bucket=self.name, Key=key, IfMatch=etag, **options)

    def _build_file(self, key: str, size: int, modified: datetime, etag: str) -> File:
        return File(Location(self, key), size, modified, f"{etag} {int(modified.timestamp())}")

    @contextmanager
    def _expect_existing_key(self, verb: str, key: str) -> Iterator[None]:
        """Translate boto3's errors, and raise `ChangedError` if `key` no longer exists."""
        with self.translate_errors(verb, key):
            try:
                yield
            except self.client.exceptions.NoSuchKey as error:
                raise ChangedError(f"{self.get_url(key)} was deleted by another writer.") from error


class _SinglePartUpload(FileUpload):
    """The upload of a file with one part, which takes a single request."""

    def __init__(self, bucket: S3Bucket, key: str) -> None:
        self._bucket, self._key, self._data = bucket, key, b""

    @override
    def write_part(self, part_index: int, offset: int, data: bytes) -> None:
        self._data = data

    @override
    def finish(self, crc32c: str) -> None:
        data, self._data = self._data, b""
        with self._bucket.translate_errors("write", self._key):
            self._bucket.client.put_object(
                Bucket=self._bucket.name, Key=self._key, Body=data, ChecksumCRC32C=crc32c
            )

    @override
    def abort(self) -> None:
        self._data = b""


class _MultipartUpload(FileUpload):
    """An S3 multipart upload, for which S3 verifies each part's and the full object's CRC32C."""

    def __init__(self, bucket: S3Bucket, key: str) -> None:
        self._bucket, self._key = bucket, key
        self._parts: dict[int, Any] = {}
        self._upload_arguments: dict[str, Any] = {"Bucket": bucket.name, "Key": key}
        with bucket.translate_errors("write", key):
            response = bucket.client.create_multipart_upload(
                **self._upload_arguments, ChecksumAlgorithm="CRC32C", ChecksumType="FULL_OBJECT"
            )
        self._upload_arguments["UploadId"] = response["UploadId"]
        if response["ResponseMetadata"].get("RetryAttempts"):  # each attempt may have created one
            bucket.abort_stale_uploads(
                key,
                lambda upload_key, upload_id: (
                    upload_key == key and upload_id != response["UploadId"]
                ),
            )

    @override
    def write_part(self, part_index: int, offset: int, data: bytes) -> None:
        part: dict[str, Any] = {
            "PartNumber": part_index + 1,
            "ChecksumCRC32C": Crc32c(data).base64_digest,
        }
        with self._bucket.translate_errors("write", self._key):
            response = self._bucket.client.upload_part(**self._upload_arguments, **part, Body=data)
        self._parts[part_index] = part | {"ETag": response["ETag"]}

    @override
    def finish(self, crc32c: str) -> None:
        with self._bucket.translate_errors("write", self._key):
            self._bucket.client.complete_multipart_upload(
                **self._upload_arguments,
                MultipartUpload={
                    "Parts": [self._parts[part_index] for part_index in sorted(self._parts)]
                },
                ChecksumCRC32C=crc32c,
                ChecksumType="FULL_OBJECT",
            )

    @override
    def abort(self) -> None:
        with self._bucket.translate_errors("abort the upload of", self._key):
            self._bucket.client.abort_multipart_upload(**self._upload_arguments)


def _extract_etag(version: str) -> str:
    return version.partition(" ")[0]
