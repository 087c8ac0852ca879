"""A workbook's shared string table, which stores each distinct string once, by index."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from standpipe.tabular.parallel import map_in_order
from standpipe.tabular.spool import ByteSpan, Spool
from standpipe.tabular.xlsx.xml_parsing import TagIndex, build_corrupt_workbook_error


class SharedStrings:
    """The shared string table, spooled to disk in pages because it grows with the row count."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._spool, self._pages, counts = Spool(), list[ByteSpan](), [0]
        for texts in map_in_order(_parse_strings, chunks):
            self._pages.append(self._spool.add_table(pa.table({"text": texts})))
            counts.append(len(texts))
        self._page_starts = np.cumsum(counts)

    def get_strings(self, string_indices: NDArray[np.int64]) -> pa.DictionaryArray:
        """Return the strings at `string_indices`.

        The result is dictionary-encoded, because many cells can refer to one long string.
        """
        distinct_indices, indices = np.unique(string_indices, return_inverse=True)
        if distinct_indices[0] < 0 or distinct_indices[-1] >= self._page_starts[-1]:
            raise build_corrupt_workbook_error()
        indices_by_page = np.split(
            distinct_indices, np.searchsorted(distinct_indices, self._page_starts[1:-1])
        )
        texts = [
            self._spool.read_table(page)["text"].chunk(0).take(page_indices - page_start)
            for page, page_start, page_indices in zip(
                self._pages, self._page_starts[:-1], indices_by_page, strict=True
            )
            if len(page_indices)
        ]
        return pa.DictionaryArray.from_arrays(indices, pa.concat_arrays(texts))


def _parse_strings(chunk: bytes) -> pa.Array:
    tags = TagIndex(chunk)
    return tags.get_texts(tags.find_start_tags(b"si"), tags.find_text_runs())
