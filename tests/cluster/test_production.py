"""Production scenarios on one cluster. The last test scans what the others left for secrets."""

import gzip
import json
import os
import time
from datetime import UTC, datetime, timedelta

from prefect.client.schemas.schedules import IntervalSchedule
from prefect.states import Cancelling

from standpipe.sandbox import Faults
from tests.cluster.harness import BUCKET, NAMESPACE, wait_for_cluster
from tests.export.harness import ExportHarness
from tests.fanout.account_harness import build_people_csv
from tests.ingest.harness import IngestHarness, build_daily_report


def get_data_lines(text):
    return text.splitlines()[1:]


def wait_for_scheduled_run(production, deployment):
    """Enable the deployment's schedule, and return the first run that it starts."""
    name = deployment.partition("/")[2]
    short_interval = IntervalSchedule(interval=timedelta(seconds=15))
    production.update_schedule(deployment, active=True, schedule=short_interval)
    (run, *_) = wait_for_cluster(
        lambda: [
            flow_run
            for flow_run in production.list_runs(name)
            if flow_run.auto_scheduled and flow_run.start_time
        ]
    )
    production.update_schedule(deployment, active=False)
    return run


def test_check_confirms_permissions_and_names_missing_one(production, cli):
    assert cli("check", "--namespace", NAMESPACE).stdout.endswith("6 of 6 checks passed.\n")
    assert "The namespace is missing" in cli("check", "--namespace", "absent").stderr
    verb = {"path": "/rules/0/verbs/4", "value": "delete"}
    patch = ["patch", "role", "job-worker", "--type=json", "--patch"]
    production.run_kubectl(*patch, json.dumps([verb | {"op": "remove"}]))
    try:
        result = wait_for_cluster(
            lambda: (attempt := cli("check", "--namespace", NAMESPACE)).exit_code and attempt
        )
    finally:
        production.run_kubectl(*patch, json.dumps([verb | {"op": "add"}]))
    assert "permissions on jobs: The account may not delete jobs. Fix: Apply" in result.stderr


def test_large_file_notification_starts_pod_that_delivers_rows(production):
    blob = production.upload_blob(
        """inbox/brand-a/List 0/{{ 7*7 }} "é" o'顧客.csv""", build_people_csv(5_000)
    )
    production.topic.publish_notifications(blob)
    parent = production.wait_for_final_state(production.wait_for_triggered_run("inbox", blob))
    (child,) = production.list_child_runs(parent)
    (pod,) = production.list_pods(child)
    assert production.get_rows("List 0") == get_data_lines(build_people_csv(5_000))
    assert "Its Job ended as Completed. Delivered 5,000 of 5,000" in parent.state.message
    assert not blob.exists()

    (container,) = pod["spec"]["containers"]
    assert container["image"] == os.environ["E2E_IMAGE"]
    assert container["securityContext"]["readOnlyRootFilesystem"]
    (job,) = production.list_resources("jobs", f"--selector=prefect.io/flow-run-id={child.id}")
    limits = job["spec"]["activeDeadlineSeconds"], job["spec"]["ttlSecondsAfterFinished"]
    assert limits == (7200, 3600)


def test_schedule_starts_ingest_from_sftp(production):
    harness = IngestHarness(None, production.get_warehouse("adobe"), production.sftp.directory)
    yesterday = time.time() - 86_400
    os.utime(
        harness.write_file("Report.zip", build_daily_report(1, 3, "a")), (yesterday, yesterday)
    )
    run = production.wait_for_final_state(wait_for_scheduled_run(production, "ingest/adobe-weekly"))
    assert harness.read_pages() == "aaa"
    assert not production.list_child_runs(run)


