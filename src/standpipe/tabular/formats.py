"""Detects a member's format (delimited text, JSON, xlsx, Parquet or Avro) from its content."""

import codecs
import json
import re
from itertools import chain

from standpipe.errors import FileFormatError
from standpipe.tabular.archives import ZSTD_MAGIC, ArchiveMember
from standpipe.tabular.batch import TablePart
from standpipe.tabular.delimited.layout import SAMPLE_BYTES
from standpipe.tabular.delimited.splitting import read_head, split_delimited
from standpipe.tabular.encoding import build_encoding_error, transcode_to_utf8
from standpipe.tabular.json import detection
from standpipe.tabular.settings import ReadSettings
lazy from standpipe.tabular.json.row_reader import split_json
lazy from standpipe.tabular.typed.avro import AVRO_FORMAT
lazy from standpipe.tabular.typed.base import TypedFormat, split_typed_file
lazy from standpipe.tabular.typed.parquet import PARQUET_FORMAT
lazy from standpipe.tabular.xlsx.workbook import split_workbook

_PARQUET_MAGIC = re.compile(b"PAR1[\0-\x08\x0e-\x1f]")  # text may start with PAR1 too
_BOM_ENCODINGS = {"utf-8-sig", "utf-16", "utf-32"}  # as `json.detect_encoding` names them
_UNSUPPORTED_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an old or encrypted Office document",
    b"%PDF-": "a PDF",
    b"PARE[\0-\x08\x0e-\x1f]|PARE...\0": "an encrypted Parquet file",
    b"\x1f\x8b|" + ZSTD_MAGIC: "compressed twice",
    b".{257}ustar[\0 ][0 ]": "a tar archive",
}


def split_member(
    member: ArchiveMember, settings: ReadSettings, chunk_bytes: int
) -> TablePart | None:
    """Return a member's header and chunks, or None if it has no header."""
    head, blocks = read_head(member.blocks)
    for magic, description in _UNSUPPORTED_FORMATS.items():
        if re.match(magic, head, re.DOTALL):
            raise FileFormatError(
                f"{member.name or 'The file'} is {description}. Send CSV, JSON or xlsx."
            )
    blocks = chain([head], blocks)
    if head.startswith(b"PK\x03\x04"):
        return split_workbook(blocks, member.name, settings, chunk_bytes)
    if typed_format := _find_typed_format(head):
        return split_typed_file(typed_format, blocks, member.name, settings, chunk_bytes)
    # JSON and text with a byte order mark identify their encoding. The `encoding` setting may be
    # meant for other files in the same directory.
    detected_encoding = json.detect_encoding(head)
    is_self_describing = detected_encoding in _BOM_ENCODINGS or detection.is_json(
        _decode_sample(head, detected_encoding)
    )
    encoding = detected_encoding.removesuffix("-sig") if is_self_describing else settings.encoding
    head, blocks = read_head(transcode_to_utf8(blocks, encoding, member.name))
    head = head.removeprefix(codecs.BOM_UTF8)
    if b"\0" in head[:SAMPLE_BYTES].partition(b"\n")[0]:
        raise build_encoding_error(member.name, 1, settings.encoding)
    if detection.is_json(text := _decode_sample(head, "utf-8")):
        blocks, is_array = chain([head], blocks), detection.is_array(text)
        return split_json(blocks, is_array, member.name, settings, chunk_bytes)
    return split_delimited(head, blocks, member.name, settings, chunk_bytes)


def _find_typed_format(head: bytes) -> TypedFormat | None:
    if _PARQUET_MAGIC.match(head):
        return PARQUET_FORMAT
    if head.startswith(b"Obj\x01"):
        return AVRO_FORMAT
    return None


def _decode_sample(head: bytes, encoding: str) -> str:
    return head[:SAMPLE_BYTES].decode(encoding, "replace")
