from importlib import import_module

import pytest

from standpipe.flows.ingest import ingest
from tests.fixtures import wait_until
from tests.flows.deployment_harness import DeploymentHarness
from tests.flows.settings import get_storage_settings
from tests.ingest.harness import IngestHarness, build_daily_report

pytestmark = [pytest.mark.usefixtures("server"), pytest.mark.xdist_group("prefect")]


def test_submitted_reload_sets_only_the_deployed_and_given_fields(
    cli, client, embedded, server, spawn, tmp_path, monkeypatch
):
    harness = IngestHarness(cli, embedded, tmp_path / "drop")
    harness.write_file("1.csv", build_daily_report(1, 1))
    harness.ingest()
    spec = {
        "source": str(harness.directory),
        "table": harness.table,
        **get_storage_settings(embedded),
    }
    entrypoint = "standpipe.flows.ingest:ingest"
    deployment = DeploymentHarness(client, ingest, entrypoint=entrypoint, parameters={"spec": spec})
    flow_module = import_module("standpipe.flows.ingest")
    received_specs, run_pipeline = [], flow_module.run

    def record_spec(received_spec, *arguments):
        received_specs.append(received_spec)
        return run_pipeline(received_spec, *arguments)

    monkeypatch.setattr(flow_module, "run", record_spec)
    monkeypatch.setenv("PREFECT_API_URL", server["PREFECT_API_URL"])
    process = spawn("run", deployment.name, "--reload", "--since", "2026-01-01", "--submit")
    (run,) = wait_until(deployment.list_runs, poll_seconds=0.2)
    assert run.parameters["spec"] == spec | {"reload": True, "since": "2026-01-01"}
    assert deployment.execute_run(run).result(60).is_completed()
    assert process.wait(60) == 0
    assert received_specs[0].model_fields_set == {*spec, "reload", "since"}
