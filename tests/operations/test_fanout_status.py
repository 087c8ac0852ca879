"""The failures and the rows that `status` keeps unresolved for fan-outs."""

import json
from pathlib import Path

import pytest

from standpipe.fanout.run_scope import get_run_scope
from standpipe.fanout.spec import FanoutSpec
from standpipe.runtime.connections import Connections
from standpipe.sandbox import Faults, Field
from standpipe.state.records import compute_fingerprint
from tests.fanout.account_harness import (
    APPEND_OPTIONS,
    PEOPLE_FIELDS,
    build_people_csv,
    build_phones_csv,
)
from tests.fixtures import wait_until
from tests.operations.operator_cli import OperatorCli, write_prefect_yaml


@pytest.fixture
def operator(cli):
    return OperatorCli(cli, ".standpipe")


def list_unresolved(operator):
    return operator.get_status(exit_code=1)["unresolved"]


def send_unconfirmed(account, content, *options):
    account.sandbox.faults = Faults(request_error=True)
    result = account.send(content, *options, exit_code=3)
    account.sandbox.faults = Faults()
    return result["unknown_rows"]


def test_unknown_rows_stay_unresolved_until_their_file_is_sent(account, cli, warehouse):
    operator = OperatorCli(cli, warehouse.state)
    unknown_file = send_unconfirmed(account, build_people_csv(3), *operator.state_options)
    account.send(build_people_csv(3, "Other"), *operator.state_options)
    (item,) = list_unresolved(operator)
    assert item["why"].startswith(f"a/People: 3 rows may or may not have arrived: {unknown_file} (")
    account.send(None, unknown_file, *operator.state_options, to="b/People")
    account.send(None, unknown_file, *operator.state_options, "--dry-run")
    assert list_unresolved(operator) == [item]
    account.send(None, unknown_file, *operator.state_options)
    assert operator.get_status()["last_run"]["outcome"] == "succeeded"
    assert b"Ada" not in b"".join(warehouse.read_files("journal").values())


def test_same_content_resolves_unknown_rows_and_never_lists_them_twice(account, operator):
    send_unconfirmed(account, build_people_csv(3))
    latest_file = send_unconfirmed(account, build_people_csv(3))
    (item,) = list_unresolved(operator)
    assert latest_file in item["why"]
    account.send(build_people_csv(3))
    operator.get_status()


def test_upsert_of_the_same_table_resolves_unknown_rows(account, operator, embedded):
    options = ["--table", "data.t", "--warehouse", embedded.url]
    embedded.run_sql("CREATE TABLE {dataset}.t AS SELECT '1' AS Id")
    send_unconfirmed(account, None, *options)
    assert len(list_unresolved(operator)) == 1
    embedded.run_sql("INSERT INTO {dataset}.t VALUES ('2')")
    account.send(None, *options)
    operator.get_status()


def test_overwrite_resolves_earlier_rows(account, operator):
    send_unconfirmed(account, build_people_csv(3))
    account.allow_imports()
    account.send(build_people_csv(4), "--mode", "overwrite")
    assert operator.get_status()["unresolved"] == []


def test_rejects_are_unresolved_only_above_max_rejected(account, operator):
    account.send(build_phones_csv(3, bad={0}), "--max-rejected", 1, exit_code=3)
    assert operator.get_status()["last_run"]["outcome"] == "incomplete"
    rejects = account.send(build_phones_csv(3, bad={0, 1, 2}), exit_code=3)["rejects"]
    account.send(build_people_csv(2))
    (item,) = list_unresolved(operator)
    assert "3 rows rejected" in item["why"]
    assert rejects in item["why"]
    account.send(build_phones_csv(3, bad=set()))  # fixed in place
    operator.get_status()


def test_skip_dismisses_rows_and_keeps_their_file(account, operator):
    rejects = account.send(build_phones_csv(1, bad={0}), exit_code=3)["rejects"]
    (item,) = list_unresolved(operator)
    operator.run_suggested_command(item["commands"][0], "--dry-run")
    assert list_unresolved(operator) == [item]
    operator.run_suggested_command(item["commands"][0])
    operator.get_status()
    assert Path(rejects).exists()


