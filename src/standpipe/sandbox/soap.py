"""SOAP envelopes: parse a Retrieve call, and build its response or a fault."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NoReturn
from uuid import uuid4
from xml.etree.ElementTree import Element, ParseError, TreeBuilder, XMLParser
from xml.sax.saxutils import escape

from standpipe.sandbox.http_messages import HttpRequest, HttpResponse, SimulatedHttpError

_SOAP_1_1 = "http://schemas.xmlsoap.org/soap/envelope/"
_SOAP_1_2 = "http://www.w3.org/2003/05/soap-envelope"
_PARTNER = "http://exacttarget.com/wsdl/partnerAPI"
_XSI = "http://www.w3.org/2001/XMLSchema-instance"
_SECURITY = "http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss-wssecurity-secext-1.0.xsd"


@dataclass(frozen=True)
class RetrieveRequest:
    """The parameters of a SOAP Retrieve call."""

    token: str
    object_type: str
    properties: Sequence[str]
    condition: Sequence[str]
    """The property, operator and value of a simple filter. Empty without one."""
    continue_request: str
    """The RequestID of the previous page. Empty for the first page."""


class _NoDoctypeTreeBuilder(TreeBuilder):
    def doctype(self, name: str, pubid: str | None, system: str | None) -> NoReturn:
        raise ParseError("SOAP does not allow a document type declaration")


def parse_retrieve(request: HttpRequest) -> RetrieveRequest:
    """Parse the Retrieve call in `request`, or fail the call with a SOAP fault."""
    # Invented: all of these faults.
    if not request.headers.get("content-type", "").lower().startswith("text/xml"):
        raise_soap_fault("soap:Client", "The content type must be text/xml.", status=415)
    if request.headers.get("soapaction", "").strip('"') != "Retrieve":
        raise_soap_fault("soap:Client", "The SOAPAction header must be Retrieve.")
    envelope = _parse_xml(request.body)
    namespace = envelope.tag.removeprefix("{").removesuffix("}Envelope")
    if namespace not in (_SOAP_1_1, _SOAP_1_2):
        raise_soap_fault("soap:VersionMismatch", "The body is not a SOAP envelope.")
    namespaces = {"": _PARTNER, "soap": namespace, "auth": "http://exacttarget.com"}
    retrieve = envelope.find("soap:Body/RetrieveRequestMsg/RetrieveRequest", namespaces)
    if retrieve is None:
        raise_soap_fault(
            "soap:Client", f"The body has no RetrieveRequestMsg/RetrieveRequest of {_PARTNER}."
        )
    condition = []
    filter_part = retrieve.find("Filter", namespaces)
    if filter_part is not None and filter_part.get(f"{{{_XSI}}}type", "").endswith(
        "SimpleFilterPart"
    ):
        condition = [
            filter_part.findtext(tag, "", namespaces)
            for tag in ("Property", "SimpleOperator", "Value")
        ]
    return RetrieveRequest(
        token=envelope.findtext("soap:Header/auth:fueloauth", "", namespaces).strip(),
        object_type=retrieve.findtext("ObjectType", "", namespaces),
        properties=[element.text or "" for element in retrieve.findall("Properties", namespaces)],
        condition=condition,
        continue_request=retrieve.findtext("ContinueRequest", "", namespaces),
    )


def build_retrieve_response(
    overall_status: str, results: Sequence[str] = (), request_id: str = ""
) -> HttpResponse:
    """Build the response to a Retrieve. A failed one also has HTTP 200."""
    return _build_envelope(
        f'<RetrieveResponseMsg xmlns="{_PARTNER}">'
        f"<OverallStatus>{escape(overall_status)}</OverallStatus>"
        f"<RequestID>{request_id or uuid4()}</RequestID>{''.join(results)}</RetrieveResponseMsg>",
        200,
    )


def raise_soap_fault(
    code: str, message: str, status: int = 500, api_code: int | None = None
) -> NoReturn:
    """Fail the call with a SOAP fault."""
    detail = ""
    if api_code is not None:
        detail = (
            '<detail><apifault xmlns="urn:fault.partner.exacttarget.com">'
            f"<Code>{api_code}</Code></apifault></detail>"
        )
    content = (
        f'<soap:Fault><faultcode xmlns:q0="{_SECURITY}">{code}</faultcode>'
        f"<faultstring>{escape(message)}</faultstring>{detail}</soap:Fault>"
    )
    raise SimulatedHttpError(_build_envelope(content, status))


def _parse_xml(body: bytes) -> Element:
    parser = XMLParser(target=_NoDoctypeTreeBuilder())
    try:
        parser.feed(body)
        root: Element = parser.close()
    except ParseError, LookupError, ValueError:  # the last two for an unknown encoding
        raise_soap_fault("soap:Client", "The body is not well-formed XML, or it has a DOCTYPE.")
    return root


def _build_envelope(content: str, status: int) -> HttpResponse:
    # Invented: the response is SOAP 1.1 whichever version was sent.
    document = (
        '<?xml version="1.0" encoding="utf-8"?>'
        f'<soap:Envelope xmlns:soap="{_SOAP_1_1}" xmlns:xsi="{_XSI}">'
        f"<soap:Body>{content}</soap:Body></soap:Envelope>"
    )
    return HttpResponse(document, status, media_type="text/xml")
