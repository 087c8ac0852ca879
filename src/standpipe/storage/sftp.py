"""SFTP storage, through asyncssh on a dedicated event loop."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any, override

import asyncssh
from asyncssh import SFTPAttrs, SFTPClient
from asyncssh.constants import FILEXFER_TYPE_REGULAR, FILEXFER_TYPE_SYMLINK

from standpipe.errors import ConfigError, StandpipeError, TransientError
from standpipe.storage.base import BLOCK_BYTES, File, to_directory_prefix
from standpipe.storage.file_server import TIMEOUT_SECONDS, FileServer, LoginError

# asyncssh splits one read or write into many parallel requests, which hides the link's latency.
_CHUNK_BYTES = 4 * BLOCK_BYTES
_PARTIAL_SUFFIX = ".part"
_CONNECTION_ERRORS = (
    OSError,
    asyncssh.ConnectionLost,
    asyncssh.SFTPConnectionLost,
    asyncssh.SFTPNoConnection,
)


class SftpServer(FileServer):
    """An SFTP server, which also supports the uploads and deletions that file imports need."""

    _loop: asyncio.AbstractEventLoop | None = None
    _connection: asyncssh.SSHClientConnection | None = None
    _client: SFTPClient | None = None

    @override
    def close(self) -> None:
        if self._loop:
            asyncio.run_coroutine_threadsafe(self._disconnect(), self._loop).result()
            self._loop.call_soon_threadsafe(self._loop.stop)
        self._loop = self._connection = self._client = None

    def upload_file(self, key: str, path: Path, before_chunk: Callable[[], None]) -> None:
        """Upload `path` under a temporary name, and rename it to `key` once it is complete.

        `before_chunk` is called before each chunk, and may raise to cancel the upload.
        """
        partial_key, size, uploaded_bytes = key + _PARTIAL_SUFFIX, path.stat().st_size, 0

        async def write_chunks(sftp: SFTPClient) -> None:
            nonlocal uploaded_bytes
            async with sftp.open(partial_key, "r+b" if uploaded_bytes else "wb") as remote_file:
                with path.open("rb") as local_file:
                    local_file.seek(uploaded_bytes)
                    while chunk := local_file.read(_CHUNK_BYTES):
                        before_chunk()
                        await remote_file.write(chunk, uploaded_bytes)
                        uploaded_bytes += len(chunk)

        def resume_upload() -> None:
            """Continue the upload, and raise `TransientError` only if no chunk was sent.

            A long upload therefore survives any number of dropped connections.
            """
            start_offset = uploaded_bytes
            try:
                self._run_operation("write", partial_key, write_chunks)
            except TransientError:
                if uploaded_bytes == start_offset:
                    raise
                self.close()

        async def rename_partial_file(sftp: SFTPClient) -> None:
            # If it is missing, an earlier rename succeeded but its reply was lost.
            if await sftp.exists(partial_key):
                await _remove_files(sftp, key)
                await sftp.rename(partial_key, key)

        self._call_with_retries(resume_upload)
        while uploaded_bytes < size:
            self._call_with_retries(resume_upload)
        self._call_with_retries(lambda: self._run_operation("write", key, rename_partial_file))
        if not (file := self.stat(key)) or file.size != size:
            raise StandpipeError(f"The upload to {self.get_url(key)} is incomplete. Run again.")

    def delete(self, key: str) -> None:
        """Delete the file at `key`, and the partial file of an unfinished upload to it."""
        self._call_with_retries(
            lambda: self._run_operation(
                "delete", key, lambda sftp: _remove_files(sftp, key, key + _PARTIAL_SUFFIX)
            )
        )

    @override
    def _stat(self, key: str) -> File | None:
        try:
            return self._build_regular_file(
                key, self._run_operation("read", key, lambda sftp: sftp.stat(key))
            )
        except FileNotFoundError:
            return None

    @override
    def _is_directory(self, key: str) -> bool:
        return self._run_operation("list", key, lambda sftp: sftp.isdir(key))

    @override
    def _list_entries(self, key: str) -> dict[str, File | None]:
        entries = {}
        for entry in self._run_operation("list", key, lambda sftp: sftp.readdir(key)):
            path = to_directory_prefix(key) + str(entry.filename)
            is_link = entry.attrs.type == FILEXFER_TYPE_SYMLINK
            entries[path] = (
                self._stat(path) if is_link else self._build_regular_file(path, entry.attrs)
            )
        return entries

    @override
    def _download_remainder(self, file: File, output: IO[bytes]) -> None:
        async def download_chunks(sftp: SFTPClient) -> None:
            async with sftp.open(file.location.key, "rb") as remote_file:
                while remaining_bytes := file.size - output.tell():
                    chunk: bytes = await remote_file.read(
                        min(remaining_bytes, _CHUNK_BYTES), output.tell()
                    )
                    if not output.write(chunk):
                        return

        self._run_operation("read", file.location.key, download_chunks)

    def _build_regular_file(self, key: str, attributes: SFTPAttrs) -> File | None:
        if attributes.type != FILEXFER_TYPE_REGULAR:
            return None
        return self._build_file(
            key, attributes.size or 0, datetime.fromtimestamp(attributes.mtime or 0, UTC)
        )

    def _run_operation[T](
        self, verb: str, key: str, operation: Callable[[SFTPClient], Awaitable[T]]
    ) -> T:
        """Run `operation` on the event loop, connecting if necessary, and translate its errors."""

        async def connect_and_run() -> T:
            self._client = self._client or await self._connect()
            return await operation(self._client)

        if not self._loop:
            self._throttle_connection()
            self._loop = asyncio.new_event_loop()
            threading.Thread(target=_run_event_loop, args=[self._loop], daemon=True).start()
        message_prefix = f"Cannot {verb} {self.get_url(key)}"
        try:
            return asyncio.run_coroutine_threadsafe(connect_and_run(), self._loop).result()
        except asyncssh.SFTPNoSuchFile as error:
            raise FileNotFoundError(2, "No such file", self.get_url(key)) from error
        except _CONNECTION_ERRORS as error:
            raise TransientError(
                f"{message_prefix}: {str(error) or 'the server did not respond'}."
            ) from error
        except asyncssh.Error as error:
            raise StandpipeError(f"{message_prefix}: {error.reason}.") from error

    async def _connect(self) -> SFTPClient:
        try:
            self._connection = await asyncssh.connect(
                self._host,
                self._port or 22,
                connect_timeout=TIMEOUT_SECONDS,
                keepalive_interval=TIMEOUT_SECONDS / 3,
                config=None,
                **self._build_host_key_options(),
                **self._build_auth_options(),
            )
        except asyncssh.HostKeyNotVerifiable as error:
            raise LoginError(
                f"The host key of {self._host_and_port} is unknown or has changed. Get it with "
                f"`ssh-keyscan -p {self._port or 22} {self._host}`, and confirm it with the "
                "server's owner.",
                "Put it in ~/.ssh/known_hosts, STANDPIPE_SFTP_HOST_KEY or the Block's `host_key`.",
            ) from error
        except asyncssh.PermissionDenied as error:
            raise LoginError(
                f"{self.get_url('')} refused to authenticate "
                f"{self._login.username or 'this user'}.",
                "Check the user name and the password or key in the Block, or in "
                "STANDPIPE_SFTP_USERNAME, STANDPIPE_SFTP_PASSWORD and STANDPIPE_SFTP_PRIVATE_KEY.",
            ) from error
        return await self._connection.start_sftp_client()

    def _build_host_key_options(self) -> dict[str, Any]:
        """Return asyncssh's options for the login's host key. Without one, it uses known_hosts."""
        if not self._login.host_key:
            return {}
        lines = [line.split() for line in self._login.host_key.splitlines()]
        # ssh-keyscan prints comments, and puts the host's name before each key.
        keys = [
            words if words[0].startswith(("ssh-", "ecdsa-")) else words[1:]
            for words in lines
            if words
        ]
        try:
            trusted_keys = [
                asyncssh.import_public_key(" ".join(words))
                for words in keys
                if words and words[0].startswith(("ssh-", "ecdsa-"))
            ]
        except asyncssh.KeyImportError:
            trusted_keys = []
        if not trusted_keys:
            raise ConfigError("The SFTP host key must look like `ssh-ed25519 AAAA...`.")
        return {"known_hosts": (trusted_keys, [], [])}

    def _build_auth_options(self) -> dict[str, Any]:
        """Return asyncssh's authentication options.

        Without a password or a key in the login, asyncssh tries the SSH agent and ~/.ssh.
        """
        login = self._login
        options: dict[str, Any] = {"username": login.username or (), "password": login.password}
        if login.private_key:
            try:
                key = asyncssh.import_private_key(login.private_key, login.passphrase)
            except (asyncssh.KeyImportError, asyncssh.KeyEncryptionError) as error:
                raise ConfigError(
                    f"Cannot use the SFTP private key: {error}. Pass the key's text, not its path."
                ) from None
            return options | {"client_keys": [key], "agent_path": None}
        return options | ({"client_keys": None} if login.password else {})

    async def _disconnect(self) -> None:
        if self._connection:
            self._connection.abort()
            await self._connection.wait_closed()


async def _remove_files(sftp: SFTPClient, *keys: str) -> None:
    for key in keys:
        with suppress(asyncssh.SFTPNoSuchFile):
            await sftp.remove(key)


def _run_event_loop(loop: asyncio.AbstractEventLoop) -> None:
    loop.run_forever()
    loop.close()
