"""Reads Parquet and Avro files as batches of text, within the limits common to all formats."""

import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from standpipe.errors import FileFormatError, LimitExceededError
from standpipe.tabular.archives import check_unpacked_size
from standpipe.tabular.batch import TablePart, TextBatch, build_too_long_error, format_line_location
from standpipe.tabular.column_types import FRACTION_TYPES
from standpipe.tabular.settings import MAX_COLUMNS, MAX_DEPTH, MAX_ROW_BYTES, ReadSettings
from standpipe.tabular.text import get_value_offsets, to_contiguous_array
from standpipe.tabular.typed.cell_formatting import format_column


@dataclass(frozen=True)
class TypedRows:
    """The column names, column types and rows of a Parquet or Avro file."""

    names: list[str]
    column_types: list[str | None]
    tables: Iterator[pa.Table]
    """Each has about the chunk size that the reader was given."""


@dataclass(frozen=True)
class TypedFormat:
    """A file format with typed columns: its name, its reader and its library's exceptions."""

    name: str
    read_file: Callable[[IO[bytes], int], TypedRows]
    """Takes a file and the chunk size in bytes."""
    errors: tuple[type[Exception], ...]
    """The exceptions for a corrupt file. Their messages may quote values."""


def split_typed_file(
    file_format: TypedFormat,
    blocks: Iterator[bytes],
    member: str | None,
    settings: ReadSettings,
    chunk_bytes: int,
) -> TablePart | None:
    """Return the file's header and chunks, or None if it has no columns.

    Record numbers serve as line numbers.
    """
    with ExitStack() as stack:
        # A member of an archive cannot seek, and Parquet's schema is at its end.
        file = stack.enter_context(tempfile.TemporaryFile())
        file.writelines(blocks)
        file.seek(0)
        with _translate_errors(file_format, member):
            rows = file_format.read_file(file, chunk_bytes)
        if not (header := _build_header(rows.names)):
            return None
        column_types = {index: name for index, name in enumerate(rows.column_types) if name}
        parse = partial(_parse_table, header, column_types, member, settings.decimal_separator)

        def read_chunks() -> Iterator[Callable[[], TextBatch]]:
            first_line, unpacked_bytes = 1, 0
            with file, _translate_errors(file_format, member):
                for table in rows.tables:
                    unpacked_bytes += table.nbytes
                    check_unpacked_size(unpacked_bytes, settings.max_unpacked_bytes)
                    yield partial(parse, table, first_line)
                    first_line += len(table)

        chunks = read_chunks()
        weakref.finalize(chunks, stack.pop_all().close)  # the caller may need only the header
    return TablePart(header, chunks, column_types=column_types)


def check_nesting[T](fields: list[T], list_children: Callable[[T], list[T]]) -> None:
    """Raise `LimitExceededError` if the schema's `fields` are nested too deeply, or recursively."""
    for _ in range(MAX_DEPTH):
        children = {id(child): child for field in fields for child in list_children(field)}
        if not (fields := list(children.values())):
            return
    raise LimitExceededError(
        f"The file's schema is recursive or nested more than {MAX_DEPTH} levels deep, the limit. "
        "Export the nested column as JSON text."
    )


def _build_header(names: list[str]) -> list[str]:
    if len(names) > MAX_COLUMNS:
        raise LimitExceededError(f"The file has more than {MAX_COLUMNS:,} columns, the limit.")
    header = [" ".join(name.split()) for name in names]
    if "" in header:
        raise FileFormatError(f"Column {header.index('') + 1} has no name. Name it, or remove it.")
    return header


@contextmanager
def _translate_errors(file_format: TypedFormat, member: str | None) -> Iterator[None]:
    try:
        yield
    except file_format.errors:
        name = f"{file_format.name} file {member}" if member else f"{file_format.name} file"
        raise FileFormatError(f"The {name} is truncated or corrupt. Send it again.") from None


def _parse_table(
    header: list[str],
    column_types: dict[int, str],
    member: str | None,
    decimal_separator: str,
    table: pa.Table,
    first_line: int,
) -> TextBatch:
    try:
        table.validate(full=True)
        columns = [format_column(to_contiguous_array(column)) for column in table.columns]
    except ValueError, OverflowError:
        raise FileFormatError(
            "The file has text that is not UTF-8 or a value that is out of range, on or after "
            f"{format_line_location(member, first_line)}. Export it again."
        ) from None
    row_sizes = sum(np.diff(get_value_offsets(column)).astype(np.int64) for column in columns)
    if len(long_rows := np.flatnonzero(row_sizes > MAX_ROW_BYTES)):
        raise build_too_long_error(
            f"The row on {format_line_location(member, first_line + int(long_rows[0]))}"
        )
    for index, column_type in column_types.items():
        if column_type in FRACTION_TYPES and decimal_separator != ".":
            columns[index] = pc.replace_substring(columns[index], ".", decimal_separator)
    find_lines = partial(np.arange, first_line, first_line + len(table))
    return TextBatch(pa.table(columns, names=header), find_lines, member)
