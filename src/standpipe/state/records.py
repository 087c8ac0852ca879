"""Small JSON records in the state store, each marked with the version of its format."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from datetime import date
from types import NoneType
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import to_json

from standpipe.errors import ChangedError, StandpipeError
from standpipe.state.file_names import select_state_files
from standpipe.storage.base import File, Location


class DamagedRecordError(StandpipeError):
    """A stored record cannot be parsed."""


class StoredModel(BaseModel):
    """A record, or a part of one. Each field's `alias` is its stored key, which never changes.

    A field that has its default value is not stored, so defaults are part of the format too.
    """

    model_config = ConfigDict(extra="forbid", validate_by_name=True)


class Record(StoredModel):
    """A top-level stored object with a format version.

    A subclass that gains a field increments `latest_format`, and writes that field only under the
    new format.
    """

    latest_format: ClassVar[int] = 1

    format: int = Field(default=1, alias="format")

    @classmethod
    def load(cls, file: File) -> Self:
        """Read and parse the record in `file`."""
        return cls.parse(file.read(), file.location)

    @classmethod
    def find(cls, location: Location) -> Self | None:
        """Return the current record at `location`, or None if there is none.

        The read is retried if another run replaces the record concurrently.
        """
        while file := location.stat():
            try:
                return cls.load(file)
            except ChangedError:
                if location.stat() == file:
                    raise
        return None

    @classmethod
    def load_listed(cls, file: File) -> Self | None:
        """Load a listed file, which another run may have replaced or deleted since the listing."""
        try:
            return cls.load(file)
        except ChangedError:
            return cls.find(file.location)

    @classmethod
    def load_all(cls, files: Iterable[File]) -> list[Self]:
        """Load the `.json` files of a listing, skipping files that other programs created."""
        records = map(cls.load_listed, select_state_files(files, ".json"))
        return [record for record in records if record]

    @classmethod
    def parse(cls, text: str | bytes, origin: object) -> Self:
        """Parse a record from JSON. `origin` names its location in error messages.

        Raises:
            DamagedRecordError: If `text` is not a valid record of this type.
            StandpipeError: If its format is newer than `latest_format`.
        """
        try:
            require_supported_format(
                _FormatHeader.model_validate_json(text).format, cls.latest_format, origin
            )
            # As arguments, these options also apply to nested types that are no `StoredModel`.
            return cls.model_validate_json(text, extra="forbid", by_alias=True, by_name=False)
        except ValidationError as error:
            raise DamagedRecordError(
                f"The record in {origin} is damaged, or not Standpipe's. Restore or remove it."
            ) from error

    def dump_json(self) -> str:
        """Return the record as compact JSON, with `format` but no other default values."""
        fields = self.model_dump(mode="json", by_alias=True, exclude_defaults=True)
        return json.dumps({"format": self.format, **fields}, separators=(",", ":"))

    def save(self, location: Location) -> None:
        """Write the record to `location`."""
        location.write(self.dump_json().encode())

    def copy_with(self, **fields: Any) -> Self:
        """Return a copy with `fields` replaced. Raise `TypeError` for an unknown field name."""
        if unknown_fields := fields.keys() - type(self).model_fields.keys():
            raise TypeError(
                f"{type(self).__name__} has no field {', '.join(sorted(unknown_fields))}."
            )
        return self.model_copy(update=fields)


class _FormatHeader(BaseModel):
    format: int


def require_supported_format(stored_format: int, latest_format: int, origin: object) -> None:
    """Raise `StandpipeError` if `stored_format` is newer than `latest_format`."""
    if stored_format > latest_format:
        raise StandpipeError(f"{origin} was written by a newer Standpipe. Upgrade Standpipe.")


def compute_fingerprint(*parts: str | int | date | Location | None) -> str:
    """Return a short, stable hash of `parts`.

    Raises:
        TypeError: For any other type, whose text could depend on the names in our code.
    """
    for part in parts:
        if not isinstance(part, (str, int, date, Location, NoneType)):
            raise TypeError(f"{type(part).__name__} has no stored text form. Pass its values.")
    return hashlib.sha256("\0".join(map(str, parts)).encode(errors="replace")).hexdigest()[:24]


def format_settings(spec: BaseModel, names: Sequence[str], if_changed: Iterable[str] = ()) -> str:
    """Return settings as JSON for a fingerprint, whatever order `spec` declares them in.

    Args:
        spec: The model that holds the settings.
        names: The settings that are always included, in this order.
        if_changed: Further settings, included only where they differ from their default, so
            that adding a setting changes no stored fingerprint.
    """
    values = json.loads(spec.model_dump_json(by_alias=True))
    changed_names = spec.model_dump(by_alias=True, exclude_defaults=True).keys() & set(if_changed)
    included_names = [*names, *sorted(changed_names - set(names))]
    return to_json({name: values[name] for name in included_names}).decode()
