"""Select the listed files that are reports: by name or, if the name is rejected, by header."""

import re
from contextlib import suppress
from pathlib import Path, PurePosixPath

from pydantic import Field

from standpipe.errors import BadFileError, ChangedError
from standpipe.ingest.context import IngestContext
from standpipe.ingest.discovery.export_files import is_export_file
from standpipe.ingest.formats.data_warehouse.columns import to_column_name
from standpipe.ingest.formats.data_warehouse.report import add_expected_names
from standpipe.runtime.downloads import ensure_local_file
from standpipe.state.layout import STATE_PREFIXES, StateDirectory
from standpipe.state.records import Record, compute_fingerprint
from standpipe.storage.base import BLOCK_BYTES, File, WritableStorage, to_directory_prefix
from standpipe.storage.file_glob import FileGlob
from standpipe.tabular.archives import ZSTD_MAGIC
from standpipe.tabular.reader import TableReader
from standpipe.tabular.side_files import find_skip_reason, is_temporary_file

_REPORT_SUFFIXES = {"", ".avro", ".csv", ".gz", ".parquet", ".tab", ".tsv", ".zip", ".zst"}
_HEAD_BYTES = 4 * BLOCK_BYTES
_BINARY_MAGIC = re.compile(b"PK|\x1f\x8b|PAR1|Obj\x01|" + ZSTD_MAGIC)


class _CheckedFiles(Record):
    """The files that lack the table's header, so that no run downloads them again."""

    table: str = Field(alias="table")
    """The fingerprint of the table's columns and the reading settings."""
    files: list[str] = Field(alias="files")


def find_exclusion_reason(context: IngestContext, selection: FileGlob, file: File) -> str | None:
    """Return why a file is never read, regardless of its content, or None."""
    url, root = str(file.location), to_directory_prefix(str(selection.directory))
    state = to_directory_prefix(str(context.state))
    if state.startswith(root) and state != root:
        state_prefixes: tuple[str, ...] = (state,)
    else:
        state_prefixes = tuple(state + directory for directory in STATE_PREFIXES)
    is_state = url.startswith(state_prefixes) and not root.startswith(state_prefixes)
    # Opening and closing the DuckDB file would also release this process's lock on it.
    if is_state or url.startswith(context.warehouse_url):
        return "it belongs to Standpipe's `state` or `warehouse`"
    if is_export_file(url.removeprefix(root)):
        return "it belongs to a Standpipe export"
    name = file.location.name
    return find_skip_reason(name) if is_temporary_file(name) else None


def find_name_skip_reason(selection: FileGlob, file: File) -> str | None:
    """Return why a file's name suggests that it is not a report, or None."""
    name = file.location.name
    suffix = PurePosixPath(name.lower()).suffix
    if selection.is_entire_directory and suffix not in _REPORT_SUFFIXES:
        return find_skip_reason(name) or "its suffix is not a report's"
    return find_skip_reason(name)


def select_by_header(context: IngestContext, files: list[File]) -> list[File]:
    """Return those of `files` in which most headers name columns of the table."""
    columns = context.target.columns
    column_names = {to_column_name(column.name) for column in columns}
    column_names |= {to_column_name(column.description) for column in columns if column.description}
    if not (files and column_names):
        return []
    table_fingerprint = compute_fingerprint(context.spec.get_fingerprint(), *sorted(column_names))
    directory = context.state / StateDirectory.CHECKPOINTS / context.state_key / "checked"
    location = directory / f"{compute_fingerprint(context.source)}.json"
    stored = _CheckedFiles.find(location)
    known_keys = set(stored.files) if stored and stored.table == table_fingerprint else set()
    selected_files, checked_keys = [], []
    for file in files:
        key = compute_fingerprint(file.location, file.version)
        with suppress(ChangedError):  # the next run checks the new version
            header = [] if key in known_keys or not file.size else _read_header(context, file)
            if 2 * sum(to_column_name(text) in column_names for text in header) > len(header):
                selected_files.append(file)
            else:
                checked_keys.append(key)
    if set(checked_keys) != known_keys and not context.spec.dry_run:
        _CheckedFiles(table=table_fingerprint, files=checked_keys).save(location)
    return selected_files


def _read_header(context: IngestContext, file: File) -> list[str]:
    """Return a file's header, or an empty list if it is unreadable or has no rows."""
    with suppress(BadFileError), context.open_temp_directory() as directory:
        settings = add_expected_names(context.spec, context.target.columns)
        reader = TableReader(_fetch_head(file, directory), settings)
        return reader.header if reader.first_batch else []
    return []


def _fetch_head(file: File, directory: Path) -> Path:
    """Return a local copy of the file or, if it is large and can be read in part, of its start."""
    if file.size > _HEAD_BYTES and isinstance(file.location.storage, WritableStorage):
        head = file.read(0, _HEAD_BYTES)
        if not _BINARY_MAGIC.match(head):
            (path := directory / "head").write_bytes(head.rpartition(b"\n")[0])
            return path
    return ensure_local_file(file, directory)
