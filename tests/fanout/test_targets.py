"""Sending to several targets: splitting, failure isolation, credentials and resource limits."""

import csv
import json
import resource
import subprocess
import sys

import pytest

from standpipe.errors import StoppedError
from standpipe.fanout.rows.target_rows import TargetRows
from standpipe.runtime.executor import Executor
from standpipe.sandbox import Faults, Field, Sandbox, samples
from tests.fanout.account_harness import build_people_csv, read_csv
from tests.fixtures import build_backend_options


def test_large_source_arrives_complete_in_three_units(account, tmp_path):
    samples.write_audience(path := tmp_path / "audience.csv", 100_000)
    for unit in account.units.values():
        unit.add_data_extension("Audience", samples.AUDIENCE_FIELDS)
    result = account.run(path.read_bytes(), to="*/Audience")

    def format_as_stored(row):
        year, month, day = map(int, row[6].split("-"))
        return (*row[:5], row[5].title(), f"{month}/{day}/{year} 12:00:00 AM")

    expected = list(map(format_as_stored, list(csv.reader(path.read_text().splitlines()))[1:]))
    assert [outcome["delivered"] for outcome in result["targets"]] == [100_000] * 3
    assert all(account.get_rows(unit, "Audience") == expected for unit in "abc")
    assert max(request.body_bytes for request in account.sandbox.submitted) <= 5_000_000
    assert (
        sum(outcome["api_calls"] for outcome in result["targets"]) == account.sandbox.calls.total()
    )
    assert account.sandbox.calls["token"] == 3
    assert account.list_checkpoint_files() == []


def test_split_by_routes_rows_to_units_and_rejects_unmatched_rows(account):
    text = "Id,Brand\n1,a\n2, B \n1,b\n3,c\n4,\n5,nobody\n6\n"
    result = account.run(text, "--split-by", "brand", "--to", "b/People", exit_code=3)
    assert [[row[0] for row in account.get_rows(unit)] for unit in "abc"] == [["1"], ["1", "2"], []]
    unmatched_outcome = result["targets"][-1]
    assert [row["Id"] for row in read_csv(unmatched_outcome["rejects"])] == ["3", "4", "5", "6"]
    assert sum(outcome["read"] for outcome in result["targets"]) == 7


def test_failed_unit_is_isolated_and_rerun_sends_only_missing_rows(account):
    account.configure("b", client_secret="wrong-secret")
    assert "refused to authenticate b" in account.get_problem(build_people_csv(5), to="*/People")
    assert "wrong-secret" not in account.last_result.stdout + account.last_result.stderr
    account.configure("b")
    account.run(build_people_csv(5), to="*/People")
    assert [account.count_sent_rows(unit) for unit in "abc"] == [5, 5, 5]
    account.run(build_people_csv(5), to="*/People")
    assert [account.count_sent_rows(unit) for unit in "abc"] == [10, 10, 10]


def test_rerun_resends_rows_overwritten_by_another_file(account):
    account.configure("b", client_secret="wrong")
    account.get_problem(build_people_csv(2), to="*/People")
    account.send(build_people_csv(2, "Bo"))
    account.get_problem(build_people_csv(2), to="*/People")
    assert account.has_rows(build_people_csv(2))


def test_rerun_resends_query_with_swapped_column_names(account, embedded):
    embedded.run_sql("SELECT 1")
    account.configure("b", client_secret="wrong")
    for names in (("Id", "Name"), ("Name", "Id")):
        query = "SELECT 'x' AS {}, 'y' AS {}".format(*names)
        account.run(None, "--query", query, "--warehouse", embedded.url, to="*/People", exit_code=1)
    assert [row[:2] for row in account.get_rows()] == [("x", "y"), ("y", "x")]


