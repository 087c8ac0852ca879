import os

import pytest
from prefect.client.orchestration import get_client
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import PREFECT_API_URL, temporary_settings

from standpipe.cli.demo.local_servers import run_prefect_server
from standpipe.sandbox import Sandbox
from tests.fanout.account_harness import AccountHarness


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    """A Prefect server. Yields the environment variables for its clients."""
    with (
        run_prefect_server(tmp_path_factory.mktemp("prefect"), with_ui=False) as settings,
        temporary_settings({PREFECT_API_URL: settings["PREFECT_API_URL"]}),
    ):
        yield settings
        APILogWorker.drain_all()
        EventsWorker.drain_all()


@pytest.fixture
def client(server):
    with get_client(sync_client=True) as prefect_client:
        yield prefect_client
        for resource in prefect_client.read_deployments():
            prefect_client.delete_deployment(resource.id)
        for resource in prefect_client.read_automations():
            prefect_client.delete_automation(resource.id)


@pytest.fixture
def environment(server):
    return lambda: os.environ | server


@pytest.fixture
def account(tmp_path):
    with Sandbox() as sandbox:
        yield AccountHarness(None, sandbox, tmp_path)
