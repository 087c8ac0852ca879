import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from google.auth.credentials import AnonymousCredentials

from standpipe.errors import StandpipeError
from standpipe.storage.google import translate_errors
from standpipe.warehouse.bigquery.clients import create_read_client
from tests.servers.running import HOST


class UnavailableRpcHandler(grpc.GenericRpcHandler):
    def service(self, call):
        return grpc.unary_stream_rpc_method_handler(
            lambda request, context: context.abort(grpc.StatusCode.UNAVAILABLE, "down")
        )


@pytest.fixture
def outage(monkeypatch):
    with ThreadPoolExecutor(1) as pool:
        server = grpc.server(pool, [UnavailableRpcHandler()])
        port = server.add_insecure_port(f"{HOST}:0")
        server.start()
        for name in ("BIGQUERY_EMULATOR_HOST", "BIGQUERY_STORAGE_EMULATOR_HOST"):
            monkeypatch.setenv(name, f"{HOST}:{port}")
        yield
        server.stop(None).wait()


def test_read_rows_stops_retrying_within_ten_minutes(outage, monkeypatch):
    delays, monotonic = [], time.monotonic
    monkeypatch.setattr(time, "sleep", delays.append)
    monkeypatch.setattr(time, "monotonic", lambda: monotonic() + sum(delays))
    with (
        pytest.raises(StandpipeError, match="Google did not respond"),
        translate_errors("run the query"),
    ):
        create_read_client(AnonymousCredentials()).read_rows("stream")
    assert 300 < sum(delays) <= 600
