"""Distinguishes values from column names by their text patterns."""

import re

_VALUE_PATTERN = re.compile(
    r"""(?P<date>\d{1,4}[-/.]\d\d?[-/.]\d{1,4}(\D.*)? | [A-Za-z]+\ \d\d?,\ \d{4}.*)
    | (?P<number>[-+]?[$€£¥]?\d[\d.,]*%? | [+(]*\d[-\d\ ().]{6,})
    | (?P<email_or_url>\S+@\S+\.\w+ | https?://\S+)
    | (?P<path>/[\w.%-]+(/[\w.%-]*)*)
    | (?P<uuid>\{?[\da-fA-F]{8}(-?[\da-fA-F]{4}){4,}\}?)""",
    re.VERBOSE,
)
TITLE_PATTERN = re.compile(r"(?i)^(daily|weekly|monthly) | (report|export|list|20\d\d)$|( \S+){3}")
_PLACEHOLDER_PATTERN = re.compile(
    r"\W*(n/?a|nan|null|none|unknown|unspecified)?\W*|\W*\d.*", re.IGNORECASE
)


def get_value_type(cell: str) -> str | None:
    """Return `date`, `number`, `email_or_url`, `path` or `uuid`, or None for other text."""
    match = _VALUE_PATTERN.fullmatch(cell.strip())
    return match and match.lastgroup


def is_value(cell: str) -> bool:
    """Return whether `cell` looks like a date, number, email address, URL, path or UUID."""
    return get_value_type(cell) is not None


def is_name_above_values(cell: str, column: list[str]) -> bool:
    """Return whether `cell` looks like a name, and the first and most of `column` like values."""
    is_name = not (_PLACEHOLDER_PATTERN.fullmatch(cell) or is_value(cell))
    return is_name and 2 * sum(map(is_value, column)) > len(column) and is_value(column[0])


def is_id_above_ids(cell: str, column: list[str]) -> bool:
    """Return whether most of `column` has the shape of `cell`, as `C-17` has that of `C-9`."""
    shapes = _get_id_shapes(cell)
    return 2 * sum(bool(shapes and shapes & _get_id_shapes(text)) for text in column) > len(column)


def normalize_name(name: str) -> str:
    """Return `name` case-folded, with only its letters and digits."""
    return re.sub(r"[\W_]", "", name).casefold()


def _get_id_shapes(cell: str) -> set[str]:
    shapes = {re.sub(r"\d+", "0", cell)} if re.search(r"\d", cell) else set()
    # One digit in a word is not enough, or `prop1` would have the shape of `page1`.
    is_id_like = re.search(r"\d.*\d|^\w?\d|^[^\W_]{15,}$|_(?=\w*\d)[^\W_]{12,}$", cell)
    if is_id_like and not is_value(cell):
        shapes.add(re.sub(r"[^\W_]", "x", cell))
    return shapes
