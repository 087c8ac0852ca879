"""A TCP relay that counts the bytes sent to clients and can drop their connections."""

import selectors
import socket
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

from tests.servers.running import HOST


class TcpRelay(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, target_port):
        super().__init__((HOST, 0), RelayHandler)
        self.target_port = target_port
        self.lock = threading.Lock()
        self.bytes_sent = 0
        self.drop_offsets = []
        self.is_closed = False

    def server_close(self):
        self.is_closed = True
        super().server_close()


class RelayHandler(BaseRequestHandler):
    bytes_before_drop = 0

    def handle(self):
        client = self.request
        with (
            suppress(OSError),
            socket.create_connection((HOST, self.server.target_port)) as target,
            selectors.DefaultSelector() as selector,
        ):
            for endpoint, peer in ((client, target), (target, client)):
                endpoint.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                selector.register(endpoint, selectors.EVENT_READ, peer)
            while not self.server.is_closed:
                for key, _ in selector.select(0.1):
                    data = key.fileobj.recv(256 * 1024)
                    is_last = not data
                    if data and key.data is client:
                        data, is_last = self.count_and_truncate(data)
                    key.data.sendall(data)
                    if is_last:
                        return

    def count_and_truncate(self, data):
        """Return the part of `data` to forward, and whether to drop the connection after it."""
        relay, should_drop = self.server, False
        with relay.lock:
            if relay.drop_offsets:
                data = data[: max(relay.drop_offsets[-1] - self.bytes_before_drop, 0)]
                self.bytes_before_drop += len(data)
                if should_drop := self.bytes_before_drop >= relay.drop_offsets[-1]:
                    relay.drop_offsets.pop()
            relay.bytes_sent += len(data)
        return data, should_drop
