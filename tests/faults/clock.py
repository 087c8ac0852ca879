"""A fake clock for a run, so that no schedule waits for real minutes."""

import os
import socket
import threading
import time

TIMEOUT_MARKER = b"\0silence\0"
"""What the proxy sends to simulate a server that does not respond until the client times out."""
NO_TIMEOUT_EXIT_CODE = 99
"""The exit code of a run that receives `TIMEOUT_MARKER` on a socket without a timeout."""

_monotonic, _sleep = time.monotonic, time.sleep


class _FakeClock(threading.local):
    """Shortens each sleep, and advances this thread's clock by `multiplier` times its length."""

    def __init__(self, multiplier, stalled_seconds):
        self._multiplier, self._stalled_seconds, self._skipped_seconds = (
            multiplier,
            stalled_seconds,
            0,
        )

    def monotonic(self):
        return _monotonic() + self._skipped_seconds + self._stalled_seconds.value

    def sleep(self, seconds):
        self._skipped_seconds += seconds * self._multiplier
        _sleep(min(seconds / 50, 0.01 if self._multiplier else 0.05))


def install_fake_clock(stalled_seconds, is_alone):
    """`stalled_seconds` is shared memory with the simulated time that this process was stopped."""
    from standpipe.clients.sfmc.tenant import TenantPool
    from standpipe.state import leases

    clock = _FakeClock(1, stalled_seconds)
    time.monotonic, time.sleep = clock.monotonic, clock.sleep
    # Leases are renewed in real time, so a run that waits for a live holder must not skip any.
    leases.time = _FakeClock(20 if is_alone else 0, stalled_seconds)
    original_sleep = TenantPool.sleep
    TenantPool.sleep = lambda tenant, seconds: (clock.sleep(seconds), original_sleep(tenant, 0))
    _patch_socket_timeouts()


def _patch_socket_timeouts():
    recv, recv_into = socket.socket.recv, socket.socket.recv_into

    def raise_on_marker(connection, data):
        if data == TIMEOUT_MARKER:
            if connection.gettimeout() is None:
                os._exit(NO_TIMEOUT_EXIT_CODE)
            raise TimeoutError("timed out")
        return data

    def receive_into(connection, buffer, *options):
        size = recv_into(connection, buffer, *options)
        raise_on_marker(connection, memoryview(buffer)[:size])
        return size

    socket.socket.recv = lambda connection, *options: raise_on_marker(
        connection, recv(connection, *options)
    )
    socket.socket.recv_into = receive_into
