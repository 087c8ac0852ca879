"""Parses the first records of a delimited file with one candidate delimiter."""

import csv
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

_MAX_RECORD_COUNT = 100
_COMMENT = re.compile(r"#(\s|[-#=*]{2}|#+\s)|sep=")


@dataclass(frozen=True)
class SampleRecord:
    """One non-blank record of the sample, with the line numbers at which it starts and ends.

    `next_line` is the first line after the record.
    """

    line: int
    next_line: int
    cells: list[str]
    is_spaced: bool
    """Whether a space follows each delimiter, as in a sentence."""

    @cached_property
    def texts(self) -> list[str]:
        """The cells that are not blank."""
        return [text for cell in self.cells if (text := cell.strip())]

    @cached_property
    def width(self) -> int:
        """The cell count without trailing delimiters."""
        return next(end for end in range(len(self.cells), 0, -1) if self.cells[end - 1].strip())

    @property
    def has_hash_prefix(self) -> bool:
        """Whether the first cell starts with `#`."""
        return self.cells[0].startswith("#")

    @property
    def is_comment(self) -> bool:
        """Whether it is a comment. `#` is not enough: `#Order` is a name, and `#1001` a value."""
        is_marked = self.texts == ["#"] or bool(_COMMENT.match(self.cells[0]))
        return is_marked or (self.has_hash_prefix and self.is_spaced)

    @property
    def is_label(self) -> bool:
        """Whether it is like `Suite: shop` or `Suite:,shop`, but not `Page:,Section:`."""
        first, *others = self.texts
        if not others or self.has_hash_prefix:
            return ": " in first
        return first.endswith(":") and not others[0].endswith(":")


def parse_records(lines: list[bytes], delimiter: str, first_line: int) -> list[SampleRecord]:
    """Return the first records that are not blank. The reader checks their encoding."""
    text = (line.decode(errors="replace") for line in islice(lines, first_line - 1, None))
    reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
    records: list[SampleRecord] = []
    line_number = first_line
    with suppress(csv.Error):  # a cell above the csv module's size limit ends the sample
        for cells in reader:
            next_line = first_line + reader.line_num
            if "".join(cells).strip():
                raw_record = b"".join(lines[line_number - 1 : next_line - 1])
                is_spaced = _has_spaced_delimiters(raw_record, delimiter.encode())
                records.append(SampleRecord(line_number, next_line, cells, is_spaced))
            line_number = next_line
            if len(records) == _MAX_RECORD_COUNT:
                break
    return records


def _has_spaced_delimiters(raw_record: bytes, delimiter: bytes) -> bool:
    """Return whether `raw_record` has unquoted delimiters, and a space follows each."""
    unquoted = re.sub(rb'"[^"]*"', b"_", raw_record)
    _, *later_cells = unquoted.rstrip(delimiter + b"\r\n").split(delimiter)
    return bool(later_cells) and all(cell.startswith(b" ") for cell in later_cells)
