import pytest

from standpipe.runtime.connections import Connections
from standpipe.sandbox import Sandbox
from tests.fanout.account_harness import AccountHarness
from tests.fanout.inbox_harness import InboxHarness
from tests.ingest.conftest import ingest_harness, warehouse_harness  # noqa: F401
from tests.operations.operator_cli import OperatorCli


@pytest.fixture
def operator_cli(cli, embedded):
    return OperatorCli(cli, embedded.state)


@pytest.fixture
def account(cli, tmp_path):
    with Sandbox() as sandbox:
        yield AccountHarness(cli, sandbox, tmp_path)


@pytest.fixture
def inbox(account, embedded, tmp_path):
    with Connections() as connections:
        yield InboxHarness(
            account, *map(connections.resolve_url, [f"{tmp_path}/inbox", embedded.state])
        )
