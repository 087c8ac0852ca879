"""The endpoint that creates a data extension. It reports only a definition's first error.

Invented: the messages and codes of the errors, other than the code of HTTP 409.
"""

import re
from typing import NoReturn, cast
from uuid import uuid4

from standpipe.sandbox.fields import Field, FieldType
from standpipe.sandbox.http_messages import HttpRequest, HttpResponse, JsonObject, raise_rest_error
from standpipe.sandbox.tenant import SimulatedUnit

_FIELD_FLAGS = (
    "isNullable",
    "isPrimaryKey",
    "isTemplateField",
    "isInheritable",
    "isOverridable",
    "isHidden",
    "isReadOnly",
    "mustOverride",
)
_MAX_KEY_LENGTH = 200
_MAX_INTEGER = 2**31 - 1
# Invented: all but Text. A length on any other type is ignored.
_MAX_LENGTHS = {"Text": 4000, "EmailAddress": 254, "Phone": 50, "Locale": 5, "Decimal": 38}


def create_data_extension(request: HttpRequest, unit: SimulatedUnit) -> HttpResponse:
    """Validate the definition in `request`, and add the data extension to `unit`."""
    definition = _Definition(request.parse_json_object())
    name = definition.get_string("name")
    folder_id = definition.get_integer("categoryId")
    if folder_id not in (folder.id for folder in unit.folders):
        definition.reject_member(
            "categoryId", "is not a data extension folder of this business unit"
        )
    fields = _read_fields(definition)
    if definition.has_member("isSendable") and definition.get_boolean("isSendable"):
        if definition.get_string("sendableCustomObjectField").lower() not in (
            field.name.lower() for field in fields
        ):
            definition.reject_member("sendableCustomObjectField", "is not one of the fields")
        definition.get_string("sendableSubscriberField")
    key = definition.get_string("key") if definition.has_member("key") else str(uuid4())
    if len(key) > _MAX_KEY_LENGTH:
        definition.reject_member("key", f"is longer than {_MAX_KEY_LENGTH} characters")
    if key in unit.data_extensions:
        raise_rest_error(409, 30004, "A data extension with this key already exists.")
    extension = unit.add_data_extension(key, fields, name=name, folder_id=folder_id)
    return HttpResponse(
        {"id": extension.id, "key": key, "name": name, "categoryId": folder_id}, 201
    )


class _Definition:
    """A JSON object whose members are validated as they are read."""

    def __init__(self, members: JsonObject, prefix: str = "") -> None:
        self._members = members
        self._prefix = prefix

    def has_member(self, name: str) -> bool:
        return self._members.get(name) not in (None, "")

    def get_value(self, name: str) -> object:
        if not self.has_member(name):
            self.reject_member(name, "is required", 10002)
        return self._members[name]

    def get_string(self, name: str) -> str:
        if not isinstance(value := self.get_value(name), str):
            self.reject_member(name, "must be a string", 10001)
        return value

    def get_boolean(self, name: str) -> bool:
        if not isinstance(value := self.get_value(name), bool):
            self.reject_member(name, "must be true or false", 10001)
        return value

    def get_integer(self, name: str, minimum: int = 0, maximum: int = _MAX_INTEGER) -> int:
        if not re.fullmatch(r"-?[0-9]{1,18}", text := str(self.get_value(name))):
            self.reject_member(name, "must be an integer", 10001)
        if not minimum <= int(text) <= maximum:
            self.reject_member(name, f"must be from {minimum} to {maximum}")
        return int(text)

    def reject_member(self, name: str, problem: str, code: int = 10005) -> NoReturn:
        raise_rest_error(400, code, f"{self._prefix}{name} {problem}.")


def _read_fields(definition: _Definition) -> list[Field]:
    entries = definition.get_value("fields")
    if not isinstance(entries, list) or set(map(type, entries)) != {dict}:
        definition.reject_member("fields", "must be an array of at least one object", 10001)
    numbered = [
        _read_field(_Definition(entry, f"fields[{index}].")) for index, entry in enumerate(entries)
    ]
    fields = [field for _, field in sorted(numbered, key=lambda pair: pair[0])]
    if len({field.name.lower() for field in fields}) < len(fields):
        definition.reject_member("fields", "must have different names")
    return fields


def _read_field(entry: _Definition) -> tuple[int, Field]:
    name, field_type, ordinal = (
        entry.get_string("name"),
        entry.get_string("type"),
        entry.get_integer("ordinal"),
    )
    flags = {flag: entry.get_boolean(flag) for flag in _FIELD_FLAGS}
    length = None
    if field_type in _MAX_LENGTHS and entry.has_member("length"):
        length = entry.get_integer("length", 1, _MAX_LENGTHS[field_type])
    if flags["isPrimaryKey"] and field_type == "Text" and length is None:
        entry.reject_member("length", "is required for a primary key of type Text", 10002)
    if flags["isPrimaryKey"] and flags["isNullable"]:  # Invented: the rule.
        entry.reject_member("isNullable", "must be false for a primary key")
    try:
        field = Field(
            name,
            cast(FieldType, field_type),
            length,
            scale=entry.get_integer("scale")
            if field_type == "Decimal" and entry.has_member("scale")
            else 0,
            primary_key=flags["isPrimaryKey"],
            required=not flags["isNullable"],
            default=str(entry.get_value("defaultValue"))
            if entry.has_member("defaultValue")
            else None,
        )
    except ValueError as error:
        raise_rest_error(400, 10005, str(error))
    return ordinal, field
