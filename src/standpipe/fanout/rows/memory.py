"""Limit memory use while several targets of a run process an entire source."""

import ctypes
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from standpipe.runtime.executor import raise_if_stopped

_PROCESSING_LOCK = threading.RLock()
_M_ARENA_MAX = -8


def limit_malloc_arenas() -> None:
    """Limit glibc to two malloc arenas for the rest of the process.

    Only an entry point calls it, before the targets' threads start. Otherwise each thread gets its
    own arena, which retains about 20 MB after the thread has released the processing lock.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 2)


@contextmanager
def hold_processing_lock() -> Iterator[None]:
    """Hold the lock that lets one thread at a time process an entire source.

    One such job already uses all CPUs, so running several would only use more memory.
    """
    with _PROCESSING_LOCK:
        raise_if_stopped()
        # Arrow caches freed memory per thread, where the next job could not reuse it.
        pa.default_memory_pool().release_unused()
        try:
            yield
        finally:
            pa.default_memory_pool().release_unused()
