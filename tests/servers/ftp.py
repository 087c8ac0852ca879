"""FTP and FTPS, served by pyftpdlib in a thread."""

import logging
import secrets
import threading
from contextlib import contextmanager
from pathlib import PurePath

from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.filesystems import AbstractedFS
from pyftpdlib.handlers import DTPHandler, FTPHandler, TLS_FTPHandler
from pyftpdlib.ioloop import IOLoop
from pyftpdlib.servers import FTPServer

from tests.servers.keys import write_certificate
from tests.servers.running import HOST

# With no handler, pyftpdlib adds one that writes to stderr.
logging.getLogger("pyftpdlib").addHandler(logging.NullHandler())


class FtpTestServer:
    host = HOST
    username = "tester"

    def __init__(self, directory):
        self.directory = directory
        self.password = secrets.token_hex(12)
        self.login_count = 0
        self.downloads = []
        self.drop_offsets = []

    def drop_after(self, byte_count, drop_count=1):
        """Close both connections after `byte_count` of each of the next `drop_count` downloads."""
        self.drop_offsets = [byte_count] * drop_count


class NoChdirFileSystem(AbstractedFS):
    def chdir(self, path):
        # The base method changes the working directory of the whole test process.
        self.listdir(path)
        self.cwd = self.fs2ftp(path)


class DroppingDataHandler(DTPHandler):
    def use_sendfile(self):
        return self.cmd_channel.drop_at is None and super().use_sendfile()

    def send(self, data):
        limit = self.cmd_channel.drop_at
        if limit is None:
            return super().send(data)
        sent_bytes = super().send(data[: limit - self.tot_bytes_sent])
        if self.tot_bytes_sent < limit:
            return sent_bytes
        self.cmd_channel.close()
        return 0


class RecordingHandlerMixin:
    abstracted_fs = NoChdirFileSystem
    auth_failed_timeout = 0.01
    drop_at = None

    def handle_auth_success(self, *args):
        # on_login runs after the reply, so the test could read the count too early.
        self.record.login_count += 1
        super().handle_auth_success(*args)

    def ftp_RETR(self, file):  # noqa: N802
        name = PurePath(file).relative_to(self.fs.root).as_posix()
        self.record.downloads.append((name, self._restart_position))
        if self.record.drop_offsets and self.fs.isfile(file):
            self.drop_at = self.record.drop_offsets.pop()
        return super().ftp_RETR(file)

    def on_file_sent(self, file):
        self.drop_at = None


@contextmanager
def run_server(work_directory, *, tls):
    ftp = FtpTestServer(work_directory / "files")
    ftp.directory.mkdir()
    authorizer = DummyAuthorizer()
    authorizer.add_user(ftp.username, ftp.password, str(ftp.directory), perm="elradfmwMT")
    settings = {"record": ftp, "authorizer": authorizer}
    if tls:
        ftp.certificate, key = write_certificate(work_directory)
        settings |= {
            "certfile": str(ftp.certificate),
            "keyfile": str(key),
            "tls_control_required": True,
            "tls_data_required": True,
        }
    else:
        settings["dtp_handler"] = DroppingDataHandler
    # pyftpdlib takes its settings as class attributes.
    handler = type(
        "Handler", (RecordingHandlerMixin, TLS_FTPHandler if tls else FTPHandler), settings
    )
    server = FTPServer((HOST, 0), handler, ioloop=IOLoop())
    ftp.port = server.address[1]
    ftp.url = f"{'ftps' if tls else 'ftp'}://{HOST}:{ftp.port}"
    stop_event = threading.Event()

    def run_loop():
        while not stop_event.is_set():
            server.ioloop.loop(timeout=0.02, blocking=False)
        server.close_all()

    worker = threading.Thread(target=run_loop, daemon=True)
    worker.start()
    try:
        yield ftp
    finally:
        stop_event.set()
        worker.join(10)