def test_rows_that_name_no_unit_are_unresolved(account, operator):
    options = ["--split-by", "Unit"]
    account.run("Id,Unit\n1,a\n2,z\n", *options, to="*/People", exit_code=3)
    assert list_unresolved(operator)[0]["why"].startswith("*/People: 1 row rejected")
    account.run("Id,Unit\n1,a\n2,b\n", *options, to="*/People")
    operator.get_status()


def test_inbox_rejects_file_is_held_after_newer_rows_and_resolves_on_release(
    inbox, account, operator_cli
):
    inbox.write_file("a/People/daily.csv", build_phones_csv(2, bad={1}))
    rejects = Path(inbox.process_files(exit_code=3)["targets"][0]["rejects"])
    inbox.write_file("a/People/daily.csv", build_phones_csv(2, bad=set()))
    inbox.process_files()
    assert "Newer rows were sent" in list_unresolved(operator_cli)[0]["why"]
    inbox.write_file(f"a/People/{rejects.name}", rejects.read_text().replace('"nope"', '""'))
    sent_count = account.count_sent_rows()
    assert (
        "could overwrite fresher data" in inbox.process_files(exit_code=1)["targets"][0]["problem"]
    )
    assert account.count_sent_rows() == sent_count
    operator_cli.run_suggested_command(
        operator_cli.get_status(exit_code=1)["stuck"][0]["commands"][0]
    )
    inbox.process_files()
    operator_cli.get_status()


def test_inbox_rejects_are_resolved_by_dropping_the_fixed_rejects_file(inbox, operator_cli):
    inbox.write_file("a/People/daily.csv", build_phones_csv(2, bad={1}))
    rejects = Path(inbox.process_files(exit_code=3)["targets"][0]["rejects"])
    inbox.write_file(f"a/People/{rejects.name}", rejects.read_text().replace('"nope"', '""'))
    inbox.process_files()
    operator_cli.get_status()


def test_failed_inbox_directory_is_resolved_only_by_its_own_run(inbox, account, operator_cli):
    account.configure("b", client_secret="wrong")
    inbox.write_file("b/People/1.csv", build_people_csv(1))
    inbox.process_files(exit_code=1)
    inbox.process_files("--only", "a/People")
    inbox.process_files("--only", "b/People", to="a/*")
    assert len(list_unresolved(operator_cli)) == 1
    account.configure("b")
    inbox.process_files("--only", "b/People")
    operator_cli.get_status()


def test_failed_target_is_resolved_only_by_the_same_source(account, operator):
    account.configure("b", client_secret="wrong")
    account.run(build_people_csv(2), to="*/People", exit_code=1)
    account.configure("b")
    Path("other.csv").write_text(build_people_csv(1))
    account.run(None, "other.csv", to="*/People")
    account.run(build_people_csv(2), to="a/People")
    assert list_unresolved(operator)[0]["why"].startswith("b/People: ")
    account.run(build_people_csv(2), to="b/People")
    operator.get_status()


@pytest.fixture
def phone_log(account):
    account.units["a"].add_data_extension("Log", [Field("Id"), PEOPLE_FIELDS[2]])
    return {"to": "a/Log"}


@pytest.mark.parametrize(
    ("faults", "row_count"),
    [(Faults(quota_exceeded=True), 12), (Faults(queue_seconds=600), 15)],
    ids=["rerun", "extended"],
)
def test_failed_append_is_resolved_only_by_its_rows(
    account, operator, phone_log, faults, row_count
):
    account.sandbox.faults = faults
    account.get_problem(
        build_phones_csv(12, bad={}), *APPEND_OPTIONS, "--wait-minutes", "0.001", **phone_log
    )
    account.sandbox.faults = Faults()
    account.send("Id,Phone\nother,\n", *APPEND_OPTIONS, **phone_log)
    assert [item["condition"] for item in list_unresolved(operator)] == ["failed"]
    account.send(build_phones_csv(row_count, bad={}), *APPEND_OPTIONS, **phone_log)
    operator.get_status()


def test_rejects_of_an_append_are_resolved_only_by_its_rows(account, operator, phone_log):
    account.send(build_phones_csv(3, bad={1}), *APPEND_OPTIONS, **phone_log, exit_code=3)
    account.send("Id,Phone\nx,\ny,\nz,\n", *APPEND_OPTIONS, **phone_log)
    assert len(list_unresolved(operator)) == 1
    account.send(
        build_phones_csv(3, bad={1}).replace("nope", "no"),
        *APPEND_OPTIONS,
        **phone_log,
        exit_code=3,
    )
    assert len(list_unresolved(operator)) == 1
    account.send(build_phones_csv(3, bad={}), *APPEND_OPTIONS, **phone_log)
    operator.get_status()


