from datetime import UTC, datetime

import pytest
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.schedules import CronSchedule
from prefect.states import Crashed, Scheduled

from standpipe.fanout.spec import FanoutSpec
from standpipe.flows.export import export
from standpipe.flows.fanout import fanout
from standpipe.flows.ingest import ingest
from standpipe.flows.run_dates import apply_run_date
from standpipe.flows.sizing import Jobs
from standpipe.runtime.workload import Workload
from tests.export.harness import ExportHarness
from tests.fanout.account_harness import build_people_csv
from tests.flows.deployment_harness import DeploymentHarness, JobCluster
from tests.flows.settings import get_storage_settings, save_unit_blocks
from tests.ingest.harness import IngestHarness, build_daily_report

pytestmark = [pytest.mark.usefixtures("server"), pytest.mark.xdist_group("prefect")]


@pytest.fixture
def cluster(client):
    return JobCluster(client)


@pytest.fixture
def upload_file(google, cloud):
    def upload(name, text):
        google.storage.bucket(cloud.bucket).blob(name).upload_from_string(text)
        return f"gs://{cloud.bucket}/{name}"

    return upload


@pytest.fixture
def inbox_deployment(client, cluster, cloud, account):
    spec = {"inbox": f"gs://{cloud.bucket}/in", "state": cloud.state}
    spec["unit_blocks"] = save_unit_blocks(account)
    return DeploymentHarness(client, fanout, parameters={"spec": spec, "jobs": cluster.jobs})


def test_each_large_directory_gets_a_job_and_small_ones_run_inline(
    inbox_deployment, cluster, upload_file, account
):
    for unit, row_count in {"a": 200, "b": 300, "c": 2}.items():
        upload_file(f"in/{unit}/People/1.csv", build_people_csv(row_count))
    parent = inbox_deployment.start_run()
    scheduled_jobs = cluster.wait_for_scheduled_jobs(2)
    assert {job.parameters["spec"]["only"] for job in scheduled_jobs} == {"a/People", "b/People"}
    assert (account.count_sent_rows("a"), account.count_sent_rows("b")) == (0, 0)
    cluster.run_scheduled_jobs(2)
    state = parent.result(60)
    assert (state.name, [account.count_sent_rows(name) for name in "abc"]) == (
        "Completed",
        [200, 300, 2],
    )
    assert "Delivered 2 of 2 rows" in state.message
    assert "2 of 2 Jobs completed" in state.message


def test_event_processes_only_its_inbox_directory(inbox_deployment, upload_file, account):
    file = upload_file("in/a/People/[1] {{x}}.csv", build_people_csv(2))
    upload_file("in/b/People/1.csv", build_people_csv(2))
    assert inbox_deployment.run_to_completion(file=file).is_completed()
    assert (account.count_sent_rows("a"), account.count_sent_rows("b")) == (2, 0)
    assert (
        "is not in this run's `inbox`"
        in inbox_deployment.run_to_completion(file=f"{file[:5]}other/in/a/b/c").message
    )


def test_event_during_job_starts_no_job_and_parent_loads_its_file(
    client, cluster, cloud, upload_file, tmp_path
):
    harness = IngestHarness(None, cloud, tmp_path)
    spec = {
        "source": f"gs://{cloud.bucket}/adobe/",
        "table": harness.table,
        **get_storage_settings(cloud),
    }
    deployment = DeploymentHarness(client, ingest, parameters={"spec": spec, "jobs": cluster.jobs})
    parent = deployment.start_run(
        file=upload_file("adobe/1.csv", build_daily_report(1, 1, "a" * 2000))
    )
    (child,) = cluster.wait_for_scheduled_jobs()
    assert ingest(spec).deliveries[0].loaded == 1  # the waiting parent holds no lease
    second = deployment.run_to_completion(
        file=upload_file("adobe/2.csv", build_daily_report(2, 2, "b"))
    )
    assert (second.name, second.message) == ("Completed", "An earlier run's Job has the work.")
    client.set_flow_run_state(child.id, second.model_copy(update={"data": None}), force=True)
    assert "Loaded 1 row" in parent.result(60).message
    assert (harness.read_pages()[-2:], len(cluster.list_runs())) == ("ab", 1)


def test_run_triggered_by_state_file_fails_before_writing(client, cloud):
    spec = {"source": f"gs://{cloud.bucket}/**", "table": "a.b", **get_storage_settings(cloud)}
    state = DeploymentHarness(client, ingest).run_to_completion(
        spec=spec, file=f"{cloud.state}/leases/a.lease"
    )
    assert "Narrow the trigger" in state.message
    assert not cloud.read_files("")


def test_parent_fails_when_job_crashes(inbox_deployment, cluster, client, upload_file):
    parent = inbox_deployment.start_run(
        file=upload_file("in/a/People/1.csv", build_people_csv(200))
    )
    (child,) = cluster.wait_for_scheduled_jobs()
    client.set_flow_run_state(child.id, Crashed(message="Out of memory."), force=True)
    state = parent.result(60)
    assert state.is_failed()
    assert "a/People: Its Job ended as Crashed. Out of memory." in state.message


def test_parent_processes_other_directories_after_job_crash(
    inbox_deployment, cluster, client, upload_file, account
):
    upload_file("in/a/People/1.csv", build_people_csv(200))
    parent = inbox_deployment.start_run()
    (child,) = cluster.wait_for_scheduled_jobs()
    upload_file("in/b/People/1.csv", build_people_csv(2))
    client.set_flow_run_state(child.id, Crashed(), force=True)
    assert parent.result(60).is_failed()
    assert (account.count_sent_rows("b"), len(cluster.list_runs())) == (2, 1)


