"""An SFTP server with password login, for machines where OpenSSH would need a system user."""

from contextlib import contextmanager

import asyncssh
from anyio.from_thread import start_blocking_portal

from tests.servers.running import HOST


class PasswordSshServer(asyncssh.SSHServer):
    def __init__(self, sftp):
        self.sftp = sftp

    def password_auth_supported(self):
        return True

    def validate_password(self, username, password):
        is_accepted = (username, password) == (self.sftp.username, self.sftp.password)
        with self.sftp.log.open("a") as log:
            print("Accepted password" if is_accepted else "Failed password", file=log)
        return is_accepted


@contextmanager
def run_server(sftp):
    async def start_listening():
        return await asyncssh.listen(
            HOST,
            0,
            server_factory=lambda: PasswordSshServer(sftp),
            server_host_keys=[asyncssh.import_private_key(sftp.host_private_key)],
            sftp_factory=True,
            gss_host=None,
        )

    with start_blocking_portal() as portal:
        server = portal.call(start_listening)
        try:
            yield server.get_port()
        finally:
            portal.call(server.close)
