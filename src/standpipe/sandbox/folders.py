"""List a business unit's data extension folders, which only SOAP can do."""

from collections.abc import Sequence
from xml.sax.saxutils import escape

from standpipe.sandbox.http_messages import HttpResponse
from standpipe.sandbox.soap import RetrieveRequest, build_retrieve_response
from standpipe.sandbox.tenant import DataFolder, SimulatedUnit

_CONTENT_TYPE = "dataextension"
_PROPERTIES = {
    "ID": "<ID>{id}</ID>",
    "ParentFolder.ID": "<ParentFolder><ID>{parent_id}</ID></ParentFolder>",
    "Name": "<Name>{name}</Name>",
    "ContentType": f"<ContentType>{_CONTENT_TYPE}</ContentType>",
}


def list_folders(request: RetrieveRequest, unit: SimulatedUnit) -> HttpResponse:
    """Return the response to a Retrieve of `DataFolder`."""
    # Invented: these errors, which are limits of the sandbox.
    if request.object_type != "DataFolder":
        return build_retrieve_response(
            f"Error: The sandbox retrieves DataFolder, not {request.object_type!r}."
        )
    if not request.properties or not set(request.properties) <= set(_PROPERTIES):
        return build_retrieve_response(f"Error: Properties must be among {', '.join(_PROPERTIES)}.")
    match request.condition:
        case ["ContentType", "equals", content_type]:
            folders = unit.folders if content_type.lower() == _CONTENT_TYPE else ()
            return build_retrieve_response(
                "OK", [_format_folder(folder, request.properties) for folder in folders]
            )
    return build_retrieve_response(
        "Error: Filter must be a SimpleFilterPart, on what ContentType equals."
    )


def _format_folder(folder: DataFolder, properties: Sequence[str]) -> str:
    template = "".join(element for name, element in _PROPERTIES.items() if name in properties)
    content = template.format(id=folder.id, parent_id=folder.parent_id, name=escape(folder.name))
    return f'<Results xsi:type="DataFolder">{content}</Results>'
