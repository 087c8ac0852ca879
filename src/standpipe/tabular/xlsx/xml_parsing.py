"""Parses a workbook's XML: expat checks that it is well formed, then a byte search finds tags.

A parser that passes each element to Python takes several times as long as the two steps together.
"""

import codecs
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from itertools import chain
from xml.etree import ElementTree
from xml.parsers import expat

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from standpipe.errors import FileFormatError, LimitExceededError
from standpipe.tabular.batch import build_too_long_error
from standpipe.tabular.encoding import transcode_to_utf8
from standpipe.tabular.settings import MAX_ROW_BYTES, MAX_WORKBOOK_PART_BYTES
from standpipe.tabular.text import contains_any_byte, rewrite_values, slice_bytes

_BLOCK_BYTES = 1 << 20
_MAX_MARKUP_BYTES = 4_000_000  # what a row's tags may add to its text
_CORRUPTION_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    expat.ExpatError,
    EOFError,
    OSError,
)
_UNREADABLE_ERRORS = (LookupError, RuntimeError, ValueError)  # missing part, password, encoding
_ENCODING = re.compile(rb"""<\?xml[^>]*encoding\s*=\s*["']([\w-]+)""")
_SPECIAL_MARKUP = re.compile(rb"<!--.*?-->|<\?.*?\?>|<!\[CDATA\[(.*?)]]>|(<[!?].*)", re.DOTALL)
TAG_CONTENT = r"""(?:[^>"']|"[^"]*"|'[^']*')*"""
_EXTENSION = re.compile(rf"<(/?)extLst(?=[\s/>]){TAG_CONTENT}>".encode())
_ENTITY = re.compile(rb"&#?\w{1,8};")
_ESCAPE = re.compile(r"_x(?i:(?!d[89a-f])[0-9a-f]{4}|d[89ab][0-9a-f]{2}__xd[c-f][0-9a-f]{2})_")
_IS_NAME_TERMINATOR = np.isin(np.arange(256), list(b" \t\r\n/>"))


def build_corrupt_workbook_error() -> FileFormatError:
    """Return the error for an invalid workbook, which quotes none of its content."""
    return FileFormatError("The file is corrupt, or is not an xlsx workbook. Send it again.")


def parse_index(attribute: str) -> int:
    """Parse an attribute as a non-negative integer, or raise `FileFormatError`."""
    if not re.fullmatch(r"\s*\+?[0-9]{1,10}\s*", attribute, re.ASCII):
        raise build_corrupt_workbook_error()
    return int(attribute)


def parse_raw_values(raw_values: pa.Array, arrow_type: pa.DataType) -> pa.Array:
    """Cast raw cell values to `arrow_type`, or raise `FileFormatError`."""
    try:
        return pc.ascii_trim_whitespace(raw_values).cast(arrow_type)
    except pa.ArrowInvalid:  # its message quotes the cell
        raise build_corrupt_workbook_error() from None


def check_part_size(archive: zipfile.ZipFile, part: str, max_bytes: int, description: str) -> None:
    """Raise `BadFileError` if `part` is missing or larger than `max_bytes`.

    The declared size is reliable, because `zipfile` returns no more bytes than a member declares.
    """
    if part not in archive.namelist():
        raise build_corrupt_workbook_error()
    if archive.getinfo(part).file_size > max_bytes:
        raise LimitExceededError(
            f"The workbook's {description} ({part}) unpack to more than {max_bytes // 10**6} MB, "
            "the limit. Save the sheet as CSV."
        )


def read_element_tree(archive: zipfile.ZipFile, part: str) -> ElementTree.Element:
    """Parse a small part into an element tree, which takes ten times the memory of its XML."""
    check_part_size(archive, part, MAX_WORKBOOK_PART_BYTES, "styles or settings")
    return ElementTree.fromstring(b"".join(_read_validated(archive, part, set())))


