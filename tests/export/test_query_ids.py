"""A destination belongs to the query that first exported to it."""

import re
from datetime import date

import duckdb
import pytest

from standpipe.export.query_ids import compute_query_id
from standpipe.export.spec import ExportSpec
from standpipe.flows.run_dates import apply_run_date

QUERY = "SELECT n, 'a  b' AS label FROM data.Events WHERE day < DATE '2026-01-01'"


@pytest.mark.parametrize(
    "variant",
    [
        QUERY.replace(" FROM", "\r\n\tFROM").replace("n, ", "n,") + " ;\n",
        f"-- it's daily\n# and billed\n/* to\nmarketing */ {QUERY}",
        QUERY.replace("SELECT n", "select N"),
        QUERY.replace("2026-01-01", "2027-12-31"),
    ],
    ids=["whitespace", "comments", "case", "run_date"],
)
def test_query_id_ignores_formatting_and_the_run_date(variant):
    assert compute_query_id(variant) == compute_query_id(QUERY)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("SELECT 'a  b'", "SELECT 'a b'"),
        ("SELECT 'A'", "SELECT 'a'"),
        ("SELECT '-- a'", "SELECT '-- b'"),
        (r"SELECT 'a\' -- a'", r"SELECT 'a\' -- b'"),
        ("SELECT $$-- a$$", "SELECT $$-- b$$"),
        ("SELECT #1 FROM t", "SELECT #2 FROM t"),
        ("SELECT a b", "SELECT ab"),
        ("FROM data.Events", "FROM data.events"),
        ("WHERE day > '2025-01-01'", "WHERE day > '2026-01-01'"),
    ],
)
def test_query_id_differs_between_queries(first, second):
    assert compute_query_id(first) != compute_query_id(second)


def test_query_with_another_run_date_replaces_its_export(each_lake):
    spec = ExportSpec(query="SELECT EXTRACT(DAY FROM @run_date) AS n", to=each_lake.url)
    for day in (1, 2):
        each_lake.export(None, "--query", apply_run_date(spec, date(2026, 1, day)).query)
        assert each_lake.read_numbers() == {None: [day]}


def test_different_query_is_rejected_until_replace_query_names_the_exported_one(each_lake):
    each_lake.export(None, "--query", "SELECT 1 AS n")
    files = each_lake.read_files()
    for options in (["--dry-run"], ["--replace-query", "unknown"], []):
        problem = each_lake.export_and_get_problem(
            None, "--query", "SELECT 2 AS n", *options, exit_code=2
        )
        assert "holds the export of another query" in problem
    assert each_lake.read_files() == files

    replace_options = ["--replace-query", re.search(r"`replace_query` to (\w+)", problem)[1]]
    for options in (replace_options, replace_options, []):
        each_lake.export(None, "--query", "SELECT 2 AS n", *options)
        assert each_lake.read_numbers() == {None: [2]}
    # A `replace_query` that stays set does not allow a third query.
    assert "another query" in each_lake.export_and_get_problem(
        None, "--query", "SELECT 3 AS n", *replace_options, exit_code=2
    )


def test_replace_query_applies_even_if_the_rows_are_equal(local_lake):
    local_lake.export(None, "--query", "SELECT 2 AS n")
    edited = ["--query", "SELECT CAST(1 + 1 AS INT) AS n"]
    replace_options = ["--replace-query", compute_query_id("SELECT 2 AS n")]
    assert "another query" in local_lake.export_and_get_problem(None, *edited, exit_code=2)
    assert local_lake.export(None, *edited, *replace_options)["unchanged"] == 1
    assert local_lake.export(None, *edited)["unchanged"] == 1


def test_failed_replacement_keeps_the_previous_query_export(lake, aws):
    lake.create_shard(1, "'text' AS label")
    lake.export(None, "--query", "SELECT 1 AS n")
    failing = f"SELECT CAST(label AS INT64) AS n FROM {lake.database}.t_20260101"
    lake.export_and_get_problem(
        None, "--query", failing, "--replace-query", compute_query_id("SELECT 1 AS n")
    )
    lake.export(None, "--query", "SELECT 1 AS n")
    assert lake.read_numbers() == {None: [1]}


def test_replace_query_does_not_replace_a_table(local_lake):
    local_lake.create_shard(1)
    assert "requires `query`" in local_lake.export_and_get_problem(
        "t_*", "--replace-query", "q1", exit_code=2
    )
    local_lake.export("t_20260101")
    options = ["--query", "SELECT 2 AS n", "--replace-query", "unknown"]
    assert "holds data.t_20260101" in local_lake.export_and_get_problem(None, *options, exit_code=2)


def test_destination_of_another_warehouses_table_is_rejected(cli):
    for name in ("production", "test"):
        with duckdb.connect(f"{name}.duckdb") as database:
            database.execute(f"CREATE SCHEMA a; CREATE TABLE a.b AS SELECT '{name}' AS name")
    arguments = ("export", "a.b", "--to", "lake", "--warehouse")
    assert cli(*arguments, "production.duckdb").exit_code == 0
    result = cli(*arguments, "test.duckdb")
    assert (result.exit_code, "of the warehouse production" in result.stderr) == (2, True)
    assert cli(*arguments, "production.duckdb").exit_code == 0
