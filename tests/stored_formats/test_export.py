"""Exports continue from the records of format 1, in a manifest and in Glue."""

import shutil
from pathlib import Path

import pytest

from standpipe.export.query_ids import compute_query_id
from tests.fixtures import build_backend_options
from tests.stored_formats.directories import list_files
from tests.stored_formats.export_state import (
    BUCKET,
    DATABASE,
    LAKE_DIRECTORY,
    QUERY,
    WAREHOUSE,
    create_shard,
)

OTHER_QUERY = "SELECT n FROM data.t_20260102"
SHARDS = ("data.t_*", "--grace-hours", "1000000")


@pytest.fixture(params=["manifest", "glue"])
def export(request, cli, format_1_export):
    """Run the export named `shards` or `query` to its restored destination."""
    if request.param == "glue":
        request.getfixturevalue("format_1_glue")

    def run_export(name, *options, status=0):
        if request.param == "glue":
            destination = ["--to", f"s3://{BUCKET}/{name}", "--glue", f"{DATABASE}.{name}"]
        else:
            file_format = "parquet" if name == "query" else "avro"
            destination = ["--to", LAKE_DIRECTORY / name, "--format", file_format]
        result = cli("export", *options, *destination, *build_backend_options(WAREHOUSE), "--json")
        assert result.exit_code == status, result.stderr
        return result.json

    return run_export


def get_outcomes(result):
    return {partition["name"]: partition["outcome"] for partition in result["pieces"]}


def test_exported_partitions_are_unchanged(export):
    result = export("shards", *SHARDS, "--until", "2026-01-02")
    assert (result["unchanged"], result["pieces"], result["files_deleted"]) == (2, [], 0)


def test_changed_partition_is_exported_and_superseded_files_are_deleted(export):
    create_shard(1, 10)
    result = export("shards", "data.t_*", "--grace-hours", "0")
    assert get_outcomes(result) == {"2026-01-03": "exported", "2026-01-01": "exported"}
    assert (result["unchanged"], result["files_deleted"], result["new_fields"]) == (1, 2, [])
    assert export("shards", *SHARDS)["unchanged"] == 3


def test_query_export_is_unchanged(export):
    assert export("query", "--query", QUERY)["unchanged"] == 1


def delete_journal():
    shutil.rmtree(Path(WAREHOUSE.state, "journal"))


def test_journaled_query_replaces_its_export(export):
    create_shard(1, 10)
    assert get_outcomes(export("query", "--query", f"{QUERY};")) == {"query": "exported"}


def test_query_that_differs_from_the_journal_is_refused_on_every_run(export):
    for _ in range(2):
        problem = export("query", "--query", OTHER_QUERY, status=2)["problem"]
        assert f"`replace_query` to {compute_query_id(QUERY)}" in problem


def test_query_without_a_journal_needs_replace_query(export):
    delete_journal()
    problem = export("query", "--query", OTHER_QUERY, status=2)["problem"]
    assert "`replace_query` to unknown" in problem
    result = export("query", "--query", OTHER_QUERY, "--replace-query", "unknown")
    assert get_outcomes(result) == {"query": "exported"}


def test_query_with_equal_rows_is_recorded_without_a_journal(export):
    delete_journal()
    assert export("query", "--query", QUERY)["unchanged"] == 1
    delete_journal()
    create_shard(1, 10)
    assert get_outcomes(export("query", "--query", QUERY)) == {"query": "exported"}


def test_truncated_file_is_exported_again(cli, format_1_export):
    (path,) = list_files(LAKE_DIRECTORY / "shards/data/2026-01-01").values()
    path.write_bytes(b"")
    result = cli(
        "export",
        *SHARDS,
        "--to",
        LAKE_DIRECTORY / "shards",
        *build_backend_options(WAREHOUSE),
        "--json",
    )
    assert get_outcomes(result.json) == {"2026-01-03": "exported", "2026-01-01": "exported"}


def test_unfinished_export_publishes_its_staged_extract(cli, format_1_export):
    (checkpoint,) = WAREHOUSE.read_files("checkpoints")
    extract = checkpoint.rpartition("/")[2].removesuffix(".json")
    result = cli(
        "export",
        *SHARDS,
        "--to",
        LAKE_DIRECTORY / "shards",
        *build_backend_options(WAREHOUSE),
        "--json",
    )
    assert get_outcomes(result.json) == {"2026-01-03": "exported"}
    published = list_files(LAKE_DIRECTORY / "shards/data/2026-01-03")
    assert list(published) == [f"{extract}/part-00000.avro"]
    assert WAREHOUSE.read_files("checkpoints") == WAREHOUSE.read_files("staging") == {}


def test_status_lists_the_journaled_exports(cli, format_1_glue):
    pipelines = cli("status", "--state", WAREHOUSE.state, "--json").json["pipelines"]
    assert [pipeline["problem"] for pipeline in pipelines] == [None] * 4
    assert sorted(len(pipeline["recent"]) for pipeline in pipelines) == [1, 1, 2, 2]
