import io

import pytest
from google.api_core.exceptions import BadRequest, Conflict, GoogleAPICallError
from google.cloud import bigquery


@pytest.fixture
def table(google, dataset):
    google.bigquery.create_dataset(dataset)
    schema = [bigquery.SchemaField("n", "INTEGER")]
    return google.bigquery.create_table(bigquery.Table(f"{google.project}.{dataset}.t", schema))


@pytest.fixture(params=["uri", "multipart", "resumable", "query"])
def add_row(request, google, gcs_bucket, table):
    """A function that starts a job, by each possible method, with the dataset's name as its id."""
    client, job_id = google.bigquery, table.dataset_id
    options = {"job_id": job_id, "job_config": bigquery.LoadJobConfig(schema=table.schema)}

    def start_job():
        if request.param == "query":
            return client.query(f"INSERT {job_id}.t VALUES (1)", job_id=job_id, job_retry=None)
        if request.param == "uri":
            google.storage.bucket(gcs_bucket).blob("a").upload_from_string("1\n")
            return client.load_table_from_uri(f"gs://{gcs_bucket}/a", table, **options)
        size = 2 if request.param == "multipart" else None
        return client.load_table_from_file(io.BytesIO(b"1\n"), table, size=size, **options)

    return start_job


def test_after_job_hook_runs_between_job_and_response(google, table, add_row, bigquery_guard):
    row_counts = []
    bigquery_guard.after_job = lambda job: row_counts.append(
        google.bigquery.get_table(table).num_rows
    )
    add_row()
    assert row_counts == [1]
    assert [job["jobId"] for job in bigquery_guard.jobs] == [table.dataset_id]


def test_job_runs_although_replies_are_lost(google, table, add_row, bigquery_guard):
    bigquery_guard.lose_reply = lambda job: True
    with pytest.raises(BadRequest):
        add_row()
    with pytest.raises(BadRequest):
        google.bigquery.get_job(table.dataset_id)
    bigquery_guard.lose_reply = None
    assert google.bigquery.get_job(table.dataset_id).state == "DONE"
    assert google.bigquery.get_table(table).num_rows == 1


def test_failed_job_writes_nothing_but_uses_its_id(google, table, add_row, bigquery_guard):
    bigquery_guard.fail_job = lambda job: True
    with pytest.raises(GoogleAPICallError):
        add_row().result()
    bigquery_guard.fail_job = None
    assert google.bigquery.get_job(table.dataset_id).error_result["reason"] == "jobBackendError"
    with pytest.raises(Conflict):
        add_row()
    assert google.bigquery.get_table(table).num_rows == 0


def test_client_retries_failed_query(google, bigquery_guard):
    bigquery_guard.fail_job = lambda job: len(bigquery_guard.jobs) == 1
    assert [row.n for row in google.bigquery.query_and_wait("SELECT 1 AS n")] == [1]
    assert [job["query"]["query"] for job in bigquery_guard.jobs] == ["SELECT 1 AS n"] * 2


def test_dry_run_reports_bytes_processed(google):
    job = google.bigquery.query("SELECT 1", bigquery.QueryJobConfig(dry_run=True))
    assert job.total_bytes_processed > 0
