"""Opens a DuckDB file, which allows one connection at a time."""

import logging
import stat
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import duckdb

from standpipe.errors import StandpipeError
from standpipe.storage import private
from standpipe.storage.base import Location
from standpipe.storage.local import LocalStorage, create_temporary_directory
from standpipe.warehouse.duckdb.memory import ROW_GROUP_SIZE
from standpipe.warehouse.sql import DuckDbDialect

log = logging.getLogger(__name__)

_LOCKS_BY_PATH: defaultdict[Path, threading.Lock] = defaultdict(threading.Lock)


@contextmanager
def open_database(
    path: Path, sql: DuckDbDialect, read_only: bool
) -> Iterator[duckdb.DuckDBPyConnection]:
    """Yield a connection to the database `path`, waiting while another user has it open.

    With `read_only`, a missing file is treated as an empty database and is not created.
    """
    if not (read_only or path.exists()):
        _create_database(path)
    is_missing = not path.exists()
    target, options = str(path), "READ_ONLY" if read_only else f"ROW_GROUP_SIZE {ROW_GROUP_SIZE}"
    if read_only and is_missing:
        target, options = ":memory:", "READ_WRITE"
    attach_statement = (
        f"ATTACH {sql.quote_string(target)} AS {sql.quote_identifier(sql.database)} (TYPE duckdb, "
        f"{options})"
    )
    with (
        _LOCKS_BY_PATH[path.resolve()],
        create_temporary_directory() as spill_directory,
        closing(duckdb.connect()) as connection,
    ):
        connection.execute(
            "SET enable_progress_bar = false; SET GLOBAL TimeZone = 'UTC'; "
            f"SET temp_directory = {sql.quote_string(str(spill_directory))}"
        )
        if not _try_attach(connection, attach_statement, path):
            log.warning("Waiting for another process to close %s.", path)
            while not _try_attach(connection, attach_statement, path):
                time.sleep(0.1)
        if is_missing and not read_only:  # no hard links here, so ATTACH created it
            private.set_mode(path, private.FILE_MODE)
        connection.execute(f"USE {sql.quote_identifier(sql.database)}")
        yield connection


def prepare_wal(path: Path) -> None:
    """Create the write-ahead log of the open database `path`, with the database's own mode.

    Call it before each transaction: DuckDB deletes the log at every checkpoint, and would create
    the next one with the umask's mode.
    """
    private.create_private_file(Path(f"{path}.wal"), stat.S_IMODE(path.stat().st_mode))


def _create_database(path: Path) -> None:
    """Create the database in a temporary directory, and hard-link it to `path`.

    A file that was created in place and truncated by a full disk or a kill could never be opened.
    """
    with create_temporary_directory(
        Location(LocalStorage(private_root=path), str(path.parent))
    ) as directory:
        try:
            duckdb.connect(temporary_path := directory / "new.duckdb").close()
        except duckdb.Error as error:
            raise StandpipeError(f"Cannot create {path}: {error}") from error
        private.set_mode(temporary_path, private.FILE_MODE)
        # Unlike a rename, a link never replaces another run's file. If the file system has no hard
        # links, ATTACH creates the file.
        with suppress(OSError):
            path.hardlink_to(temporary_path)


def _try_attach(connection: duckdb.DuckDBPyConnection, attach_statement: str, path: Path) -> bool:
    """Attach the database. Return False if another process holds its lock."""
    try:
        connection.execute(attach_statement)
    except duckdb.Error as error:
        if "Could not set lock" in str(error):
            return False
        reason = str(error).partition("\n")[0]
        if "file handle conflict" in reason:
            reason = "this process already has the file open. Close that connection first."
        raise StandpipeError(f"Cannot open {path}: {reason}") from error
    return True
