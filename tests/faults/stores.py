"""Direct access to directories and buckets, which bypasses the proxy and Standpipe's code."""

import os
import time
from itertools import count
from uuid import uuid4


class DirectoryStore:
    def __init__(self, harness, name):
        self.path = harness.directory / name
        self.path.mkdir()
        self.url = str(self.path)
        self._modification_times = count(int(time.time()) - 86_400, 60)

    def put(self, name, data):
        """Write a file with a modification time a day ago, and a minute after the previous one."""
        (path := self.path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        os.utime(path, (next(self._modification_times),) * 2)

    def list_names(self):
        return sorted(
            str(path.relative_to(self.path)) for path in self.path.rglob("*") if path.is_file()
        )

    def read(self, name):
        return (self.path / name).read_bytes()


class SftpStore(DirectoryStore):
    def __init__(self, harness, name):
        super().__init__(harness, name)
        self.url = f"{harness.sftp.url}/{name}"


class FtpStore(DirectoryStore):
    def __init__(self, harness, name):
        super().__init__(harness, name)
        self.url = f"{harness.ftp_url}/{name}"


class GcsStore:
    def __init__(self, harness, name):
        self._bucket = harness.google.storage.create_bucket(f"{name}-{uuid4().hex}")
        self.url = f"gs://{self._bucket.name}"

    def put(self, name, data):
        self._bucket.blob(name).upload_from_string(data)

    def list_names(self):
        return sorted(blob.name for blob in self._bucket.list_blobs())

    def read(self, name):
        return self._bucket.blob(name).download_as_bytes()


class S3Store:
    def __init__(self, harness, name):
        self._s3, self._bucket_arguments = harness.aws.s3, {"Bucket": f"{name}-{uuid4().hex}"}
        self._s3.create_bucket(**self._bucket_arguments)
        self.url = f"s3://{self._bucket_arguments['Bucket']}"

    def put(self, name, data):
        self._s3.put_object(**self._bucket_arguments, Key=name, Body=data)

    def list_names(self):
        return [
            entry["Key"]
            for entry in self._s3.list_objects_v2(**self._bucket_arguments).get("Contents", [])
        ]

    def read(self, name):
        return self._s3.get_object(**self._bucket_arguments, Key=name)["Body"].read()

    def list_open_uploads(self):
        return [
            upload["Key"]
            for upload in self._s3.list_multipart_uploads(**self._bucket_arguments).get(
                "Uploads", []
            )
        ]

    def delete_all(self):
        for name in self.list_names():
            self._s3.delete_object(**self._bucket_arguments, Key=name)
