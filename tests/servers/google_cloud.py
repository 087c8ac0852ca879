"""The GCS and BigQuery emulators, connected to each other and to the official clients."""

import json
import os
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from google.cloud import bigquery, storage

from tests.servers import google_auth, install_bigquery, running
from tests.servers.bigquery_guard import BigQueryGuard
from tests.servers.bigquery_proxy import BigQueryProxy
from tests.servers.gcs_proxy import GcsGuard, GcsProxy
from tests.servers.running import HOST
from tests.servers.tools import REPOSITORY

PROJECT = "test-project"


@dataclass
class GoogleEmulators:
    project: str
    bigquery: bigquery.Client
    storage: storage.Client
    service_account_info: dict = field(repr=False)
    env: dict
    guard: BigQueryGuard
    gcs_guard: GcsGuard


@contextmanager
def run_server(directory):
    install_bigquery.install_emulator()
    log_path = directory / "bigquery.log"
    with ExitStack() as stack:
        gcs_url, gcs_guard = stack.enter_context(_run_gcs(directory))
        bigquery_url, grpc_host, guard = stack.enter_context(
            _run_bigquery(directory, gcs_url, log_path)
        )
        token_port = stack.enter_context(running.run_in_thread(google_auth.create_token_server()))
        info = google_auth.build_service_account_info(PROJECT, token_port)
        key_file = directory / "service-account.json"
        key_file.write_text(json.dumps(info))
        env = {
            "STORAGE_EMULATOR_HOST": gcs_url,
            "BIGQUERY_EMULATOR_HOST": bigquery_url,
            "BIGQUERY_STORAGE_EMULATOR_HOST": grpc_host,
            "GOOGLE_APPLICATION_CREDENTIALS": str(key_file),
            "GOOGLE_CLOUD_PROJECT": PROJECT,
            "DISABLE_GCS_PYTHON_CLIENT_OTEL_BUCKET_METADATA": "true",
            "NO_GCE_CHECK": "true",
        }
        os.environ.update(env)
        clients = bigquery.Client(PROJECT), storage.Client(PROJECT)
        google = GoogleEmulators(PROJECT, *clients, info, env, guard, gcs_guard)
        stack.callback(google.bigquery.close)
        stack.callback(google.storage.close)
        try:
            _run_warm_up_load(google)
        except Exception as error:
            raise running.create_error_with_log(
                f"local-bigquery failed its first load: {error}", log_path
            ) from error
        yield google


@contextmanager
def _run_gcs(directory):
    port = running.find_free_port()
    command = [sys.executable, "-m", "tests.servers.gcs_emulator", str(port)]
    log_path = directory / "gcs.log"
    with (
        running.run_process(
            "gcp-storage-emulator", command, port=port, log=log_path, cwd=REPOSITORY
        ),
        running.run_in_thread(proxy := GcsProxy(port)) as proxy_port,
    ):
        yield f"http://{HOST}:{proxy_port}", proxy.guard


@contextmanager
def _run_bigquery(directory, gcs_url, log_path):
    port, grpc_port = running.find_free_port(), running.find_free_port()
    command = [
        install_bigquery.PYTHON,
        "-P",  # stops the script's sibling modules from shadowing installed ones
        REPOSITORY / "tests/servers/bigquery_emulator.py",
        f"--host={HOST}",
        f"--port={port}",
        f"--grpc-port={grpc_port}",
        f"--data-dir={directory / 'bigquery'}",
        f"--project={PROJECT}",
    ]
    # Nothing is inherited: DuckDB would pick up AWS keys, endpoints and proxies.
    env = {"HOME": str(install_bigquery.HOME), "STORAGE_EMULATOR_HOST": gcs_url}
    with (
        running.run_process(
            "local-bigquery", command, port=port, log=log_path, env=env, cwd=directory
        ),
        running.run_in_thread(proxy := BigQueryProxy(port)) as proxy_port,
    ):
        yield f"http://{HOST}:{proxy_port}", f"{HOST}:{grpc_port}", proxy.guard


def _run_warm_up_load(google):
    """Run one gs:// load, because concurrent first loads race to create a DuckDB secret."""
    google.storage.create_bucket("warm-up").blob("one.csv").upload_from_string("1\n")
    google.bigquery.create_dataset("warm_up", retry=None, timeout=60)
    config = bigquery.LoadJobConfig(schema=[bigquery.SchemaField("n", "INTEGER")])
    google.bigquery.load_table_from_uri(
        "gs://warm-up/one.csv", "warm_up.one", job_config=config, retry=None, timeout=60
    ).result(timeout=60)
