"""Detects long numbers that a spreadsheet has saved in exponent form, such as `1.23457E+15`."""

import re
from typing import Final

import pyarrow as pa
import pyarrow.compute as pc

from standpipe.tabular.text import get_value_bytes

ROUNDED_REASON: Final = (
    "is in a spreadsheet's exponent form, which loses digits; export it again with all its digits"
)
_EXPONENT_FORM: Final = r"^\s*[-+]?\d(?:[.,](?P<fraction>\d+))?[eE]\+(?P<exponent>\d{2,3})\s*$"
# R writes exact round numbers in this form, and no spreadsheet does.
_EXACT_FORM: Final = r"^\s*-?\d(\.\d{1,3})?e\+0\d\s*$"
_IDENTIFIER_NAME: Final = re.compile(
    r"(id|key|phone|mobile|number|no|sku|ean|upc|gtin)[\W\d_]*(\(.*)?$", re.IGNORECASE
)


def is_identifier_name(name: str) -> bool:
    """Return whether a column is named for ids or phone numbers, as `Order ID (evar1)` is."""
    return bool(_IDENTIFIER_NAME.search(name))


def find_exponent_forms(text: pa.Array) -> pa.Array | None:
    """Return a mask of the cells in exponent form, or None if there is none."""
    if not (get_value_bytes(text) == ord("+")).any():
        return None
    mask = pc.match_substring_regex(text, _EXPONENT_FORM)
    return mask.fill_null(False) if mask.true_count else None


def find_rounded_integers(text: pa.Array) -> pa.Array | None:
    """Return a mask of the cells in exponent form that omit digits, or None if there is none."""
    if find_exponent_forms(text) is None:
        return None
    parts = pc.extract_regex(text, _EXPONENT_FORM)
    exponents = pc.struct_field(parts, "exponent").cast(pa.int32())
    omits_digits = pc.greater(exponents, pc.binary_length(pc.struct_field(parts, "fraction")))
    mask = pc.and_not(omits_digits, pc.match_substring_regex(text, _EXACT_FORM))
    return mask.fill_null(False) if mask.true_count else None
