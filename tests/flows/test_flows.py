import json
import subprocess
import sys
from datetime import date
from pathlib import Path

import pandas
import pytest
import yaml
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.client.schemas.filters import ArtifactFilter, FlowRunFilter, LogFilter
from prefect.logging.handlers import APILogWorker
from prefect.runtime import flow_run
from prefect_aws import AwsCredentials
from prefect_gcp import GcpCredentials

from standpipe.blocks import FtpLogin, MarketingCloudUnit, SftpLogin
from standpipe.cli import main
from standpipe.errors import StandpipeError
from standpipe.export.spec import ExportSpec
from standpipe.fanout.spec import FanoutSpec
from standpipe.flows import progress, task_executor
from standpipe.flows.export import export
from standpipe.flows.fanout import fanout, fanout_dataframe
from standpipe.flows.ingest import ingest
from standpipe.ingest.spec import IngestSpec
from standpipe.runtime import progress as steps
from tests.export.harness import ExportHarness
from tests.fanout.account_harness import PEOPLE_FIELDS, build_people_csv
from tests.fixtures import wait_until
from tests.flows.settings import get_storage_settings, save_block, save_unit_blocks
from tests.ingest.harness import IngestHarness, build_daily_report
from tests.servers.tools import REPOSITORY

pytestmark = [pytest.mark.usefixtures("server"), pytest.mark.xdist_group("prefect")]


