"""`standpipe run`, the check flow, and the flows' freshness and schedule rules."""

import json
from datetime import date, timedelta
from pathlib import Path

import pytest
from prefect.client.schemas.schedules import CronSchedule
from prefect.states import Pending

from standpipe.blocks import MarketingCloudUnit, SftpLogin
from standpipe.flows.check import check
from standpipe.flows.fanout import fanout
from standpipe.flows.ingest import ingest
from tests.fanout.account_harness import build_people_csv
from tests.fixtures import wait_until
from tests.flows.deployment_harness import DeploymentHarness
from tests.flows.settings import get_storage_settings, save_block, save_unit_blocks
from tests.ingest.harness import IngestHarness, build_daily_report
from tests.operations.operator_cli import write_prefect_yaml

pytestmark = [pytest.mark.usefixtures("server"), pytest.mark.xdist_group("prefect")]


@pytest.fixture
def create_deployment(client):
    """A factory of deployments that the commands recognize as Standpipe's."""

    def create(flow, spec):
        entrypoint = f"standpipe.flows.{flow.name}:{flow.name}"
        return DeploymentHarness(client, flow, entrypoint=entrypoint, parameters={"spec": spec})

    return create


def test_run_uses_deployment_blocks_with_its_source_or_a_file(cli, embedded, sftp):
    harness = IngestHarness(None, embedded, sftp.directory)
    keys = {"host_key": sftp.host_key, "private_key": sftp.private_key}
    login = save_block(SftpLogin(host=sftp.host, username=sftp.username, **keys))
    spec = {
        "source": sftp.url,
        "server_block": login,
        "table": harness.table,
        **get_storage_settings(embedded),
    }
    write_prefect_yaml(adobe=("ingest", spec))
    harness.write_file("1.csv", build_daily_report(1, 1, "a"))
    Path("2.csv").write_text(build_daily_report(2, 2, "b"))
    assert cli("run", "adobe").exit_code == cli("run", "adobe", "2.csv", "--dry-run").exit_code == 0
    assert harness.read_pages() == "a"
    assert cli("run", "ingest/adobe", "2.csv", "--json").json["deliveries"][0]["loaded"] == 1
    assert [
        delivery["file"] for delivery in cli("status", "--json").json["pipelines"][0]["recent"]
    ] == [
        "2.csv",
        "1.csv",
    ]
    assert cli("check").exit_code == 0
    write_prefect_yaml(adobe=("ingest", spec | {"server_block": "absent"}))
    assert "standpipe blocks" in cli("check").stdout


def test_run_with_file_does_not_add_a_new_source(cli, embedded, tmp_path):
    harness = IngestHarness(None, embedded, tmp_path / "drop")
    spec = {"source": f"{harness.directory}/*/*", "source_from": "folder", "on_overlap": "replace"}
    write_prefect_yaml(
        suites=("ingest", spec | {"table": harness.table, **get_storage_settings(embedded)})
    )
    harness.write_file("us/1.csv", build_daily_report(1, 1, "a"))
    cli("run", "suites")
    assert (
        "finds one of us"
        in cli(
            "run", "suites", harness.write_file("mail/2.csv", build_daily_report(1, 1, "b"))
        ).stderr
    )
    assert harness.read_pages() == "a"


def test_submit_uploads_local_file_and_follows_inbox_run(
    cli, create_deployment, cloud, account, spawn, server, monkeypatch
):
    spec = {"inbox": f"gs://{cloud.bucket}/in", "state": cloud.state, "max_rejected": 1}
    deployment = create_deployment(fanout, spec | {"unit_blocks": save_unit_blocks(account)})
    Path("adhoc.csv").write_text(build_people_csv(3) + "x," + "long" * 9)
    assert "Set --to to one UNIT/KEY" in cli("run", deployment.name, "adhoc.csv", "--submit").stderr

    cloud.google.storage.bucket(cloud.bucket).blob("in/b/_settings.json").upload_from_string(
        '{"empty": "keep"}'
    )
    monkeypatch.setenv("PREFECT_API_URL", server["PREFECT_API_URL"])
    process = spawn("run", deployment.name, "adhoc.csv", "--to", "b/People", "--submit", "--json")
    (run,) = wait_until(deployment.list_runs, poll_seconds=0.2)
    assert run.parameters["spec"]["source"].startswith(f"{cloud.state}/staging/uploads/")
    assert run.parameters["spec"]["empty"] == "keep"
    deployment.execute_run(run).result(60)
    stdout, stderr = process.communicate(timeout=60)
    assert (process.returncode, json.loads(stdout)["run"]["state"]) == (3, "CompletedWithRejects")
    assert account.has_rows(build_people_csv(3), "b")
    assert f"Submitted as the run {run.id}" in stderr
    assert not cloud.read_files("staging")


def test_stale_source_ends_run_as_overdue(embedded, tmp_path):
    harness = IngestHarness(None, embedded, tmp_path / "drop")
    harness.write_file("1.csv", build_daily_report(1, 1))
    spec = {"source": str(harness.directory), "table": harness.table, "expect_every": "8d"}
    state = ingest(spec | get_storage_settings(embedded), return_state=True)
    assert (state.is_failed(), state.name) == (True, "Overdue")
    assert "Nothing new has come since 2026-01-10" in state.message


def test_check_flow_warns_of_expiring_secret_and_fails_on_missing_block(
    create_deployment, account, tmp_path
):
    created = {"secret_created": date.today() - timedelta(170)}
    unit = save_block(MarketingCloudUnit(**account.units["a"].credentials, **created))
    (tmp_path / "in").mkdir()
    spec = {"inbox": str(tmp_path / "in"), "state": str(tmp_path), "unit_blocks": {"a": unit}}
    create_deployment(fanout, spec)
    state = check(return_state=True)
    assert state.name == "CompletedWithWarnings"
    assert f"expires on {date.today() + timedelta(10)}" in state.message
    create_deployment(fanout, spec | {"unit_blocks": {"a": "absent"}})
    assert "no Marketing Cloud Unit Block named absent" in check(return_state=True).message


def test_scheduled_query_requires_explicit_mode(create_deployment, client, embedded, account):
    spec = {
        "query": "SELECT '1' AS Id",
        "to": ["a/People"],
        "unit_blocks": save_unit_blocks(account),
    }
    deployment = create_deployment(fanout, spec | get_storage_settings(embedded))
    client.create_deployment_schedules(deployment.id, [(CronSchedule(cron="0 0 * * *"), True)])
    client.request("POST", f"/deployments/{deployment.id}/schedule", json={"max_runs": 1})
    client.set_flow_run_state(
        deployment.list_runs()[0].id, Pending(), force=True
    )  # skips the scheduled wait
    scheduled = deployment.list_runs()[0]
    assert "must state its `mode`" in deployment.execute_run(scheduled).result(60).message
    assert deployment.run_to_completion().is_completed()
