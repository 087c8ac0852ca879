"""The loopback Prefect and FTP servers that the demo uses."""

import logging
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
lazy from pyftpdlib.authorizers import DummyAuthorizer
lazy from pyftpdlib.handlers import FTPHandler
lazy from pyftpdlib.ioloop import IOLoop
lazy from pyftpdlib.servers import FTPServer

from standpipe.errors import StandpipeError

HOST = "127.0.0.1"
_STARTUP_TIMEOUT_SECONDS = 180


@contextmanager
def run_prefect_server(home: Path, with_ui: bool) -> Iterator[dict[str, str]]:
    """Run a Prefect server, and yield the environment variables for its clients.

    The server keeps its database in `home` and sends no telemetry.
    """
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    settings = {
        "PREFECT_HOME": str(home),
        "PREFECT_API_URL": f"http://{HOST}:{port}/api",
        # Set to empty, because Prefect reads an unset variable from a .env file.
        "PREFECT_API_KEY": "",
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
        "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        "PREFECT_SERVER_UI_ENABLED": str(with_ui),
        "PREFECT_UI_STATIC_DIRECTORY": str(home / "ui"),
        "DO_NOT_TRACK": "1",
        "NO_PROXY": HOST,
        "no_proxy": HOST,
    }
    inherited_environment = {
        name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")
    }
    command = [
        sys.executable,
        "-m",
        "prefect",
        "server",
        "start",
        f"--host={HOST}",
        f"--port={port}",
    ]
    home.mkdir(parents=True, exist_ok=True)
    with (home / "server.log").open("wb") as log_file:
        server = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=log_file,
            stderr=log_file,
            cwd=home,
            env=inherited_environment | settings,
        )
    try:
        _wait_until_healthy(server, settings["PREFECT_API_URL"], home / "server.log")
        yield settings
    finally:
        server.terminate()
        with suppress(subprocess.TimeoutExpired):
            server.wait(10)
        server.kill()
        server.wait()


@contextmanager
def run_ftp_server(directory: Path, username: str, password: str) -> Iterator[str]:
    """Serve `directory` read-only over FTP, and yield the server's URL."""
    logging.getLogger("pyftpdlib").addHandler(logging.NullHandler())  # or it adds its own handler
    authorizer, stop_event = DummyAuthorizer(), threading.Event()
    authorizer.add_user(username, password, str(directory))
    server = FTPServer(
        (HOST, 0), type("Handler", (FTPHandler,), {"authorizer": authorizer}), IOLoop()
    )

    def serve_until_stopped() -> None:
        while not stop_event.is_set():
            server.ioloop.loop(timeout=0.05, blocking=False)

    (thread := threading.Thread(target=serve_until_stopped, daemon=True)).start()
    try:
        yield f"ftp://{HOST}:{server.address[1]}"
    finally:
        stop_event.set()
        thread.join()
        server.close_all()


def _wait_until_healthy(server: subprocess.Popen[bytes], api_url: str, log_path: Path) -> None:
    """Poll the health endpoint. Raise `StandpipeError` if `server` exits or times out."""
    deadline = time.monotonic() + _STARTUP_TIMEOUT_SECONDS
    with httpx.Client(trust_env=False) as http:
        while server.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                if http.get(f"{api_url}/health").is_success:
                    return
            time.sleep(0.2)
    log_tail = " ".join(log_path.read_text(errors="replace").splitlines()[-10:])
    raise StandpipeError(f"The local Prefect server did not start. Its log ends: {log_tail}")
