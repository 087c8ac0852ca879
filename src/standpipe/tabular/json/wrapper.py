"""Detects a file whose single JSON object is a wrapper around the rows, rather than one row."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from standpipe.errors import AmbiguousFileError, BadFileError
from standpipe.tabular.cell_patterns import is_value, normalize_name
from standpipe.tabular.json.chunking import PARSE_ERRORS, UNWRAP_ADVICE, JsonChunk
from standpipe.tabular.json.envelope import ROW_LIST_KEYS

_MESSAGE_KEYS = {
    "detail",
    "error",
    "errordescription",
    "errormessage",
    "errors",
    "fault",
    "message",
}
_RESPONSE_KEYS = _MESSAGE_KEYS | {
    *("code", "documentation", "errorcode", "instance", "ok", "path", "reason", "requestid"),
    *("status", "statuscode", "success", "timestamp", "title", "traceid", "type"),
}


def check_not_wrapper(
    chunks: Iterator[JsonChunk | BadFileError],
) -> Iterator[JsonChunk | BadFileError]:
    """Return `chunks`, or raise `AmbiguousFileError` if they are one object that wraps a table."""
    first_chunks = list(islice(chunks, 2))
    match first_chunks:
        case [JsonChunk(is_array=False) as chunk] if len(chunk.record_ends) == 1:
            if finding := _describe_non_row(chunk):
                raise AmbiguousFileError(
                    f"{chunk.member or 'The file'} is one JSON object that seems to {finding} If "
                    "it really is one row, put [ and ] around it."
                )
    return chain(iter(first_chunks), chunks)


def _describe_non_row(chunk: JsonChunk) -> str | None:
    """Return what the object in `chunk` seems to be, with advice, or None if it is a row."""
    with suppress(*PARSE_ERRORS):  # the row parser reports invalid JSON
        match chunk.decode_values(chunk.text, suffix=b""):
            case [dict(record)] if record and _is_wrapper(record):
                return f"hold a table, not to be a row. {UNWRAP_ADVICE}"
            case [dict(record)] if _is_error_response(record):
                return "be a server's error response. Export the data again."
    return None


def _is_wrapper(record: dict[str, Any]) -> bool:
    """Return whether `record` has only nested values, only data values as keys, or nested rows."""
    return (
        all(map(_is_nested, record.values()))
        or all(map(is_value, record))
        or _has_nested_rows(record)
    )


def _is_error_response(record: dict[str, Any]) -> bool:
    """Return whether `record` has a message, and otherwise only fields of an HTTP response."""
    keys = {normalize_name(key) for key, value in record.items() if value}
    return keys <= _RESPONSE_KEYS and bool(keys & _MESSAGE_KEYS)


def _has_nested_rows(record: dict[str, Any]) -> bool:
    """Return whether `record` contains, at any depth, a list or a mapping of rows."""
    for key, value in record.items():
        if isinstance(value, list):
            if key.casefold() in ROW_LIST_KEYS or any(map(_is_nested, value)):
                return True
        elif isinstance(value, dict):
            is_table = len(value) > 1 and all(map(_is_nested, value.values()))
            if is_table or _has_nested_rows(value):
                return True
    return False


def _is_nested(value: object) -> bool:
    """Return whether `value` is a JSON array or object."""
    return isinstance(value, list | dict)
