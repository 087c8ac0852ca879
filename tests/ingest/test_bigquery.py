"""BigQuery-specific ingest behaviour: partitions, load jobs, commit races and lost responses."""

import pytest

from tests.fixtures import wait_until
from tests.ingest.harness import IngestHarness, build_daily_report


@pytest.fixture
def ingest_harness(cli, cloud, tmp_path, bigquery_guard):
    return IngestHarness(cli, cloud, tmp_path / "drop")


def list_load_jobs(guard):
    return [job for job in guard.jobs if "load" in job]


def is_commit_job(job):
    return "_standpipe_staging" in job.get("query", {}).get("query", "")


def test_large_delivery_is_one_load_job_into_a_partitioned_table(
    ingest_harness, bigquery_guard, google
):
    ingest_harness.write_file(
        "R.zip", build_daily_report(1, 1) + f'"January 2, 2026",{"x" * 200},1\n' * 100_000
    )
    ingest_harness.ingest()
    (job,) = list_load_jobs(bigquery_guard)
    assert [field["name"] for field in job["load"]["schema"]["fields"]] == [
        "date",
        "page",
        "visits",
    ]
    assert google.bigquery.get_table(ingest_harness.table).time_partitioning.field == "date"
    assert ingest_harness.read_rows("COUNT(*)") == [(100_001,)]


def test_ingest_loads_without_a_state_bucket(ingest_harness, cli, tmp_path):
    ingest_harness.write_file(
        "R.zip", build_daily_report(1, 1) + f'"January 2, 2026",{"x" * 200},1\n' * 100_000
    )
    cli_result = cli(
        "ingest",
        ingest_harness.directory,
        "--table",
        ingest_harness.table,
        "--warehouse",
        ingest_harness.warehouse.url,
    )
    assert cli_result.exit_code == 0, cli_result.stderr
    assert ingest_harness.read_rows("COUNT(*)") == [(100_001,)]


def test_failed_job_id_is_not_reused(ingest_harness, bigquery_guard):
    ingest_harness.write_file("R.csv", build_daily_report(1, 2, "a"))
    bigquery_guard.fail_job = lambda job: "load" in job and len(list_load_jobs(bigquery_guard)) < 2
    ingest_harness.ingest()
    first_id, second_id = (job["jobId"] for job in list_load_jobs(bigquery_guard))
    assert (first_id[:-1], first_id[-1], second_id[-1]) == (second_id[:-1], "0", "1")
    assert ingest_harness.read_pages() == "aa"


@pytest.mark.parametrize(
    "is_last_job", [lambda job: "load" in job, is_commit_job], ids=["load", "commit"]
)
def test_retry_reuses_or_drops_the_staging_table_of_a_killed_run(
    ingest_harness, bigquery_guard, spawn, google, is_last_job
):
    ingest_harness.write_file("R.csv", build_daily_report(1, 2, "a"))
    bigquery_guard.after_job = lambda job: is_last_job(job) and process.kill()
    process = spawn(*ingest_harness.build_arguments())
    wait_until(lambda: process.poll() == -9)
    bigquery_guard.after_job = None
    for lease in google.storage.list_blobs(ingest_harness.warehouse.bucket, prefix="state/leases"):
        lease.delete()  # avoids waiting a minute for it to expire
    ingest_harness.ingest()
    assert len(list_load_jobs(bigquery_guard)) == 1
    assert ingest_harness.read_pages() == "aa"
    assert ingest_harness.warehouse.read_files("staging") == {}
    assert ingest_harness.warehouse.list_tables() == {"pages", "_standpipe_ledger_pages"}


def test_finished_load_job_is_not_reused_after_its_table_is_recreated(
    ingest_harness, bigquery_guard
):
    ingest_harness.write_file("R.csv", build_daily_report(1, 2, "a"))
    ingest_harness.ingest()
    # The state after one attempt failed to commit, and the next crashed during its upload.
    for table in ingest_harness.warehouse.list_tables():
        ingest_harness.warehouse.run_sql(f"DROP TABLE {{dataset}}.{table}")
    staging_table = list_load_jobs(bigquery_guard)[0]["load"]["destinationTable"]["tableId"]
    ingest_harness.warehouse.run_sql(
        f"CREATE TABLE {{dataset}}.{staging_table} (date DATE, page STRING, visits INT64)"
    )
    ingest_harness.ingest()
    assert ingest_harness.read_pages() == "aa"


def test_load_with_missing_rows_is_not_committed(ingest_harness, bigquery_guard, google):
    def delete_staged_part(job):
        if "load" in job:
            blobs = google.storage.list_blobs(
                ingest_harness.warehouse.bucket, prefix="state/staging"
            )
            next(iter(blobs)).delete()
        return False

    ingest_harness.write_file(
        "R.zip", build_daily_report(1, 1) + f'"January 2, 2026",{"x" * 200},1\n' * 100_000
    )
    bigquery_guard.fail_job = delete_staged_part
    assert "has 100,001 rows, but the warehouse loaded" in ingest_harness.ingest_for_problem()
    assert ingest_harness.read_rows("COUNT(*)") == [(0,)]
    bigquery_guard.fail_job = None
    ingest_harness.ingest()
    assert ingest_harness.read_rows("COUNT(*)") == [(100_001,)]


def test_commit_with_a_lost_response_is_applied_once(ingest_harness, bigquery_guard):
    ingest_harness.write_file("R.csv", build_daily_report(1, 2, "a"))
    bigquery_guard.lose_reply = is_commit_job
    assert ingest_harness.ingest_for_outcomes() == ["loaded"]
    assert ingest_harness.read_pages() == "aa"


def test_concurrent_run_with_another_state_store_cannot_duplicate_rows(
    ingest_harness, bigquery_guard, spawn, tmp_path
):
    ingest_harness.write_file("1.csv", build_daily_report(1, 1, "a"))
    ingest_harness.ingest()
    ingest_harness.write_file("2.csv", build_daily_report(2, 2, "b"))

    def run_concurrent_ingest(job):
        if "load" in job:
            bigquery_guard.after_job = None
            arguments = [*ingest_harness.build_arguments("--max-rejected", "1")]
            arguments[arguments.index("--state") + 1] = tmp_path / "other-state"
            exit_codes.append(spawn(*arguments).wait(60))

    exit_codes, bigquery_guard.after_job = [], run_concurrent_ingest
    ingest_harness.cli(*ingest_harness.build_arguments())
    assert exit_codes == [0]
    assert any(is_commit_job(job) for job in bigquery_guard.jobs[-4:])
    assert ingest_harness.read_pages() == "ab"
