"""Adds what gcp-storage-emulator lacks: preconditions, generations, paging and true ranges.

Requests inside a batch pass through unchecked.
"""

import json
import re
import threading
from urllib.parse import quote, unquote, urlencode

from tests.servers import gcs_listing
from tests.servers.proxy import EmulatorProxy, ProxyHandler, RefusedError, parse_upload_id

UPLOAD_PATH = re.compile(r"/upload/storage/v1/b/([^/]+)/o")
LISTING_PATH = re.compile(r"/storage/v1/b/[^/]+/o")
COPY_PATH = re.compile(r"/storage/v1/b/([^/]+)/o/([^/]+)/(?:copyTo|rewriteTo)/b/([^/]+)/o/([^/]+)")
OBJECT_PATH = re.compile(r"(?:/download)?/storage/v1/b/([^/]+)/o/([^/]+)(?:/compose)?")
# DuckDB, inside local-bigquery, reads through the XML API.
XML_LISTING_PATH = re.compile(r"/([^/]+)/?")
XML_OBJECT_PATH = re.compile(r"/(?!(?:batch/)?storage/v1)([^/]+)/(.+)")


class GcsGuard:
    """Fault injection. `corrupt` selects objects by name, and flips a byte of their downloads."""

    def __init__(self):
        self.reset()

    def reset(self):
        self.corrupt = None


class GcsProxy(EmulatorProxy):
    def __init__(self, emulator_port):
        super().__init__(GcsProxyHandler, emulator_port)
        self.guard = GcsGuard()
        # Makes a precondition check and the following write atomic.
        self.lock = threading.Lock()
        self.upload_names = {}


class GcsProxyHandler(ProxyHandler):
    def route(self, path):
        with self.server.lock:
            return self.dispatch_request(path)

    def dispatch_request(self, path):
        if match := UPLOAD_PATH.fullmatch(path):
            return self.handle_upload(match[1])
        if LISTING_PATH.fullmatch(path):
            status, headers, body = self.forward_request()
            return (
                status,
                headers,
                gcs_listing.select_page(body, self.query) if status == 200 else body,
            )
        if (match := XML_LISTING_PATH.fullmatch(path)) and "list-type" in self.query:
            query = urlencode({key: self.query.get(key, "") for key in ("prefix", "delimiter")})
            status, _, body = self.call_emulator("GET", f"/storage/v1/b/{match[1]}/o?{query}")
            return status, {}, gcs_listing.convert_to_xml(body) if status == 200 else body
        if match := COPY_PATH.fullmatch(path):
            self.check_preconditions(
                match[1], unquote(match[2]), "sourceGeneration", "ifSourceGenerationMatch"
            )
            self.check_preconditions(match[3], unquote(match[4]))
        elif match := OBJECT_PATH.fullmatch(path) or XML_OBJECT_PATH.fullmatch(path):
            is_write = self.command in ("POST", "PUT")
            metadata = self.check_preconditions(
                match[1], unquote(match[2]), must_exist=not is_write
            )
            if not is_write and (match.re is XML_OBJECT_PATH or self.query.get("alt") == "media"):
                return self.handle_download(metadata)
        return self.forward_request()

    def handle_upload(self, bucket):
        # An upload's session URL repeats the query that opened it, precondition included.
        if session_id := self.query.get("upload_id"):
            if self.is_last_chunk():
                self.check_preconditions(bucket, self.server.upload_names[session_id])
            return self.forward_request()
        name = self.query.get("name") or self.parse_metadata()["name"]
        self.check_preconditions(bucket, name)
        status, headers, body = self.forward_request()
        if session_id := parse_upload_id(headers):
            self.server.upload_names[session_id] = name
        return status, headers, body

    def handle_download(self, metadata):
        size = int(metadata["size"])
        if range_match := re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", "")):
            if not range_match[1]:
                self.headers.replace_header("Range", f"bytes={max(size - int(range_match[2]), 0)}-")
            elif int(range_match[1]) >= size:
                return 416, {"content-range": f"bytes */{size}"}, b""
        status, headers, body = self.forward_request()
        headers["etag"] = f'"{metadata["generation"]}"'
        headers["x-goog-generation"] = metadata["generation"]
        headers["x-goog-metageneration"] = metadata["metageneration"]
        headers["x-goog-stored-content-length"] = size
        corrupt = self.server.guard.corrupt
        if corrupt and status in (200, 206) and body and corrupt(metadata["name"]):
            body = bytearray(body)
            body[len(body) // 2] ^= 0xFF
        return status, headers, body

    def check_preconditions(
        self, bucket, name, pin_key="generation", match_key="ifGenerationMatch", must_exist=False
    ):
        """Return the live object's metadata, or reject the request as GCS would."""
        status, _, body = self.call_emulator(
            "GET", f"/storage/v1/b/{bucket}/o/{quote(name, safe='')}"
        )
        metadata = json.loads(body) if status == 200 else None
        generation = metadata["generation"] if metadata else "0"
        if (must_exist and not metadata) or self.query.get(pin_key, generation) != generation:
            raise RefusedError(404, f"No such object: {bucket}/{name}")
        if self.query.get(match_key, generation) != generation:
            raise RefusedError(
                412, f"{match_key} is {self.query[match_key]}, but {name} is at {generation}"
            )
        return metadata