def test_units_with_same_mid_receive_no_rows(account, tmp_path):
    package = account.units["a"].add_package() | {"account_id": None}
    (tmp_path / "units/b.json").write_text(json.dumps(package))
    assert "a and b authenticate as the same business unit" in account.get_problem(
        build_people_csv(1), to="*/People"
    )
    assert [account.count_sent_rows(unit) for unit in "abc"] == [0, 0, 1]


def test_duplicate_credentials_are_refused_even_if_only_one_unit_is_targeted(account):
    account.configure("b", like="a")
    assert "same business unit" in account.get_problem(build_people_csv(1), to="b/People")
    assert account.sandbox.submitted == []


def test_token_for_another_mid_is_refused(account):
    account.sandbox.faults = Faults(wrong_mid=True)
    assert "its token is for MID" in account.get_problem(build_people_csv(1))
    assert account.sandbox.submitted == []


def test_redirect_is_not_followed(account):
    with Sandbox() as redirect_target:
        account.sandbox.faults = Faults(redirect_to=redirect_target.url)
        assert "redirect" in account.get_problem(build_people_csv(1))
        assert redirect_target.calls.total() == 0


def test_token_is_sent_only_to_issuing_host(account):
    account.configure("a", auth_url=account.sandbox.url.replace("127.0.0.1", "localhost"))
    assert "No token is sent there" in account.get_problem(build_people_csv(1))
    assert dict(account.sandbox.calls) == {"token": 1}


@pytest.mark.parametrize(
    "changes",
    [
        {"base_url": "host.invalid/"},
        {"base_url": "mc@host.invalid#"},
        {"auth_url": "http://host.invalid"},
        {"auth_url": "https://user@host.invalid"},
        {"auth_url": "http://127.0.0.1:80a"},
        {"auth_url": "http://127.0.0.1:99999"},
        {"client_secret": ["marker-secret"]},
    ],
)
def test_unsafe_credentials_are_refused(account, changes):
    account.configure("a", **changes)
    assert "a.json is not valid" in account.get_problem(build_people_csv(1))
    assert "marker-secret" not in account.last_result.stdout + account.last_result.stderr
    assert account.sandbox.calls.total() == 0


@pytest.mark.parametrize("to", ["nobody/People", "../a/People", "a", "a/..", "a/*"])
def test_invalid_target_is_usage_error(account, to):
    account.run(build_people_csv(1), to=to, exit_code=2)
    assert account.sandbox.calls.total() == 0


def test_external_key_is_escaped_in_url(account):
    key = "50% off/é?x=1#y"
    account.units["a"].add_data_extension(key, [Field("Id", length=9, primary_key=True)])
    account.send("id\n1\n", to=f"A/{key}")
    assert account.get_rows(key=key) == [("1",)]


def test_missing_data_extension_is_created_only_with_create(account):
    assert "no data extension with the external key New" in account.get_problem(
        build_people_csv(2), to="a/New"
    )
    create_options = ["--create", "--primary-key", "id"]
    assert account.send(build_people_csv(2), *create_options, "--dry-run", to="a/New")["created"]
    assert "New" not in account.units["a"].data_extensions
    for row_count in (2, 3):
        account.send(build_people_csv(row_count), *create_options, to="a/New")
        assert account.has_rows(build_people_csv(row_count), key="New")
    assert account.sandbox.calls["create"] == 1


def test_credentials_are_reloaded_from_bucket_on_each_run(account, cli, google, gcs_bucket):
    blob = google.storage.bucket(gcs_bucket).blob("units/a.json")
    google.storage.bucket(gcs_bucket).blob("people.csv").upload_from_string(build_people_csv(3))
    arguments = [f"gs://{gcs_bucket}/people.csv", "--config", f"gs://{gcs_bucket}/units"]
    for secret, status in [("old", 1), (account.units["a"].client_secret, 0)]:
        blob.upload_from_string(
            json.dumps(account.units["a"].credentials | {"client_secret": secret})
        )
        cli_result = cli(
            "fanout", *arguments, "--to", "a/People", "--state", f"gs://{gcs_bucket}/state"
        )
        assert cli_result.exit_code == status, cli_result.stderr
    assert account.has_rows(build_people_csv(3))


