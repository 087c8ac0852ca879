"""Read-only storage over FTP and explicit FTPS."""

import ftplib
import posixpath
import re
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import IO, override

from standpipe.errors import ConfigError, StandpipeError, TransientError
from standpipe.storage.base import BLOCK_BYTES, File, to_directory_prefix
from standpipe.storage.file_server import TIMEOUT_SECONDS, FileServer

# Reply code 550 means both "not found" and "permission denied".
_NOT_FOUND_PATTERN = re.compile(
    r"450 no files|550(?!.*(permission|denied|privileges))", re.IGNORECASE
)


class _SessionReusingFtps(ftplib.FTP_TLS):
    """An FTPS client whose data connections reuse the control connection's TLS session."""

    @override
    def ntransfercmd(
        self, cmd: str, rest: int | str | None = None
    ) -> tuple[socket.socket, int | None]:
        # vsftpd refuses a data connection that does not reuse the control connection's session.
        data_socket, size = ftplib.FTP.ntransfercmd(self, cmd, rest)
        assert isinstance(self.sock, ssl.SSLSocket)
        session = self.sock.session
        return self.context.wrap_socket(
            data_socket, server_hostname=self.host, session=session
        ), size


class FtpServer(FileServer):
    """An FTP or FTPS server.

    Metadata comes from NLST, SIZE and MDTM only, because vsftpd, which Adobe runs, has no MLSD.
    """

    _ftp: ftplib.FTP | None = None

    @override
    def close(self) -> None:
        if self._ftp:
            self._ftp.close()
        self._ftp = None

    @override
    def _stat(self, key: str) -> File | None:
        with self._use_connection("read", key) as ftp, _suppress_not_found():
            ftp.voidcmd("TYPE I")  # SIZE is refused or wrong in the ASCII mode that NLST sets
            size = ftp.size(key) or 0
            timestamp_text = ftp.voidcmd(f"MDTM {key}").split()[1][:14]
            modified = datetime.strptime(timestamp_text, "%Y%m%d%H%M%S").replace(tzinfo=UTC)
            return self._build_file(key, size, modified)
        return None

    @override
    def _is_directory(self, key: str) -> bool:
        with self._use_connection("list", key) as ftp, _suppress_not_found():
            ftp.cwd(key)
            return True
        return False

    @override
    def _list_entries(self, key: str) -> dict[str, File | None]:
        lines: list[str] = []
        with self._use_connection("list", key) as ftp:
            ftp.cwd(key)
            with _suppress_not_found():  # some servers report an empty directory as an error
                # For an unreadable directory, vsftpd sends a success code with "failed" in its
                # text.
                if "failed" in (reply := ftp.retrlines("NLST", lines.append)):
                    raise ftplib.error_perm(reply)
        paths = (to_directory_prefix(key) + posixpath.basename(line) for line in lines)
        return {path: self._stat(path) for path in paths}

    @override
    def _download_remainder(self, file: File, output: IO[bytes]) -> None:
        key = file.location.key
        with self._use_connection("read", key) as ftp:
            ftp.retrbinary(f"RETR {key}", output.write, BLOCK_BYTES, output.tell() or None)

    @contextmanager
    def _use_connection(self, verb: str, key: str) -> Iterator[ftplib.FTP]:
        """Yield the connection, opening it if necessary, and translate ftplib's errors."""
        prefix = f"Cannot {verb} {self.get_url(key)}"
        if "\r" in key or "\n" in key:
            raise ConfigError(f"{prefix}: an FTP path cannot contain a line break.")
        try:
            self._ftp = self._ftp or self._connect()
            yield self._ftp
        except ssl.SSLCertVerificationError as error:
            raise StandpipeError(
                f"{prefix}: the server's certificate is not trusted ({error.verify_message}). "
                "Set STANDPIPE_FTP_CERTIFICATE or the Block's `certificate` to its issuer."
            ) from error
        except ftplib.error_perm as error:
            raise StandpipeError(f"{prefix}: the server replied {error}") from error
        except UnicodeDecodeError as error:
            raise StandpipeError(f"{prefix}: a file name is not valid UTF-8.") from error
        except ftplib.all_errors as error:
            raise TransientError(
                f"{prefix}: {str(error) or 'the server closed the connection'}."
            ) from error

    def _connect(self) -> ftplib.FTP:
        self._throttle_connection()
        ftp = ftplib.FTP()
        if self._scheme == "ftps":
            ftp = _SessionReusingFtps(
                context=ssl.create_default_context(cadata=self._login.certificate)
            )
        try:
            ftp.connect(self._host, self._port or 21, TIMEOUT_SECONDS)
            if isinstance(ftp, _SessionReusingFtps):
                ftp.auth()
            self._authenticate(ftp)
            if isinstance(ftp, _SessionReusingFtps):
                ftp.prot_p()
        except BaseException:
            with suppress(OSError):
                ftp.close()
            raise
        return ftp

    def _authenticate(self, ftp: ftplib.FTP) -> None:
        user = self._login.username or "anonymous"
        try:
            ftp.login(user, self._login.password or "")
        except ftplib.error_perm, ValueError:
            # Omit the reply and the cause, because a server may echo the password.
            raise StandpipeError(
                f"{self.get_url('')} refused to authenticate {user}. Check the user name and "
                "password in the Block, or in STANDPIPE_FTP_USERNAME and STANDPIPE_FTP_PASSWORD, "
                "and whether the server requires ftps://."
            ) from None


@contextmanager
def _suppress_not_found() -> Iterator[None]:
    try:
        yield
    except (ftplib.error_perm, ftplib.error_temp) as error:
        if not _NOT_FOUND_PATTERN.match(str(error)):
            raise
