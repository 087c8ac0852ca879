"""A fake service account, and the loopback endpoint that issues its tokens."""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cryptography.hazmat.primitives.asymmetric import rsa

from tests.servers.keys import format_pem
from tests.servers.running import HOST


class TokenHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        body = json.dumps({"access_token": "test-token", "expires_in": 3600}).encode()
        self.send_response_only(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)


def create_token_server():
    return ThreadingHTTPServer((HOST, 0), TokenHandler)


def build_service_account_info(project, token_port):
    return {
        "type": "service_account",
        "project_id": project,
        "private_key_id": "test-key",
        "private_key": format_pem(rsa.generate_private_key(65537, 2048)),
        "client_email": f"tests@{project}.iam.gserviceaccount.com",
        "client_id": "1",
        "token_uri": f"http://{HOST}:{token_port}/token",
    }
