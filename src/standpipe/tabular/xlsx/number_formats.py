"""Interprets a number format: whether its number is a quantity, a code, a date or a duration.

A format has up to three sections for numbers, and the value selects the section that applies.
"""

import operator
import re
from functools import lru_cache, partial
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from standpipe.tabular.xlsx import cell_formatters
from standpipe.tabular.xlsx.cell_formatters import CellFormatter, FormatToken
from standpipe.tabular.xlsx.xml_parsing import parse_raw_values

# A workbook does not store the codes of built-in formats. Only their category matters here.
BUILT_IN_FORMATS = (
    dict.fromkeys([*range(14, 23), *range(27, 37), *range(50, 59), *range(71, 82)], "yyyy-mm-dd")
    | dict.fromkeys([*range(18, 22), 32, 33, 45, 47, 75, 76, 78, 80], "h:mm:ss")
    | dict.fromkeys([46, 79], "[h]:mm:ss")
)

_MAX_FORMAT_LENGTH = 1_000  # Excel allows 255 characters, to which a file adds escapes
_TOKEN = re.compile(r'"[^"]*"|\[[^]]*]|[\\_*].|general|.', re.DOTALL | re.IGNORECASE)
_CONDITION = re.compile(r"\[\s*(<>|[<>]=?|=)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*]")
_ELAPSED_TIME = re.compile(r"\[(h+|m+|s+)]", re.IGNORECASE)
_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    "=": operator.eq,
    "<>": operator.ne,
    ">=": operator.ge,
    ">": operator.gt,
}


class _FormatCase(NamedTuple):
    comparison: str
    bound: float
    formatter: CellFormatter


@lru_cache
def build_formatter(number_format: str, is_1904: bool, decimal_separator: str) -> CellFormatter:
    """Return the function that formats the raw values of cells with `number_format`."""
    if len(number_format) > _MAX_FORMAT_LENGTH:  # its text could be copied into every cell
        return partial(
            cell_formatters.raise_lost_value,
            "has a number format that is too long. Apply a shorter format.",
        )
    sections = _split_sections(number_format)
    number_formatter = partial(cell_formatters.format_numbers, decimal_separator)
    formatters = [
        _build_section_formatter(section, is_1904, decimal_separator) for section in sections
    ]
    default_formatter = next(filter(None, formatters), number_formatter)
    if formatters == [default_formatter] or not any(formatters):
        return default_formatter
    # A section of only literal text, such as "n/a", hides a value that is still stored.
    cases = [
        _FormatCase(*condition, formatter or default_formatter)
        for condition, formatter in zip(_parse_conditions(sections), formatters, strict=True)
    ]
    # The exception is 0 in a date format: a formula returns it for an empty date, so it is blank.
    zero_case_index = next(
        (
            case_index
            for case_index, case in enumerate(cases)
            if _COMPARISONS[case.comparison](0, case.bound)
        ),
        None,
    )
    if (
        zero_case_index is not None
        and not formatters[zero_case_index]
        and any(map(_is_datetime_section, sections))
    ):
        cases.insert(0, _FormatCase("=", 0, cell_formatters.format_blanks))
    return partial(_format_by_case, cases, default_formatter)


def _split_sections(number_format: str) -> list[list[str]]:
    """Return the tokens of each section, without the last section if it is for text."""
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(number_format):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    return (sections[:-1] if "@" in sections[-1] else sections)[:3]


def _parse_conditions(sections: list[list[str]]) -> list[tuple[str, float]]:
    """Return each section's comparison and bound.

    A section without a condition is for positive numbers, negative numbers or all others.
    """
    implied = [(">" if len(sections) == 3 else ">=", 0.0), ("<", 0.0)][: len(sections) - 1]
    explicit = (
        next(filter(None, map(_CONDITION.fullmatch, section)), None) for section in sections
    )
    return [
        (match[1], float(match[2])) if match else default
        for match, default in zip(explicit, [*implied, ("<>", np.nan)], strict=True)
    ]


def _build_section_formatter(
    tokens: list[str], is_1904: bool, decimal_separator: str
) -> CellFormatter | None:
    """Return the formatter for one section, or None if the section does not show the value."""
    codes = _extract_format_codes(tokens)
    if any(map(_ELAPSED_TIME.fullmatch, tokens)):
        return cell_formatters.format_durations
    if _is_datetime_section(tokens):
        date_formatter = partial(cell_formatters.format_dates, is_1904)
        is_time_only = re.search("[hs]", codes) and not re.search("[dy]", codes)
        if not is_time_only:
            return date_formatter
        negative_case = _FormatCase("<", 0, cell_formatters.format_durations)
        return partial(_format_by_case, [negative_case], date_formatter)
    if not re.search("[0#?]", codes):
        return None
    number_formatter = partial(cell_formatters.format_numbers, decimal_separator)
    integer_part, has_fraction, _ = codes.partition(".")
    template = list(map(_parse_token, tokens))
    prefix = "".join(
        token.text for token in takewhile(lambda token: not token.is_placeholder, template)
    )
    adds_digits = re.search("0.*[0#?]", integer_part) or re.search("[0-9]", prefix)
    if not adds_digits or re.search("[,%/]|e[-+]", codes):
        return number_formatter
    padded_formatter = partial(
        cell_formatters.format_zero_padded, integer_part.count("0"), number_formatter
    )
    return (
        padded_formatter
        if has_fraction
        else partial(cell_formatters.format_codes, template, padded_formatter)
    )


def _extract_format_codes(tokens: list[str]) -> str:
    """Return the lowercase format codes, without quoted, escaped or bracketed tokens."""
    codes = (token.replace("general", "#") for token in map(str.lower, tokens))
    return "".join(code for code in codes if len(code) == 1)


def _is_datetime_section(tokens: list[str]) -> bool:
    """Return whether the section formats a date or a time of day.

    Writers leave words unquoted, as in 0.00 USD. A time has zeros only as in ss.00 and h:00.
    """
    codes = re.sub("(?<=s)[.,]0+|0*:0+", "", _extract_format_codes(tokens))
    has_letters = re.search("[bdeghmsy]|aaa", codes) and not any(
        map(_ELAPSED_TIME.fullmatch, tokens)
    )
    return bool(has_letters) and ("yy" in codes or not re.search("[0#?]", codes))


def _parse_token(token: str) -> FormatToken:
    if token.lower() in {"0", "#", "?", "general"}:
        return FormatToken("0" if token == "0" else "", is_placeholder=True)
    if token[0] == '"':
        return FormatToken(token[1:-1])
    # Colours, conditions and padding add no text.
    return FormatToken("" if token[0] in "[_*" else token[-1])


def _format_by_case(
    cases: list[_FormatCase], default_formatter: CellFormatter, raw_values: pa.Array
) -> pa.Array:
    """Format each number with the first case whose condition it meets."""
    numbers = parse_raw_values(raw_values, pa.float64()).to_numpy()
    masks = [_COMPARISONS[case.comparison](numbers, case.bound) for case in cases]
    formatters = [*(case.formatter for case in cases), default_formatter]
    case_indices = np.select(masks, range(len(cases)), len(cases))
    return cell_formatters.format_by_group(case_indices, formatters.__getitem__, raw_values)
