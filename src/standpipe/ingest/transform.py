"""The user's `transform` hook, which receives each batch as a DataFrame before it is loaded."""

import pkgutil
import sys
import threading
import traceback
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
from pyarrow import types
lazy import pandas

from standpipe.errors import ConfigError, StandpipeError
from standpipe.ingest.formats.data_warehouse.columns import to_column_name
from standpipe.warehouse.base import ARROW_TYPES, Column

_SYS_PATH_LOCK = threading.Lock()
_COLUMN_TYPES = (
    (types.is_integer, "INT64"),
    (types.is_decimal, "NUMERIC"),
    (types.is_floating, "FLOAT64"),
    (types.is_boolean, "BOOL"),
    (types.is_date, "DATE"),
    (lambda arrow_type: types.is_timestamp(arrow_type) and arrow_type.tz, "TIMESTAMP"),
    (types.is_timestamp, "DATETIME"),
    (
        lambda arrow_type: (
            arrow_type in {pa.string(), pa.large_string(), pa.string_view(), pa.null()}
        ),
        "STRING",
    ),
)


class TransformHook:
    """Imports and calls a `transform` function, and validates its output.

    Its failures are not attributed to the file, so the next run retries the delivery.
    """

    def __init__(self, import_path: str) -> None:
        """Import `module:function` from the installed packages or the working directory."""
        self._import_path, self._working_directory = import_path, str(Path.cwd())
        try:
            with _extend_sys_path(self._working_directory):
                self._hook: Callable[[pandas.DataFrame], object] = pkgutil.resolve_name(import_path)
        except Exception as error:
            raise ConfigError(f"Cannot import the transform {import_path}: {error!r}.") from error

    def __call__(self, batch: pa.Table, date_column: str | None) -> pa.Table:
        """Return the transformed batch. It must keep every row and `date_column`."""
        # Arrow-backed dtypes keep nullable integers as integers, and decimals exact.
        input_frame = batch.to_pandas(types_mapper=pandas.ArrowDtype)
        try:
            # The function may import a sibling module only when it is called.
            with _extend_sys_path(self._working_directory):
                frame = self._hook(input_frame)
        except Exception as error:
            raise self._build_error(_format_redacted_error(error, batch.column_names)) from None
        if not isinstance(frame, pandas.DataFrame):
            raise self._build_error(f"must return a DataFrame, not {type(frame).__name__}")
        if len(frame) != len(batch):
            raise self._build_error(
                f"got {len(batch)} rows and returned {len(frame)}; it must keep every row"
            )
        try:
            transformed = pa.Table.from_pandas(frame, preserve_index=False, nthreads=1)
        except (pa.ArrowException, OverflowError, ValueError) as error:
            raise self._build_error(
                f"returned values that cannot be stored: {error.args[-1]}"
            ) from None
        input_names = batch.column_names
        names = [
            name if name in input_names else to_column_name(name)
            for name in transformed.column_names
        ]
        if len(set(map(str.lower, names))) < len(names):
            raise self._build_error(
                "returned two columns whose names normalize to the same column name"
            )
        transformed = transformed.rename_columns(names)
        if date_column and not _is_column_unchanged(transformed, batch, date_column):
            raise self._build_error(
                f"changed {date_column}, which determines a row's period; add a column instead"
            )
        return transformed

    def resolve_columns(
        self, batch: pa.Table, report_columns: Sequence[Column], table_columns: Sequence[Column]
    ) -> list[Column]:
        """Return the destination column for each column of a transformed batch."""
        existing_columns = {column.name.lower(): column for column in table_columns}
        descriptions = {column.name: column.description for column in report_columns}
        columns = []
        for field in batch.schema:
            arrow_type = field.type.value_type if types.is_dictionary(field.type) else field.type
            type_name = next(
                (type_name for predicate, type_name in _COLUMN_TYPES if predicate(arrow_type)), None
            )
            column = existing_columns.get(field.name.lower()) or Column(
                field.name, type_name or str(arrow_type), descriptions.get(field.name)
            )
            if type_name is None or column.type not in ARROW_TYPES:
                raise self._build_error(
                    f"returned {field.name} as {arrow_type}, which cannot be loaded"
                )
            columns.append(column)
        return columns

    def cast_batch(
        self, batch: pa.Table, columns: Sequence[Column], locate_row: Callable[[int], str]
    ) -> pa.Table:
        """Cast a batch to the types of `columns`. Raise `StandpipeError` if a value changes."""
        values_by_name = {name.lower(): batch[name].combine_chunks() for name in batch.column_names}
        if set(values_by_name) != {column.name.lower() for column in columns}:
            raise self._build_error("returned different columns for different batches")
        cast_columns = {}
        for column in columns:
            values = values_by_name[column.name.lower()]
            if (cast_values := _cast_lossless(values, column)) is None:
                raise self._build_error(
                    f"returned {column.name} as {values.type}, but it is {column.type} in the "
                    "table, and the value on "
                    f"{locate_row(_find_first_lossy_index(values, column))} does not fit"
                )
            cast_columns[column.name] = cast_values
        return pa.table(cast_columns)

    def _build_error(self, problem: str) -> StandpipeError:
        return StandpipeError(f"The transform {self._import_path} {problem}.")


