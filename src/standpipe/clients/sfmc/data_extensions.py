"""Look up, create and delete data extensions, and identify a token's business unit."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Final
from urllib.parse import quote

from standpipe.clients.sfmc.api import ApiClient
from standpipe.clients.sfmc.responses import is_not_found
from standpipe.clients.sfmc.session import InDoubtError
from standpipe.errors import StandpipeError, StoppedError

log = logging.getLogger(__name__)

ROW_COUNT_CAP: Final = 200
"""REST is reported to cap the row count of a non-sendable data extension at this value."""
_CREATE_PATH = "/data/v1/customobjects"
_FIELD_FLAGS = "isTemplateField isInheritable isOverridable isHidden isReadOnly mustOverride"


@dataclass(frozen=True)
class ExtensionField:
    """The definition of one field of a data extension."""

    name: str
    type: str = "Text"
    length: int | None = None
    """For a Decimal, the precision. Text without a length has no limit."""
    scale: int | None = None
    is_key: bool = False
    is_required: bool = False
    has_default: bool = False


@dataclass(frozen=True)
class DataExtension:
    """A data extension's external key, id, fields and row count."""

    key: str
    id: str
    fields: tuple[ExtensionField, ...]
    reported_row_count: int | None = 0
    """The count in the lookup response, which may be capped."""
    recount_rows: Callable[[], int | None] | None = field(default=None, compare=False, repr=False)

    @cached_property
    def row_count(self) -> int | None:
        """The row count, or None if it is unknown. A capped count is recounted on first access."""
        if self.reported_row_count != ROW_COUNT_CAP:
            return self.reported_row_count
        return self.recount_rows() if self.recount_rows else None

    @property
    def key_fields(self) -> tuple[ExtensionField, ...]:
        """The fields of the primary key."""
        return tuple(key_field for key_field in self.fields if key_field.is_key)


def fetch_mid(api: ApiClient) -> int:
    """Return the MID of the business unit that the access token belongs to."""
    response = api.call_rest("GET", "/platform/v1/tokenContext", scopes=frozenset())
    context = api.require_success(response, "identify the token's business unit")
    try:
        return int(context["organization"]["id"])
    except KeyError, TypeError, ValueError:
        raise StandpipeError(
            f"Marketing Cloud returned no MID for the access token of {api.session.name}."
        ) from None


def find_extension(api: ApiClient, key: str) -> DataExtension | None:
    """Return the data extension, or None only if the response has a not-found code.

    The id comes from reading one row, because the search API lags and may not match keys at all.
    """
    response = api.call_rest("GET", f"{get_rowset_path(key)}?$pageSize=1")
    if is_not_found(response):
        return None
    page = api.require_success(response, f"read {key}")
    extension_id, raw_count = page.get("customObjectId"), page.get("count")
    if not (extension_id and isinstance(extension_id, str)):
        raise StandpipeError(
            f"Marketing Cloud's reply has no id for {key} in {api.session.name}. Run again."
        )
    fields_body = api.get_json(
        f"/data/v1/customobjects/{quote(extension_id, '')}/fields", f"list the fields of {key}"
    )
    if not fields_body.get("fields"):
        raise StandpipeError(f"Marketing Cloud lists no fields for {key} in {api.session.name}.")
    definitions = sorted(fields_body["fields"], key=lambda definition: definition.get("ordinal", 0))
    fields = tuple(map(_parse_field, definitions))
    row_count = raw_count if isinstance(raw_count, int) else None
    return DataExtension(
        key, extension_id, fields, row_count, partial(_recount_rows, api, key, fields)
    )


def count_rows_by_soap(api: ApiClient, key: str, fields: Sequence[ExtensionField]) -> int:
    """Count the rows by reading one field, which takes a call for each 2,500 rows."""
    name = min(fields, key=lambda candidate: not candidate.is_key).name
    return sum(1 for _ in api.retrieve_objects(f"DataExtensionObject[{key}]", [name]))


