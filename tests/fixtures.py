"""Fixtures for the CLI, and for the two backends that most behaviour is tested against."""

import json
import logging
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import duckdb
import pytest
import sqlglot
import stamina
from hypothesis import settings

from standpipe.cli.main import run_command
from standpipe.runtime.connections import Connections

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@dataclass
class CliResult:
    exit_code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """A function that runs `standpipe` in this process, in an empty directory."""
    monkeypatch.chdir(tmp_path)

    def run_cli(*arguments):
        capsys.readouterr()
        exit_code = run_command([str(argument) for argument in arguments])
        result = CliResult(exit_code, *capsys.readouterr())
        assert "Traceback" not in result.stderr, result.stderr
        return result

    yield run_cli
    logging.getLogger("standpipe").handlers = []


@pytest.fixture
def spawn(tmp_path):
    """A function that starts `standpipe` as a subprocess, which is killed when the test ends."""
    processes = []

    def start_process(*arguments):
        command = [sys.executable, "-m", "standpipe", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        processes.append(subprocess.Popen(command, cwd=tmp_path, **pipes))
        return processes[-1]

    yield start_process
    for process in processes:
        process.kill()
        process.communicate()


@pytest.fixture
def no_backoff():
    with stamina.set_testing(True, attempts=100, cap=True):
        yield


def wait_until(condition, timeout_seconds=40, poll_seconds=0.01):
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(poll_seconds)
    return result


@dataclass
class EmbeddedBackend:
    """A DuckDB warehouse, with state in a local directory."""

    directory: Path
    dataset = "data"

    @property
    def url(self):
        return str(self.directory / "warehouse.duckdb")

    @property
    def state(self):
        return str(self.directory / "state")

    def run_sql(self, statement):
        """Run a statement in BigQuery's dialect, with `{dataset}` for the test's dataset."""
        with duckdb.connect(self.url) as database:
            database.execute(f"CREATE SCHEMA IF NOT EXISTS {self.dataset}; SET TimeZone = 'UTC'")
            statement = statement.replace("{dataset}", self.dataset)
            (duckdb_statement,) = sqlglot.transpile(statement, read="bigquery", write="duckdb")
            return database.execute(duckdb_statement).fetchall()

    def get_columns(self, table):
        with duckdb.connect(self.url) as database:
            query = (
                "SELECT column_name, data_type, comment FROM duckdb_columns() WHERE table_name = ?"
            )
            rows = database.execute(query, [table]).fetchall()
        bigquery_types = {"VARCHAR": "STRING", "BIGINT": "INTEGER", "DECIMAL(38,9)": "NUMERIC"}
        bigquery_types |= {"TIMESTAMP": "DATETIME", "TIMESTAMP WITH TIME ZONE": "TIMESTAMP"}
        return {
            name: (bigquery_types.get(data_type, data_type), comment)
            for name, data_type, comment in rows
        }

    def list_tables(self):
        return {name for (name,) in self.run_sql("SELECT table_name FROM duckdb_tables()")}

    def load_parquet(self, table, path):
        self.run_sql(f"CREATE TABLE {{dataset}}.{table} AS SELECT * FROM read_parquet('{path}')")

    def write_file(self, name, content):
        Path(self.state, name).write_bytes(content)

    def read_files(self, directory):
        paths = Path(self.state, directory).rglob("*")
        return {
            str(path.relative_to(self.state)): path.read_bytes() for path in paths if path.is_file()
        }


@dataclass
class CloudBackend:
    """The BigQuery emulator, with state in a GCS bucket, through Google's clients."""

    google: object
    bucket: str
    dataset: str

    @property
    def url(self):
        return f"bigquery://{self.google.project}"

    @property
    def state(self):
        return f"gs://{self.bucket}/state"

    def run_sql(self, statement):
        self.google.bigquery.create_dataset(self.dataset, exists_ok=True)
        rows = self.google.bigquery.query(statement.replace("{dataset}", self.dataset)).result()
        return [tuple(row.values()) for row in rows]

    def get_columns(self, table):
        schema = self.google.bigquery.get_table(f"{self.dataset}.{table}").schema
        return {field.name: (field.field_type, field.description or None) for field in schema}

    def list_tables(self):
        return {table.table_id for table in self.google.bigquery.list_tables(self.dataset)}

    def load_parquet(self, table, path):
        from google.cloud.bigquery import LoadJobConfig

        self.google.bigquery.create_dataset(self.dataset, exists_ok=True)
        with path.open("rb") as file:
            self.google.bigquery.load_table_from_file(
                file, f"{self.dataset}.{table}", job_config=LoadJobConfig(source_format="PARQUET")
            ).result()

    def write_file(self, name, content):
        self.google.storage.bucket(self.bucket).blob(f"state/{name}").upload_from_string(content)

    def read_files(self, directory):
        blobs = self.google.storage.list_blobs(self.bucket, prefix=f"state/{directory}")
        return {blob.name.removeprefix("state/"): blob.download_as_bytes() for blob in blobs}


@pytest.fixture
def embedded(tmp_path):
    return EmbeddedBackend(tmp_path)


@pytest.fixture
def cloud(google, gcs_bucket, dataset):
    return CloudBackend(google, gcs_bucket, dataset)


@pytest.fixture(params=["embedded", "cloud"])
def warehouse(request):
    return request.getfixturevalue(request.param)


def get_root_url(request, kind):
    if kind == "folder":
        return str(request.getfixturevalue("tmp_path") / "root")
    return f"{kind}://{request.getfixturevalue('gcs_bucket' if kind == 'gs' else 's3_bucket')}/root"


@pytest.fixture(params=["folder", "gs", "s3"])
def root(request):
    url = get_root_url(request, request.param)
    with Connections() as connections:
        yield connections.resolve_url(url)


def build_backend_options(warehouse):
    return ["--warehouse", warehouse.url, "--state", warehouse.state]
