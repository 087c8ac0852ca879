"""Reports a run's file operations as steps, and waits for the harness before and after each."""

import builtins
import io
import json
import os
import re
import socket
from contextlib import contextmanager, suppress
from functools import wraps
from pathlib import Path
from socketserver import StreamRequestHandler, ThreadingTCPServer

from tests.faults.injector import InjectedFaultError
from tests.faults.steps import IoStep
from tests.servers.running import HOST

_TEMPORARY_PATH = re.compile(r"(^|/)(tmp|standpipe-\w{32})/")


class DiskStepServer(ThreadingTCPServer):
    """Receives the steps in the harness process."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, harness):
        super().__init__((HOST, 0), _DiskStepHandler)
        self.harness = harness


class _DiskStepHandler(StreamRequestHandler):
    def handle(self):
        with suppress(InjectedFaultError, ConnectionError, json.JSONDecodeError):
            step = IoStep.create("disk", *json.loads(self.rfile.readline()))
            with self.server.harness.injector.intercept(step):
                self.wfile.write(b".")
                if not self.rfile.read(1):
                    raise ConnectionAbortedError


def instrument_file_operations(directory, port):
    """Patch the run's process. DuckDB writes from C++, so its step is a whole transaction."""
    from standpipe.warehouse.duckdb.warehouse import DuckDbWarehouse

    def instrument(function, describe):
        @wraps(function)
        def call_and_report(*arguments, **options):
            if not (describe_step := describe(*arguments, **options)):
                return function(*arguments, **options)
            with _report_step(port, describe_step):
                return function(*arguments, **options)

        return call_and_report

    def step(verb, path, is_write):
        if isinstance(path, str | Path) and Path(path).is_relative_to(directory):
            name = str(Path(path).relative_to(directory))
            return f"{verb} {name}", is_write and not _TEMPORARY_PATH.search(name)
        return None

    def describe_open(file, mode="r", *_, **__):
        return step("read" if set(mode) <= set("rbt") else "open", file, False)

    def describe_delete(path, dir_fd=None):
        if dir_fd is not None:
            path = Path(f"/proc/self/fd/{dir_fd}").readlink() / path
        return os.path.lexists(path) and step("delete", path, True)

    io.open = builtins.open = instrument(io.open, describe_open)
    os.replace = instrument(os.replace, lambda _, path: step("publish", path, True))
    os.unlink = instrument(os.unlink, describe_delete)
    DuckDbWarehouse._commit_with_memory_retry = instrument(
        DuckDbWarehouse._commit_with_memory_retry,
        lambda _, description, *__: (f"DuckDB {description}", True),
    )


@contextmanager
def _report_step(port, step):
    with socket.create_connection((HOST, port)) as connection:
        connection.sendall(json.dumps(step).encode() + b"\n")
        connection.recv(1)
        yield
        with suppress(ConnectionError):
            connection.sendall(b".")
            connection.recv(1)
