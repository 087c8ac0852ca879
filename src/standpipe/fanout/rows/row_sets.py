"""Sets of source rows, identified by row index."""

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from standpipe.fanout.rows.spooled_rows import SpooledChunk

RowIndices = NDArray[np.int64]
RowMask = NDArray[np.bool_]


class RowSet:
    """A bitmap of rows. Each of twenty targets may hold sets of many millions of rows."""

    def __init__(self, mask: RowMask) -> None:
        self._bits, self._mask_length = np.packbits(mask), len(mask)
        self._row_count = int(np.count_nonzero(mask))
        self.digest = xxhash.xxh3_128_hexdigest(self._bits.data)

    def __len__(self) -> int:
        return self._row_count

    def to_mask(self) -> RowMask:
        """Return the set as a mask over all source rows."""
        return np.unpackbits(self._bits, count=self._mask_length).view(np.bool_)

    def get_chunk_mask(self, chunk: SpooledChunk) -> RowMask:
        """Return the set as a mask over the rows of `chunk`."""
        byte_offset, bit_offset = divmod(chunk.first_row, 8)
        return np.unpackbits(self._bits[byte_offset:], count=bit_offset + chunk.row_count)[
            bit_offset:
        ].view(np.bool_)


def to_numpy_mask(values: pa.Array) -> RowMask:
    """Convert an Arrow boolean array to a NumPy mask."""
    return np.asarray(values.to_numpy(zero_copy_only=False))
