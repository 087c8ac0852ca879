"""Finds a delimited file's delimiter and header."""

from collections import Counter
from dataclasses import dataclass
from typing import Final

from standpipe.errors import AmbiguousFileError, FileFormatError, LimitExceededError
from standpipe.tabular.cell_patterns import normalize_name
from standpipe.tabular.delimited import content_checks
from standpipe.tabular.delimited.error_messages import check_not_error_message
from standpipe.tabular.delimited.header import HeaderCandidate
from standpipe.tabular.delimited.sample import SampleRecord, parse_records
from standpipe.tabular.settings import DELIMITERS, MAX_COLUMNS, ReadSettings

SAMPLE_BYTES: Final = 1 << 20


@dataclass(frozen=True)
class DelimitedLayout:
    """The delimiter, header and column names of a delimited file."""

    delimiter: str
    header: SampleRecord
    names: tuple[str, ...]
    """One for each cell of a row. A trailing delimiter on the rows adds an empty name."""
    data_offset: int
    """The byte offset of the line after the header."""


def find_layout(sample: bytes, is_complete: bool, settings: ReadSettings) -> DelimitedLayout | None:
    """Return the layout of the file that starts with `sample`, or None if it has no header."""
    lines = sample.splitlines(keepends=True)[: None if is_complete else -1]
    delimiters = [DELIMITERS[settings.delimiter]] if settings.delimiter else DELIMITERS.values()
    records_by_delimiter = {
        delimiter: parse_records(lines, delimiter, settings.header_line or 1)
        for delimiter in delimiters
    }
    if not all(records_by_delimiter.values()):
        if is_complete and content_checks.is_blank(lines):
            return None
        location = f"at line {settings.header_line}" if settings.header_line else "in the first MB"
        raise FileFormatError(f"There is no header {location}, or it is too long.")

    def is_last_record(record: SampleRecord) -> bool:
        return is_complete and content_checks.is_blank(lines[record.next_line - 1 :])

    hash_prefixed_samples = [
        records
        for records in records_by_delimiter.values()
        if all(record.has_hash_prefix for record in records)
    ]
    if hash_prefixed_samples and not settings.header_line:
        if is_last_record(hash_prefixed_samples[0][-1]) and all(
            map(content_checks.are_comments, hash_prefixed_samples)
        ):
            return None
        raise AmbiguousFileError(
            "The lines that start with # could be comments or a table. Set `header_line` to the "
            "line that names the columns."
        )
    expected_names = set(map(normalize_name, settings.expected_names))
    best = _select_delimiter(
        [
            HeaderCandidate(*item, expected_names, bool(settings.header_line))
            for item in records_by_delimiter.items()
        ]
    )
    header = best.header
    if len(header.cells) > MAX_COLUMNS:
        raise LimitExceededError(f"The header has more than {MAX_COLUMNS:,} columns, the limit.")
    if not settings.header_line:
        content_checks.check_not_markup_or_json(best, lines)
        best.validate()
    check_not_error_message(best, not is_last_record(header), expected_names)
    cells = [" ".join(cell.split()) for cell in header.cells[: header.width]]
    cells += [""] * (_count_row_cells(best) - header.width)
    data_offset = sum(map(len, lines[: header.next_line - 1]))
    return DelimitedLayout(best.delimiter, header, tuple(cells), data_offset)


def _count_row_cells(candidate: HeaderCandidate) -> int:
    """Return the cell count of most rows, or else the header's.

    Only rows that differ from the header by nothing but trailing delimiters are counted.
    """
    header, rows = candidate.header, candidate.rows
    counts = Counter(len(row.cells) for row in rows if row.width <= header.width <= len(row.cells))
    majority = (cell_count for cell_count, count in counts.items() if 2 * count > len(rows))
    return min(next(majority, len(header.cells)), MAX_COLUMNS)


def _rank_candidate(candidate: HeaderCandidate) -> tuple[bool, bool, bool, int, int]:
    """Return a sort key that prefers rows that match the header, and the fewest skipped lines."""
    header, cell_count = candidate.header, _count_row_cells(candidate)
    row_matches = [len(row.cells) == cell_count for row in candidate.rows]
    is_regular = all(row_matches[:1]) and 2 * sum(row_matches) >= len(row_matches)
    return (
        len(header.cells) > 1,
        any(row_matches),
        is_regular,
        -header.line,
        sum(row_matches) + header.width,
    )


def _select_delimiter(candidates: list[HeaderCandidate]) -> HeaderCandidate:
    """Return the best candidate, or raise `AmbiguousFileError` if the delimiter is ambiguous."""

    def is_rectangular(candidate: HeaderCandidate) -> bool:
        return all(len(row.cells) == len(candidate.header.cells) > 1 for row in candidate.records)

    best, *others = sorted(candidates, key=_rank_candidate, reverse=True)
    if len(best.header.cells) == 1 and not best.is_explicit:
        return candidates[0]  # in a single column, a value with an unquoted comma is a bad row
    for other in others:
        is_tied = _rank_candidate(other) == _rank_candidate(best) and len(best.header.cells) > 1
        if is_tied or (is_rectangular(other) and not is_rectangular(best)):
            names = {delimiter: name for name, delimiter in DELIMITERS.items()}
            raise AmbiguousFileError(
                f"Both {names[best.delimiter]} and {names[other.delimiter]} could separate the "
                "columns. Set `delimiter`."
            )
    return best
