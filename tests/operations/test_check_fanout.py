"""What `check` and its probe verify for a fan-out."""

import duckdb
import pytest

from standpipe.sandbox import Faults, fault_injection, router
from standpipe.sandbox.http_messages import CONNECTION_RESET, build_error_response
from tests.fanout.account_harness import build_people_csv
from tests.operations.operator_cli import write_prefect_yaml


@pytest.fixture
def run_check(cli, account, tmp_path):
    duckdb.connect(warehouse := tmp_path / "w.duckdb").close()

    def get_findings(**settings):
        """Check one deployment, and return its findings that are not ok."""
        spec = {"warehouse": str(warehouse), "config": "units", "to": ["a/People"]}
        write_prefect_yaml(
            send=("fanout", spec | {"query": "SELECT 1 AS Id", "mode": "upsert"} | settings)
        )
        findings = cli("check", "--json").json["findings"]
        return [finding for finding in findings if finding["verdict"] != "ok"]

    return get_findings


def run_probe(cli, key):
    return cli("check", "--probe", f"a/{key}", "--config", "units", "--json")


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"query": "SELECT 1 AS Id, 2 AS Nmae;"}, "no field for Nmae (is it Name?)"),
        ({"query": "SELECT 1 AS Id, 2 AS Nmae", "create": True, "primary_key": ["Id"]}, "Nmae"),
        ({"query": "SELECT 1 AS Name -- no key"}, "needs a column for Id"),
        ({"split_by": "Brand"}, "`split_by` names Brand"),
        ({"mode": "mirror", "member_field": "Member"}, "field named Member"),
    ],
)
def test_check_compares_query_columns_with_fields(run_check, settings, expected):
    (finding,) = run_check(**settings)
    assert finding["name"].endswith("match the columns to a/People")
    assert expected in finding["problem"]


def test_check_applies_column_settings(run_check):
    query = "SELECT 1 AS Id, 2 AS Called, 3 AS Note, 'a' AS Brand"
    settings = {"rename": {"Called": "Name"}, "ignore_columns": ["Note"], "split_by": "Brand"}
    assert run_check(query=query, **settings) == []


def test_check_warns_if_it_cannot_read_the_columns(run_check):
    (finding,) = run_check(query="SELECT 1 AS Id; -- comment")
    assert (finding["verdict"], "not compared" in finding["note"]) == ("warning", True)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"route": "import"}, ["failed"]),
        ({"mode": "overwrite"}, ["failed"]),
        ({}, ["warning"]),
        ({"route": "async"}, []),
    ],
)
def test_check_covers_the_import_scopes(run_check, account, settings, expected):
    account.allow_imports()
    account.sandbox.faults = Faults(missing_scopes="automations_execute")
    findings = run_check(**settings)
    assert [finding["verdict"] for finding in findings] == expected
    assert all("lacks automations_execute" in str(finding) for finding in findings)


@pytest.mark.parametrize("code", [10000, 30003])
def test_probe_keeps_an_existing_extension_after_a_lookup_error(cli, account, code):
    account.send(build_people_csv(2))
    account.sandbox.faults = Faults(lookup_errors_first=1, lookup_error_code=code)
    assert run_probe(cli, "People").exit_code == 1
    assert (account.has_rows(build_people_csv(2)), account.sandbox.calls["create"]) == (True, 0)


def test_probe_keeps_an_extension_that_its_lookup_missed(cli, account, monkeypatch):
    account.send(build_people_csv(2))
    replies = [build_error_response(404, 30003, "Not Found")]
    monkeypatch.setattr(
        fault_injection, "inject_lookup_fault", lambda _: replies.pop() if replies else None
    )
    assert "HTTP 409" in run_probe(cli, "People").json["problem"]
    assert (account.has_rows(build_people_csv(2)), account.sandbox.calls["delete"]) == (True, 0)


def test_probe_deletes_nothing_if_the_reply_to_its_create_is_lost(cli, account, monkeypatch):
    create = router.create_data_extension
    monkeypatch.setattr(
        router, "create_data_extension", lambda *arguments: create(*arguments) and CONNECTION_RESET
    )
    assert "did not confirm the creation" in run_probe(cli, "Scratch").json["problem"]
    assert (account.sandbox.calls["create"], account.sandbox.calls["delete"]) == (1, 0)


def test_probe_reports_a_capped_row_count(cli, account):
    account.sandbox.faults = Faults(row_cap=True)
    assumptions = run_probe(cli, "Scratch").json["assumptions"]
    member_filter, row_count = (entry for entry in assumptions if entry["verdict"] != "held")
    assert "REST ignored a filter" in member_filter["problem"]
    assert "REST counts 200 of 2,806 rows" in row_count["problem"]
    assert list(account.units["a"].data_extensions) == ["People"]
