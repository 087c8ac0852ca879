"""Removes invisible characters from cells that must match exactly, such as keys and addresses."""

from typing import Final

import pyarrow as pa
import pyarrow.compute as pc

from standpipe.tabular.text import get_value_bytes

# Soft hyphen, zero-width spaces, direction marks, invisible operators and the byte order mark.
_INVISIBLE: Final = (
    "[\u00ad\u061c\u180e\u200b\u200e\u200f\u202a-\u202e\u2060-\u2064\u2066-\u206f\ufeff]"
)
# After an emoji or a letter of another script, ZWNJ and ZWJ are part of the spelling.
_REDUNDANT_JOINERS: Final = "(^|[[:ascii:]\\p{Latin}\\p{Z}])[\u200c\u200d]+"


def clean_identifiers(text: pa.Array) -> pa.Array:
    """Remove invisible format characters and surrounding whitespace. An emptied cell is null."""
    characters = get_value_bytes(text)
    if characters.max(initial=0) > 0x7F:
        text = pc.replace_substring_regex(text, _INVISIBLE, "")
        if (get_value_bytes(text) == 0xE2).any():  # the first byte of both joiners
            text = pc.replace_substring_regex(text, _REDUNDANT_JOINERS, r"\1")
    elif characters.min(initial=0xFF) > ord(" "):
        return text
    trimmed = pc.utf8_trim_whitespace(text)
    if len(get_value_bytes(trimmed)) == len(characters):
        return text
    return pc.if_else(pc.equal(trimmed, ""), None, trimmed)
