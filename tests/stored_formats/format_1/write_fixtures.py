"""Writes the fixtures in this directory with the `standpipe` command of commit 222a258.

    python -m tests.stored_formats.format_1.write_fixtures CHECKOUT/.venv/bin/standpipe

The fixtures pin what users have stored. Never write them with a later commit.
"""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from itertools import count
from unittest.mock import patch

import tests.conftest  # noqa: F401 - replaces real credentials with dummy ones
from standpipe.sandbox import Sandbox
from standpipe.sandbox.async_rows import AsyncRowsEndpoints
from standpipe.sandbox.http_messages import raise_rest_error
from standpipe.sandbox.router import ApiRouter
from tests.fixtures import EmbeddedBackend, build_backend_options
from tests.servers.aws import run_server
from tests.servers.tools import REPOSITORY
from tests.stored_formats import export_state, fanout_state
from tests.stored_formats.directories import (
    FIXTURE_DIRECTORY,
    WORK_DIRECTORY,
    lock_work_directory,
    save_directory,
    write_json,
)
from tests.stored_formats.ingest_state import PAGES, TRANSFORM, RestoredIngest
from tests.stored_formats.tables import save_tables

_modification_times = count(1_768_176_000, 3600)  # hourly from 12 January 2026


def start_command(*arguments):
    return subprocess.Popen(
        [sys.argv[1], *map(str, arguments)],
        cwd=WORK_DIRECTORY,
        env=os.environ | {"PYTHONPATH": str(REPOSITORY)},
        stdout=subprocess.PIPE,
        text=True,
    )


def run_command(*arguments, status=0):
    process = start_command(*arguments)
    output, _ = process.communicate()
    assert process.returncode == status, output
    return json.loads(output)


