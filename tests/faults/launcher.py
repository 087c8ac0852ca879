"""Starts `standpipe` in a separate process, forked from one that has its imports loaded."""

import json
import multiprocessing
import os
import resource
import signal
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tests.faults.mutations import Mutation

_TIMEOUT_SECONDS = 120
_STALL_SECONDS = 90

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["tests.faults.child"])


@dataclass(frozen=True)
class ProcessConfig:
    directory: Path
    env: dict
    disk_port: int
    mutation: Mutation | None
    is_alone: bool


def _run_command(*arguments):
    from tests.faults.child import run_command  # which the harness itself must not import

    run_command(*arguments)


class CommandProcess:
    def __init__(self, arguments, config):
        self.status = None
        self._output = bytearray(), bytearray()
        self._stalled_seconds = _context.RawValue("d")
        readers, writers = zip(*(_context.Pipe(duplex=False) for _ in self._output), strict=True)
        self._process = _context.Process(
            target=_run_command,
            args=([*map(str, arguments)], config, *writers, self._stalled_seconds),
        )
        self._process.start()
        for pipe in writers:
            pipe.close()
        self._output_thread = threading.Thread(
            target=self._collect_output, args=[readers], daemon=True
        )
        self._output_thread.start()

    @property
    def stderr(self):
        return self._output[1].decode(errors="replace")

    @property
    def output(self):
        return b"\n".join(self._output)

    @property
    def result(self):
        return json.loads(self._output[0] or "{}")

    @property
    def has_finished(self):
        """Whether the exit code reports every row as delivered or accounted for."""
        return self.status in {0, 3}

    def wait(self, until_stderr_contains=None):
        """Wait for the exit. A run that hangs is ended with SIGABRT, which no schedule sends."""
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while self._output_thread.is_alive() and not (
            until_stderr_contains and until_stderr_contains in self.stderr
        ):
            if time.monotonic() > deadline:
                self.signal(signal.SIGABRT)
            self._output_thread.join(0.01)
        return self

    def signal(self, signal_number):
        if self.status is None:
            with suppress(ProcessLookupError):
                os.kill(self._process.pid, signal_number)

    def limit_file_size(self, size):
        """Set RLIMIT_FSIZE, which applies to Python, Arrow and DuckDB alike."""
        resource.prlimit(self._process.pid, resource.RLIMIT_FSIZE, (size, size))

    @contextmanager
    def suspend(self):
        """Stop the process during the block, and advance its clock by more than a lease's TTL."""
        self.signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._stalled_seconds.value += _STALL_SECONDS
            self.signal(signal.SIGCONT)

    def _collect_output(self, pipes):
        buffers = dict(zip(pipes, self._output, strict=True))
        while buffers:
            for pipe in multiprocessing.connection.wait(buffers):
                if data := os.read(pipe.fileno(), 1 << 16):
                    buffers[pipe] += data
                else:
                    del buffers[pipe]
        self._process.join()
        self.status = self._process.exitcode
