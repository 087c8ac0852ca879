import pytest

from standpipe.sandbox import Faults
from tests.sandbox.client import build_rows, open_client


def test_rows_are_written_after_pending_polls(client):
    client.sandbox.faults = Faults(pending_polls=2)
    request_id = client.enqueue_rows(build_rows(3))
    assert client.get_results(request_id)["items"] == []
    observed = [
        (client.poll_status(request_id)["status"]["requestStatus"], len(client.audience.rows()))
        for _ in range(4)
    ]
    assert observed == [("Pending", 0), ("Executing", 0), ("Complete", 3), ("Complete", 3)]


def test_clearing_faults_releases_pending_request(client):
    client.sandbox.faults = Faults(pending_polls=1000)
    request_id = client.enqueue_rows(build_rows(1))
    client.sandbox.faults = Faults()
    assert client.poll_status(request_id)["status"]["requestStatus"] == "Complete"


def test_absent_polls_hide_status_but_write_rows(client):
    client.sandbox.faults = Faults(absent_polls=2)
    request_id = client.enqueue_rows(build_rows(1))
    assert len(client.audience.rows()) == 1
    assert ["status" in client.poll_status(request_id) for _ in range(3)] == [False, False, True]


def test_absent_polls_precede_pending_polls(client):
    client.sandbox.faults = Faults(absent_polls=1, pending_polls=1)
    request_id = client.enqueue_rows(build_rows(1))
    states = [
        client.poll_status(request_id).get("status", {}).get("requestStatus") for _ in range(3)
    ]
    assert states == [None, "Pending", "Complete"]


def test_request_error_reports_no_row_errors_and_writes_nothing(client):
    client.sandbox.faults = Faults(request_error=True)
    status = client.poll_status(client.enqueue_rows(build_rows(1)))["status"]
    assert (status["requestStatus"], status["resultStatus"]) == ("Error", "OK")
    assert status["hasErrors"] is False
    assert client.audience.rows() == []


def test_deadlock_first_counts_across_requests_and_resets_on_assignment(client):
    client.sandbox.faults = Faults(deadlock_first=3)
    items = client.load_rows(build_rows(2)) + client.load_rows(build_rows(2))
    assert [item["status"] for item in items] == ["Error", "Error", "Error", "OK"]
    assert "chosen as the deadlock victim" in items[0]["message"]
    assert "errors" not in items[0]
    assert [row["Id"] for row in client.audience.rows()] == ["1"]
    client.sandbox.faults = Faults(deadlock_first=1)
    assert [item["status"] for item in client.load_rows(build_rows(2))] == ["Error", "OK"]


@pytest.mark.parametrize(
    ("paging_style", "query", "page", "total_count", "item_count"),
    [
        ("$page", "$page=2", 2, 60, 10),
        ("$page", "page=2", 1, 60, 50),
        ("page", "page=2", 2, 60, 10),
        ("page", "$page=2&$pageSize=5", 1, 60, 50),
        ("unpaged", "$page=2&page=2", 1, 60, 60),
        ("errors_only", "", 1, 1, 1),
    ],
)
def test_results_use_only_configured_paging_parameters(
    client, paging_style, query, page, total_count, item_count
):
    client.sandbox.faults = Faults(results=paging_style)
    body = client.get_results(client.enqueue_rows([*build_rows(59), {"Id": "bad"}]), query)
    assert (body["page"], body["count"], len(body["items"])) == (page, total_count, item_count)
    assert (body["items"][-1]["status"] == "Error") == (item_count != 50)


def test_throttle_every_rejects_every_nth_rest_call(client):
    client.sandbox.faults = Faults(throttle_every=2, retry_after=5)
    client.authenticate()
    responses = [client.submit_rows([row]) for row in build_rows(4)]
    assert [response.status_code for response in responses] == [202, 429, 202, 429]
    assert responses[1].headers["Retry-After"] == "5"
    assert (responses[1].json()["errorcode"], responses[1].json()["retryAfter"]) == (50100, 5)
    assert [row["Id"] for row in client.audience.rows()] == ["0", "2"]


def test_token_expires_after_token_lifetime_calls():
    with open_client(faults=Faults(token_lifetime_calls=2)) as client:
        assert [client.get_token_context().status_code for _ in range(4)] == [200, 200, 401, 401]
        client.authenticate()
        assert client.get_token_context().status_code == 200


def test_not_found_as_200_returns_error_with_http_200(client):
    client.sandbox.faults = Faults(not_found_as_200=True)
    response = client.submit_rows(build_rows(1), target="key:Nowhere")
    assert response.status_code == 200
    assert response.json()["resultMessages"][0]["resultCode"] == "CustomObjectNotFound"


def test_max_body_bytes_lowers_submit_limit(client):
    client.sandbox.faults = Faults(
        max_body_bytes=len(client.submit_rows(build_rows(1)).request.content)
    )
    client.authenticate()
    assert client.submit_rows([{"Id": "1", "Email": "p1@example.com"}]).status_code == 202
    assert client.submit_rows([{"Id": "22", "Email": "p2@example.com"}]).status_code == 413
    assert [row["Id"] for row in client.audience.rows()] == ["0", "1"]


def test_wrong_mid_reports_enterprise_mid(client):
    client.sandbox.faults = Faults(wrong_mid=True)
    assert client.request_token(account_id=7).status_code == 200
    client.authenticate()
    assert client.get_token_context().json()["organization"]["id"] == 500_000_000 != client.unit.mid


@pytest.mark.parametrize(
    ("fault_name", "value", "message"),
    [
        ("reset_chance", 5, "from 0 to 1"),
        ("deadlock_chance", -0.1, "from 0 to 1"),
        ("latency", -1, "0 or more"),
        ("max_body_bytes", 5_900_001, "at most 5900000"),
        ("redirect_to", "http://elsewhere.invalid", "a loopback URL"),
        ("redirect_to", "127.0.0.1", "a loopback URL"),
    ],
)
def test_faults_rejects_invalid_value(fault_name, value, message):
    with pytest.raises(ValueError, match=f"{fault_name} is .*{message}"):
        Faults(**{fault_name: value})