def write_source(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    os.utime(path, (next(_modification_times),) * 2)


def format_report(first_day, last_day, page):
    rows = (f'"January {day}, 2026",{page},{day}\n' for day in range(first_day, last_day + 1))
    return "Date,Page,Visits\n" + "".join(rows)


def format_people(ids):
    return "Id,Name\n" + "".join(f"{number},Ada {number}\n" for number in ids)


def write_ingest():
    warehouse = EmbeddedBackend(WORK_DIRECTORY / "ingest")
    ingest = RestoredIngest(warehouse, WORK_DIRECTORY / "ingest/source")
    replace = ("--on-overlap", "replace")

    def deliver(path, text, *options, status=0):
        write_source(ingest.source_directory / path, text)
        arguments = ingest.build_arguments(path.partition("/")[0], *options)
        return run_command(*arguments, status=status)["deliveries"][-1]

    def deliver_pages(role, first_day, last_day, *options, status=0):
        text = format_report(first_day, last_day, role)
        return deliver(f"pages/{PAGES[role]}", text, *options, status=status)

    state = ("--state", warehouse.state, "--json")
    deliver_pages("replaced", 1, 2)
    deliver_pages("partly_replaced", 3, 5)
    deliver_pages("replacing", 1, 3, *replace)
    deliver_pages("restored", 6, 7)
    deliver(f"pages/{PAGES['duplicate']}", format_report(6, 7, "restored"))
    retracted = deliver_pages("retracted", 7, 8, *replace)
    run_command("deliveries", "retract", retracted["delivery_id"], *state)
    deliver_pages("skipped", 5, 6, status=1)
    (held,) = run_command("status", *state, status=1)["pipelines"][0]["stuck"]
    run_command("deliveries", "skip", held["id"], *state)
    deliver_pages("held", 4, 5, status=1)
    invalid = format_report(10, 11, "failed").replace(",11\n", ",eleven\n")
    deliver(f"pages/{PAGES['failed']}", invalid, status=1)

    deliver("products/Products.csv", "Product,Units\nhat,1\nscarf,2\n")
    deliver("products/Products.csv", "Product,Units\nhat,3\nglove,4\n")
    visitors = "Date,Email,Visits\n2026-01-01,ada@example.com,1\n2026-01-02,bob@example.com,2\n"
    deliver("visitors/Visitors.csv", visitors, "--transform", TRANSFORM)
    for region in ("us", "uk"):
        deliver(f"regions/{region}/Pages.csv", format_report(1, 2, region), *replace)

    save_tables(warehouse.url, FIXTURE_DIRECTORY / "ingest/tables")
    save_directory("ingest", "state")
    save_directory("ingest", "source", with_times=True)


def write_export(aws):
    lake, bucket, database = export_state.LAKE_DIRECTORY, export_state.BUCKET, export_state.DATABASE
    common = [*build_backend_options(export_state.WAREHOUSE), "--json"]
    shards, query = ["export", "data.t_*", *common], ["export", "--query", export_state.QUERY]
    lake.mkdir(parents=True)
    aws.s3.create_bucket(Bucket=bucket)
    glue = {
        name: ["--to", f"s3://{bucket}/{name}", "--glue", f"{database}.{name}"]
        for name in ("shards", "query")
    }
    export_state.create_shard(1, 1)
    for number in (2, 20):  # the second export supersedes the files of the first
        export_state.create_shard(2, number)
        run_command(*shards, "--to", lake / "shards")
        run_command(*shards, *glue["shards"])
    run_command(*query, *common, "--to", lake / "query", "--format", "parquet")
    run_command(*query, *common, *glue["query"])

    # A file at the path of the partition's directory fails the copy, and leaves a checkpoint.
    export_state.create_shard(3, 3)
    (obstacle := lake / "shards/data/2026-01-03").touch()
    run_command(*shards, "--to", lake / "shards", status=1)
    obstacle.unlink()

    save_directory("export", "state")
    save_directory("export", "lake")
    save_glue(aws, bucket, database)


def save_glue(aws, bucket, database):
    for entry in aws.s3.list_objects_v2(Bucket=bucket)["Contents"]:
        path = FIXTURE_DIRECTORY / "export/bucket" / entry["Key"]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(aws.s3.get_object(Bucket=bucket, Key=entry["Key"])["Body"].read())
    table_keys = ("Name", "TableType", "PartitionKeys", "StorageDescriptor", "Parameters")
    partition_keys = ("Values", "StorageDescriptor", "Parameters")
    tables = {}
    for table in aws.glue.get_tables(DatabaseName=database)["TableList"]:
        partitions = aws.glue.get_partitions(DatabaseName=database, TableName=table["Name"])
        tables[table["Name"]] = {
            "table": {key: table[key] for key in table_keys},
            "partitions": [
                {key: partition[key] for key in partition_keys}
                for partition in partitions["Partitions"]
            ],
        }
    write_json(FIXTURE_DIRECTORY / "export/glue.json", tables)


@contextmanager
def refuse_requests(unit_name, accepted_count):
    """Refuse a unit's requests after the first `accepted_count`, so that its run fails midway."""
    submit, request_counts = AsyncRowsEndpoints.submit_rows, Counter()

    def submit_or_refuse(self, request, unit, *arguments):
        request_counts[unit.name] += 1
        if unit.name == unit_name and request_counts[unit.name] > accepted_count:
            raise_rest_error(403, 20002, "Insufficient privileges to complete this action.")
        return submit(self, request, unit, *arguments)

    with patch.object(AsyncRowsEndpoints, "submit_rows", submit_or_refuse):
        yield


def kill_before_sending(arguments):
    """Kill the command while it looks up the data extension, which leaves a pending record."""
    answer = ApiRouter.handle_request

    def kill_or_answer(self, request):
        if "rowset" in request.path:
            process.kill()
        return answer(self, request)

    with patch.object(ApiRouter, "handle_request", kill_or_answer):
        process = start_command(*arguments)
        process.communicate()


def write_fanout(sandbox):
    units, source_directory = fanout_state.create_units(sandbox), fanout_state.DIRECTORY / "source"

    def send(scenario, text=None, status=0):
        if text:
            write_source(source_directory / f"{scenario}.csv", text)
        run_command(*fanout_state.build_arguments(scenario), status=status)

    send("changes", "Id,Name,Score\n1,Ada,1.5\n2,Bob,2.5\n3,Cy,3.5\n")
    send("mirror", format_people(range(4)))
    send("finished_append", format_people(range(2)))
    send("rejects", "Id,Name\n1,Ada\n2,=A name that is too long for the field\n3,Cy,surplus\n", 3)
    with refuse_requests("a", 2):
        rows = "".join(f"{number},Ada {number},ignored\n" for number in range(6))
        send("unfinished_upsert", f"Id,Prénom,Note\n{rows}", status=1)
    with refuse_requests("b", 2):
        send("unfinished_append", format_people(range(6)), status=1)
    send("unfinished_mirror", format_people(range(5)))
    with refuse_requests("b", 2):
        send("unfinished_mirror", format_people(range(1, 7)), status=1)

    write_source(source_directory / "inbox/a/Held/old.csv", format_people(range(2)))
    write_source(broken := source_directory / "inbox/a/Broken/new.csv", "Id,Nickname\n1,Ada\n")
    broken.touch()
    send("inbox", status=1)
    write_source(source_directory / "append_inbox/a/Dropped/rows.csv", format_people(range(6)))
    with refuse_requests("a", 2):
        send("append_inbox", status=1)
    kill_before_sending(fanout_state.build_arguments("append_inbox"))

    save_directory("fanout", "state")
    save_directory("fanout", "source", with_times=True)
    extension_rows = {
        f"{name}/{key}": extension.rows()
        for name, unit in units.items()
        for key, extension in unit.data_extensions.items()
        if extension.row_count
    }
    write_json(FIXTURE_DIRECTORY / "fanout/data_extensions.json", extension_rows)


def write_fixtures():
    for pipeline in ("ingest", "export", "fanout"):
        shutil.rmtree(FIXTURE_DIRECTORY / pipeline, ignore_errors=True)
    with lock_work_directory() as directory:
        write_ingest()
        (directory / "aws").mkdir()
        with run_server(directory / "aws") as aws:
            write_export(aws)
        with Sandbox() as sandbox:
            write_fanout(sandbox)


if __name__ == "__main__":
    write_fixtures()
