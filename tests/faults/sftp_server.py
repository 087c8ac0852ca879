"""An SFTP server that passes each request to the fault injector. No proxy could decrypt them."""

import asyncio
import os
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import asyncssh

from tests.faults.injector import InjectedFaultError
from tests.faults.steps import IoStep
from tests.servers.running import HOST

_WRITE_METHODS = {"write", "rename", "remove"}


class _PasswordSshServer(asyncssh.SSHServer):
    def password_auth_supported(self):
        return True

    def validate_password(self, username, password):
        return (username, password) == ("tester", "dummy")


def _build_intercepted_method(name):
    async def method(self, path_or_file, *arguments):
        path = os.fsdecode(getattr(path_or_file, "name", path_or_file)).removeprefix(
            str(self.harness.directory)
        )
        is_write = name in _WRITE_METHODS or (
            name == "open" and bool(arguments[0] & asyncssh.FXF_WRITE)
        )
        if name == "remove" and not os.path.lexists(self.map_path(path_or_file)):
            raise asyncssh.SFTPNoSuchFile("No such file")
        step = IoStep.create("sftp", f"{name} {path}", is_write, name == "read")

        def execute():
            result = None
            try:
                with self.harness.injector.intercept(step):
                    result = getattr(asyncssh.SFTPServer, name)(self, path_or_file, *arguments)
                    if name == "write":
                        path_or_file.flush()
            except InjectedFaultError as fault:
                if fault.kind == "truncated":
                    return result[: int(fault.random_value * len(result))], False
                return result, True
            return result, False

        result, should_disconnect = await asyncio.to_thread(execute)
        if should_disconnect:
            self.connection.abort()
        return result

    return method


class _InterceptingSftpServer(asyncssh.SFTPServer):
    def __init__(self, channel, harness):
        super().__init__(channel, chroot=bytes(harness.directory))
        self.harness = harness

    open, read, write, stat, rename, remove = map(
        _build_intercepted_method, ["open", "read", "write", "stat", "rename", "remove"]
    )


@contextmanager
def serve_sftp(harness):
    """Serve the harness's directory, and yield an object with `url` and `login`."""
    key, loop = asyncssh.generate_private_key("ssh-ed25519"), asyncio.new_event_loop()

    async def listen():
        return await asyncssh.listen(
            HOST,
            0,
            server_factory=_PasswordSshServer,
            server_host_keys=[key],
            sftp_factory=lambda channel: _InterceptingSftpServer(channel, harness),
        )

    server = loop.run_until_complete(listen())
    threading.Thread(target=loop.run_forever, daemon=True).start()
    login = {"username": "tester", "password": "dummy"}
    login["host_key"] = key.export_public_key().decode().strip()
    try:
        yield SimpleNamespace(url=f"sftp://{HOST}:{server.get_port()}", login=login)
    finally:
        loop.call_soon_threadsafe(server.close)
        loop.call_soon_threadsafe(loop.stop)
