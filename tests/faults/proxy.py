"""The fault-injecting proxy in front of each HTTP server."""

import json
import re
import socket
import struct
from http.client import HTTPConnection
from urllib.parse import parse_qs, unquote, urlsplit

from tests.faults.clock import TIMEOUT_MARKER
from tests.faults.injector import InjectedFaultError
from tests.faults.steps import IoStep
from tests.servers.proxy import JSON_HEADERS, EmulatorProxy, ProxyHandler
from tests.servers.running import HOST

_BIGQUERY_JOB_TYPE = re.compile(rb'BEGIN TRANSACTION|EXPORT DATA|(?<=")(load|extract)(?=":)')
_SERVER_ERRORS = (500, 502, 503, 504)


class FaultProxy(EmulatorProxy):
    def __init__(self, service, url, harness):
        super().__init__(FaultProxyHandler, urlsplit(url).port)
        self.service, self.harness, self.upstream_url = service, harness, url
        self.url = f"http://{HOST}:{self.server_address[1]}"


class FaultProxyHandler(ProxyHandler):
    def serve_request(self):
        self.body = self.rfile.read(size := int(self.headers.get("Content-Length", 0)))
        if len(self.body) < size:
            raise ConnectionAbortedError
        response = None
        try:
            with self.server.harness.injector.intercept(self.describe_step()):
                response = self.forward_request()
        except InjectedFaultError as fault:
            self.inject_fault(fault.kind, fault.random_value, response)
        else:
            self.send_reply(*response)

    do_DELETE = do_GET = do_HEAD = do_PATCH = do_POST = do_PUT = serve_request  # noqa: N815

    def describe_step(self):
        service, method, url = self.server.service, self.command, urlsplit(self.path)
        if operation := self.headers.get("X-Amz-Target", "").partition(".")[2]:
            return IoStep.create(service, operation, is_write="Get" not in operation)
        query = parse_qs(url.query, keep_blank_values=True)
        words = [method, unquote(url.path), *query.get("prefix", [])]
        words += sorted(query.keys() & {"uploads", "uploadId", "upload_id"})
        if service == "gcs" and (name := re.search(rb'"name": "([^"]+)"', self.body)):
            words.append(name[1].decode())
        if service == "bigquery" and (job := _BIGQUERY_JOB_TYPE.search(self.body)):
            words.append(job[0].decode())
        is_write = method not in {"GET", "HEAD"} and not url.path.endswith(("/token", "/queries"))
        is_object = service == "aws" and method == "GET" and not query
        return IoStep.create(
            service, " ".join(words), is_write, is_object or "alt=media" in url.query
        )

    def forward_request(self):
        connection = HTTPConnection(HOST, self.server.emulator_port, timeout=300)
        try:
            headers = {k: v for k, v in self.headers.items() if k.lower() != "expect"}
            connection.request(self.command, self.path, self.body or None, headers)
            response = connection.getresponse()
            body = response.read()
        finally:
            connection.close()
        if self.path.endswith("/token"):  # Marketing Cloud's response contains its API URL
            body = body.replace(self.server.upstream_url.encode(), self.server.url.encode())
        headers = {k.lower(): v for k, v in response.getheaders()}
        for name in ("connection", "transfer-encoding"):
            headers.pop(name, None)
        if self.command != "HEAD":
            headers["content-length"] = len(body)
        return response.status, headers, body

    def send_reply(self, status, headers, body):
        self.send_response_only(status)
        for name, value in ({"content-length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def inject_fault(self, kind, random_value, response):
        if kind == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
        elif kind == "time-out":
            self.wfile.write(TIMEOUT_MARKER)
        elif kind in {"truncated", "corrupted"}:
            status, headers, body = response
            offset = int(random_value * len(body))
            rest = bytes(byte ^ 1 for byte in body[offset : offset + 1]) + body[offset + 1 :]
            self.send_reply(status, headers, body[:offset] + (rest if kind == "corrupted" else b""))
        else:
            self.send_reply(*self.build_error_response(kind, random_value))
        self.close_connection = kind in {"reset", "time-out", "truncated"}

    def build_error_response(self, kind, random_value):
        """Return an error in the service's own format, by which its client decides to retry."""
        status, google_reason, aws_code = {
            "429": (429, "rateLimitExceeded", "ThrottlingException"),
            "5xx": (_SERVER_ERRORS[int(random_value * 4)], "backendError", "InternalError"),
            "expired token": (401, "authError", "ExpiredToken"),
        }[kind]
        if self.server.service != "aws":
            error = {"code": status, "message": kind, "errors": [{"reason": google_reason}]}
            content = {"error": google_reason if self.server.service == "sign-in" else error}
            return status, JSON_HEADERS, json.dumps(content).encode()
        status = 400 if status == 401 else status
        if "X-Amz-Target" in self.headers:
            return status, JSON_HEADERS, json.dumps({"__type": aws_code, "message": kind}).encode()
        return (
            status,
            {},
            f"<Error><Code>{aws_code}</Code><Message>{kind}</Message></Error>".encode(),
        )
