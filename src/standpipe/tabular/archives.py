"""Detects zip, gzip, zstd and plain files by content, and streams them as decompressed blocks."""

import lzma
import re
import struct
import zipfile
from collections.abc import Iterator
from compression import zstd
from dataclasses import dataclass
from io import Reader
from os import SEEK_END
from typing import IO, Any, Final

from isal import igzip, igzip_lib, isal_zlib
lazy import inflate64

from standpipe.errors import FileFormatError, LimitExceededError
from standpipe.tabular.side_files import is_side_file

ZSTD_MAGIC: Final = rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"
"""The pattern of a frame's first bytes, or a skippable frame's, with which pzstd starts."""
_DEFLATE64_METHOD = 9
_DEFLATE64_INPUT_BYTES = 1 << 10  # which can inflate to 30 MB
_OFFICE_MARKER_MEMBER = "[Content_Types].xml"
_DEFLATE_INPUT_BYTES = 1 << 20
_CORRUPTION_ERRORS: tuple[Any, ...] = (
    zipfile.BadZipFile,
    igzip.BadGzipFile,
    igzip_lib.IsalError,
    lzma.LZMAError,
    zstd.ZstdError,
    EOFError,
)


@dataclass(frozen=True)
class ArchiveMember:
    """The decompressed content of one zip member, or of a file that is not a zip."""

    name: str | None
    """The member name, or None if the file has only one data member."""
    blocks: Iterator[bytes]


def iter_data_members(file: IO[bytes], block_bytes: int, max_bytes: int) -> Iterator[ArchiveMember]:
    """Yield the members, except those of `iter_side_members`.

    Each member's blocks must be consumed before the next member is requested.
    """
    if archive := _open_data_zip(file):
        entries = [entry for entry in _list_entries(archive) if not is_side_file(entry.filename)]
        check_unpacked_size(sum(entry.file_size for entry in entries), max_bytes)
        for entry in entries:
            blocks = _check_blocks(_read_entry(file, archive, entry, block_bytes), max_bytes)
            yield ArchiveMember(entry.filename if len(entries) > 1 else None, blocks)
    elif _read_magic(file).startswith(b"\x1f\x8b"):
        blocks = _read_blocks(igzip.open(file), block_bytes)
        yield ArchiveMember(None, _check_blocks(blocks, max_bytes))
    elif re.match(ZSTD_MAGIC, _read_magic(file)):
        blocks = _read_blocks(zstd.open(file), block_bytes)
        yield ArchiveMember(None, _check_blocks(blocks, max_bytes))
    else:
        check_unpacked_size(file.seek(0, SEEK_END), max_bytes)
        file.seek(0)
        yield ArchiveMember(None, _read_blocks(file, block_bytes))


def iter_side_members(file: IO[bytes], block_bytes: int, max_bytes: int) -> Iterator[ArchiveMember]:
    """Yield the zip members that are named like side files. Their blocks may be left unread."""
    if archive := _open_data_zip(file):
        entries = _list_entries(archive)
        check_unpacked_size(sum(entry.file_size for entry in entries), max_bytes)
        for entry in entries:
            if is_side_file(entry.filename):
                blocks = _check_blocks(_read_entry(file, archive, entry, block_bytes), max_bytes)
                yield ArchiveMember(entry.filename, blocks)


def open_document_zip(file: IO[bytes], max_bytes: int) -> zipfile.ZipFile:
    """Open a zip whose members form one document, checking its total size against `max_bytes`."""
    archive = _open_zip(file)
    check_unpacked_size(sum(entry.file_size for entry in archive.infolist()), max_bytes)
    return archive


def _open_zip(file: IO[bytes]) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(file)
    except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError) as error:
        raise _build_corrupt_archive_error() from error


def _read_magic(file: IO[bytes]) -> bytes:
    file.seek(0)
    magic = file.read(4)
    file.seek(0)
    return magic


def _open_data_zip(file: IO[bytes]) -> zipfile.ZipFile | None:
    """Return None for a file that is not a zip, or that is an Office document."""
    if _read_magic(file) not in {b"PK\x03\x04", b"PK\x05\x06"}:
        return None
    archive = _open_zip(file)
    return None if _OFFICE_MARKER_MEMBER in archive.namelist() else archive


