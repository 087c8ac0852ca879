"""Splits delimited text into chunks of complete rows that threads can parse in parallel."""

import codecs
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, pairwise

import numpy as np

from standpipe.errors import LimitExceededError
from standpipe.tabular.batch import TablePart, build_too_long_error, format_line_location
from standpipe.tabular.delimited import quotes
from standpipe.tabular.delimited.chunk import DelimitedChunk
from standpipe.tabular.delimited.layout import SAMPLE_BYTES, DelimitedLayout, find_layout
from standpipe.tabular.delimited.workspace_download import check_not_workspace_download
from standpipe.tabular.encoding import Utf8Evidence, find_undecodable_lines
from standpipe.tabular.settings import MAX_BATCH_CELLS, MAX_ROW_BYTES, ReadSettings

_MAX_CHUNK_ROWS = 250_000  # a ragged row allocates Python objects, however narrow the table is


def read_head(blocks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """Return more than `SAMPLE_BYTES` bytes, or all if there are fewer, and the other blocks."""
    head_blocks, size = [], 0
    while size <= SAMPLE_BYTES + len(codecs.BOM_UTF8) and (block := next(blocks, None)) is not None:
        head_blocks.append(block)
        size += len(block)
    return b"".join(head_blocks), blocks


def split_delimited(
    head: bytes,
    remaining_blocks: Iterator[bytes],
    member: str | None,
    settings: ReadSettings,
    chunk_bytes: int,
    *,
    is_sheet: bool = False,
) -> TablePart | None:
    """Return the header and chunks of delimited text, or None if it has no header.

    `head` holds more than `SAMPLE_BYTES`, or else the entire text.
    """
    check_not_workspace_download(head[:SAMPLE_BYTES])
    layout = find_layout(head[:SAMPLE_BYTES], len(head) <= SAMPLE_BYTES, settings)
    if not layout:
        return None
    if indices := find_undecodable_lines(head[: layout.data_offset]):
        raise Utf8Evidence.from_blocks([head]).build_error(member, indices[0] + 1)
    head_blocks = (
        head[offset : offset + chunk_bytes]
        for offset in range(layout.data_offset, len(head), chunk_bytes)
    )
    chunks = _iter_chunks(
        chain(head_blocks, remaining_blocks), layout, member, chunk_bytes, is_sheet
    )
    header = [name for name in layout.names if name]
    return TablePart(
        header, (chunk.parse_batch for chunk in chunks), layout.delimiter, layout.header.line
    )


def _iter_chunks(
    blocks: Iterator[bytes],
    layout: DelimitedLayout,
    member: str | None,
    chunk_bytes: int,
    is_sheet: bool,
) -> Iterator[DelimitedChunk]:
    """Regroup `blocks` into chunks that end at row boundaries."""
    line_number = layout.header.next_line
    pending_blocks: list[bytes] = []

    def build_chunk(text: bytes, end: int) -> DelimitedChunk:
        nonlocal line_number
        data = memoryview(text)[:end]
        line_count = quotes.count_lines(np.frombuffer(data, np.uint8))
        line_number += line_count
        return DelimitedChunk(data, line_number - line_count, line_count, layout, member, is_sheet)

    for block in blocks:
        pending_blocks.append(block)
        if sum(map(len, pending_blocks)) < chunk_bytes:
            continue
        text = b"".join(pending_blocks)
        end = quotes.find_last_row_end(text, layout.delimiter)
        pending_blocks = [text[end:]]
        if end:
            yield from _limit_chunk_size(build_chunk(text, end))
        if len(pending_blocks[0]) > MAX_ROW_BYTES:
            raise _build_long_row_error(member, line_number)
    if any(pending_blocks):
        text = b"".join(pending_blocks)
        if not text.endswith((b"\r", b"\n")):
            text += b"\n"
        yield from _limit_chunk_size(build_chunk(text, len(text)))


def _build_long_row_error(member: str | None, line_number: int) -> LimitExceededError:
    advice = "Check it for a quote that is never closed."
    return build_too_long_error(
        f"The row that starts on {format_line_location(member, line_number)}", advice
    )


def _limit_chunk_size(chunk: DelimitedChunk) -> Iterator[DelimitedChunk]:
    """Split a chunk of many lines, because each parsed line uses the memory of a full row."""
    max_rows = min(MAX_BATCH_CELLS // len(chunk.layout.names), _MAX_CHUNK_ROWS)
    if chunk.line_count <= max_rows and len(chunk.data) <= MAX_ROW_BYTES:
        yield chunk
        return
    data = np.frombuffer(chunk.data, np.uint8)
    offsets = np.append(0, quotes.find_row_ends(data, chunk.layout.delimiter))
    if (long_row_offsets := offsets[:-1][np.diff(offsets) > MAX_ROW_BYTES]).size:
        raise _build_long_row_error(
            chunk.member, chunk.first_line + quotes.count_lines(data[: long_row_offsets[0]])
        )
    line_number = chunk.first_line
    for start, end in pairwise([0, *offsets[max_rows:-1:max_rows], len(data)]):
        line_count = quotes.count_lines(data[start:end])
        if bytes(row_data := chunk.data[start:end]).strip(b"\r\n"):
            yield replace(chunk, data=row_data, first_line=line_number, line_count=line_count)
        line_number += line_count
