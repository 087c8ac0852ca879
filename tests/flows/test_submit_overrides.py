import pytest

from standpipe.flows.ingest import ingest
from tests.fixtures import wait_until
from tests.flows.deployment_harness import DeploymentHarness
from tests.flows.settings import get_storage_settings
from tests.ingest.harness import IngestHarness, build_daily_report

pytestmark = [pytest.mark.usefixtures("server"), pytest.mark.xdist_group("prefect")]


def test_submitted_run_gets_only_the_given_overrides(
    cli, client, embedded, server, spawn, tmp_path, monkeypatch
):
    harness = IngestHarness(cli, embedded, tmp_path / "drop")
    harness.write_file("1.csv", build_daily_report(1, 1))
    spec = {
        "source": str(harness.directory),
        "table": harness.table,
        **get_storage_settings(embedded),
    }
    entrypoint = "standpipe.flows.ingest:ingest"
    deployment = DeploymentHarness(client, ingest, entrypoint=entrypoint, parameters={"spec": spec})
    monkeypatch.setenv("PREFECT_API_URL", server["PREFECT_API_URL"])
    process = spawn("run", deployment.name, "--columns", "Visits=STRING", "--submit")
    (run,) = wait_until(deployment.list_runs, poll_seconds=0.2)
    assert run.parameters["spec"] == spec | {"columns": {"Visits": {"type": "STRING"}}}
    assert deployment.execute_run(run).result(60).is_completed()
    assert process.wait(60) == 0
    assert harness.read_rows("visits") == [("1",)]
