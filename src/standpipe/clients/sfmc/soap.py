"""Build a SOAP Retrieve request, and parse a page of its results."""

from collections.abc import Sequence
from typing import NamedTuple
from xml.etree import ElementTree

import httpx

from standpipe.clients.sfmc.responses import parse_xml
from standpipe.errors import StandpipeError

_ENVELOPE = "http://schemas.xmlsoap.org/soap/envelope/"
_PARTNER = "http://exacttarget.com/wsdl/partnerAPI"
_SCHEMA_INSTANCE = "http://www.w3.org/2001/XMLSchema-instance"
_MAX_STATUS_LENGTH = 200


class RetrievePage(NamedTuple):
    """One page of the results of a Retrieve."""

    results: list[ElementTree.Element]
    continuation_id: str | None
    """The id that requests the next page. None on the last page."""


def build_retrieve(
    token: str,
    object_type: str,
    properties: Sequence[str],
    where: tuple[str, str] | None,
    continuation_id: str | None,
) -> bytes:
    """Return the envelope of a Retrieve. `where` is a property and the value that it equals."""
    envelope = ElementTree.Element("s:Envelope", {"xmlns:s": _ENVELOPE})
    envelope.set("xmlns:xsi", _SCHEMA_INSTANCE)
    header = _add_child(envelope, "s:Header")
    _add_child(header, "fueloauth", token).set("xmlns", "http://exacttarget.com")
    message = _add_child(_add_child(envelope, "s:Body"), "RetrieveRequestMsg")
    message.set("xmlns", _PARTNER)
    request = _add_child(message, "RetrieveRequest")
    _add_child(request, "ObjectType", object_type)
    for name in properties:
        _add_child(request, "Properties", name)
    if where:
        condition = _add_child(request, "Filter")
        condition.set("xsi:type", "SimpleFilterPart")
        _add_child(condition, "Property", where[0])
        _add_child(condition, "SimpleOperator", "equals")
        _add_child(condition, "Value", where[1])
    if continuation_id:
        _add_child(request, "ContinueRequest", continuation_id)
    body: bytes = ElementTree.tostring(envelope)
    return body


def parse_page(response: httpx.Response, action: str) -> RetrievePage:
    """Return the page in `response`. A failed Retrieve also has HTTP 200.

    Raises:
        StandpipeError: Unless `OverallStatus` is `OK` or `MoreDataAvailable`.
    """
    document = parse_xml(response)
    if document is None or not (status := document.findtext(".//{*}OverallStatus")):
        raise StandpipeError(f"Cannot {action}: the SOAP reply has no OverallStatus. Run again.")
    request_id = document.findtext(".//{*}RequestID")
    has_next_page = status == "MoreDataAvailable" and bool(request_id)
    if status != "OK" and not has_next_page:
        raise StandpipeError(
            f'Cannot {action}: SOAP answered "{status[:_MAX_STATUS_LENGTH]}". Check the scopes '
            "of the unit's package."
        )
    return RetrievePage(document.findall(".//{*}Results"), request_id if has_next_page else None)


def _add_child(
    parent: ElementTree.Element, tag: str, text: str | None = None
) -> ElementTree.Element:
    child = ElementTree.SubElement(parent, tag)
    child.text = text
    return child
