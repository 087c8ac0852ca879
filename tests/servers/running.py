"""Runs a server on loopback, as a child process or in a thread, until a `with` block exits."""

import os
import socket
import subprocess
import threading
import time
from contextlib import contextmanager

HOST = os.environ.get("E2E_HOST", "127.0.0.1")  # pods cannot reach loopback
START_TIMEOUT_SECONDS = 90


class ServerError(Exception):
    """A test server could not be installed or started."""


def find_free_port():
    # Closing the accepted socket first leaves the port in TIME_WAIT. The kernel does not reassign
    # it while a slow server starts, but a server that sets SO_REUSEADDR can bind it.
    with socket.create_server((HOST, 0)) as listener:
        address = listener.getsockname()
        with socket.create_connection(address):
            listener.accept()[0].close()
    return address[1]


def create_error_with_log(reason, log_path):
    tail = log_path.read_text(errors="replace").splitlines()[-30:]
    return ServerError("\n".join([f"{reason}. The end of {log_path}:", *tail]))


@contextmanager
def run_process(name, command, *, port, log, **options):
    """Run `command` and wait until it listens on `port`."""
    with log.open("ab") as output:
        child = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options
        )
    try:
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while not _is_listening(port):
            if child.poll() is not None:
                raise create_error_with_log(f"{name} exited with status {child.returncode}", log)
            if time.monotonic() > deadline:
                raise create_error_with_log(
                    f"{name} did not listen within {START_TIMEOUT_SECONDS} s", log
                )
            time.sleep(0.02)
        yield
    finally:
        child.terminate()
        try:
            child.wait(5)
        except subprocess.TimeoutExpired:
            child.kill()
            child.wait()


@contextmanager
def run_in_thread(server):
    """Serve a `socketserver` server and yield its port."""
    worker = threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True)
    worker.start()
    try:
        yield server.server_address[1]
    finally:
        server.shutdown()
        server.server_close()


def _is_listening(port):
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((HOST, port)) == 0
