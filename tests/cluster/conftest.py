import os

import pytest

from standpipe.sandbox import Faults


@pytest.fixture(scope="session")
def running_production(tmp_path_factory):
    if "E2E_IMAGE" not in os.environ:
        pytest.skip("Needs a cluster: see CONTRIBUTING.md")
    from tests.cluster.harness import serve_cluster

    with serve_cluster(tmp_path_factory.mktemp("production")) as environment:
        yield environment


@pytest.fixture
def production(running_production):
    yield running_production
    running_production.sandbox.faults = Faults()
