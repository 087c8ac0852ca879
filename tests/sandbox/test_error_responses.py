"""The error responses and misleading responses that a client must classify."""

import pytest

from standpipe.sandbox import Faults
from tests.sandbox.client import build_rows

ROWSET_PATH = "/data/v1/customobjectdata/key/Audience/rowset"


def test_lookup_error_precedes_normal_response(client):
    client.sandbox.faults = Faults(lookup_errors_first=1, lookup_error_code=30000)
    first, second = client.get(ROWSET_PATH), client.get(ROWSET_PATH)
    assert (first.status_code, first.json()["errorcode"], second.status_code) == (400, 30000, 200)


@pytest.mark.parametrize("error_format", ["errorcode", "resultMessages"])
def test_oversize_response_has_selected_format(client, error_format):
    client.sandbox.faults = Faults(max_body_bytes=10, oversize_reply=error_format)
    response = client.submit_rows(build_rows(1))
    assert (response.status_code, error_format in response.json(), client.audience.row_count) == (
        400,
        True,
        0,
    )


@pytest.mark.parametrize(("as_401", "expected"), [(False, (403, 20002)), (True, (401, 0))])
def test_missing_scope_is_checked_before_key(client, as_401, expected):
    client.sandbox.faults = Faults(
        missing_scopes="data_extensions_write", missing_scope_as_401=as_401
    )
    response = client.submit_rows(build_rows(1), target="key:Absent")
    assert (response.status_code, response.json()["errorcode"]) == expected
    assert "data_extensions_write" not in client.request_token().json()["scope"]
    assert client.get(ROWSET_PATH).status_code == 200


def test_row_cap_limits_count_and_items(client):
    client.load_rows(build_rows(201))
    client.sandbox.faults = Faults(row_cap=True)
    page = client.get(ROWSET_PATH).json()
    assert (page["count"], len(page["items"]), "next" in page["links"]) == (200, 200, False)
