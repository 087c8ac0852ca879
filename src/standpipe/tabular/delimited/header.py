"""Finds the header among a file's first records, and rejects a choice that could lose a row."""

from collections import Counter
from functools import cached_property
from itertools import chain, dropwhile, filterfalse, pairwise

from standpipe.errors import AmbiguousFileError
from standpipe.tabular import cell_patterns
from standpipe.tabular.cell_patterns import get_value_type, is_value, normalize_name
from standpipe.tabular.delimited.sample import SampleRecord


class HeaderError(AmbiguousFileError):
    """The header line is ambiguous. The destination's column names may resolve it."""


class HeaderCandidate:
    """The most likely header for one delimiter, with the records above and below it.

    It is the first full-width record with the most expected names, or else the first that is not a
    comment.
    """

    def __init__(
        self,
        delimiter: str,
        records: list[SampleRecord],
        expected_names: set[str],
        is_explicit: bool,
    ) -> None:
        """Select the header. `is_explicit` means that `header_line` selects `records[0]`."""
        self.is_explicit = is_explicit
        self.delimiter, self.records, self._expected_names = delimiter, records, expected_names
        gaps = {below.line: below.line - above.next_line for above, below in pairwise(records)}
        spacing = min(gaps.values()) if len(gaps) > 1 else 0  # a file may be double-spaced
        self._block_starts = {line for line, gap in gaps.items() if gap > spacing}
        self.header = records[0] if is_explicit else self._find_header()
        index = records.index(self.header)
        self.preamble, self.rows = records[:index], records[index + 1 :]
        self.has_expected_names = self._count_expected_names(self.header) > 0

    def validate(self) -> None:
        """Raise `HeaderError` if the header could be a row, or another record the header."""
        header, alternatives = self.header, list(filterfalse(self._is_title, self.preamble))
        is_row = _has_values(header) or (not self._is_confirmed and self._resembles_rows())
        if is_row and not (self.has_expected_names or alternatives):
            raise HeaderError(
                f"Line {header.line} holds values such as numbers, dates, ids, emails, URLs or a "
                "word that recurs in its column, so the header seems to be missing. Add a line of "
                f"column names above the rows. Only if line {header.line} has the column names, "
                f"set `header_line` to {header.line}."
            )
        if alternative := next(
            chain(alternatives, filter(self._is_alternative_header, self.rows)), None
        ):
            first, second = sorted([alternative.line, header.line])
            raise HeaderError(
                f"Line {first} could be a title or the header, and line {second} the header or a "
                "row. Set `header_line` to the line that names the columns, or add one if none "
                "does, or, if both do, save each table as a file of its own."
            )

    @cached_property
    def _is_confirmed(self) -> bool:
        return self.has_expected_names or self._is_above_values(self.header)

    def _find_header(self) -> SampleRecord:
        records = [record for record in self.records if not record.has_hash_prefix] or self.records
        _, *rows = [*dropwhile(lambda record: len(record.cells) == 1, records)] or records
        is_list = 2 * sum(len(row.cells) == 1 for row in rows) > len(rows)
        widths = Counter(record.width for record in records if record.width > 1)
        width = max(widths, key=lambda width: (widths[width], width), default=1)
        width = 1 if is_list and len(records[0].cells) == 1 else width
        full_width_records = [record for record in self.records if record.width >= width]
        best_match = max(
            full_width_records,
            key=lambda record: (self._count_expected_names(record), not record.has_hash_prefix),
        )
        if self._count_expected_names(best_match):
            return best_match
        for record, below in pairwise(full_width_records):
            is_text = (
                record.has_hash_prefix or record.is_label or record.is_spaced > below.is_spaced
            )
            is_above_row = _has_values(below) and not (below.has_hash_prefix or below.is_label)
            # `# of Visits` can name a column, if a row follows.
            has_cells = len(record.texts) > 1
            if (has_cells and is_above_row) or (not is_text and (has_cells or width == 1)):
                return record
        return full_width_records[-1]

    def _count_expected_names(self, record: SampleRecord) -> int:
        """Return the number of expected names in `record`, or 0 if they are not its majority."""
        count = len(_get_names(record) & self._expected_names)
        return count if 2 * count > len(record.texts) else 0

    def _is_title(self, record: SampleRecord) -> bool:
        """Return whether `record`, which is above the header, is neither a header nor a row."""
        header, texts, is_confirmed = self.header, record.texts, self._is_confirmed
        is_separated = any(record.line < line <= header.line for line in self._block_starts)
        # If `header` is really a row, its trailing empty cells belong to columns of `record`.
        could_name_columns = header.width <= record.width <= len(header.cells)
        if record.is_comment:
            is_prose = record.is_label or record.is_spaced or not normalize_name(texts[0])
            is_prose |= len(texts) == 1 and len(texts[0].split()) > 3
            is_in_block = record is not self.preamble[-1] and self.preamble[-1].is_comment
            return is_prose or is_in_block or is_confirmed or not could_name_columns
        shares_names = len(_get_names(record) & _get_names(header)) > 1
        if shares_names or (self._count_expected_names(record) and not self.has_expected_names):
            return False
        if record.is_label or (record.is_spaced and not header.is_spaced):
            return not could_name_columns or is_confirmed or (is_separated and record.is_label)
        if len(texts) == 1 and not (is_value(texts[0]) and header.width == 1):
            is_marked = is_separated or bool(cell_patterns.TITLE_PATTERN.search(texts[0]))
            return is_confirmed or (is_marked and not header.is_spaced)
        is_narrow = is_separated and 2 * len(texts) <= header.width
        is_text = is_separated and not _has_values(record)
        return is_narrow or (
            self.has_expected_names and (is_text or len(record.cells) < header.width)
        )

    def _is_alternative_header(self, record: SampleRecord) -> bool:
        """Return whether `record`, which is below the header, could be a header itself."""
        if _has_values(record) or _get_names(record) == _get_names(self.header):
            return False
        if record.line in self._block_starts:
            # What is above the blank line may be one title, or pairs of a key and a value.
            is_below_preamble = record is self.rows[0] or self.header.width == 2
            could_fit = record.width >= self.header.width and not self._is_confirmed
            is_alternative = (is_below_preamble and could_fit) or self._is_above_values(record)
            return is_alternative and not self._has_ids(record)
        index = self.rows.index(record)
        if self.has_expected_names or not any(map(_has_values, self.rows[index + 1 : index + 2])):
            return False
        earlier_types = {get_value_type(cell) for row in self.rows[:index] for cell in row.cells}
        return any(
            cell_patterns.is_name_above_values(cell, column)
            and len(column) > 1
            and all(get_value_type(text) not in {None, *earlier_types} for text in column)
            for cell, column in self._list_columns(record)
        )

    def _resembles_rows(self) -> bool:
        """Return whether the header has ids, or a cell that recurs among its column's values."""
        header = self.header
        rows = [row.cells for row in self.rows if _get_names(row) != _get_names(header)]
        return self._has_ids(header) or any(
            sum(cells[index : index + 1] == [cell] for cells in rows) > 1
            for index, cell in enumerate(header.cells)
            if cell.strip()
        )

    def _has_ids(self, record: SampleRecord) -> bool:
        return any(cell_patterns.is_id_above_ids(*pair) for pair in self._list_columns(record))

    def _is_above_values(self, record: SampleRecord) -> bool:
        return any(cell_patterns.is_name_above_values(*pair) for pair in self._list_columns(record))

    def _list_columns(self, record: SampleRecord) -> list[tuple[str, list[str]]]:
        """Return each cell of `record` with the non-blank cells below it."""
        rows = [row.cells for row in self.records if row.line > record.line]
        return [
            (
                cell.strip(),
                [text for row in rows if index < len(row) and (text := row[index].strip())],
            )
            for index, cell in enumerate(record.cells)
        ]


def _has_values(record: SampleRecord) -> bool:
    return any(map(is_value, record.cells))


def _get_names(record: SampleRecord) -> set[str]:
    return set(map(normalize_name, record.cells)) - {""}
