"""A simulated data extension: its rows, and the rules for writing one."""

import threading
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from uuid import uuid4

from standpipe.sandbox.fields import CONVERTERS, NULL_NOT_ALLOWED, Field, FieldError
from standpipe.sandbox.http_messages import JsonObject

# Numbers are kept as the text that was sent, so that no digit is lost in a float.
RequestItem = Mapping[str, str | bool | None]
StoredRow = tuple[str, ...]

_KEYS_MISSING = "Cannot locate the existing record. Required keys are missing."
_NO_PRIMARY_KEY = "This Data Extension does not have any primary keys defined."
# Invented: the summary above a row's field errors.
_INVALID_ROW = "Errors Occurred"


def build_row_error(
    message: str, errors: Sequence[JsonObject] = (), code: int | str = 2
) -> JsonObject:
    """Build the result item of a row that was not written."""
    item: JsonObject = {"status": "Error", "errorCode": code, "message": message}
    if errors:
        item["errors"] = errors
    return item


class SimulatedDataExtension:
    """A table in one business unit, addressed by its external key or its GUID.

    `process_due_requests` runs before each read, to write the queued rows that are due.
    """

    def __init__(
        self,
        key: str,
        fields: Sequence[Field],
        name: str,
        folder_id: int,
        process_due_requests: Callable[[], None],
    ) -> None:
        self.key = key
        self.name = name
        self.folder_id = folder_id
        self.removed = False
        self.id = str(uuid4())
        self.fields = tuple(fields)
        self._columns = {
            field.name.lower(): (index, field, CONVERTERS[field.type])
            for index, field in enumerate(self.fields)
        }
        if len(self._columns) < len(self.fields):
            raise ValueError(f"Two fields of {key!r} share a name, ignoring case. Rename one.")
        self._key_indices = [index for index, field in enumerate(self.fields) if field.primary_key]
        self._required_indices = [
            index for index, field in enumerate(self.fields) if not field.nullable
        ]
        self._defaults = [
            (index, field) for index, field in enumerate(self.fields) if field.default
        ]
        self._process_due_requests = process_due_requests
        self._rows: dict[StoredRow, StoredRow] = {}
        self._lock = threading.Lock()

    @property
    def row_count(self) -> int:
        """The number of stored rows."""
        self._process_due_requests()
        return len(self._rows)

    def rows(self, start: int = 0, stop: int | None = None) -> list[dict[str, str]]:
        """Return the stored text of each row, oldest first, with "" for null."""
        self._process_due_requests()
        names = [field.name for field in self.fields]
        with self._lock:
            rows = list(islice(self._rows.values(), start, stop))
        return [dict(zip(names, row, strict=True)) for row in rows]

    def find_rows(self, field_name: str, value: str) -> list[dict[str, str]] | None:
        """Return the rows whose field equals `value`, ignoring case. None for an unknown field."""
        for field in self.fields:
            if field.name.lower() == field_name.lower():
                return [row for row in self.rows() if row[field.name].lower() == value.lower()]
        return None

    def clear(self) -> None:
        """Remove every row, as an overwrite or a user does."""
        with self._lock:
            self._rows.clear()

    def write_row(self, item: RequestItem, *, upsert: bool) -> JsonObject | None:
        """Write one row atomically. Return None, or the result item that explains the failure."""
        if upsert and not self._key_indices:
            return build_row_error(
                _NO_PRIMARY_KEY
            )  # Invented: the code, and one item for each row.
        values, errors = self._convert_item(item)
        if errors:
            return build_row_error(_INVALID_ROW, errors)
        # Invented: keys that differ only in case are one key, as in a lookup.
        cells = [values.get(index, "").lower() for index in self._key_indices]
        key = tuple(
            [cell.replace("\N{GREEK SMALL LETTER FINAL SIGMA}", "\u03c3") for cell in cells]
        )
        if "" in key:
            return build_row_error(_KEYS_MISSING, self._list_null_errors(values, self._key_indices))
        with self._lock:
            stored = self._rows.get(key)
            if stored and not upsert:
                return self._build_duplicate_error(values)
            if stored:
                values = dict(enumerate(stored)) | values
                values.update((index, stored[index]) for index in self._key_indices)
            elif self._defaults:
                # Invented: null and "" count as values, so only an omitted field gets its default.
                values = {
                    index: field.get_stored_default() for index, field in self._defaults
                } | values
            if errors := self._list_null_errors(values, self._required_indices):
                return build_row_error(_INVALID_ROW, errors)
            row = tuple([values.get(index, "") for index in range(len(self.fields))])
            self._rows[key or (str(len(self._rows)),)] = row
        return None

    def _convert_item(self, item: RequestItem) -> tuple[dict[int, str], list[JsonObject]]:
        values = {}
        errors = []
        for name, value in item.items():
            # Invented: an unknown column is dropped silently, as by the synchronous API.
            if column := self._columns.get(name.lower()):
                index, field, convert = column
                try:
                    # Invented: null and "" both clear a field of any type.
                    is_empty = value is None or value == ""
                    values[index] = "" if is_empty else convert(field, str(value))
                except FieldError as error:
                    errors.append(_build_field_error(field, error.code, str(error)))
        return values, errors

    def _list_null_errors(self, values: dict[int, str], indices: list[int]) -> list[JsonObject]:
        return [_build_null_error(self.fields[index]) for index in indices if not values.get(index)]

    def _build_duplicate_error(self, values: dict[int, str]) -> JsonObject:
        key = ", ".join(values[index] for index in self._key_indices)
        return build_row_error(
            f"Violation of PRIMARY KEY constraint 'PK_{self.key}'. Cannot insert duplicate key "
            f"in object '{self.key}'. The duplicate key value is ({key}).",
            code="UnexpectedError",
        )


def _build_field_error(field: Field, code: int, message: str) -> JsonObject:
    return {"name": field.name, "errorCode": code, "errorMessage": message}


def _build_null_error(field: Field) -> JsonObject:
    message = f"Column [{field.name}] does not allow null value."
    return _build_field_error(field, NULL_NOT_ALLOWED, message)
