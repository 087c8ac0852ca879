from collections import Counter

import httpx
import pytest

from standpipe.sandbox import Faults, Sandbox
from tests.sandbox.client import build_rows


def submit_and_classify(client, row):
    try:
        response = client.submit_rows([row])
    except httpx.ReadError:
        return "reset"
    if response.status_code == 202:
        return "accepted"
    if response.headers["Content-Type"].startswith("text/html"):
        return response.status_code
    return response.json()["errorcode"]


@pytest.mark.parametrize(
    ("fault_name", "status", "code", "retry_after"),
    [("blocked_chance", 429, 50200, None), ("unavailable_chance", 503, 50300, "7")],
)
def test_blocked_or_unavailable_call_is_not_applied(client, fault_name, status, code, retry_after):
    client.sandbox.faults = Faults(**{fault_name: 1}, retry_after=7)
    client.authenticate()
    response = client.submit_rows(build_rows(1))
    assert (response.status_code, response.json()["errorcode"]) == (status, code)
    assert response.headers.get("Retry-After") == retry_after
    assert (client.audience.rows(), client.sandbox.submitted) == ([], [])


def test_server_error_is_not_json_and_is_not_applied(client):
    client.sandbox.faults = Faults(server_error_chance=1)
    response = client.submit_rows(build_rows(1))
    assert (response.status_code, response.text[:6]) == (500, "<html>")
    assert client.audience.rows() == []


def test_reset_call_is_not_applied(client, capfd):
    client.sandbox.faults = Faults(reset_chance=1)
    with pytest.raises(httpx.ReadError, match="reset"):
        client.submit_rows(build_rows(1))
    with pytest.raises(httpx.ReadError, match="reset"):
        client.get_token_context()
    assert client.request_token().status_code == 200
    assert client.audience.rows() == []
    assert capfd.readouterr() == ("", "")


def test_reset_after_write_applies_write_and_loses_response(client):
    client.sandbox.faults = Faults(reset_after_write_chance=1)
    outcomes = Counter(submit_and_classify(client, row) for row in build_rows(60))
    assert set(outcomes) == {"reset", 500}
    assert 20 <= outcomes["reset"] <= 40
    assert client.audience.row_count == len(client.sandbox.submitted) == 60
    assert client.submit_rows(build_rows(1), target="key:Nowhere").status_code == 400


def test_combined_faults_are_deterministic_for_seed(client):
    def run_with_seed(seed):
        client.sandbox.faults = Faults(
            seed=seed,
            throttle_every=10,
            reset_chance=0.2,
            blocked_chance=0.2,
            unavailable_chance=0.2,
            server_error_chance=0.2,
        )
        return [submit_and_classify(client, row) for row in build_rows(60)]

    first = run_with_seed(1)
    assert set(first) == {"accepted", "reset", 500, 50100, 50200, 50300}
    assert first[9::10] == [50100] * 6
    accepted = [str(index) for index, result in enumerate(first) if result == "accepted"]
    assert [row["Id"] for row in client.audience.rows()] == accepted
    assert run_with_seed(1) == first != run_with_seed(2)


def test_token_throttle_first_blocks_first_token_requests(client):
    client.sandbox.faults = Faults(token_throttle_first=2)
    assert client.get_token_context().status_code == 200
    responses = [client.request_token() for _ in range(3)]
    assert [response.status_code for response in responses] == [429, 429, 200]
    assert responses[0].json()["errorcode"] == 50200
    assert "Retry-After" not in responses[0].headers


def test_redirect_to_preserves_request_path(client):
    path = "/data/v1/customobjectdata/key/Audience/rowset?$page=2"
    with Sandbox() as redirect_target:
        client.sandbox.faults = Faults(redirect_to=redirect_target.url)
        client.authenticate()
        response = client.get(path)
        assert (response.status_code, response.headers["Location"]) == (
            307,
            redirect_target.url + path,
        )
        assert client.submit_rows(build_rows(1)).status_code == 307
        assert (client.audience.rows(), redirect_target.calls) == ([], {})
