import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from standpipe.sandbox import Faults, Field, Sandbox
from tests.sandbox.client import FIELDS, SandboxClient, build_rows


def test_calls_are_counted_by_endpoint_and_not_logged(client, capfd):
    client.get_token_context()
    client.poll_status(client.enqueue_rows(build_rows(1)))
    client.load_rows(build_rows(1))
    client.get("/data/v1/customobjectdata/key/Nowhere/rowset")
    client.get(f"/data/v1/customobjects/{client.audience.id}/fields")
    single_calls = dict.fromkeys(["token", "context", "status", "results", "rowset", "fields"], 1)
    assert client.sandbox.calls == {**single_calls, "submit": 2}
    assert capfd.readouterr() == ("", "")


def test_connection_is_kept_alive_after_error_responses(client):
    responses = [
        client.put("/nowhere", json={}),
        client.get("/v2/token"),
        client.get_token_context(),
    ]
    assert [response.status_code for response in responses] == [404, 400, 200]
    assert len({response.extensions["network_stream"] for response in responses}) == 1


def test_chunked_body_is_rejected(client):
    connection = client.get_token_context().extensions["network_stream"]
    connection.write(b"POST /v2/token HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n")
    assert connection.read(12, timeout=5) == b"HTTP/1.1 411"


def test_parallel_requests_lose_no_rows(client):
    rows = build_rows(800)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(client.enqueue_rows, [rows[start::16] for start in range(16)]))
    assert sorted(int(row["Id"]) for row in client.audience.rows()) == list(range(800))


def test_exiting_sandbox_closes_open_connections():
    with Sandbox() as sandbox:
        client = SandboxClient(sandbox, "brand-a")
        connection = client.get_token_context().extensions["network_stream"]
    with client:
        assert connection.read(1, timeout=5) == b""


def test_duplicate_names_are_rejected(client):
    with pytest.raises(ValueError, match="already exists"):
        client.sandbox.add_unit("brand-a")
    with pytest.raises(ValueError, match="already has a data extension 'Audience'"):
        client.unit.add_data_extension("Audience", FIELDS)
    with pytest.raises(ValueError, match="share a name"):
        client.unit.add_data_extension("Twins", [Field("Id"), Field("ID")])


def test_latency_delays_each_response_without_blocking_other_calls(client):
    def time_call(call):
        start = time.monotonic()
        call().raise_for_status()
        return time.monotonic() - start

    client.sandbox.faults = Faults(latency=0.4)
    with ThreadPoolExecutor(6) as pool:
        durations = list(pool.map(time_call, [client.get_token_context, client.request_token] * 3))
    assert 0.4 <= min(durations) <= max(durations) < 2
    assert client.sandbox.peak_concurrency == 6


def test_sequential_calls_never_overlap(client):
    with SandboxClient(client.sandbox, "brand-b") as other:
        for _ in range(25):
            client.get_token_context()
            other.get_token_context()
    assert client.sandbox.peak_concurrency == 1


def test_accepted_submits_are_recorded(client):
    by_key = client.submit_rows(build_rows(3))
    client.submit_rows([])
    client.submit_rows(build_rows(1), target="key:Nowhere")
    by_guid = client.submit_rows(build_rows(1), target=client.audience.id)
    assert client.sandbox.submitted == [
        ("brand-a", "Audience", 3, len(by_key.request.content)),
        ("brand-a", "Audience", 1, len(by_guid.request.content)),
    ]
