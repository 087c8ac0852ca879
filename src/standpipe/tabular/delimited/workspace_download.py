"""Recognizes the CSV that Analysis Workspace downloads, whose totals have no label."""

import re

from standpipe.errors import FileFormatError

_LEADING_COMMENTS = re.compile(rb'(?:[\s,;]*+"?#[^\r\n]*+)*+[\r\n]*')
_TABLE_BANNER = re.compile(rb'(?<!#)#{20,}+[\s,;"]++# [^\r\n]*+[\s"]++#{20}')


def check_not_workspace_download(sample: bytes) -> None:
    """Raise `FileFormatError` if `sample` is the start of an Analysis Workspace download.

    Its comments identify it, even after a user has named its first column.
    """
    match = _LEADING_COMMENTS.match(sample)
    if not (match and _TABLE_BANNER.search(match[0])):
        return
    if re.search(rb"#={20}|Freeform", match[0]) or sample.startswith((b",", b";"), match.end()):
        raise FileFormatError(
            "This is an Analysis Workspace download. Its tables mix totals and breakdowns with "
            "their rows, so loading it would count values twice. Request the report from Data "
            "Warehouse instead."
        )
