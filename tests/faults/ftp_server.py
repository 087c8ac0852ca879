"""An FTP server that passes each request to the fault injector."""

import threading
from contextlib import contextmanager
from pathlib import Path

from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.handlers import FTPHandler
from pyftpdlib.ioloop import IOLoop
from pyftpdlib.servers import ThreadedFTPServer

from tests.faults.injector import InjectedFaultError
from tests.faults.steps import IoStep
from tests.servers.ftp import DroppingDataHandler, NoChdirFileSystem
from tests.servers.running import HOST

_PATH_COMMANDS = {"CWD", "MDTM", "NLST", "RETR", "SIZE"}


class _InterceptingFtpHandler(FTPHandler):
    abstracted_fs, dtp_handler, drop_at = NoChdirFileSystem, DroppingDataHandler, None

    def process_command(self, command, argument, **options):
        """An ingest only reads, so a fault after a request is equivalent to one before it."""
        path = self.fs.fs2ftp(argument) if command in _PATH_COMMANDS else ""
        step = IoStep.create("ftp", f"{command} {path}".strip(), is_download=command == "RETR")
        try:
            with self.stage.injector.intercept(step):
                self.drop_at = None
        except InjectedFaultError as fault:
            if fault.kind != "truncated":
                return self.close()
            self.drop_at = int(fault.random_value * Path(argument).stat().st_size)
        return super().process_command(command, argument, **options)


@contextmanager
def serve_ftp(harness, username, password):
    """Serve the harness's directory, and yield the server's URL."""
    authorizer = DummyAuthorizer()
    authorizer.add_user(username, password, str(harness.directory))
    handler = type(
        "Handler", (_InterceptingFtpHandler,), {"stage": harness, "authorizer": authorizer}
    )
    # A concurrent run needs responses while the first run's request is blocked.
    with ThreadedFTPServer((HOST, 0), handler, ioloop=IOLoop()) as server:
        options = {"timeout": 0.1, "handle_exit": False}
        threading.Thread(target=server.serve_forever, kwargs=options, daemon=True).start()
        yield f"ftp://{HOST}:{server.address[1]}"