def create_extension(
    api: ApiClient, key: str, fields: Sequence[ExtensionField], folder_id: int | None
) -> DataExtension:
    """Create the data extension, or return one that was created concurrently under `key`."""
    response = api.call_rest("POST", _CREATE_PATH, _build_definition(api, key, fields, folder_id))
    # It may also exist because the response to an earlier attempt was lost.
    if extension := find_extension(api, key):
        return extension
    api.require_success(response, f"create {key}")
    raise StandpipeError(
        f"{key} was created in {api.session.name}, but is not there yet. Run again."
    )


def create_extension_exclusively(
    api: ApiClient, key: str, fields: Sequence[ExtensionField], folder_id: int | None
) -> str:
    """Create the data extension without retrying, and return the id from that call's response."""
    definition = _build_definition(api, key, fields, folder_id)
    try:
        response = api.call_rest("POST", _CREATE_PATH, definition, at_most_once=True)
        extension_id = api.require_success(response, f"create {key}").get("id")
    except InDoubtError:
        extension_id = None
    if not (extension_id and isinstance(extension_id, str)):
        raise InDoubtError(
            f"Marketing Cloud did not confirm the creation of {key} in {api.session.name}. If it "
            "is there and empty, delete it in Marketing Cloud. Then run again."
        )
    return extension_id


def _build_definition(
    api: ApiClient, key: str, fields: Sequence[ExtensionField], folder_id: int | None
) -> dict[str, Any]:
    return {
        "name": key,
        "key": key,
        "categoryId": folder_id or _find_root_folder_id(api),
        "fields": [
            {
                "name": extension_field.name,
                "type": extension_field.type,
                "ordinal": ordinal,
                "isNullable": not extension_field.is_required,
                "isPrimaryKey": extension_field.is_key,
                **({"length": extension_field.length} if extension_field.length else {}),
                **dict.fromkeys(_FIELD_FLAGS.split(), False),
            }
            for ordinal, extension_field in enumerate(fields)
        ],
    }


def read_first_rows(api: ApiClient, key: str) -> list[dict[str, str]]:
    """Return the first page of rows as text, keyed by lowercase field name."""
    page = api.get_json(get_rowset_path(key), f"read {key}")
    return [item.get("keys", {}) | item.get("values", {}) for item in page.get("items") or []]


def delete_extension(api: ApiClient, key: str, extension_id: str) -> None:
    """Delete the data extension with `extension_id`. One that does not exist is not an error."""
    response = api.call_rest("DELETE", f"/data/v1/customobjects/{quote(extension_id, '')}")
    if not is_not_found(response):  # not found: an earlier attempt's response was lost
        api.require_success(response, f"delete {key}")


def _recount_rows(api: ApiClient, key: str, fields: Sequence[ExtensionField]) -> int | None:
    try:
        row_count = count_rows_by_soap(api, key, fields)
    except StoppedError:
        raise
    except StandpipeError as error:
        log.warning("The row count of %s may be capped at %d. %s", key, ROW_COUNT_CAP, error)
        return None
    # If a scope is missing, SOAP is reported to return `OK` with no rows.
    return row_count if row_count >= ROW_COUNT_CAP else None


def get_rowset_path(key: str) -> str:
    """Return the REST path of the rows of the data extension `key`."""
    return f"/data/v1/customobjectdata/key/{quote(key, '')}/rowset"


def _find_root_folder_id(api: ApiClient) -> int:
    properties = ["ID", "Name", "ParentFolder.ID"]
    for folder in api.retrieve_objects("DataFolder", properties, ("ContentType", "dataextension")):
        if folder.findtext("{*}ParentFolder/{*}ID", "0") == "0":
            return int(folder.findtext("{*}ID", "0"))
    raise StandpipeError(
        f"Cannot find the Data Extensions folder of {api.session.name}. Set `folder_id`."
    )


def _parse_field(definition: dict[str, Any]) -> ExtensionField:
    length = definition.get("length") or 0
    return ExtensionField(
        name=definition["name"],
        type=definition.get("type", "Text"),
        length=length if length > 0 else None,
        scale=definition.get("scale"),
        is_key=bool(definition.get("isPrimaryKey")),
        is_required=bool(definition.get("isPrimaryKey")) or definition.get("isNullable") is False,
        has_default=definition.get("defaultValue") not in (None, ""),
    )