def iter_xml_chunks(
    archive: zipfile.ZipFile,
    part: str,
    parent_tag: bytes,
    child_tag: bytes,
    read_trailer: Callable[[Iterator[bytes]], None] = lambda blocks: None,
) -> Iterator[bytes]:
    """Yield the content of `parent_tag` in chunks of complete `child_tag` elements.

    The chunks are UTF-8, without comments, CDATA sections, namespace prefixes or extensions.
    `read_trailer` receives the XML from the parent's end tag on.
    """
    prefixes, remainder, size, has_parent = set[bytes](), b"", 0, False
    blocks = _transcode_xml(_read_validated(archive, part, prefixes))
    for block in blocks:
        text, unfinished = _strip_special_markup(remainder + block)
        for prefix in prefixes:
            text = text.replace(b"<%b:" % prefix, b"<").replace(b"</%b:" % prefix, b"</")
        text, extension = _strip_extensions(text)
        has_parent = has_parent or b"<" + parent_tag in text
        if (end := text.find(b"</" + parent_tag)) >= 0:
            yield text[:end]
            read_trailer(chain([text[end:] + extension + unfinished], blocks))
            break
        if (end := text.rfind(b"<" + child_tag)) > 0:
            yield text[:end]
        size = 0 if end > 0 else size + len(_ENTITY.sub(b"_", block))
        if size > MAX_ROW_BYTES + _MAX_MARKUP_BYTES:
            raise build_too_long_error("A row of the workbook")
        remainder = text[max(end, 0) :] + extension + unfinished
    for _ in blocks:  # corruption may be detected only at the end
        pass
    if not has_parent:
        raise build_corrupt_workbook_error()


class TagIndex:
    """The tags of an XML chunk, indexed in document order."""

    def __init__(self, chunk: bytes) -> None:
        self._chunk, self._data = chunk, np.frombuffer(chunk, np.uint8)
        starts = np.flatnonzero(self._data == ord("<"))
        self._first_letters = self._data[starts + 1]
        self._bounds = np.append(starts, len(chunk))

    def find_start_tags(self, name: bytes) -> NDArray[np.intp]:
        """Return the indices of the start tags called `name`."""
        tags = np.flatnonzero(self._first_letters == name[0])
        for offset, letter in enumerate(name[1:], 2):
            tags = tags[self._data[self._bounds[tags] + offset] == letter]
        return np.compress(
            _IS_NAME_TERMINATOR[self._data[self._bounds[tags] + len(name) + 1]], tags
        )

    def get_markup(self, tags: NDArray[np.intp]) -> pa.Array:
        """Return the raw XML from each of `tags` up to the next tag."""
        return slice_bytes(self._chunk, self._bounds[tags], self._bounds[tags + 1])

    def find_text_runs(self) -> NDArray[np.intp]:
        """Return the indices of the tags that hold a string's text, without phonetic guides."""
        tags = self.find_start_tags(b"t")
        return tags[~np.isin(tags - 1, self.find_start_tags(b"rPh"))]

    def get_texts(self, parents: NDArray[np.intp], leaves: NDArray[np.intp]) -> pa.Array:
        """Return, for each of `parents`, the joined text of the `leaves` before the next parent."""
        tag_ends = self._find_tag_ends(leaves)
        is_empty = self._data[tag_ends - 1] == ord("/")
        ends = self._bounds[leaves + 1]
        runs = _decode_entities(
            slice_bytes(self._chunk, np.where(is_empty, ends, tag_ends + 1), ends)
        )
        bounds = np.append(np.searchsorted(leaves, parents), len(leaves)).astype(np.int32)
        texts = pc.binary_join(pa.ListArray.from_arrays(bounds, runs), "")
        return rewrite_values(texts, pc.match_substring(texts, "_x"), _decode_hex_escapes)

    def _find_tag_ends(self, tags: NDArray[np.intp]) -> NDArray[np.intp]:
        """Return the offset of the ">" that ends each of `tags`, whose names are one letter."""
        tag_ends: NDArray[np.intp] = self._bounds[tags] + 2
        longer_indices = np.flatnonzero(self._data[tag_ends] != ord(">"))
        matches = pc.extract_regex(
            self.get_markup(tags[longer_indices]), f"^<.(?P<rest>{TAG_CONTENT})"
        )
        tag_ends[longer_indices] += pc.binary_length(matches.field(0)).to_numpy()
        return tag_ends


