"""The fault-injecting proxy for BigQuery's Storage Read API, which uses gRPC."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc

from tests.faults.injector import InjectedFaultError
from tests.faults.steps import IoStep
from tests.servers.running import HOST

_STATUS_CODES = {"429": grpc.StatusCode.RESOURCE_EXHAUSTED, "5xx": grpc.StatusCode.INTERNAL}


class _ForwardingRpcHandler(grpc.GenericRpcHandler):
    """Handles every call as a stream. On the wire, a unary response is a stream of one."""

    def __init__(self, harness, channel):
        self._stage, self._channel = harness, channel

    def service(self, call):
        name = call.method.rpartition("/")[2]
        step = IoStep.create("bigquery-read", name, is_download=name == "ReadRows")

        def forward(request, context):
            responses = []
            try:
                with self._stage.injector.intercept(step):
                    responses = list(self._channel.unary_stream(call.method)(request))
            except InjectedFaultError as fault:
                if fault.kind == "truncated":
                    yield from responses[: round(fault.random_value * len(responses))]
                context.abort(
                    _STATUS_CODES.get(fault.kind, grpc.StatusCode.UNAVAILABLE), fault.kind
                )
            yield from responses

        return grpc.unary_stream_rpc_method_handler(forward)


@contextmanager
def serve_grpc_proxy(harness, upstream_address):
    """Start the proxy, and yield its `HOST:PORT`."""
    with grpc.insecure_channel(upstream_address) as channel, ThreadPoolExecutor(8) as pool:
        server = grpc.server(pool, [_ForwardingRpcHandler(harness, channel)])
        port = server.add_insecure_port(f"{HOST}:0")
        server.start()
        try:
            yield f"{HOST}:{port}"
        finally:
            server.stop(None).wait()