def _list_entries(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    entries = (entry for entry in archive.infolist() if not entry.is_dir())
    return sorted(entries, key=lambda entry: entry.filename)


def _read_entry(
    file: IO[bytes], archive: zipfile.ZipFile, entry: zipfile.ZipInfo, block_bytes: int
) -> Iterator[bytes]:
    if entry.flag_bits & 1:
        raise FileFormatError("The zip is encrypted. Create it again without a password.")
    if entry.compress_type == zipfile.ZIP_DEFLATED:
        yield from _read_verified(file, entry, _inflate(file, block_bytes))
    elif entry.compress_type == _DEFLATE64_METHOD:
        yield from _read_verified(file, entry, _inflate64(file, block_bytes))
    else:
        yield from _read_blocks(_open_member(archive, entry), block_bytes)


def _open_member(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> IO[bytes]:
    try:
        return archive.open(entry)
    except zipfile.BadZipFile as error:
        raise _build_corrupt_archive_error() from error
    except NotImplementedError as error:
        raise FileFormatError(
            f"The zip uses compression method {entry.compress_type}, which is not supported. Unzip "
            "it, or compress it again with Deflate."
        ) from error


def _read_verified(
    file: IO[bytes], entry: zipfile.ZipInfo, blocks: Iterator[bytes]
) -> Iterator[bytes]:
    """Seek to the entry's data, and yield the `blocks` inflated from there, checking their CRC."""
    file.seek(max(entry.header_offset, 0))
    signature, name_bytes, extra_bytes = struct.unpack("<4s22xHH", file.read(30).ljust(30))
    if signature != b"PK\x03\x04":
        raise zipfile.BadZipFile
    file.seek(name_bytes + extra_bytes, 1)
    crc = size = 0
    while size <= entry.file_size and (block := next(blocks, None)) is not None:
        crc, size = isal_zlib.crc32(block, crc), size + len(block)
        yield block
    if (crc, size) != (entry.CRC, entry.file_size):
        raise zipfile.BadZipFile


def _inflate(file: IO[bytes], block_bytes: int) -> Iterator[bytes]:
    """Inflate with ISA-L, which is about three times as fast as the zlib that `zipfile` uses."""
    inflater = igzip_lib.IgzipDecompressor()
    while not inflater.eof:
        compressed = file.read(_DEFLATE_INPUT_BYTES) if inflater.needs_input else b""
        block = inflater.decompress(compressed, block_bytes)
        if not (compressed or block) and inflater.needs_input:
            break
        yield block


def _inflate64(file: IO[bytes], block_bytes: int) -> Iterator[bytes]:
    """Inflate Deflate64 data through one small, reused input buffer.

    inflate64 has no output limit and never releases its input.
    """
    inflater, buffer, output = inflate64.Inflater(), bytearray(_DEFLATE64_INPUT_BYTES), bytearray()
    while not inflater.eof and (compressed := file.read(len(buffer))):
        buffer[:] = compressed.ljust(len(buffer), b"\0")
        try:
            output += inflater.inflate(buffer)
        except ValueError as error:
            raise zipfile.BadZipFile from error
        while len(output) >= block_bytes:
            yield bytes(output[:block_bytes])
            del output[:block_bytes]
    yield bytes(output)


def _read_blocks(stream: Reader[bytes], block_bytes: int) -> Iterator[bytes]:
    while block := stream.read(block_bytes):
        yield block


def _check_blocks(blocks: Iterator[bytes], max_bytes: int) -> Iterator[bytes]:
    """Yield `blocks`, raising `BadFileError` on corruption or after more than `max_bytes`."""
    size = 0
    try:
        for block in blocks:
            size += len(block)
            check_unpacked_size(size, max_bytes)
            yield block
    except _CORRUPTION_ERRORS as error:
        raise _build_corrupt_archive_error() from error


def check_unpacked_size(size: int, max_bytes: int) -> None:
    """Raise `LimitExceededError` if `size` exceeds `max_bytes`, from `max_unpacked_gb`."""
    if size > max_bytes:
        raise LimitExceededError(
            f"The file unpacks to more than {max_bytes / 1e9:g} GB. Raise `max_unpacked_gb` if "
            "that size is expected."
        )


def _build_corrupt_archive_error() -> FileFormatError:
    return FileFormatError("The archive is truncated or corrupt. Send the file again.")
