"""Splits a JSON stream into chunks of complete records that threads can parse in parallel."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from enum import Enum, auto
from functools import reduce
from itertools import chain, pairwise
from typing import Any, Final

import msgspec
import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from standpipe.errors import BadFileError, FileFormatError, LimitExceededError
from standpipe.tabular.batch import build_too_long_error
from standpipe.tabular.settings import MAX_DEPTH, MAX_ROW_BYTES
from standpipe.tabular.text import get_value_bytes, slice_bytes

PARSE_ERRORS: Final = (msgspec.DecodeError, ValueError, ArithmeticError)
"""The exceptions for invalid JSON. Their messages may quote a row, so they are never shown."""
UNWRAP_ADVICE: Final = 'Save just the list of rows, in pandas with orient="records".'

_DECODER = msgspec.json.Decoder(float_hook=Decimal)
_TRUNCATED_MESSAGE = "Input data was truncated"  # msgspec has no class for this
_PARTIAL_NUMBER = re.compile(rb"(?:[-+.]|(?<=\d)[eE])\Z")  # msgspec calls it invalid, not truncated
_NON_OBJECT_START = re.compile(rb'[\s,]*(?:["\[\d-]|true|false|null)')
_WINDOW_BYTES = 1 << 18  # small enough for the CPU cache
_WHITESPACE = b" \t\r\n"
_INVALID_REASON = "is not valid JSON in UTF-8. Correct it, or export the file again."
_NOT_OBJECT_REASON = 'is not a JSON object. Save each row as one, such as {"id": 1}, or send CSV.'


class _Syntax(Enum):
    """Whether a text is valid JSON, a prefix of valid JSON, or neither."""

    COMPLETE = auto()
    TRUNCATED = auto()
    INVALID = auto()


@dataclass(frozen=True)
class JsonChunk:
    """The text from the end of one record to the end of a later one."""

    text: bytes
    record_ends: NDArray[np.intp]
    """The end offset of each record. Empty if the chunk holds no complete record."""
    first_record_index: int
    """The number of records before this chunk."""
    is_array: bool
    member: str | None

    def to_compact_json(self) -> bytes:
        """Return the records without whitespace, each preceded by a comma.

        Raises one of `PARSE_ERRORS` if the text is not valid JSON.
        """
        text: bytes | memoryview = self.text
        if not self.is_array:
            records = slice_bytes(self.text, np.append(0, self.record_ends[:-1]), self.record_ends)
            text = get_value_bytes(pc.binary_join_element_wise("", records, ",")).data
        return msgspec.json.format(b"".join([b"[{}", text, b"]"]), indent=-1)[3:-1]

    def build_parse_error(self) -> FileFormatError:
        """Parse the records one by one, and return an error that names the first invalid one."""
        record_index, reason = self._find_first_invalid_record()
        return FileFormatError(f"{format_record_location(self.member, record_index)} {reason}")

    def _find_first_invalid_record(self) -> tuple[int, str]:
        record_index = self.first_record_index
        record_ends = self.record_ends.tolist() or [len(self.text)]
        for start, end in pairwise([0, *record_ends]):
            try:
                values = self.decode_values(self.text[start:end], suffix=b"]")
            except PARSE_ERRORS:
                return record_index, self._explain_invalid_json(self.text[start:end])
            for value in values:
                if type(value) is not dict:
                    return record_index, _NOT_OBJECT_REASON
                record_index += 1
        return record_index, _INVALID_REASON

    def _explain_invalid_json(self, text: bytes) -> str:
        for offset in find_unquoted_bytes(text, b"NI/#")[:1]:
            # After an earlier error, such as a missing quote, this byte may be part of a string.
            if self.classify_syntax(text[:offset]) is not _Syntax.INVALID:
                if text.startswith((b"NaN", b"Infinity"), offset):
                    return "holds NaN or Infinity, which JSON does not allow. Write null instead."
                if text.startswith((b"//", b"/*", b"#"), offset):
                    return "has a comment in or before it, which JSON does not allow. Remove it."
        return _NOT_OBJECT_REASON if _NON_OBJECT_START.match(text) else _INVALID_REASON

    def classify_syntax(self, text: bytes) -> _Syntax:
        """Return whether `text` is complete, truncated or invalid JSON."""
        try:
            self.decode_values(_PARTIAL_NUMBER.sub(rb"\g<0>0", text), suffix=b"")
        except PARSE_ERRORS as error:
            return _Syntax.TRUNCATED if str(error) == _TRUNCATED_MESSAGE else _Syntax.INVALID
        return _Syntax.COMPLETE

    def decode_values(self, text: bytes, suffix: bytes) -> list[Any]:
        """Decode the top-level values in `text`. For an array, `suffix` is appended first."""
        if self.is_array:
            return list(_DECODER.decode(b"[{}%b%b" % (text, suffix)))[1:]
        return _DECODER.decode_lines(text)


def format_record_location(member: str | None, record_index: int) -> str:
    """Return a location for a message, such as `Record 3 of the file`."""
    return f"Record {record_index + 1} of {member or 'the file'}"


def iter_json_chunks(
    blocks: Iterator[bytes], is_array: bool, member: str | None, chunk_bytes: int
) -> Iterator[JsonChunk | BadFileError]:
    """Yield chunks of complete records, followed by an error if the text cannot be split.

    The error is yielded, not raised, because invalid JSON in an earlier chunk may be its cause.
    """
    if is_array:  # a comma in place of its bracket makes the first record like the others
        blocks = chain([next(blocks).replace(b"[", b",", 1)], blocks)
    remainder, record_count = b"", 0
    for segment in (
        block[offset : offset + chunk_bytes]
        for block in blocks
        for offset in range(0, len(block), chunk_bytes)
    ):
        text = remainder + segment
        ends, too_deep_offset, too_long_offset = _find_record_boundaries(text, MAX_DEPTH - is_array)
        limit = min(too_deep_offset, too_long_offset)
        if len(ends := ends[ends <= limit]):
            yield JsonChunk(text[: ends[-1]], ends, record_count, is_array, member)
        remainder = text[ends.max(initial=0) : limit].lstrip(_WHITESPACE)
        record_count += len(ends)
        if limit < len(text) or len(remainder) > MAX_ROW_BYTES + chunk_bytes:
            unfinished = JsonChunk(remainder, ends[:0], record_count, is_array, member)
            yield _build_limit_error(
                unfinished,
                _build_depth_error if too_deep_offset < too_long_offset else _build_size_error,
            )
            return
    expected_remainder = b""
    if is_array:
        expected_remainder = b"]" if record_count else b",]"
    if remainder.translate(None, _WHITESPACE) != expected_remainder:
        text, no_ends = remainder.rstrip(_WHITESPACE), np.empty(0, np.intp)
        yield _build_trailing_text_error(JsonChunk(text, no_ends, record_count, is_array, member))


def find_unquoted_bytes(text: bytes, characters: bytes) -> NDArray[np.intp]:
    """Return the offsets of the bytes in `characters` that are outside JSON strings."""
    if b"\\" in text:
        text = text.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    offsets, was_quoted = [], np.uint8(0)
    for start in range(0, len(text), _WINDOW_BYTES):
        window = np.frombuffer(text, np.uint8)[start : start + _WINDOW_BYTES]
        quoted = np.bitwise_xor.accumulate((window == ord('"')).view(np.uint8)) ^ was_quoted
        is_match = reduce(np.logical_or, (window == character for character in characters))
        offsets.append(start + np.flatnonzero(is_match > quoted.view(np.bool_)))
        was_quoted = quoted[-1]
    return np.concatenate(offsets)


def get_depth_changes(characters: NDArray[np.uint8]) -> NDArray[np.int8]:
    """Return 1 for each opening bracket or brace, -1 for each closing one, and otherwise 0."""
    braces = characters | 0x20  # makes square brackets curly
    changes: NDArray[np.int8] = np.subtract(braces == ord("{"), braces == ord("}"), dtype=np.int8)
    return changes


def _find_record_boundaries(text: bytes, max_depth: int) -> tuple[NDArray[np.intp], int, int]:
    """Return the records' end offsets, and the first offsets past the depth and size limits.

    The offset for a limit that is not exceeded is `len(text)`.
    """
    bracket_offsets = find_unquoted_bytes(text, b"[]{}")
    depth_changes = get_depth_changes(np.frombuffer(text, np.uint8)[bracket_offsets])
    is_opening, depths = depth_changes > 0, np.cumsum(depth_changes)
    starts = bracket_offsets[is_opening & (depths == 1)]
    ends = bracket_offsets[~is_opening & (depths == 0)] + 1
    limits = starts + MAX_ROW_BYTES
    exceeded_limits = limits[limits < np.append(ends, len(text))[: len(starts)]]
    too_deep_offset = int(bracket_offsets[depths > max_depth].min(initial=len(text)))
    return ends, too_deep_offset, int(exceeded_limits.min(initial=len(text)))


def _build_limit_error(
    unfinished: JsonChunk, build_error: Callable[[JsonChunk], BadFileError]
) -> BadFileError:
    """Return `build_error(unfinished)`, or the parse error if the text is invalid.

    An unclosed quote or brace makes all the text after it look like one oversized record.
    """
    is_invalid = unfinished.classify_syntax(unfinished.text) is _Syntax.INVALID
    if is_invalid or _NON_OBJECT_START.match(unfinished.text):
        return unfinished.build_parse_error()
    return build_error(unfinished)


def _build_trailing_text_error(last_chunk: JsonChunk) -> FileFormatError:
    """Return the error for text after the last complete record, or for an unclosed array."""
    if last_chunk.classify_syntax(last_chunk.text) is _Syntax.TRUNCATED:
        location = (
            f"after record {last_chunk.first_record_index}"
            if last_chunk.first_record_index
            else "before any complete record"
        )
        return FileFormatError(
            f"The JSON in {last_chunk.member or 'the file'} ends early, {location}. "
            "Send the file again."
        )
    return replace(
        last_chunk,
        text=last_chunk.text.removesuffix(b"]") if last_chunk.is_array else last_chunk.text,
    ).build_parse_error()


def _build_depth_error(chunk: JsonChunk) -> LimitExceededError:
    record = format_record_location(chunk.member, chunk.first_record_index)
    return LimitExceededError(f"{record} is nested more than {MAX_DEPTH} deep, the limit.")


def _build_size_error(chunk: JsonChunk) -> LimitExceededError:
    record = format_record_location(chunk.member, chunk.first_record_index)
    if chunk.is_array or chunk.first_record_index:
        return build_too_long_error(record)
    return build_too_long_error(
        record, f"The record may be an entire table, not a row. {UNWRAP_ADVICE}"
    )
