"""Creates Google's two BigQuery clients: one for tables and jobs, and one for reading rows."""

import os
from functools import partial
from typing import Any, Final, override

from google.auth.credentials import Credentials, with_scopes_if_required
from google.auth.transport.requests import AuthorizedSession
from google.cloud import bigquery
lazy import grpc
lazy from google.cloud.bigquery_storage_v1 import BigQueryReadClient

TIMEOUT_SECONDS: Final = 120


class _TimeoutSession(AuthorizedSession):
    """An HTTP session that gives every request a timeout.

    The client waits for a query's results without one, while the run keeps renewing its lease.
    """

    @override
    def send(self, request: Any, **options: Any) -> Any:
        options["timeout"] = options.get("timeout") or 2 * TIMEOUT_SECONDS
        return super().send(request, **options)


def format_job_error(error: dict[str, str] | None) -> str:
    """Return why a job failed, omitting a message that may quote a row.

    If the reason starts with `invalid`, the message may be a row's value or contain one.
    """
    reason, message = (error or {}).get("reason", "invalid"), (error or {}).get("message", "")
    if not reason.startswith("invalid"):
        return message
    return f"{reason}. Its message may quote a row, so read it in BigQuery's job history."


def create_rest_client(project: str, credentials: Credentials) -> bigquery.Client:
    """Create the client for tables and jobs, with a timeout on every request."""
    scoped = with_scopes_if_required(credentials, bigquery.Client.SCOPE)
    return bigquery.Client(project, scoped, _TimeoutSession(scoped))  # type: ignore[no-untyped-call]


def create_read_client(credentials: Credentials) -> Any:
    """Create the Storage Read client, or return None for an emulator that lacks that API.

    Without this client, rows are read over REST, which is many times slower.
    """
    client: Any
    if "BIGQUERY_EMULATOR_HOST" not in os.environ:
        client = BigQueryReadClient(credentials=credentials)
    # Google's client has no environment variable that points this API at an emulator.
    elif host := os.environ.get("BIGQUERY_STORAGE_EMULATOR_HOST"):
        channel = grpc.insecure_channel(host, [("grpc.max_receive_message_length", -1)])
        transport: Any = BigQueryReadClient.get_transport_class("grpc")
        client = BigQueryReadClient(transport=transport(channel=channel))
    else:
        return None
    # Retry for ten minutes, like the other BigQuery calls. This method's default is a day.
    client.read_rows = partial(client.read_rows, retry=bigquery.DEFAULT_RETRY)
    return client
