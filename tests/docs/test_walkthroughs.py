"""Run each page's commands in order, replacing only the example URLs and names."""

import doctest
import json
import re
from datetime import date
from pathlib import Path

import duckdb
import pytest
import sqlglot

from standpipe.sandbox import Field, Sandbox, samples
from tests.docs.pages import list_code_blocks, parse_arguments, parse_steps
from tests.ingest.harness import IngestHarness, build_daily_report

_VOLATILE_PATTERN = r"\(\d+\.\d s\)|\b[\da-f]{12}\b"  # durations and ids


@pytest.fixture
def page_runner(cli):
    def run_page(page, replacements=None, exit_code=0):
        """Run the commands of `page`, and return its SQL blocks."""

        def substitute_names(text):
            for example, name in (replacements or {}).items():
                text = text.replace(example, name)
            return text

        lines = [
            step for block in list_code_blocks(page, "sh", "console") for step in parse_steps(block)
        ]
        commands = [
            (words, expected_output)
            for line, expected_output in lines
            if (words := parse_arguments(substitute_names(line)))
        ]
        assert commands
        for words, expected_output in commands:
            if "--submit" not in words:  # tests/flows covers --submit, with a worker
                assert (result := cli(*words)).exit_code == exit_code, (
                    f"{words}: {result.stdout}{result.stderr}"
                )
                assert expected_output is None or is_matching_output(
                    expected_output, result.stdout
                ), result.stdout
        return [substitute_names(block.content) for block in list_code_blocks(page, "sql")]

    return run_page


def is_matching_output(expected_output, actual_output):
    normalized = (
        re.sub(_VOLATILE_PATTERN, "", output) for output in (expected_output, actual_output)
    )
    return doctest.OutputChecker().check_output(*normalized, doctest.ELLIPSIS)


@pytest.fixture
def cloud_names(cloud):
    return {"my-project": cloud.google.project, "my-bucket": cloud.bucket}


def test_readme_commands_run(page_runner):
    page_runner("README")
    assert list(Path("lake/visits/data").rglob("*.parquet"))


def test_ingest_page_commands_run(page_runner, cli, cloud, cloud_names, sftp, monkeypatch):
    monkeypatch.setenv("STANDPIPE_SFTP_PRIVATE_KEY", sftp.private_key)
    monkeypatch.setenv("STANDPIPE_SFTP_HOST_KEY", sftp.host_key)
    IngestHarness(cli, cloud, sftp.directory).write_file(
        "Report.zip", build_daily_report(1, 2).replace("Visits", "Revenue")
    )
    local_harness = IngestHarness(cli, cloud, Path("reports"))
    local_harness.write_file("Report.csv", "Day,Page,Time Spent\n2026-01-01,home,1.5\n")
    local_harness.write_file("suite/Report.zip", build_daily_report(2, 3))
    replacements = {
        "sftp://adobe@sftp.example.com/reports": sftp.url.replace("//", f"//{sftp.username}@")
    }
    (query,) = page_runner(
        "ingest", cloud_names | replacements | {"adobe.pages": f"{cloud.dataset}.pages"}
    )
    assert cloud.run_sql(query) == [(date(2026, 1, 1), 1), (date(2026, 1, 2), 2)]


def test_export_page_commands_run(page_runner, cloud, cloud_names, aws, s3_bucket):
    cloud.run_sql("CREATE TABLE {dataset}.events_20260101 AS SELECT 'purchase' AS event_name")
    replacements = {"my-lake": s3_bucket, "analytics.": f"{cloud.dataset}."}
    replacements["FROM marketing.customers"] = "FROM (SELECT 1 AS id, 2 AS name)"
    query = sqlglot.parse_one(*page_runner("export", cloud_names | replacements), dialect="athena")
    name = query.find(sqlglot.exp.Table)
    table = aws.glue.get_table(DatabaseName=name.db, Name=name.name)["Table"]
    columns = table["StorageDescriptor"]["Columns"] + table["PartitionKeys"]
    assert {column.name for column in query.find_all(sqlglot.exp.Column)} == {
        column["Name"] for column in columns
    }


def test_fanout_page_commands_run(page_runner, cloud, cloud_names, tmp_path):
    bucket = cloud.google.storage.bucket(cloud.bucket)
    for name in ("audience.csv", "unsubscribed.csv"):
        samples.write_audience(Path(name), 20)
    bucket.blob("inbox/brand-b/Audience/new.csv").upload_from_string(
        "SubscriberKey,Email\nx,x@example.com\n"
    )
    Path(".standpipe").mkdir()
    with duckdb.connect(".standpipe/warehouse.duckdb") as database:
        rows = "SELECT '1' AS id, 'a@example.com' AS email, true AS opted_in"
        database.execute(f"CREATE SCHEMA crm; CREATE TABLE crm.customers AS {rows}")
    customer_fields = [Field("id", length=9, primary_key=True), Field("email", "EmailAddress")]
    with Sandbox() as sandbox:
        unit_a, unit_b = units = [
            sandbox.add_unit(unit_name) for unit_name in ("brand-a", "brand-b")
        ]
        for unit in units:
            unit.add_data_extension("Audience", samples.AUDIENCE_FIELDS)
            location = {"file_location": unit.add_file_location("Drop", tmp_path / unit.name)}
            text = json.dumps(unit.credentials | location)
            bucket.blob(f"units/{unit.name}.json").upload_from_string(text)
        unit_a.add_data_extension("Customers", [*customer_fields, Field("opted_in", "Boolean")])
        unit_a.add_data_extension("Newsletter", [*customer_fields, Field("InAudience", "Boolean")])
        for page in ("fanout", "inbox", "audiences", "routes"):
            page_runner(page, cloud_names | {"my-secrets": cloud.bucket})
    assert [extension.row_count for extension in unit_a.data_extensions.values()] == [20, 1, 1, 20]
    assert unit_b.data_extensions["Audience"].row_count == 21


def test_operations_page_status_output_matches(page_runner, cli, embedded):
    harness = IngestHarness(cli, embedded, Path("reports"))
    for name, (first, last) in {"week1": (1, 7), "week2": (7, 14), "week3": (15, 21)}.items():
        harness.write_file(f"{name}.zip", build_daily_report(first, last), hour=24 * (last - 9))
    cli("ingest", "reports", "--table", "adobe.pages")
    page_runner("operations", exit_code=1)