def test_export_backfill_runs_one_job_per_month(production):
    warehouse, shards = production.get_warehouse("analytics"), ["20260130", "20260131", "20260201"]
    for day in [*shards, "20260202"]:
        rows = "SELECT n, REPEAT('x', 50) AS x FROM UNNEST(GENERATE_ARRAY(1, 9000)) AS n"
        warehouse.run_sql(f"CREATE TABLE analytics.ga_sessions_{day} AS {rows}")
    deployment = production.prefect.read_deployment_by_name("export/ga-daily")
    parent = production.prefect.create_flow_run_from_deployment(
        deployment.id, parameters={"run_date": "2026-02-02"}
    )
    children = production.list_child_runs(production.wait_for_final_state(parent))
    assert sorted(child.parameters["spec"]["month"] for child in children) == ["2026-01", "2026-02"]
    assert all(map(production.list_pods, children))
    lake = ExportHarness(None, warehouse, "s3://my-lake/lake", production.aws)
    expected = list(range(1, 9001))
    assert lake.read_numbers() == dict.fromkeys(
        ["2026-01-30", "2026-01-31", "2026-02-01"], expected
    )


def test_scheduled_query_runs_as_one_job_for_all_units(production):
    today = datetime.now(UTC).date()
    production.get_warehouse("marketing").run_sql(
        "CREATE TABLE marketing.customers AS SELECT '007' AS Id, 'Ada' AS Name, "
        f"DATE '{today - timedelta(1)}' AS joined UNION ALL SELECT '008', 'Bo', DATE '2999-01-01'"
    )
    parent = production.wait_for_final_state(wait_for_scheduled_run(production, "fanout/audience"))
    assert len(production.list_child_runs(parent)) == 1
    assert [production.get_rows("Audience", unit) for unit in production.units] == [["007,Ada"]] * 2


def test_fifty_files_notified_twice_are_delivered_once_in_order(production):
    keys, initial_run_count = (
        [f"List {index}" for index in range(1, 6)],
        len(production.list_runs("inbox")),
    )
    # Later files have earlier names and more rows, so the requests show their order.
    blobs = [
        production.upload_blob(
            f"inbox/brand-a/{key}/{99 - row_count}.csv",
            build_people_csv(row_count, f"v{row_count}"),
        )
        for row_count in range(1, 11)
        for key in keys
    ]
    production.topic.publish_notifications(*reversed(blobs), *blobs)
    for blob in blobs:
        production.wait_for_final_state(production.wait_for_triggered_run("inbox", blob))
    for key in keys:
        assert production.list_request_sizes(key) == list(range(1, 11))
        assert production.get_rows(key) == get_data_lines(build_people_csv(10, "v10"))
    assert len(production.list_runs("inbox")) == initial_run_count + 50


def test_scheduled_run_delivers_unnotified_file_and_state_writes_start_no_run(production):
    earlier_run_ids = {
        flow_run.id
        for flow_run in production.list_runs("inbox") + production.list_runs("adobe-bucket")
    }
    production.topic.publish_notifications(*production.bucket.list_blobs(prefix="standpipe/"))
    production.upload_blob("inbox/brand-b/List 6/quiet.csv", build_people_csv(3))
    production.wait_for_final_state(wait_for_scheduled_run(production, "fanout/inbox"))
    assert production.get_rows("List 6", "brand-b") == get_data_lines(build_people_csv(3))
    all_runs = production.list_runs("inbox") + production.list_runs("adobe-bucket")
    assert all(
        flow_run.auto_scheduled for flow_run in all_runs if flow_run.id not in earlier_run_ids
    )


def start_slow_send(production, key):
    """Return a parent run and its Job's run, once that has sent the first of twenty requests."""
    production.sandbox.faults = Faults(latency=1)
    production.topic.publish_notifications(
        blob := production.upload_blob(f"inbox/brand-a/{key}/a.csv", build_people_csv(10_000))
    )
    parent = production.wait_for_triggered_run("inbox", blob)
    wait_for_cluster(lambda: len(production.list_request_sizes(key)) > 1)
    (child,) = production.list_child_runs(parent)
    return parent, child