def test_job_start_timeout_fails_parent_and_allows_redispatch(
    inbox_deployment, cluster, upload_file
):
    upload_file("in/a/People/1.csv", build_people_csv(200))
    for run_count in (1, 2):
        state = inbox_deployment.run_to_completion(jobs=cluster.jobs | {"start_minutes": 0.001})
        assert (state.is_failed(), "The Job did not start" in state.message) == (True, True)
        assert [run.state.name for run in cluster.list_runs()] == ["Cancelled"] * run_count


def test_multi_unit_file_is_one_job_and_parent_reports_rejects(
    client, cluster, cloud, upload_file, account
):
    source = upload_file("people.csv", build_people_csv(200) + "x," + "long" * 9)
    spec = {"source": source, "to": ["*/People"], "state": cloud.state, "max_rejected": 1}
    spec["unit_blocks"] = save_unit_blocks(account)
    parent = DeploymentHarness(client, fanout).start_run(spec=spec, jobs=cluster.jobs)
    cluster.run_scheduled_jobs()
    assert parent.result(60).name == "CompletedWithRejects"
    assert ([account.count_sent_rows(unit) for unit in "abc"], len(cluster.list_runs())) == (
        [200] * 3,
        1,
    )


def test_work_runs_inline_if_it_cannot_be_dispatched(
    client, cluster, cloud, upload_file, account, tmp_path
):
    (local_path := tmp_path / "people.csv").write_text(build_people_csv(200))
    spec = {"to": ["a/People"], "state": cloud.state, "unit_blocks": save_unit_blocks(account)}
    remote_spec, deployment = (
        spec | {"source": upload_file("p.csv", build_people_csv(200))},
        DeploymentHarness(client, fanout),
    )
    deployment.run_to_completion(spec=spec | {"source": str(local_path)}, jobs=cluster.jobs)
    deployment.run_to_completion(spec=remote_spec, jobs=cluster.jobs | {"deployment": "no/such"})
    assert fanout(remote_spec, jobs=cluster.jobs).targets[0].delivered == 200  # a call from Python
    assert (account.count_sent_rows(), cluster.list_runs()) == (600, [])


def test_backfill_gets_a_job_per_month_and_parent_writes_ddl(
    client, cluster, cloud, aws, s3_bucket
):
    lake = ExportHarness(None, cloud, f"s3://{s3_bucket}/lake", aws)
    for day, extra_columns in {"0131": "", "0201": ", 'new' AS a", "0301": ", 'new' AS b"}.items():
        cloud.run_sql(
            f"CREATE TABLE {{dataset}}.t_2026{day} AS SELECT {int(day)} AS n{extra_columns}"
        )
    spec = {"table": f"{cloud.dataset}.t_*", "to": lake.url, "glue": f"{cloud.dataset}.t"}
    jobs = cluster.jobs | {"above_mb": 0}
    parent = DeploymentHarness(client, export).start_run(
        spec=spec | get_storage_settings(cloud), jobs=jobs
    )
    cluster.run_scheduled_jobs(3)
    assert parent.result(60).is_completed()
    assert lake.read_numbers() == {"2026-01-31": [131], "2026-02-01": [201], "2026-03-01": [301]}
    for partition in lake.get_glue_partitions().values():
        assert {column["Name"] for column in partition["StorageDescriptor"]["Columns"]} == {*"nab"}


def test_late_run_takes_its_date_from_its_schedule(client, embedded, tmp_path):
    lake = ExportHarness(None, embedded, str(tmp_path / "lake"))
    for day in range(1, 6):
        lake.create_shard(day)
    tokyo = CronSchedule(cron="0 8 * * *", timezone="Asia/Tokyo")
    deployment = DeploymentHarness(
        client, export, schedules=[DeploymentScheduleCreate(schedule=tokyo, active=False)]
    )
    fourth_in_tokyo = Scheduled(scheduled_time=datetime(2026, 1, 3, 23, tzinfo=UTC))
    spec = {"table": "data.t_*", "to": lake.url, **get_storage_settings(embedded)}
    deployment.run_to_completion(state=fourth_in_tokyo, spec=spec, days=2)
    assert set(lake.read_numbers()) == {"2026-01-02", "2026-01-03"}


def test_run_date_is_substituted_only_outside_strings_and_comments():
    ignored_sql = """'a\\'@run_date', "@run_date", @run_dates -- it's @run_date\n/* @run_date */"""
    spec = FanoutSpec(query=f"SELECT @run_date, {ignored_sql} @RUN_DATE", to=["a/b"])
    query = apply_run_date(spec, datetime(2026, 1, 4).date()).query
    assert query == f"SELECT DATE '2026-01-04', {ignored_sql} DATE '2026-01-04'"


@pytest.mark.parametrize(
    ("gigabytes", "expected"),
    [
        (2, ["1", "2Gi", "5Gi", 11_200]),
        (None, ["1", "2Gi", "5Gi", 11_200]),
        (100, ["4", "5Gi", "188Gi", 172_800]),
    ],
)
def test_job_resources_scale_with_work_size(gigabytes, expected):
    work = Workload("w", FanoutSpec(query="q", to=["a/b"]), gigabytes and gigabytes * 10**9, 2)
    assert list(Jobs().get_job_variables(work).values()) == expected
    assert Jobs(variables={"memory": "9Gi"}).get_job_variables(work)["memory"] == "9Gi"
