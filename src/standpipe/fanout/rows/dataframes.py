"""Write a DataFrame to a file that a fan-out can read."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
from pyarrow import csv
lazy from pandas import DataFrame

from standpipe.errors import SchemaMismatchError
from standpipe.storage.local import create_temporary_directory
from standpipe.tabular.text import convert_to_text

_BATCH_ROWS = 50_000


@contextmanager
def stage_dataframe(frame: DataFrame) -> Iterator[dict[str, Any]]:
    """Write `frame` to a temporary CSV file, and yield the settings that read it back.

    A named index is written as columns.
    """
    frame = frame.reset_index() if any(frame.index.names) else frame
    with create_temporary_directory() as directory:
        with (directory / "dataframe.csv").open("wb") as file:
            for start in range(0, max(len(frame), 1), _BATCH_ROWS):
                table = convert_to_text(_convert_to_table(frame.iloc[start : start + _BATCH_ROWS]))
                csv.write_csv(table, file, csv.WriteOptions(include_header=not start))
        yield {"source": file.name, "delimiter": "comma", "header_line": 1, "decimal_mark": "point"}


def _convert_to_table(frame: DataFrame) -> pa.Table:
    columns = []
    for name, values in frame.items():
        try:
            columns.append(pa.array(values, from_pandas=True))
        except pa.ArrowException, OverflowError:
            # Arrow's message quotes the value.
            raise SchemaMismatchError(f"The column {name} mixes types. Cast it to text.") from None
    return pa.table(columns, names=list(map(str, frame.columns)))
