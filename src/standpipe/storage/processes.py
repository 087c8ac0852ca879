"""Identifies this machine, and detects whether one of its processes has exited."""

import os
import socket
import zlib
from typing import Final

MACHINE_ID: Final = f"{zlib.crc32(socket.gethostname().encode()):08x}"


def has_process_exited(machine_id: str, process_id: int) -> bool:
    """Return False for a process on another machine, whose state is unknown."""
    if machine_id != MACHINE_ID:
        return False
    try:
        os.kill(process_id, 0)  # no signal is sent
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