@pytest.mark.parametrize("failure", ["rejects", "quota", "authentication"])
def test_another_account_with_the_same_unit_name_resolves_nothing(account, operator, cli, failure):
    Path("test").mkdir()
    Path("test/a.json").write_text(json.dumps(account.units["b"].credentials))
    account.sandbox.faults = Faults(quota_exceeded=failure == "quota")
    if failure == "authentication":
        account.configure("a", client_secret="wrong")
    account.send(build_phones_csv(3, bad={1}), exit_code=3 if failure == "rejects" else 1)
    account.sandbox.faults = Faults()
    account.configure("a")
    (item,) = list_unresolved(operator)
    (path := account.directory / "people.csv").write_text(build_phones_csv(3, bad={}))
    assert cli("fanout", path, "--config", "test", "--to", "a/People").exit_code == 0
    assert list_unresolved(operator) == [item]
    account.send(build_phones_csv(3, bad={}))
    operator.get_status()


def test_missing_source_shows_even_beside_deployments_for_other_targets(account, cli):
    write_prefect_yaml(daily=("fanout", {"source": "daily.csv", "to": ["b/People"]}))
    problem = account.get_problem(None, "missing.csv")
    daily, one_off = cli("status", "--json").json["pipelines"]
    assert (daily["last_run"], daily["unresolved"]) == (None, [])
    assert (one_off["name"], one_off["alerts"]) == ("fanout/a/People", [problem])
    assert cli("deliveries", "skip", one_off["unresolved"][0]["id"]).exit_code == 0
    assert cli("status").exit_code == 0


def test_killed_run_is_unresolved_until_a_rerun(account, operator, spawn):
    account.send(build_people_csv(1))
    account.sandbox.faults = Faults(queue_seconds=600)
    process = spawn(*account.build_arguments(build_people_csv(3)))
    wait_until(lambda: account.count_sent_rows() > 1)
    assert operator.get_status()["last_run"]["outcome"] == "running"
    process.kill()
    process.wait()
    assert [item["condition"] for item in list_unresolved(operator)] == ["killed"]
    account.sandbox.faults = Faults()
    account.send(build_people_csv(3))
    operator.get_status()


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"query": "SELECT @run_date"}, {"query": "SELECT DATE '2026-01-02'"}),
        (
            {"source": f"/t/standpipe-{'0' * 32}/d.csv"},
            {"source": f"/t/standpipe-{'1' * 32}/d.csv"},
        ),
        ({"inbox": "gs://bucket/in"}, {"inbox": "gs://bucket/in/"}),
    ],
)
def test_scope_ignores_what_differs_between_runs_of_one_pipeline(first, second):
    assert get_run_scope(FanoutSpec(to=["a/b"], **first)) == get_run_scope(
        FanoutSpec(to=["a/b"], **second)
    )


def write_legacy_counts(**outcome):
    """Write a target's counts as they were stored before the run history."""
    outcome = {"name": "a/People", "read": 3, "unknown": 3, "api_calls": 5, **outcome}
    record = {"format": 1, "unit": "a", "key": "People", "at": "2026-01-01T00:00:00Z"}
    with Connections() as connections:
        location = connections.resolve_url(
            f".standpipe/journal/fanout/a/people/{compute_fingerprint(None)}.json"
        )
        location.write(json.dumps(record | {"outcome": outcome}).encode())


def test_legacy_unknown_rows_stay_unresolved_after_a_clean_file(account, operator):
    write_legacy_counts(unknown_rows="/rejects/1.unknown.csv", mode="upsert", route="async")
    (item,) = list_unresolved(operator)
    account.send(build_people_csv(1))
    assert list_unresolved(operator) == [item]
    operator.run_suggested_command(item["commands"][0])
    operator.get_status()


def test_legacy_failure_can_be_dismissed(operator):
    write_legacy_counts(problem="The sign-in was refused.")
    (item,) = list_unresolved(operator)
    assert item["why"] == "a/People: The sign-in was refused."
    operator.run_suggested_command(item["commands"][0])
    assert operator.get_status()["recent"][0]["unknown"] == 3
