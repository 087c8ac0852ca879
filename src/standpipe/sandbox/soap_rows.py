"""Read a data extension's rows through SOAP."""

from xml.sax.saxutils import escape

from standpipe.sandbox.http_messages import MAX_PAGE_SIZE, HttpResponse
from standpipe.sandbox.soap import RetrieveRequest, build_retrieve_response
from standpipe.sandbox.tenant import SimulatedUnit

OBJECT_TYPE_PREFIX = "DataExtensionObject["


def retrieve_rows(request: RetrieveRequest, unit: SimulatedUnit) -> HttpResponse:
    """Return one page of the response to a Retrieve of `DataExtensionObject[KEY]`."""
    # Invented: the first two errors, and the form of the RequestID.
    key = request.object_type.removeprefix(OBJECT_TYPE_PREFIX).removesuffix("]")
    if not (extension := unit.data_extensions.get(key)):
        return build_retrieve_response("Error: The data extension was not found.")
    offset = request.continue_request.removeprefix(f"{extension.id}_") or "0"
    rows: list[dict[str, str]] | None = extension.rows()
    if request.condition:
        name, operator, value = request.condition
        rows = extension.find_rows(name, value) if operator == "equals" else None
    if rows is None or not offset.isdecimal():
        return build_retrieve_response(
            "Error: The sandbox takes only `equals`, and its own ContinueRequest."
        )
    if "*" in request.properties:
        return build_retrieve_response("OK")
    field_names = {field.name.lower(): field.name for field in extension.fields}
    if unknown := [name for name in request.properties if name.lower() not in field_names]:
        return build_retrieve_response(
            f"Error: The Request Property(s) {','.join(unknown)} do not match with the fields of "
            "DataExtensionObject retrieve"
        )
    names = [field_names[name.lower()] for name in request.properties]
    stop = int(offset) + MAX_PAGE_SIZE
    results = [_format_row(row, names) for row in rows[int(offset) : stop]]
    status = "MoreDataAvailable" if stop < len(rows) else "OK"
    return build_retrieve_response(status, results, f"{extension.id}_{stop}")


def _format_row(row: dict[str, str], names: list[str]) -> str:
    properties = "".join(
        f"<Property><Name>{escape(name)}</Name><Value>{escape(row[name])}</Value></Property>"
        for name in names
    )
    return (
        f'<Results xsi:type="DataExtensionObject"><Properties>{properties}</Properties></Results>'
    )
