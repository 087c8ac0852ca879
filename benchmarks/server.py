"""A minimal HTTP server with latency and a per-connection rate limit.

The test servers would be the bottleneck of any benchmark, so these stubs do almost no work.
"""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

_CHUNK_BYTES = 1 << 19


class ThrottledHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    latency = 0.0
    bytes_per_second = float("inf")

    def handle_request(self) -> None:
        raise NotImplementedError

    def __getattr__(self, name: str) -> Any:
        if name.startswith("do_"):
            return self.handle_request
        raise AttributeError(name)

    def log_message(self, *_: Any) -> None:
        pass

    def read_body(self) -> Iterator[bytes]:
        for size in self._throttle_chunks(int(self.headers.get("Content-Length", 0))):
            yield self.rfile.read(size)

    def send_reply(self, content: object = b"", status: int = 200, **headers: object) -> None:
        data = content if isinstance(content, (bytes, memoryview)) else json.dumps(content).encode()
        time.sleep(self.latency)
        self.send_response_only(status)
        for name, value in ({"Content_Length": len(data)} | headers).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        view = memoryview(data)
        for size in self._throttle_chunks(len(view)):
            self.wfile.write(view[:size])
            view = view[size:]

    def _throttle_chunks(self, total_bytes: int) -> Iterator[int]:
        started = time.monotonic()
        for offset in range(0, total_bytes, _CHUNK_BYTES):
            size = min(_CHUNK_BYTES, total_bytes - offset)
            time.sleep(max(0, started + (offset + size) / self.bytes_per_second - time.monotonic()))
            yield size


@contextmanager
def run_server(handler: type[ThrottledHandler], **settings: object) -> Iterator[str]:
    server_class = type("Server", (ThreadingHTTPServer,), {"request_queue_size": 256})
    with server_class(("127.0.0.1", 0), type("Handler", (handler,), settings)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_address[1]}"
        server.shutdown()
