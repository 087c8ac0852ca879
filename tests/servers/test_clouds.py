import io
import subprocess
import sys

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from google.cloud import bigquery

from tests.servers import running

DEFAULT_CLIENTS_SCRIPT = """
import os, sys

def loopback_only(event, args):
    if event in ("socket.getaddrinfo", "socket.connect"):
        host = args[0] if event == "socket.getaddrinfo" else args[1][0]
        if host != "127.0.0.1":
            print("A client tried", host, file=sys.stderr, flush=True)
            os._exit(1)  # a client's background thread would swallow an exception

sys.addaudithook(loopback_only)

from prefect_gcp import GcpCredentials

for key in (None, open(os.environ["GOOGLE_APPLICATION_CREDENTIALS"]).read()):
    credentials = GcpCredentials(service_account_info=key)
    assert list(credentials.get_bigquery_client().query("SELECT 1").result())[0][0] == 1
    blob = credentials.get_cloud_storage_client().bucket(sys.argv[1]).blob("a")
    blob.upload_from_string("x")
    assert blob.download_as_text() == "x"
"""


def test_bigquery_loads_from_gcs_and_extracts_to_it(google, gcs_bucket, dataset):
    bucket = google.storage.bucket(gcs_bucket)
    for number in range(4):
        with bucket.blob(f"in/{number}.parquet").open("wb", ignore_flush=True) as file:
            pq.write_table(pa.table({"n": [number]}), file)
    google.bigquery.create_dataset(dataset)
    load_config = bigquery.LoadJobConfig(source_format="PARQUET")
    google.bigquery.load_table_from_uri(
        f"gs://{gcs_bucket}/in/*.parquet", f"{dataset}.t", job_config=load_config
    ).result()
    extract_config = bigquery.ExtractJobConfig(destination_format="AVRO", compression="SNAPPY")
    google.bigquery.extract_table(
        f"{dataset}.t", f"gs://{gcs_bucket}/out/*.avro", job_config=extract_config
    ).result()

    (shard,) = bucket.list_blobs(prefix="out/")
    rows = fastavro.reader(io.BytesIO(shard.download_as_bytes()))
    assert sorted(row["n"] for row in rows) == [0, 1, 2, 3]


def test_default_google_clients_connect_only_to_loopback(gcs_bucket):
    subprocess.run(
        [sys.executable, "-c", DEFAULT_CLIENTS_SCRIPT, gcs_bucket], check=True, timeout=120
    )


def test_moto_serves_s3_and_glue(aws, s3_bucket):
    aws.s3.put_object(Bucket=s3_bucket, Key="a", Body=b"x")
    assert aws.s3.get_object(Bucket=s3_bucket, Key="a")["Body"].read() == b"x"
    aws.glue.create_database(DatabaseInput={"Name": s3_bucket})
    assert aws.glue.get_database(Name=s3_bucket)["Database"]["Name"] == s3_bucket


def test_server_start_failure_includes_log(tmp_path):
    command = [sys.executable, "-c", "raise SystemExit('no licence')"]
    with (
        pytest.raises(running.ServerError, match=r"(?s)exited with status 1.*no licence"),
        running.run_process("broken", command, port=running.find_free_port(), log=tmp_path / "log"),
    ):
        pass
