"""The directory from which a business unit imports files."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import cast

from standpipe.clients.sfmc.credentials import FileLocation
from standpipe.clients.sfmc.session import UnitSession
from standpipe.errors import StandpipeError, StoppedError
from standpipe.runtime.connections import Connections
from standpipe.storage.base import Location, WritableStorage
from standpipe.storage.file_server import LoginError, ServerLogin, reveal_secret
lazy from standpipe.storage.sftp import SftpServer


class ImportDirectory:
    """Uploads and deletes files in a business unit's File Location."""

    def __init__(self, session: UnitSession, connections: Connections) -> None:
        self._unit, self._settings = session.name, session.credentials.file_location
        self._tenant, self._connections = session.tenant, connections

    def require_settings(self) -> FileLocation:
        """Return the File Location's settings. Raise `StandpipeError` if the unit has none."""
        if not self._settings:
            raise StandpipeError(
                f"An import needs a File Location, and {self._unit} has none. Add file_location "
                "to its credentials."
            )
        return self._settings

    def upload_file(self, name: str, path: Path, check_stop: Callable[[], None]) -> None:
        """Upload `path` as `name`. An SFTP upload calls `check_stop` as it proceeds."""
        with self._open_location(name) as file:
            if isinstance(file.storage, WritableStorage):
                file.upload_file(path)
            else:
                cast("SftpServer", file.storage).upload_file(file.key, path, check_stop)

    def check_access(self) -> None:
        """Raise `StandpipeError` for any access problem that is detectable without writing."""
        with self._open_location("") as directory:
            if isinstance(directory.storage, WritableStorage):
                directory.check_write_access()
            elif not directory.storage.is_directory(directory.key):
                raise StandpipeError(f"There is no directory {directory}.")

    def delete_files(self, *names: str) -> None:
        """Delete the files `names` from the directory."""
        with self._open_location("") as directory:
            for name in names:
                cast("WritableStorage | SftpServer", directory.storage).delete(
                    (directory / name).key
                )

    @contextmanager
    def _open_location(self, name: str) -> Iterator[Location]:
        """Yield the location of `name`.

        Each use of SFTP opens a new connection, because one may not last as long as an import.
        """
        settings = self.require_settings()
        login = ServerLogin(
            username=settings.username,
            password=reveal_secret(settings.password),
            private_key=reveal_secret(settings.private_key),
            passphrase=reveal_secret(settings.passphrase),
            host_key=settings.host_key,
        )
        slot = self._tenant.reserve_sftp_connection() if settings.is_sftp else nullcontext()
        try:
            with slot, Connections(login=login) as sftp_connections:
                yield (sftp_connections if settings.is_sftp else self._connections).resolve_url(
                    settings.url
                ) / name
        except StoppedError:
            raise
        except (StandpipeError, FileNotFoundError) as error:
            # Even a ConfigError affects only this unit, and must not stop the others.
            problem = error.problem if isinstance(error, LoginError) else str(error)
            raise StandpipeError(
                f"{problem.rstrip('.')}. Check file_location in the credentials of {self._unit}."
            ) from error
