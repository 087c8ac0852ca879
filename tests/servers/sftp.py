"""The test-side view of an SFTP server, independent of the program behind the relay."""

import secrets
from contextlib import contextmanager

import asyncssh

from tests.servers import running
from tests.servers.relay import TcpRelay
from tests.servers.running import HOST


class SftpTestServer:
    host = HOST

    def __init__(self, work_directory):
        self.work_directory = work_directory
        self.directory = work_directory / "files"
        self.directory.mkdir()
        self.log = work_directory / "sftp.log"
        self.log.touch()
        self.username = "tester"
        self.password = secrets.token_hex(12)
        self.host_private_key, self.host_key = _generate_key_pair()
        self.private_key, self.public_key = _generate_key_pair()

    @property
    def login_count(self):
        lines = self.log.read_text(errors="replace").splitlines()
        return sum(line.startswith(("Accepted password", "Accepted publickey")) for line in lines)

    @property
    def bytes_sent(self):
        return self.relay.bytes_sent

    def drop_after(self, byte_count, drop_count=1):
        """Drop `drop_count` connections, each after `byte_count` more bytes. A login uses 3 kB."""
        self.relay.drop_offsets = [byte_count] * drop_count


@contextmanager
def run_server(work_directory, backend):
    """Yield an SFTP server. `backend(sftp)` is a context manager that yields a server's port."""
    sftp = SftpTestServer(work_directory)
    with backend(sftp) as port:
        sftp.relay = TcpRelay(port)
        with running.run_in_thread(sftp.relay) as sftp.port:
            sftp.url = f"sftp://{HOST}:{sftp.port}{sftp.directory}"
            yield sftp


def _generate_key_pair():
    key = asyncssh.generate_private_key("ssh-ed25519")
    return key.export_private_key().decode(), key.export_public_key().decode().strip()