@pytest.fixture
def cloud_blocks(google, aws, monkeypatch):
    """Blocks for both clouds, with the credentials removed from the environment."""
    keys = {"aws_access_key_id": "block", "aws_secret_access_key": "block-secret"}
    gcp = save_block(GcpCredentials(service_account_info=google.service_account_info), "standpipe")
    block = AwsCredentials(
        **keys, region_name="us-east-1", aws_client_parameters={"endpoint_url": aws.url}
    )
    for name in ("GOOGLE_APPLICATION_CREDENTIALS", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    return {"gcp_block": gcp, "aws_block": save_block(block, "standpipe")}


def read_artifacts(client, state):
    run_filter = ArtifactFilter(flow_run_id={"any_": [state.state_details.flow_run_id]})
    return {
        artifact.key: artifact for artifact in client.read_artifacts(artifact_filter=run_filter)
    }


def read_stored_text(client, state):
    """Return all that Prefect stores for a run: its name, parameters, message, logs, artifacts."""
    APILogWorker.drain_all()
    run = client.read_flow_run(state.state_details.flow_run_id)
    logs = [log.message for log in client.read_logs(LogFilter(flow_run_id={"any_": [run.id]}))]
    artifacts = [
        f"{artifact.description} {artifact.data}"
        for artifact in read_artifacts(client, state).values()
    ]
    return "\n".join([run.name, json.dumps(run.parameters), run.state.message, *logs, *artifacts])


def test_ingest_from_ftp_with_blocks(warehouse, cloud_blocks, ftp, client):
    harness = IngestHarness(None, warehouse, ftp.directory)
    harness.write_file("Report.zip", build_daily_report(1, 2, "007"))
    login = save_block(FtpLogin(host=ftp.host, username=ftp.username, password=ftp.password))
    spec = IngestSpec(
        source=ftp.url,
        table=harness.table,
        server_block=login,
        **get_storage_settings(warehouse),
        **cloud_blocks,
    )
    state = ingest(spec, return_state=True)
    assert (state.name, state.result().deliveries[0].loaded) == ("Completed", 2)
    assert ingest(spec).unchanged == 1
    assert harness.read_rows("date, page") == [(date(2026, 1, 1), "007"), (date(2026, 1, 2), "007")]
    assert ftp.password not in read_stored_text(client, state)
    run_filter = FlowRunFilter(id={"any_": [state.state_details.flow_run_id]})
    task_runs = wait_until(lambda: client.read_task_runs(flow_run_filter=run_filter))
    assert [task_run.name for task_run in task_runs] == ["Report.zip"]
    assert client.read_flow_run(state.state_details.flow_run_id).name == f"Load {harness.table}"
    artifacts = read_artifacts(client, state)
    assert artifacts["ingest-progress"].data == 100
    size = (ftp.directory / "Report.zip").stat().st_size
    for fact in ("Rows loaded:** 2 ", f"Bytes:** {size} bytes", "New columns:** none", "Time:** "):
        assert fact in artifacts["ingest-summary"].data


def test_progress_artifact_advances_and_keeps_its_value_after_failure(
    tmp_path, client, monkeypatch
):
    monkeypatch.setattr(progress, "_ARTIFACT_INTERVAL_SECONDS", 0.05)
    observed = []

    def fail_halfway(spec, connections, executor):
        def find_progress_artifacts():
            run_filter = ArtifactFilter(flow_run_id={"any_": [flow_run.id]})
            return [
                artifact
                for artifact in client.read_artifacts(artifact_filter=run_filter)
                if artifact.data == 25
            ]

        steps.set_task_count(2, "target")
        with steps.track_step("Sending to a/*People*", lambda: 50, 100, "row", is_primary=True):
            observed.extend(wait_until(find_progress_artifacts, poll_seconds=0.05))
        raise StandpipeError("The {rest} is lost.")

    monkeypatch.setattr("standpipe.flows.fanout.run", fail_halfway)
    spec = FanoutSpec(source="{x}.csv", to=["a/People", "b/People"], state=str(tmp_path))
    state = fanout(spec, return_state=True)
    assert "Sending to a/\\*People\\*\\: 50 of 100 rows" in observed[0].description
    artifacts = read_artifacts(client, state)
    assert (artifacts["fanout-progress"].data, artifacts["fanout-progress"].description) == (
        25,
        "Stopped",
    )
    assert artifacts["fanout-summary"].data == "The {rest} is lost."
    run = client.read_flow_run(state.state_details.flow_run_id)
    assert run.name == "Send {x}.csv to a/People and 1 more"


@pytest.mark.parametrize("is_in_a_task", [False, True])
def test_unexpected_error_message_is_withheld(tmp_path, client, monkeypatch, capsys, is_in_a_task):
    def fail():
        raise ValueError("@".join(["ada", "example.com"]))

    def run_fanout(spec, connections, executor):
        return executor.run_task("a/People", fail) if is_in_a_task else fail()

    monkeypatch.setattr("standpipe.flows.fanout.run", run_fanout)
    monkeypatch.setattr("standpipe.fanout.pipeline.run", run_fanout)
    state = fanout(FanoutSpec(source="x", to=["a/People"], state=str(tmp_path)), return_state=True)
    assert state.message == "An unexpected ValueError stopped it. See the log."
    assert main.run_command(["fanout", "x", "--to", "a/People", "--state", str(tmp_path)]) == 1
    for output in (read_stored_text(client, state), capsys.readouterr().err):
        assert ", in fail" in output
        assert "ada@" not in output


def test_failure_gets_a_task_despite_task_rate_limit(embedded, tmp_path, client, monkeypatch):
    monkeypatch.setattr(task_executor, "_TASK_BURST", 1)
    monkeypatch.setattr(task_executor, "_TASKS_PER_SECOND", 0)
    harness = IngestHarness(None, embedded, tmp_path / "drop")
    for name, text in {
        "1": build_daily_report(1, 1, "a"),
        "2": build_daily_report(2, 2, "b"),
        "3": build_daily_report(3, 3) + "x",
    }.items():
        harness.write_file(f"{name}.csv", text)
    spec = IngestSpec(
        source=str(harness.directory), table=harness.table, **get_storage_settings(embedded)
    )
    run_filter = FlowRunFilter(
        id={"any_": [ingest(spec, return_state=True).state_details.flow_run_id]}
    )

    def get_task_states():
        return {
            task_run.name[0]: task_run.state_name
            for task_run in client.read_task_runs(flow_run_filter=run_filter)
        }

    wait_until(lambda: get_task_states() == {"1": "Completed", "3": "Failed"}, poll_seconds=0.2)
    assert harness.read_pages() == "ab"


def test_export_of_the_google_analytics_sample_with_blocks(
    cloud, cloud_blocks, aws, s3_bucket, shared_data
):
    cloud.load_parquet("t", shared_data / "ga/ga_sample.parquet")
    lake, name = ExportHarness(None, cloud, f"s3://{s3_bucket}/lake", aws), f"{cloud.dataset}.t"
    export(
        ExportSpec(
            table=name, to=lake.url, glue=name, **get_storage_settings(cloud), **cloud_blocks
        )
    )
    (sessions,) = lake.read_rows().values()
    assert (len(sessions), sum(len(session["hits"]) for session in sessions)) == (2_556, 13_233)


@pytest.mark.parametrize(
    ("max_rejected", "expected_state"), [(0, "Failed"), (1, "CompletedWithRejects")]
)
def test_rejects_fail_a_run_unless_the_spec_allows_them(
    account, tmp_path, client, max_rejected, expected_state
):
    (path := tmp_path / "[a](b).csv").write_text("Id,Name,Phone\n1,Lovelace,\n2,Hopper,nope\n")
    settings = {
        "unit_blocks": save_unit_blocks(account),
        "state": str(tmp_path),
        "max_rejected": max_rejected,
    }
    state = fanout(FanoutSpec(source=str(path), to=["*/People"], **settings), return_state=True)
    assert state.name == expected_state
    assert [len(account.get_rows(unit)) for unit in "abc"] == [1, 1, 1]
    record = read_stored_text(client, state)
    assert "| a/People | 2 | 1 | 1 |" in record
    assert not any(
        marker in record for marker in ("Lovelace", "Hopper", account.units["a"].client_secret)
    )


def test_dataframe_rows_are_passed_by_file_and_not_stored_in_prefect(account, tmp_path, client):
    frame = pandas.DataFrame({"Name": ["Lovelace", None], "Phone": [12345678901, None]})
    frame.index = pandas.Index(["007", "008"], name="Id")
    result = fanout_dataframe(
        frame, to=["a/People"], config=str(tmp_path / "units"), state=str(tmp_path)
    )
    assert account.get_rows() == [("007", "Lovelace", "12345678901"), ("008", "", "")]
    assert result.targets[0].delivered == 2
    parameters = [json.dumps(run.parameters) for run in client.read_flow_runs()]
    (staged_path,) = (
        json.loads(text)["spec"]["source"] for text in parameters if "dataframe.csv" in text
    )
    assert not Path(staged_path).exists()
    assert not any("Lovelace" in text for text in parameters)


def test_failures_end_a_run_with_one_message_and_no_traceback(embedded, ftp, tmp_path, client):
    login = save_block(FtpLogin(host=ftp.host, username=ftp.username, password="wrong-secret"))
    (invalid_file := tmp_path / "bad.csv").write_text("Date,Page\nsoon,home\n")
    common = get_storage_settings(embedded) | {"table": "a.b"}
    cases = [
        (ingest, IngestSpec(source=str(tmp_path / "no.zip"), **common), "There is no file"),
        (
            ingest,
            IngestSpec(source=ftp.url, server_block=login, **common),
            "refused to authenticate",
        ),
        (
            ingest,
            IngestSpec(source=ftp.url, server_block="none", **common),
            "no FTP Login Block named none",
        ),
        (ingest, IngestSpec(source=str(invalid_file), **common), "line 2: Date holds"),
        (export, ExportSpec(to=str(tmp_path / "lake"), **common), "There is no table a.b"),
    ]
    for flow, spec, message in cases:
        state = flow(spec, return_state=True)
        record = read_stored_text(client, state)
        assert state.is_failed()
        assert message in state.message
        assert "Traceback" not in record
        assert "result=StandpipeError" not in record
        assert "NoneType" not in record
        assert "wrong-secret" not in record
    with pytest.raises(StandpipeError, match="There is no table"):
        export(cases[-1][1])


def test_unit_block_hides_secrets_and_validates_base_url(account):
    unit = MarketingCloudUnit.load(save_unit_blocks(account)["a"])
    assert account.units["a"].client_secret not in repr(unit)
    location = {"key": "Drop", "url": "gs://drop", "password": "marker-secret"}
    name = save_block(MarketingCloudUnit(**account.units["a"].credentials, file_location=location))
    assert "marker-secret" not in repr(unit := MarketingCloudUnit.load(name))
    assert unit.file_location.password.get_secret_value() == "marker-secret"
    secret_fields = [
        f"file_location.{field}" for field in ("password", "private_key", "passphrase")
    ]
    assert unit.model_json_schema()["secret_fields"] == ["client_secret", *secret_fields]
    with pytest.raises(ValueError, match="subdomain"):
        MarketingCloudUnit(**account.units["a"].credentials | {"base_url": "host.invalid/"})


def test_each_deployment_of_prefect_yaml_runs_on_a_worker(
    cloud, cloud_blocks, google, aws, s3_bucket, sftp, account, client, environment, tmp_path
):
    """Use the shipped file, with only its example URLs replaced, and without a cluster."""
    text = (REPOSITORY / "prefect.yaml").read_text()
    for example, replacement in {
        "my-project": google.project,
        "my-bucket": cloud.bucket,
        "my-lake/ga_sessions": f"{s3_bucket}/lake",
        "sftp://sftp.example.com/reports": sftp.url,
        "adobe.pages": f"{cloud.dataset}.pages",
        "glue: analytics.ga_sessions": f"glue: {cloud.dataset}.t",
        "analytics.ga_sessions_*": f"{cloud.dataset}.t_*",
        "adobe.visits": f"{cloud.dataset}.visits",
        "        expect_every: 8d\n": "",
        "marketing.": f"{cloud.dataset}.",
        "days: 7": "days: 9000",
        "&places\n": "&places\n    gcp_block: standpipe\n    aws_block: standpipe\n",
    }.items():
        assert example in text
        text = text.replace(example, replacement)
    text = text[: text.index("  - name: kubernetes")]
    (tmp_path / "prefect.yaml").write_text(text)

    harness, lake = (
        IngestHarness(None, cloud, sftp.directory),
        ExportHarness(None, cloud, f"s3://{s3_bucket}/lake", aws),
    )
    harness.write_file("Report.zip", build_daily_report(1, 2, "a"))
    lake.create_shard(1)
    bucket = google.storage.bucket(cloud.bucket)
    bucket.blob("inbox/brand-a/People/1.csv").upload_from_string(build_people_csv(3))
    bucket.blob("adobe/Report.csv").upload_from_string(build_daily_report(1, 2))
    customer = "'00000' AS Id, 'Ada 0' AS Name, DATE '2026-01-01' AS joined"
    cloud.run_sql(f"CREATE TABLE {{dataset}}.customers AS SELECT {customer}")
    keys = {"host_key": sftp.host_key, "private_key": sftp.private_key}
    save_block(SftpLogin(host=sftp.host, username=sftp.username, **keys), "adobe")
    for name in "ab":
        account.units[name].add_data_extension("Audience", PEOPLE_FIELDS)
        save_block(MarketingCloudUnit(**account.units[name].credentials), f"brand-{name}")

    def run_prefect(*arguments):
        command = [sys.executable, "-m", "prefect", "--no-prompt", *arguments]
        result = subprocess.run(
            command, cwd=tmp_path, env=environment(), capture_output=True, text=True, timeout=240
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout + result.stderr

    client.create_work_pool(WorkPoolCreate(name="standpipe", type="process"))
    for _ in range(2):
        run_prefect("deploy", "--all")
    deployments = client.read_deployments()
    names = [entry["name"] for entry in yaml.safe_load(text)["deployments"]]
    assert sorted(entry.name for entry in deployments) == sorted(names)
    assert len(client.read_automations()) == 2
    assert [len(entry.schedules) for entry in deployments] == [1] * 6
    assert not any(schedule.active for entry in deployments for schedule in entry.schedules)
    runs = [client.create_flow_run_from_deployment(entry.id) for entry in deployments]
    (ingest_deployment,) = (entry for entry in deployments if entry.name == "adobe-weekly")
    local_parameters = {"spec": {"source": str(sftp.directory), "table": "a.b"}}
    local_state_run = client.create_flow_run_from_deployment(
        ingest_deployment.id, parameters=local_parameters
    )
    log = run_prefect("worker", "start", "--pool", "standpipe", "--run-once")

    assert [client.read_flow_run(entry.id).state.name for entry in runs] == ["Completed"] * 6, log
    assert ".standpipe is relative" in client.read_flow_run(local_state_run.id).state.message
    assert harness.read_pages() == "aa"
    assert lake.read_numbers() == {"2026-01-01": [1]}
    assert cloud.run_sql("SELECT COUNT(*) FROM {dataset}.visits") == [(2,)]
    assert account.has_rows(build_people_csv(3))
    assert all(account.has_rows(build_people_csv(1), unit, "Audience") for unit in "ab")
