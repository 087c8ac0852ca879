"""Detects JSON from the start of a text, including JSON that is invalid or holds no rows.

Such a text would otherwise parse as the header of a delimited file, and silently load zero rows.
"""

import re

# Whitespace and comments.
_SKIP = r"(?:\s|(?://|\#\s)[^\r\n]*|/\*.*?\*/)*+"
_SCALAR = r"(?:-?\d[\d.eE+-]*+|true|false|null|NaN|-?Infinity)"
_BRACKETED_NAME = r"""\[ (?:[\w.-]+ | "[^"\\]*" | '[^']*' | \{[\w ]+\}) \]"""
_JSON_START = re.compile(
    rf"""{_SKIP}
    (?!{_BRACKETED_NAME} (?:[ \t]*[^\s/] | \s+[^\s/\[{{]))  # a header, with more names or with rows
    (?:
        (?P<array>\[{_SKIP})++ (?:[{{\]"']|\Z|{_SCALAR}{_SKIP}(?:[,\]]|\Z))
      | \{{{_SKIP} (?:["'}}]|\Z|\w+:\s*["'\d\[{{])
      | (?:null|true|false) (?:\s*\Z|\s*\n[{{\[])
      | "\[?\{{\\"  # JSON that was encoded twice
    )""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)


def is_json(text: str) -> bool:
    """Return whether `text` starts like JSON."""
    return bool(_JSON_START.match(text))


def is_array(text: str) -> bool:
    """Return whether `text` starts like a JSON array."""
    return bool((match := _JSON_START.match(text)) and match["array"])
