"""The base classes of the proxies in front of the Google emulators."""

import json
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from tests.servers.running import HOST

JSON_HEADERS = {"content-type": "application/json"}


class RefusedError(Exception):
    def __init__(self, status, message, reason=None):
        error = {"code": status, "message": message}
        if reason:
            error["errors"] = [{"reason": reason, "message": message}]
        self.status, self.body = status, json.dumps({"error": error}).encode()


class EmulatorProxy(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, handler, emulator_port):
        super().__init__((HOST, 0), handler)
        self.emulator_port = emulator_port

    def handle_error(self, request, client_address):
        """Ignore client disconnects. The handler reports other errors to the client."""


class ProxyHandler(BaseHTTPRequestHandler):
    """A request handler. Subclasses define `route(path)`, returning status, headers and body."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve_request(self):
        size = int(self.headers.get("Content-Length", 0))
        self.body = self.rfile.read(size)
        if len(self.body) < size:
            raise ConnectionAbortedError
        self.query = dict(parse_qsl(urlsplit(self.path).query))
        try:
            status, headers, body = self.route(urlsplit(self.path).path)
        except RefusedError as error:
            status, headers, body = error.status, JSON_HEADERS, error.body
        except (HTTPException, OSError, LookupError, ValueError) as error:
            # 501, because clients would retry a 500 or 502 for minutes.
            status, headers, body = 501, {}, f"The emulator failed: {error!r}".encode()
        self.send_response_only(status)
        for name, value in (headers | {"content-length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_DELETE = do_GET = do_HEAD = do_PATCH = do_POST = do_PUT = serve_request  # noqa: N815

    def is_last_chunk(self):
        byte_range, _, total = self.headers.get("Content-Range", "").partition("/")
        last_offset = byte_range.partition("-")[2]
        return total != "*" and (not last_offset.isdigit() or int(last_offset) + 1 == int(total))

    def parse_metadata(self):
        """Parse the body's JSON, which precedes the data in a multipart upload."""
        text = self.body[self.body.index(b"{") :][: 4 << 20].decode(errors="replace")
        return json.JSONDecoder().raw_decode(text)[0]

    def forward_request(self):
        # The emulators lack HEAD. They build links from Host, so the links point to this proxy.
        method = "GET" if self.command == "HEAD" else self.command
        headers = {
            name: value for name, value in self.headers.items() if name.lower() != "content-length"
        }
        return self.call_emulator(method, self.path, self.body, headers)

    def call_emulator(self, method, path, body=None, headers=None):
        connection = HTTPConnection(HOST, self.server.emulator_port, timeout=300)
        try:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            return (
                response.status,
                {name.lower(): value for name, value in response.getheaders()},
                response.read(),
            )
        finally:
            connection.close()


def parse_upload_id(headers):
    """Return the id of the resumable upload that a response opens, or None."""
    return dict(parse_qsl(urlsplit(headers.get("location", "")).query)).get("upload_id")