def test_evicted_pod_finishes_on_retry(production):
    parent, child = start_slow_send(production, "List 7")
    (name,) = (pod["metadata"]["name"] for pod in production.list_pods(child))
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    path = f"/api/v1/namespaces/{NAMESPACE}/pods/{name}/eviction"
    production.run_kubectl("create", f"--raw={path}", "--filename=-", input=json.dumps(eviction))
    wait_for_cluster(
        lambda: name not in [pod["metadata"]["name"] for pod in production.list_pods(child)]
    )
    production.sandbox.faults = Faults()
    production.wait_for_final_state(parent)
    assert production.wait_for_final_state(child).run_count == 2
    assert production.get_rows("List 7") == get_data_lines(build_people_csv(10_000))
    assert (
        sum(production.list_request_sizes("List 7")) <= 10_500
    )  # only an in-flight request is resent


def test_cancelling_parent_cancels_its_job(production):
    parent, child = start_slow_send(production, "List 8")
    production.sandbox.faults = Faults(latency=5)
    production.prefect.set_flow_run_state(parent.id, Cancelling())
    production.wait_for_final_state(parent, "Cancelled")
    production.wait_for_final_state(child, "Cancelled")
    wait_for_cluster(
        lambda: all(pod["status"]["phase"] != "Running" for pod in production.list_pods(child))
    )
    assert sum(production.list_request_sizes("List 8")) < 10_000


def test_2_gb_report_is_ingested_in_1_gib_pod(production):
    rows = "".join(
        f'"January {1 + n % 31}, 2026",{n:038},https://shop.example.com/{"p" * 110}/{n % 999},2\n'
        for n in range(100_000)
    ).encode()
    copy_count = 2 * 10**9 // len(rows) + 1
    compressed = (
        gzip.compress(b"Date,Visitor ID,Page URL,Visits\n") + gzip.compress(rows) * copy_count
    )
    production.topic.publish_notifications(
        blob := production.upload_blob("adobe/Visits.csv.gz", compressed)
    )
    (child,) = production.list_child_runs(
        production.wait_for_final_state(production.wait_for_triggered_run("adobe-bucket", blob))
    )
    (pod,) = production.list_pods(child)
    assert pod["spec"]["containers"][0]["resources"]["limits"]["memory"] == "1Gi"
    query = "SELECT COUNT(*), SUM(visits), COUNT(DISTINCT visitor_id) FROM adobe.visits"
    assert production.get_warehouse("adobe").run_sql(query) == [
        (copy_count * 10**5, copy_count * 2 * 10**5, 10**5)
    ]


def test_submit_runs_file_on_cluster_and_daily_check_passes(production):
    (file := production.directory / "Resent.csv").write_text(build_daily_report(4, 4, "b"))
    result = json.loads(
        production.run_module("standpipe", "run", "adobe-weekly", file, "--submit", "--json")
    )
    assert result["run"]["message"].startswith("Loaded 1 row into adobe.pages.")
    production.wait_for_final_state(wait_for_scheduled_run(production, "standpipe-check/daily"))


def test_manifests_parameters_and_logs_contain_no_secret(production):
    secrets = [
        production.api_secrets["key"],
        production.api_secrets["auth-string"].partition(":")[2],
        production.sftp.private_key.splitlines()[3],
        production.google.service_account_info["private_key"].splitlines()[3],
        *(unit.client_secret for unit in production.units.values()),
    ]
    manifests = json.dumps(production.list_resources("all,configmaps,events"))
    assert '"secretKeyRef": {"key": "key"' in json.dumps(production.list_resources("jobs"))
    # Parameters, run logs, artifacts and events are all in the database. Blocks are encrypted.
    database = b"".join(
        path.read_bytes() for path in production.directory.glob("prefect/prefect.db*")
    )
    assert f"gs://{BUCKET}/inbox".encode() in database
    server_log = (production.directory / "prefect.log").read_text()
    texts = [manifests, production.read_pod_logs(), server_log, database.decode(errors="replace")]
    assert [[secret in text for secret in secrets] for text in texts] == [[False] * 6] * 4