@contextmanager
def _extend_sys_path(directory: str) -> Iterator[None]:
    """Append `directory` to `sys.path` for the duration of the block.

    Each block adds and removes one entry, so blocks in different threads can overlap.
    """
    with _SYS_PATH_LOCK:
        sys.path.append(directory)
    try:
        yield
    finally:
        with _SYS_PATH_LOCK:
            # An earlier equal entry may be the application's, and must keep its precedence.
            if indices := [index for index, entry in enumerate(sys.path) if entry == directory]:
                del sys.path[indices[-1]]


def _format_redacted_error(error: Exception, columns: list[str]) -> str:
    """Format an exception's class and line, but not its message, which may quote a row."""
    _, *frames = traceback.extract_tb(error.__traceback__)
    hook_frames = [frame for frame in frames if frame.filename == frames[0].filename]
    location = (
        f" on line {hook_frames[-1].lineno} of {Path(hook_frames[-1].filename).name}"
        if hook_frames
        else ""
    )
    column_hint = (
        f". The input columns are {', '.join(columns)}" if isinstance(error, KeyError) else ""
    )
    return f"raised {type(error).__name__}{location}{column_hint}"


def _is_column_unchanged(transformed: pa.Table, batch: pa.Table, name: str) -> bool:
    try:
        return bool(transformed[name].cast(batch[name].type).sort().equals(batch[name].sort()))
    except KeyError, pa.ArrowException:
        return False


def _cast_lossless(values: pa.Array, column: Column) -> pa.Array | None:
    """Return `values` cast to the column's type, or None if a value would change."""
    arrow_type = ARROW_TYPES[column.type]
    if values.null_count == len(values):
        return pa.nulls(len(values), arrow_type)
    values = values.dictionary_decode() if types.is_dictionary(values.type) else values
    try:
        cast_values = values.cast(arrow_type)
        if column.type == "NUMERIC":
            cast_values.cast(pa.decimal128(38, column.scale))
        # A float has no exact decimal form, so rounding to nine decimals is not a loss.
        is_rounded = types.is_floating(values.type) and column.type == "NUMERIC"
        is_lossless = (
            is_rounded or values.type == arrow_type or cast_values.cast(values.type).equals(values)
        )
    except pa.ArrowException:
        return None
    return cast_values if is_lossless else None


def _find_first_lossy_index(values: pa.Array, column: Column) -> int:
    return bisect_left(
        range(len(values)),
        True,
        key=lambda index: _cast_lossless(values[: index + 1], column) is None,
    )
