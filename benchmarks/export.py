"""Measures the copy from GCS to S3, between stubs with latency and per-connection rate limits."""

import base64
import hashlib
import io
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

import fastavro

from benchmarks.measure import (
    BENCHMARK_DIRECTORY,
    STANDPIPE_COMMAND,
    WORK_DIRECTORY,
    compare_commands,
)
from benchmarks.server import ThrottledHandler, run_server
from standpipe.storage.checksum import Crc32c

NETWORK_SETTINGS = {"latency": 0.03, "bytes_per_second": 20e6}


class GcsStubHandler(ThrottledHandler):
    """A GCS stub in which every object holds the same bytes."""

    content: bytes
    names: list[str]
    hashes: dict[str, str]

    def handle_request(self) -> None:
        url = urlsplit(self.path)
        query, name = parse_qs(url.query), unquote(url.path.partition("/o/")[2])
        if query.get("alt") == ["media"]:
            first, _, last = self.headers.get("Range", "=0-").partition("=")[2].partition("-")
            start, end = int(first), min(int(last or 1 << 60), len(self.content) - 1)
            hashes = f"crc32c={self.hashes['crc32c']},md5={self.hashes['md5Hash']}"
            headers: dict[str, Any] = {"X_Goog_Hash": hashes, "X_Goog_Generation": 1}
            if "Range" in self.headers:
                headers |= {
                    "status": 206,
                    "Content_Range": f"bytes {start}-{end}/{len(self.content)}",
                }
            self.send_reply(memoryview(self.content)[start : end + 1], **headers)
        elif name:
            self.send_reply(*([self._build_object(name)] if name in self.names else [{}, 404]))
        else:
            start = int(query.get("pageToken", ["0"])[0])
            pagination = (
                {"nextPageToken": str(start + 1000)} if start + 1000 < len(self.names) else {}
            )
            self.send_reply(
                {
                    "items": list(map(self._build_object, self.names[start : start + 1000])),
                    **pagination,
                }
            )

    def _build_object(self, name: str) -> dict[str, object]:
        link = f"http://{self.headers['Host']}/download/storage/v1/b/source/o/{name}?alt=media"
        metadata = {"size": str(len(self.content)), "generation": "1", "mediaLink": link}
        return {"name": name, "updated": "2026-01-01T00:00:00.000Z", **metadata, **self.hashes}


class S3StubHandler(ThrottledHandler):
    """An S3 stub that counts the bytes of each object and discards them."""

    parts: list[tuple[str, int]]
    finished: set[str]

    def handle_request(self) -> None:
        url = urlsplit(self.path)
        size = sum(map(len, self.read_body()))
        if self.command == "HEAD":
            stored_bytes = sum(size for key, size in self.parts if key == url.path)
            headers = {
                "Content_Length": stored_bytes,
                "Last_Modified": "Thu, 01 Jan 2026 00:00:00 GMT",
            }
            self.send_reply(status=200 if url.path in self.finished else 404, **headers)
        elif self.command == "PUT":
            self.parts.append((url.path, size))
            if "uploadId" not in url.query and size:
                self.finished.add(url.path)
            self.send_reply(ETag='"etag"')
        else:
            if "uploadId" in url.query:
                self.finished.add(url.path)
            self.send_reply(
                b"<Result><UploadId>1</UploadId><IsTruncated>false</IsTruncated></Result>"
            )


def measure_large_files() -> None:
    _measure_copy(4, 500_000_000)


def measure_small_files() -> None:
    _measure_copy(2_000, 100_000)


def measure_three_of_365_shards() -> None:
    """Measure the entire export command against the test servers."""
    from tests.servers import aws, google_cloud

    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        with google_cloud.run_server(directory) as google, aws.run_server(directory) as aws_server:
            google.storage.create_bucket("state")
            aws_server.s3.create_bucket(Bucket="lake")
            google.bigquery.create_dataset("ga")
            days = [
                time.strftime("%Y%m%d", time.gmtime(1_767_225_600 + 86_400 * day_index))
                for day_index in range(365)
            ]
            command = [
                *STANDPIPE_COMMAND,
                "export",
                "ga.events_*",
                "--to",
                "s3://lake/events",
                "--json",
            ]
            command += ["--glue", "ga.events", "--state", "gs://state"]
            command += ["--warehouse", f"bigquery://{google.project}"]
            print()
            for changed in (days, days[100:103], []):
                for day in changed:
                    statement = (
                        f"CREATE OR REPLACE TABLE ga.events_{day} AS SELECT {len(changed)} AS n"
                    )
                    google.bigquery.query(statement).result()
                result = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
                exported = sorted(
                    partition["name"].replace("-", "") for partition in result["pieces"]
                )
                assert exported == changed
                print(f"{len(changed)} changed, {len(exported)} moved, {result['seconds']:.1f} s")


CASES = [measure_large_files, measure_small_files, measure_three_of_365_shards]


def _measure_copy(file_count: int, size: int) -> None:
    content, parts, finished = _build_avro_file(size), list[tuple[str, int]](), set[str]()
    md5 = base64.b64encode(hashlib.md5(content).digest()).decode()
    objects = {
        "content": content,
        "hashes": {"crc32c": Crc32c(content).base64_digest, "md5Hash": md5},
    }
    names = [f"files/{index:012}.avro" for index in range(file_count)]

    def check_copy(name: str, directory: Path, stdout: str) -> None:
        copied_bytes = sum(size for _, size in parts)
        assert (len(finished), copied_bytes) == (file_count, file_count * len(content)), (
            f"{name} moved {copied_bytes}"
        )
        parts.clear()
        finished.clear()

    with (
        run_server(GcsStubHandler, names=names, **objects, **NETWORK_SETTINGS) as gcs,
        run_server(S3StubHandler, parts=parts, finished=finished, **NETWORK_SETTINGS) as s3,
    ):
        os.environ.update(STORAGE_EMULATOR_HOST=gcs, AWS_ENDPOINT_URL=s3)
        script = [sys.executable, BENCHMARK_DIRECTORY / "export_copies.py"]
        rclone = [
            _install_rclone(),
            "copy",
            ":gcs:source/files",
            ":s3:lake/files",
            "--config=/dev/null",
        ]
        rclone += ["--gcs-anonymous", f"--gcs-endpoint={gcs}/storage/v1/"]
        rclone += ["--s3-provider=Other", "--s3-env-auth", f"--s3-endpoint={s3}"]
        commands = {
            "Standpipe": [*script, "standpipe", "files"],
            "rclone": rclone,
            "one at a time": [*script, "one-at-a-time", "files"],
        }
        compare_commands(
            f"{file_count:,} files of {len(content):,} bytes", commands, check_copy, round_count=1
        )


def _build_avro_file(size: int) -> bytes:
    rng, file = random.Random(0), io.BytesIO()
    schema = {"type": "record", "name": "Root", "fields": [{"name": "a", "type": "bytes"}]}
    rows = ({"a": rng.randbytes(10_000)} for _ in range(size // 10_000))
    fastavro.writer(file, schema, rows, codec="snappy", sync_interval=64_000)
    return file.getvalue()


def _install_rclone() -> Path:
    if not (program := WORK_DIRECTORY / "rclone/bin/rclone").exists():
        arguments = ["create", "-qy", "-p", program.parents[1], "-c", "conda-forge", "rclone"]
        subprocess.run(["micromamba", *arguments], check=True)
    return program
