"""Recognizes a file that holds a message, such as a server's error, in place of a table."""

import re

from standpipe.tabular.cell_patterns import normalize_name
from standpipe.tabular.delimited.header import HeaderCandidate, HeaderError

_SENTENCE = re.compile(r"\S+ \S+ .*\w{3}[.!]+$")
_ERROR_WORD = re.compile(r"error|failed|forbidden|unauthori[sz]ed|timeout", re.IGNORECASE)


def check_not_error_message(
    candidate: HeaderCandidate, has_rows: bool, expected_names: set[str]
) -> None:
    """Raise `HeaderError` if the header of `candidate` looks like a message."""
    header, texts = candidate.header, candidate.header.texts
    is_sentence = bool(_SENTENCE.match(" ".join(texts))) or header.is_label
    is_text = (header.width == 1 or header.is_spaced) and not candidate.is_explicit
    is_message = is_sentence and (is_text or not has_rows)
    if not (has_rows or candidate.is_explicit):
        word_count = max(len(text.split()) for text in texts)
        is_message |= is_text and word_count > min(header.width, 2)
        is_message |= bool(_ERROR_WORD.fullmatch(texts[0]))
        is_message |= bool(expected_names) and expected_names.isdisjoint(map(normalize_name, texts))
    if is_message and not candidate.has_expected_names:
        advice = " If it is the header, set `header_line`." if has_rows or not is_sentence else ""
        raise HeaderError(
            f"Line {header.line} looks like a message, such as an error, and not like a header. "
            f"Open the file to check it, and export the data again.{advice}"
        )