def _read_validated(archive: zipfile.ZipFile, part: str, prefixes: set[bytes]) -> Iterator[bytes]:
    """Yield the part's blocks after expat has checked them.

    Each prefix that is declared for the spreadsheet namespace is added to `prefixes`.
    """

    def record_prefix(prefix: str | None, uri: str | None) -> None:
        if prefix and re.search(r"/spreadsheetml/(2006/)?main$", uri or ""):
            prefixes.add(prefix.encode())

    def reject_doctype(*_: object) -> None:
        raise build_corrupt_workbook_error()

    parser = expat.ParserCreate(namespace_separator=" ")
    parser.StartNamespaceDeclHandler = record_prefix
    parser.StartDoctypeDeclHandler = reject_doctype
    try:
        with archive.open(part) as xml:
            while block := xml.read(_BLOCK_BYTES):
                parser.Parse(block)
                yield block
        parser.Parse(b"", True)
    except (*_CORRUPTION_ERRORS, *_UNREADABLE_ERRORS):
        raise build_corrupt_workbook_error() from None


def _transcode_xml(blocks: Iterator[bytes]) -> Iterator[bytes]:
    head = next(blocks)
    declaration = _ENCODING.match(head)
    is_utf16 = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    encoding = "utf-16" if is_utf16 else declaration[1].decode().lower() if declaration else "utf-8"
    return transcode_to_utf8(chain([head], blocks), encoding, None)


def _strip_special_markup(text: bytes) -> tuple[bytes, bytes]:
    """Remove comments and processing instructions, and convert CDATA sections to escaped text.

    Returns the result and any unterminated construct at the end of `text`.
    """
    # One byte is found many times as fast as two.
    if not any(character in text and b"<" + character in text for character in (b"!", b"?")):
        return text, b""
    parts = _SPECIAL_MARKUP.split(text)
    unfinished = parts[-2] or b""
    parts[1::3] = [
        (cdata or b"").replace(b"&", b"&amp;").replace(b"<", b"&lt;") for cdata in parts[1::3]
    ]
    del parts[2::3]
    return b"".join(parts), unfinished


def _strip_extensions(text: bytes) -> tuple[bytes, bytes]:
    """Remove `extLst` elements, whose tags belong to other programs whatever their names.

    Returns the result and any unterminated element at the end of `text`.
    """
    if b"<extLst" not in text:
        return text, b""
    kept, start, depth = [], 0, 0
    for tag in _EXTENSION.finditer(text):
        if not depth:
            kept.append(text[start : tag.start()])
            start = tag.start()
        depth += -1 if tag[1] else not tag[0].endswith(b"/>")
        if not depth:
            start = tag.end()
    remainder = text[start:]
    return (b"".join(kept), remainder) if depth else (b"".join([*kept, remainder]), b"")


def _decode_entities(texts: pa.Array) -> pa.Array:
    """Decode entities and normalize line breaks, as an XML parser does."""
    if (needs_decoding := contains_any_byte(texts, b"&\r")).true_count:
        encoded = "</t><t>".join(
            pc.replace_substring(texts.filter(needs_decoding), ">", "&gt;").tolist()
        )
        decoded = [
            element.text for element in ElementTree.fromstring(f"<all><t>{encoded}</t></all>")
        ]
        texts = pc.replace_with_mask(texts, needs_decoding, pa.array(decoded, pa.string()))
    return texts


def _decode_hex_escapes(text: str) -> str:
    """Decode escapes such as _x000D_, the UTF-16 in which Excel writes what XML cannot hold."""
    return _ESCAPE.sub(
        lambda match: bytes.fromhex(re.sub("[_x]", "", match[0])).decode("utf-16-be"), text
    )
