"""Recognizes text that is not a table, although it would parse as one."""

import re
from collections import Counter

from standpipe.errors import FileFormatError
from standpipe.tabular.cell_patterns import is_value
from standpipe.tabular.delimited.header import HeaderCandidate
from standpipe.tabular.delimited.sample import SampleRecord
from standpipe.tabular.settings import DELIMITERS

# JSON in a quoted cell has its quotes doubled, so it does not match.
_JSON_PATTERN = re.compile(
    rb"""\{\s*"[^"]+"\s*:  # a key
    | (?:^|[=(])\s*+ (?:[\[{][\s\[\]{}]*+$ | \[\s*\[["\d] | \[\s*\{\s*\w+:)""",
    re.VERBOSE,
)
_DOCUMENT_START = re.compile(rb"\s*<(?:[!?]|html[\s>])", re.IGNORECASE)
_TAG_START = re.compile(rb"\s*<[a-z_]", re.IGNORECASE)
_TAG_END = re.compile(rb"</[\w:.-]+>|/>")
_BLANK_CHARACTERS = '" \xa0\r\n' + "".join(DELIMITERS.values())


def is_blank(lines: list[bytes]) -> bool:
    """Return whether `lines` hold only whitespace, quotes and delimiters."""
    return not b"".join(lines).decode(errors="replace").strip(_BLANK_CHARACTERS)


def are_comments(records: list[SampleRecord]) -> bool:
    """Return whether `records`, which all start with `#`, are comments rather than a table."""
    first, *rest = records
    if not rest:
        return first.is_comment or not any(map(is_value, first.cells))
    multi_column_records = [record for record in records if record.width > 1]
    widths = Counter(
        record.width
        for record in multi_column_records
        if not record.is_spaced or multi_column_records == records
    )
    is_table = max(widths.values(), default=0) > 1
    is_list = all(is_value(record.cells[0].lstrip("#")) for record in rest)
    return not (is_table or is_list) and all(
        record.is_comment or record.is_label for record in records
    )


def check_not_markup_or_json(candidate: HeaderCandidate, lines: list[bytes]) -> None:
    """Raise `FileFormatError` if the header or its preamble is HTML, XML or JSON.

    In a single-column file, the sampled rows are checked too.
    """
    header, sample = candidate.header, b"".join(lines[: candidate.records[-1].next_line])
    for record in candidate.records if header.width == 1 else [*candidate.preamble, header]:
        line = lines[record.line - 1]
        # `<Id>,<Name>` is a header, and the values of a single column may be snippets of HTML.
        context = sample if record.width == 1 else line
        is_element = (
            record.line <= header.line and _TAG_START.match(line) and _TAG_END.search(context)
        )
        if is_element or _DOCUMENT_START.match(line):
            finding = "HTML or XML. Send CSV, JSON or xlsx"
        elif not record.has_hash_prefix and _JSON_PATTERN.search(line):
            finding = "JSON, but the file starts with other text. Remove that"
        else:
            continue
        raise FileFormatError(
            f"Line {record.line} holds {finding} or, if it is delimited text, set `header_line`."
        )
