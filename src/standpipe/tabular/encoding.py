"""Transcodes text to UTF-8, and reports the first line that is invalid in its encoding."""

import codecs
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

from standpipe.errors import FileFormatError
from standpipe.tabular.batch import format_line_location

_TRUNCATED_CHARACTER = re.compile(
    rb'(?:\xc3|[\xe0-\xef][\x80-\xbf]|\xf0[\x80-\xbf]{1,2})(?=[",;|\t\r\n])'
)


def transcode_to_utf8(
    blocks: Iterator[bytes], encoding: str, member: str | None
) -> Iterator[bytes]:
    """Yield `blocks` as UTF-8, or raise `FileFormatError` if they are not valid in `encoding`.

    UTF-8 input is not validated here, because the parsers validate it on their own threads.
    """
    if encoding == "utf-8":
        yield from blocks
        return
    decoder, line_number = codecs.getincrementaldecoder(encoding)(), 1
    newlines = io.IncrementalNewlineDecoder(None, translate=True)  # a block may end within CRLF
    try:
        for block in chain(filter(None, blocks), [b""]):
            _, byte_order = decoder.getstate()
            if text := decoder.decode(block, final=not block):
                line_number += newlines.decode(text).count("\n")
                yield text.encode()
    except UnicodeDecodeError as error:
        decoder.setstate((b"", byte_order))
        with suppress(UnicodeError):
            valid_text = decoder.decode(error.object[: error.start])
            line_number += newlines.decode(valid_text, final=True).count("\n")
        raise build_encoding_error(member, line_number, encoding) from None
    except UnicodeError:
        raise build_encoding_error(member, line_number, encoding) from None


@dataclass(frozen=True)
class Utf8Evidence:
    """Counts that distinguish UTF-8 with a few corrupt characters from another encoding."""

    has_bom: bool
    valid_count: int
    """The non-ASCII characters that are UTF-8, or the start of UTF-8 at the end of a cell."""
    invalid_count: int

    @classmethod
    def from_blocks(cls, blocks: Iterable[bytes]) -> Utf8Evidence:
        """Count the valid and invalid non-ASCII characters in `blocks`."""
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        has_bom, valid_count, invalid_count = False, 0, 0
        for index, block in enumerate(chain(filter(None, blocks), [b"\n"])):
            has_bom |= index == 0 and block.startswith(codecs.BOM_UTF8)
            data, text = decoder.getstate()[0] + block, decoder.decode(block)
            replaced_count = text.count("\ufffd")
            valid_count += len(text) - len(text.encode("ascii", "ignore")) - replaced_count
            valid_count += len(_TRUNCATED_CHARACTER.findall(data)) if replaced_count else 0
            invalid_count += replaced_count
        return cls(has_bom, valid_count, invalid_count)

    @property
    def is_utf8(self) -> bool:
        """Whether there is a byte order mark, or valid characters exist and are not outnumbered."""
        return self.has_bom or self.valid_count >= max(self.invalid_count, 1)

    def build_error(self, member: str | None, line_number: int) -> FileFormatError:
        """Return the error for an undecodable line.

        It recommends `encoding` only if that would not garble characters that are valid UTF-8.
        """
        if not (self.has_bom or self.valid_count):
            return build_encoding_error(member, line_number, "utf-8")
        advice = "" if self.is_utf8 else " Only if all of it has another encoding, set `encoding`."
        return FileFormatError(
            f"The bytes on {format_line_location(member, line_number)} are not utf-8 text, but "
            "other parts of the file are. Correct that line, or export the file again as "
            f"UTF-8.{advice}"
        )


def find_undecodable_lines(text: bytes) -> list[int]:
    """Return the index of each line that is not UTF-8."""
    return [
        index
        for index, line in enumerate(text.splitlines())
        if not line.isascii() and line.decode(errors="ignore").encode() != line
    ]


def build_encoding_error(member: str | None, line_number: int, encoding: str) -> FileFormatError:
    """Return the error for a line that is not valid in `encoding`."""
    return FileFormatError(
        f"The bytes on {format_line_location(member, line_number)} are not {encoding} text. If "
        "this is a text file, set `encoding` to the one that it was saved in, such as cp1252 for "
        "Western European languages, cp1251 for Cyrillic or utf-16-le. A wrong `encoding` "
        "garbles letters, so check them in a preview."
    )
