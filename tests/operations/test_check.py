from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from standpipe.sandbox import Faults
from standpipe.sandbox.data_extension import SimulatedDataExtension
from tests.ingest.harness import build_daily_report
from tests.operations.operator_cli import write_prefect_yaml


def get_failed_findings(result):
    return {
        finding["name"]: finding
        for finding in result.json["findings"]
        if finding["verdict"] != "ok"
    }


@pytest.fixture
def specs(cloud, aws, s3_bucket, account, ftp, monkeypatch):
    monkeypatch.setenv("STANDPIPE_FTP_USERNAME", ftp.username)
    monkeypatch.setenv("STANDPIPE_FTP_PASSWORD", ftp.password)
    (ftp.directory / "Report.csv").write_text(build_daily_report(1, 1))
    cloud.run_sql("CREATE TABLE {dataset}.t AS SELECT '1' AS Id")
    storage_settings, table = {"warehouse": cloud.url, "state": cloud.state}, f"{cloud.dataset}.t"
    query = f"SELECT * FROM {table} WHERE @run_date > '2026-01-01'"
    units = {"config": str(account.directory / "units"), "to": ["*/People"]}
    return {
        "in": ("ingest", storage_settings | {"source": ftp.url, "table": f"{cloud.dataset}.pages"}),
        "out": (
            "export",
            storage_settings | {"table": table, "to": f"s3://{s3_bucket}/l", "glue": table},
        ),
        "send": ("fanout", storage_settings | units | {"query": query}),
    }


def test_check_passes_and_changes_nothing(cli, specs, cloud, aws, s3_bucket, account):
    write_prefect_yaml(**specs)
    result = cli("check")
    assert result.stdout.endswith("23 of 23 checks passed.\n"), result.stdout + result.stderr
    assert (cloud.list_tables(), cloud.read_files(""), account.sandbox.submitted) == ({"t"}, {}, [])
    assert "Contents" not in aws.s3.list_objects_v2(Bucket=s3_bucket)
    assert cloud.dataset not in str(aws.glue.get_databases()["DatabaseList"])


def test_check_reports_every_failure_with_its_fix(cli, specs, account, aws_guard, monkeypatch):
    monkeypatch.setenv("STANDPIPE_FTP_PASSWORD", "wrong")
    specs["in"][1].update(state="gs://no-such-bucket/state", transform="absent:hook")
    specs["send"][1].update(query="SELECT nothing", to=["a/Typo", "b/People", "c/People"])
    for operation in ("PutObject", "BatchCreatePartition"):
        aws_guard.refuse(operation)
    account.configure("b", client_secret="wrong")
    account.configure("c", file_location={"key": "k", "url": "s3://no-such-bucket/import"})
    write_prefect_yaml(
        **specs,
        box=("fanout", {"inbox": "absent", "config": "units", "to": ["a/*"]}),
        broken=("export", {"table": "a.b"}),
    )
    result = cli("check", "--json")
    assert (result.exit_code, set(get_failed_findings(result))) == (
        1,
        {
            "ingest/in: write to `state`",
            "ingest/in: read `source`",
            "ingest/in: import `transform`",
            "export/out: write to `to`",
            f"export/out: use {specs['out'][1]['glue']} in Glue",
            "fanout/send: read `query`",
            "fanout/send: find a/Typo",
            "fanout/send: authenticate as b",
            "fanout/send: reach the File Location of c",
            "fanout/box: use `inbox`",
            "export/broken: settings",
        },
    )
    assert all(finding["fix"] for finding in get_failed_findings(result).values())
    assert "grant roles/storage.objectUser" in cli("check", "in").stdout
    assert "Did you mean send?" in cli("check", "sned").stderr


@pytest.mark.parametrize(("age_days", "expected"), [(165, "ok"), (166, "warning")])
def test_check_warns_two_weeks_before_a_secret_expires(cli, account, tmp_path, age_days, expected):
    created = datetime.now(UTC).date() - timedelta(age_days)
    account.configure("a", secret_created=str(created))
    (tmp_path / "in").mkdir()
    write_prefect_yaml(box=("fanout", {"inbox": str(tmp_path / "in"), "config": "units"}))
    result = cli("check", "--json")
    (secret,) = (finding for finding in result.json["findings"] if "secret" in finding["name"])
    assert (result.exit_code, secret["verdict"]) == (0, expected)
    assert (str(created + timedelta(180)) in result.stderr) == (expected == "warning")
    assert not Path(".standpipe").exists()


def run_probe(cli, *options, exit_code=0):
    result = cli("check", "--probe", "a/Scratch", "--config", "units", "--json", *options)
    assert result.exit_code == exit_code, result.stderr
    return [assumption["verdict"] for assumption in result.json["assumptions"]]


def test_probe_tests_each_assumption_and_cleans_up(cli, account):
    assert run_probe(cli, "--dry-run") == ["untried"] * 7
    assert not account.sandbox.calls["create"]
    assert run_probe(cli) == ["held"] * 7
    assert list(account.units["a"].data_extensions) == ["People"]
    result = cli("check", "--probe", "a/People", "--config", "units")
    assert (result.exit_code, "exists" in result.stderr) == (2, True)


def keep_on_empty(item, _):
    return {name: value for name, value in item.items() if value}


def clear_if_absent(item, _):
    return {"Amount": ""} | item


def shift_times(item, _):
    return {name: value.replace("T04", "T05") for name, value in item.items()}


def store_case_sensitive_keys(item, extension):
    if item["Id"].isupper():
        extension._rows[item["Id"],] = tuple(item.values())
    return item


@pytest.mark.parametrize(
    ("broken_index", "alter_item"),
    list(enumerate([keep_on_empty, clear_if_absent, shift_times, store_case_sensitive_keys])),
)
def test_probe_detects_tenant_with_different_write_semantics(
    cli, account, monkeypatch, broken_index, alter_item
):
    write = SimulatedDataExtension.write_row
    monkeypatch.setattr(
        SimulatedDataExtension,
        "write_row",
        lambda self, item, **options: write(self, alter_item(item, self), **options),
    )
    assert run_probe(cli, exit_code=1) == [
        "broken" if index == broken_index else "held" for index in range(7)
    ]


def test_probe_detects_results_that_list_only_errors(cli, account):
    account.sandbox.faults = Faults(results="errors_only")
    assert run_probe(cli, exit_code=1) == [*["held"] * 5, "broken", "held"]
