"""Reads a JSON object with exactly one list of objects, as in `{"items": [...]}`, as that list."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Final

import msgspec
import numpy as np

from standpipe.tabular.cell_patterns import normalize_name
from standpipe.tabular.json.chunking import PARSE_ERRORS, find_unquoted_bytes, get_depth_changes

ROW_LIST_KEYS: Final = {"data", "items", "records", "results", "rows", "value", "values"}
"""Keys that mark an empty or scalar list as the row list, rather than a field such as tags."""

# A `Raw` is a view, so decoding copies nothing.
_OBJECT_DECODER = msgspec.json.Decoder(dict[str, msgspec.Raw])
_LIST_START = re.compile(rb"\[\s*(.)", re.DOTALL)
_EMPTY_VALUE = re.compile(rb'null|false|0|""|\[\s*\]|\{\s*\}')
_BLOCK_BYTES = 1 << 20
_MAX_ENVELOPE_BYTES = 100_000_000  # an envelope is held in memory


def unwrap_envelope(
    blocks: Iterator[bytes], expected_names: Iterable[str]
) -> tuple[Iterator[bytes], bool]:
    """Return the blocks of the envelope's list and True, or else the same text and False."""
    head = next(blocks)
    if _has_second_value(head):
        return chain([head], blocks), False
    text = bytearray(head)
    for block in blocks:
        text += block
        if len(text) > _MAX_ENVELOPE_BYTES:  # the row parser rejects it, with advice
            return chain(_split_blocks(memoryview(text)), blocks), False
    try:
        rows = _find_row_list(text, set(map(normalize_name, expected_names)))
    except (*PARSE_ERRORS, RecursionError):  # the row parser reports invalid JSON
        rows = None
    return _split_blocks(memoryview(text if rows is None else rows)), rows is not None


def _split_blocks(view: memoryview) -> Iterator[bytes]:
    for offset in range(0, len(view), _BLOCK_BYTES):
        yield bytes(view[offset : offset + _BLOCK_BYTES])


def _has_second_value(head: bytes) -> bool:
    offsets = find_unquoted_bytes(head, b"[]{}")
    depths = np.cumsum(get_depth_changes(np.frombuffer(head, np.uint8)[offsets]))
    return bool((depths[:-1] == 0).any())


def _find_row_list(text: bytearray | msgspec.Raw, expected_names: set[str]) -> msgspec.Raw | None:
    """Search the object in `text` or, if it has no list that could hold rows, its only object."""
    lists, objects = [], []
    members = _OBJECT_DECODER.decode(text)
    keys = set(map(normalize_name, members))
    if keys & expected_names and not keys & ROW_LIST_KEYS - expected_names:
        return None  # it has the destination's columns, so it is a row with a nested list
    for key, value in members.items():
        view = memoryview(value)
        if key.casefold() in {"error", "errors"}:
            if not _EMPTY_VALUE.fullmatch(view):
                return None  # the response of a failed request may lack rows
        elif start := _LIST_START.match(view):
            if start[1] in b"{[" or key.casefold() in ROW_LIST_KEYS:
                lists.append(value if start[1] in b"{]" else None)
        elif view[0] == ord("{"):
            objects.append(value)
    if not lists and len(objects) == 1:
        return _find_row_list(objects[0], expected_names)
    return lists[0] if len(lists) == 1 else None
