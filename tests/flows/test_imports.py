import subprocess
import sys

import cloudpickle
import pytest
from prefect.flows import load_flow_from_entrypoint

from tests.servers.tools import REPOSITORY

SCRIPT = """
import sys
from stamina.instrumentation import get_on_retry_hooks

default_hooks = get_on_retry_hooks()
import standpipe.flows.validation  # imports every flow
import standpipe.clients.sfmc.session, standpipe.storage.file_server

assert get_on_retry_hooks() == default_hooks
assert not {"duckdb", "google.cloud.bigquery", "asyncssh"} & sys.modules.keys()
"""


def test_importing_flows_sets_no_retry_hooks_and_loads_no_unused_client():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)


@pytest.mark.parametrize("kind", ["ingest", "export", "fanout"])
def test_flow_loads_by_path_and_can_be_pickled(kind):
    flow = load_flow_from_entrypoint(
        f"{REPOSITORY}/flows/{kind}.py:{kind}", use_placeholder_flow=False
    )
    assert "spec" in flow.parameters.properties
    assert cloudpickle.loads(cloudpickle.dumps(flow)).name == kind
