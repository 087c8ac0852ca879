"""The sandbox's HTTP server, which runs on loopback in a background thread."""

import json
import socket
import struct
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from typing import Any, Self, override
from weakref import WeakSet

from standpipe.sandbox.async_rows import Submission
from standpipe.sandbox.faults import Faults
from standpipe.sandbox.http_messages import (
    CONNECTION_RESET,
    MAX_BODY_BYTES,
    HttpRequest,
    HttpResponse,
    build_error_body,
)
from standpipe.sandbox.router import ApiRouter
from standpipe.sandbox.tenant import SimulatedUnit

_SHUTDOWN_POLL_SECONDS = 0.02


class Sandbox:
    """A simulated Marketing Cloud account, which serves requests inside a `with` block.

    Port 0 selects a free port. `clock` returns the time in seconds, for token expiry and queueing.
    """

    def __init__(
        self,
        port: int = 0,
        faults: Faults | None = None,
        *,
        host: str = "127.0.0.1",
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._server = _Server(host, port)
        self.url = f"http://{host}:{self._server.server_address[1]}"
        self._api = self._server.api = ApiRouter(self.url, faults or Faults(), clock)

    def __enter__(self) -> Self:
        threading.Thread(
            target=self._server.serve_forever,
            args=[_SHUTDOWN_POLL_SECONDS],
            name="sandbox",
            daemon=True,
        ).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    @property
    def faults(self) -> Faults:
        """The active faults. Assigning restarts their counters and random sequences."""
        return self._api.faults

    @faults.setter
    def faults(self, faults: Faults) -> None:
        self._api.faults = faults

    @property
    def calls(self) -> Counter[str]:
        """The number of calls received, including failed ones, by endpoint.

        The endpoints are token, context, submit, status, results, sync, import, summary,
        validation, rowset, fields, create, delete, and folders for all of SOAP.
        """
        return self._api.call_counts

    @property
    def submitted(self) -> list[Submission]:
        """The submits, synchronous writes and imports, in order, even if the response was lost."""
        return self._api.submissions

    @property
    def peak_concurrency(self) -> int:
        """The maximum number of calls, to any endpoint, that have been in flight at once."""
        return self._server.peak_concurrency

    def add_unit(self, name: str) -> SimulatedUnit:
        """Create a business unit with its own MID and credentials."""
        return self._api.tenant.add_unit(name)


class _Server(ThreadingHTTPServer):
    api: ApiRouter
    # Beyond the default backlog of 5, a burst of connections waits a second to be retried.
    request_queue_size = 128

    def __init__(self, host: str, port: int) -> None:
        self._connections: WeakSet[socket.socket] = WeakSet()
        self.peak_concurrency = 0
        self._in_flight_count = 0
        self._count_lock = threading.Lock()
        super().__init__((host, port), _Handler)

    @contextmanager
    def track_call(self) -> Iterator[None]:
        with self._count_lock:
            self._in_flight_count += 1
            self.peak_concurrency = max(self.peak_concurrency, self._in_flight_count)
        try:
            yield
        finally:
            with self._count_lock:
                self._in_flight_count -= 1

    @override
    def server_bind(self) -> None:
        # HTTPServer's implementation resolves the host name, which can block for seconds.
        TCPServer.server_bind(self)

    @override
    def get_request(self) -> tuple[socket.socket, Any]:
        connection, address = super().get_request()
        self._connections.add(connection)
        return connection, address

    @override
    def server_close(self) -> None:
        # Otherwise a keep-alive connection would still be served by its thread.
        for connection in list(self._connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        super().server_close()


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    @override
    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    @override
    def log_message(self, *arguments: object, **keywords: object) -> None:
        pass

    def _serve_request(self) -> None:
        # Tracking ends before the response is sent, or the client's next call could overlap it.
        with self.server.track_call():
            latency = self.server.api.faults.latency
            response = self._get_response()
            if latency:
                time.sleep(latency)
        if response is CONNECTION_RESET:
            self._reset_connection()
        else:
            self._write_response(response)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _serve_request  # noqa: N815

    def _get_response(self) -> HttpResponse:
        length = self.headers.get("Content-Length", "0")
        if "Transfer-Encoding" in self.headers or not length.isdecimal():
            # Invented: a limit of the sandbox, which does not read chunked bodies.
            error = build_error_body(10000, "Content-Length is required.")
            return HttpResponse(error, 411, {"Connection": "close"})
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self._read_body(int(length))
        return self.server.api.handle_request(HttpRequest(self.command, self.path, headers, body))

    def _read_body(self, length: int) -> bytes:
        """Read the entire body, but keep only enough of it to detect that it is too large."""
        body = self.rfile.read(min(length, MAX_BODY_BYTES + 1))
        # A client that is still sending would see a reset instead of the error response.
        remaining = length - len(body)
        while remaining and (discarded := self.rfile.read(min(remaining, MAX_BODY_BYTES))):
            remaining -= len(discarded)
        return body

    def _reset_connection(self) -> None:
        # With a linger time of 0, close sends RST. The server's own shutdown would send FIN first.
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.connection.close()
        self.close_connection = True

    def _write_response(self, response: HttpResponse) -> None:
        content = (
            response.body if isinstance(response.body, str) else json.dumps(response.body)
        ).encode()
        self.send_response(response.status)
        self.send_header("Content-Type", f"{response.media_type}; charset=utf-8")
        self.send_header("Content-Length", str(len(content)))
        for name, value in response.headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)
