from xml.etree import ElementTree

import pytest

from standpipe.sandbox import Faults
from tests.sandbox.client import FakeClock, SandboxClient, open_client

NAMESPACES = {
    "soap": "http://schemas.xmlsoap.org/soap/envelope/",
    "api": "http://exacttarget.com/wsdl/partnerAPI",
}
HEADERS = {"Content-Type": "text/xml", "SOAPAction": "Retrieve"}
RETRIEVE_TEMPLATE = """\
<s:Envelope xmlns:s="http://schemas.xmlsoap.org/soap/envelope/"
    xmlns:i="http://www.w3.org/2001/XMLSchema-instance">
  <s:Header><fueloauth xmlns="http://exacttarget.com">{token}</fueloauth></s:Header>
  <s:Body>
    <RetrieveRequestMsg xmlns="http://exacttarget.com/wsdl/partnerAPI">
      <RetrieveRequest>
        <ObjectType>DataFolder</ObjectType>
        <Properties>ID</Properties>
        <Properties>Name</Properties>
        <Properties>ParentFolder.ID</Properties>
        <Filter i:type="SimpleFilterPart">
          <Property>ContentType</Property>
          <SimpleOperator>equals</SimpleOperator>
          <Value>dataextension</Value>
        </Filter>
      </RetrieveRequest>
    </RetrieveRequestMsg>
  </s:Body>
</s:Envelope>"""


def send_retrieve(client, old="", new="", headers=HEADERS, url="/Service.asmx"):
    token = client.headers["Authorization"].removeprefix("Bearer ")
    response = client.post(
        url, content=RETRIEVE_TEMPLATE.replace(old, new).format(token=token), headers=headers
    )
    assert response.headers["Content-Type"] == "text/xml; charset=utf-8"
    return response.status_code, ElementTree.fromstring(response.content).find(
        "soap:Body/*", NAMESPACES
    )


def parse_folders(body):
    assert body.findtext("api:OverallStatus", None, NAMESPACES) == "OK"
    paths = ["api:ID", "api:Name", "api:ParentFolder/api:ID"]
    results = body.findall("api:Results", NAMESPACES)
    return [[result.findtext(path, None, NAMESPACES) for path in paths] for result in results]


def test_root_folder_is_listed_after_subfolder(client):
    url = client.request_token().json()["soap_instance_url"] + "Service.asmx"
    status, body = send_retrieve(client, url=url)
    assert status == 200
    assert parse_folders(body) == [
        ["1001", "Tests & Drafts", "1000"],
        ["1000", "Data Extensions", "0"],
    ]
    assert client.sandbox.calls["folders"] == 1
    with SandboxClient(client.sandbox, "brand-b") as other:
        assert parse_folders(send_retrieve(other)[1])[1] == ["2000", "Data Extensions", "0"]


def test_retrieve_returns_only_requested_properties_and_content_type(client):
    _, body = send_retrieve(client, "<Properties>Name</Properties>")
    assert parse_folders(body) == [["1001", None, "1000"], ["1000", None, "0"]]
    assert parse_folders(send_retrieve(client, "dataextension", "email")[1]) == []


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("DataFolder", "Subscriber"),
        ("ParentFolder.ID", "ParentID"),
        ("equals", "like"),
        (' i:type="SimpleFilterPart"', ""),
    ],
)
def test_invalid_retrieve_returns_error_with_http_200(client, old, new):
    status, body = send_retrieve(client, old, new)
    assert status == 200
    assert body.findtext("api:OverallStatus", None, NAMESPACES).startswith("Error: ")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("</s:Envelope>", "", "not well-formed"),
        ("<s:Envelope", "<!DOCTYPE Envelope><s:Envelope", "DOCTYPE"),
        ("<s:Envelope", '<?xml version="1.0" encoding="none"?><s:Envelope', "not well-formed"),
        ("s:Envelope", "s:Letter", "not a SOAP envelope"),
        ("partnerAPI", "other", "no RetrieveRequestMsg"),
        (' xmlns="http://exacttarget.com">', ">", "Login Failed"),
        ("{token}", "unknown", "Login Failed"),
    ],
)
def test_invalid_envelope_returns_soap_fault(client, old, new, message):
    status, fault = send_retrieve(client, old, new)
    assert status == 500
    assert message in fault.findtext("faultstring")


@pytest.mark.parametrize(("header", "status"), [("Content-Type", 415), ("SOAPAction", 500)])
def test_content_type_and_soap_action_are_validated(client, header, status):
    assert send_retrieve(client, headers={**HEADERS, header: "other"})[0] == status


def test_expired_token_returns_soap_fault_with_http_500():
    clock = FakeClock()
    with open_client(clock=clock) as client:
        clock.now = 1200
        assert client.get_token_context().status_code == 401
        status, fault = send_retrieve(client)
    assert status == 500
    assert [element.text for element in fault] == ["q0:Security", "Token Expired"]


def test_soap_call_counts_against_token_but_ignores_rest_faults(client):
    client.sandbox.faults = Faults(token_lifetime_calls=1, blocked_chance=1)
    assert [send_retrieve(client)[0] for _ in range(2)] == [200, 500]