def test_table_and_query_sources_are_sent(account, warehouse):
    fields = [Field("Id", "Number", primary_key=True), Field("Spend", "Decimal", length=8, scale=2)]
    account.units["a"].add_data_extension(
        "Typed", [*fields, Field("Seen", "Date"), Field("Day", "Date")]
    )
    warehouse.run_sql(
        "CREATE TABLE {dataset}.t AS SELECT id, CAST('1.5' AS NUMERIC) AS spend, "
        "TIMESTAMP '2026-07-01 02:00:00+00' AS seen, DATE '2026-07-01' AS day "
        "FROM UNNEST([1, 2]) AS id"
    )
    table, options = f"{warehouse.dataset}.t", build_backend_options(warehouse)
    assert account.send(None, "--table", table, *options, to="a/Typed")["delivered"] == 2
    assert account.get_rows(key="Typed")[0] == (
        "1",
        "1.50",
        "6/30/2026 8:00:00 PM",
        "7/1/2026 12:00:00 AM",
    )
    for where, row_count in [("id = 2", 1), ("FALSE", 0)]:
        query = f"SELECT id FROM {table} WHERE {where}"
        assert (
            account.send(None, "--query", query, *options, to="a/Typed")["delivered"] == row_count
        )
    assert "There is no table" in account.get_problem(None, "--table", f"{table}x", *options)
    account.run(None, "--query", f"DELETE FROM {table} WHERE TRUE", *options, exit_code=2)
    assert len(warehouse.run_sql(f"SELECT * FROM {table}")) == 2


def test_query_above_max_bytes_billed_is_not_run(account, cloud, bigquery_guard):
    cloud.run_sql("CREATE TABLE {dataset}.t AS SELECT '1' AS id")
    options = ["--table", f"{cloud.dataset}.t", *build_backend_options(cloud), "--max-bytes-billed"]
    assert "would scan" in account.get_problem(None, *options, "1000")
    account.send(None, *options, "999999999")
    assert bigquery_guard.jobs[-1]["query"]["maximumBytesBilled"] == "999999999"


def test_many_units_stay_within_open_file_limit(account):
    names = [f"u{index}" for index in range(150)]
    for name in names:
        account.add_unit(name)
    text = "Id,Unit\n" + "".join(f"1,{name}\n" for name in names)
    arguments = account.build_arguments(
        text, "--split-by", "Unit", "--changes-only", to="u*/People"
    )
    cli_result = run_with_resource_limit(arguments, resource.RLIMIT_NOFILE, 450)
    assert (cli_result.returncode, sum(len(account.get_rows(name)) for name in names)) == (0, 150)


def test_full_disk_error_advises_tmpdir(account):
    cli_result = run_with_resource_limit(
        account.build_arguments(build_people_csv(9_000)), resource.RLIMIT_FSIZE, 50_000
    )
    assert cli_result.returncode == 1
    assert "or set TMPDIR" in cli_result.stderr


def test_stop_cancels_waiting_targets(account, monkeypatch):
    executors, started_selections, original_init = [], [], Executor.__init__

    def stop(selection, *_):
        started_selections.append(selection)
        executors[0].stop.set()
        raise StoppedError

    monkeypatch.setattr(
        Executor, "__init__", lambda executor: executors.append(executor) or original_init(executor)
    )
    monkeypatch.setattr(TargetRows, "__init__", stop)
    account.sandbox.faults = Faults(latency=0.1)
    account.cli(*account.build_arguments(build_people_csv(2), to="*/People"))
    assert len(started_selections) == 1


def run_with_resource_limit(arguments, resource_id, limit):
    return subprocess.run(
        [sys.executable, "-m", "standpipe", *map(str, arguments)],
        preexec_fn=lambda: resource.setrlimit(resource_id, (limit, limit)),
        capture_output=True,
        text=True,
    )
