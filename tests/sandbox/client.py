"""A minimal HTTP client, so that these tests do not depend on the product's client."""

import ssl
from contextlib import contextmanager

import httpx

from standpipe.sandbox import Field, Sandbox

FIELDS = [
    Field("Id", "Text", length=5, primary_key=True),
    Field("Email", "EmailAddress", required=True),
    Field("Spend", "Decimal", length=10, scale=2),
]


def build_rows(row_count):
    return [{"Id": str(index), "Email": f"p{index}@example.com"} for index in range(row_count)]


class FakeClock:
    now = 0

    def __call__(self):
        return self.now


@contextmanager
def open_client(**options):
    with Sandbox(**options) as sandbox, SandboxClient(sandbox, "brand-a") as client:
        yield client


class SandboxClient(httpx.Client):
    """Authenticated as a new business unit, which has an empty data extension `Audience`."""

    def __init__(self, sandbox, unit_name):
        # An empty TLS context saves loading certificates that plain HTTP never uses.
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        super().__init__(base_url=sandbox.url, trust_env=False, verify=tls, timeout=30)
        self.sandbox = sandbox
        self.unit = sandbox.add_unit(unit_name)
        self.audience = self.unit.add_data_extension("Audience", FIELDS)
        self.authenticate()

    def __enter__(self):
        return self  # httpx refuses to enter a client that has already made a call

    def request_token(self, **overrides):
        names = ["client_id", "client_secret", "account_id"]
        body = {name: self.unit.credentials[name] for name in names}
        return self.post(
            "/v2/token", json={"grant_type": "client_credentials", **body, **overrides}
        )

    def authenticate(self):
        self.headers["Authorization"] = f"Bearer {self.request_token().json()['access_token']}"

    def get_token_context(self):
        return self.get("/platform/v1/tokenContext")

    def submit_rows(self, items, target="key:Audience", method="PUT"):
        path = f"/data/v1/async/dataextensions/{target}/rows"
        return self.request(method, path, json={"items": items})

    def enqueue_rows(self, items, **options):
        response = self.submit_rows(items, **options)
        assert response.status_code == 202
        return response.json()["requestId"]

    def poll_status(self, request_id):
        return self.get(f"/data/v1/async/{request_id}/status").raise_for_status().json()

    def poll_state(self, request_id):
        return self.poll_status(request_id).get("status", {}).get("requestStatus")

    def get_results(self, request_id, query=""):
        return self.get(f"/data/v1/async/{request_id}/results?{query}").raise_for_status().json()

    def load_rows(self, items, **options):
        return self.get_results(self.enqueue_rows(items, **options))["items"]
