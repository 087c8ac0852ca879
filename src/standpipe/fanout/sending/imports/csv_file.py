"""Encode rows as the CSV file that an import reads."""

import codecs
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from standpipe.fanout.rows.row_sets import RowIndices
from standpipe.tabular import text
from standpipe.tabular.spool import ByteSpan, Spool


def encode_csv_lines(columns: Sequence[pa.Array]) -> pa.Array:
    """Return each row as a CSV line. Cells are quoted, never altered: no spreadsheet opens it."""
    cells = [
        pc.replace_substring(column, '"', '""')
        if (text.get_value_bytes(column) == ord('"')).any()
        else column
        for column in columns
    ]
    joined = pc.binary_join_element_wise(*cells, '","', null_handling="replace")
    return pc.binary_join_element_wise('"', joined, '"\r\n', "")


class ImportFile:
    """One CSV file with all rows, since imports run serially and an overwrite cannot be split."""

    def __init__(self, directory: Path, header: Sequence[str], send_if_empty: bool = False) -> None:
        self.path = directory / "rows.csv"
        self.header, self._send_if_empty = header, send_if_empty
        self._index_spool, self._row_count = Spool(), 0
        self._spans: list[ByteSpan] = []
        # Without a byte order mark, the account's settings determine the encoding.
        header_line = encode_csv_lines([pa.array([name]) for name in header])
        self.size = self.path.write_bytes(
            codecs.BOM_UTF8 + text.get_value_bytes(header_line).tobytes()
        )

    def __len__(self) -> int:
        return self._row_count

    def add_rows(self, row_indices: RowIndices, encoded: pa.Array) -> None:
        """Append the `encoded` CSV lines of `row_indices` to the file."""
        with self.path.open("ab") as file:
            self.size += file.write(text.get_value_bytes(encoded).data)
        self._spans.append(self._index_spool.add(row_indices.tobytes()))
        self._row_count += len(row_indices)

    def finish(self) -> list[ImportFile]:
        """Return this file as the only batch, or none if it is empty and `send_if_empty` is off."""
        return [self] if self._row_count or self._send_if_empty else []

    def iter_row_indices(self) -> Iterator[RowIndices]:
        """Yield the source indices of the rows, in file order."""
        for span in self._spans:
            yield np.frombuffer(self._index_spool.read_bytes(span), np.int64)
