import json
import os
import signal
import subprocess
import sys

import pytest

from tests.ingest.harness import build_daily_report


def list_error_lines(result):
    return [line for line in result.stderr.splitlines() if not line.startswith("Warehouse: ")]


@pytest.mark.parametrize(
    ("arguments", "exit_code", "message"),
    [
        ("ingest none.zip --table a.b", 1, "There is no file or directory"),
        ("preview none.zip", 1, "There is no file"),
        ("export a.none --to lake", 1, "There is no table a.none"),
        ("fanout none.csv --config none --to a/b", 2, "There is no UNIT.json in none"),
        ("ingest R.csv", 2, "--table"),
        ("ingest R.csv --table pages --encoding klingon", 2, "--table must be DATASET.TABLE"),
        ("ingest R.csv --table a.b --on-overlap merge", 2, "merge"),
        ("ingest R.csv --table a.b --transform no_such:hook", 2, "Cannot import the transform"),
        ("ingest http://host.invalid/R.csv --table a.b", 2, "Cannot use this http:// URL"),
        ("ingest ftp://me:hunter2@host.invalid/ --table a.b", 2, "must not hold a password"),
        ("ingest ftp://me:hunter2/x@host.invalid/ --table a.b", 2, "must not hold a password"),
        ("ingest R.csv ftp://me:hunter2@host.invalid/ --table a.b", 2, "host.invalid"),
        ("ingest ftp://127.0.0.1:1/hunter2@127.0.0.1/ --table a.b", 2, "must not hold a password"),
        ("ingest me:hunter2@127.0.0.1/ --table a.b", 2, "must not hold a password"),
        ("ingest R.csv --table a.b --warehouse bigquery:project", 2, "Write bigquery://"),
        ("ingest R.csv --table a.b --state gs:/bucket", 2, "Write gs://"),
        ("sandbox --port 99999", 2, "99999"),
        ("export a.b --to lake --glue a.b", 2, "--glue needs an s3:// URL in --to"),
        ("export a.b --to lake --warehouse postgres://x", 2, "--warehouse must be"),
    ],
)
def test_invalid_command_prints_one_error_line(cli, arguments, exit_code, message):
    result = cli(*arguments.split())
    (line,) = list_error_lines(result)
    assert (result.exit_code, result.stdout) == (exit_code, "")
    assert message in line
    assert "hunter2" not in result.stderr
    assert "validation error" not in line


def test_wrong_password_prints_one_line_without_the_password(cli, ftp, monkeypatch):
    monkeypatch.setenv("STANDPIPE_FTP_PASSWORD", "hunter2")
    result = cli("ingest", ftp.url.replace("//", f"//{ftp.username}@"), "--table", "a.b", "--json")
    (line,) = list_error_lines(result)
    assert f"refused to authenticate {ftp.username}" in line
    assert result.json["status"] == result.exit_code == 1
    assert "hunter2" not in result.stdout + result.stderr


def test_unknown_bigquery_table_prints_one_error_line(cli, cloud):
    result = cli(
        "export",
        f"{cloud.dataset}.none",
        "--to",
        "lake",
        "--warehouse",
        cloud.url,
        "--state",
        cloud.state,
    )
    assert (result.exit_code, len(list_error_lines(result))) == (1, 1)
    assert "There is no table" in result.stderr


def test_missing_bucket_prints_one_error_line(cli, google, aws):
    for url in ("gs://no-such-bucket/drop/", "s3://no-such-bucket/drop/"):
        result = cli("ingest", url, "--table", "a.b")
        assert (result.exit_code, len(list_error_lines(result))) == (1, 1)
        assert "no-such-bucket" in result.stderr


def test_local_state_is_rejected_in_a_pod(cli, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    result = cli("ingest", "R.csv", "--table", "a.b")
    assert (result.exit_code, os.listdir()) == (2, [])  # noqa: PTH208
    assert "--state is on this pod's disk" in result.stderr


def test_preview_shows_columns_types_and_first_rows(cli, tmp_path):
    (tmp_path / "R.csv").write_text("My report\n\n" + build_daily_report(1, 3, "007"))
    preview = cli("preview", "R.csv", "--json", "--rows", "1").json
    assert [(column["name"], column["type"]) for column in preview["columns"]] == [
        ("date", "DATE"),
        ("page", "STRING"),
        ("visits", "INT64"),
    ]
    assert preview["rows"] == [{"date": "2026-01-01", "page": "007", "visits": 1}]
    assert "2026-01-03" in cli("preview", "R.csv").stdout


def test_preview_shows_small_decimal_without_exponent(cli, tmp_path):
    (tmp_path / "R.csv").write_text("Page,Revenue\nhome,0.0000001\n")
    assert "0.000000100" in cli("preview", "R.csv").stdout


def test_control_characters_in_file_name_are_escaped(cli, tmp_path):
    (tmp_path / "\x1b[2J.csv").write_text(build_daily_report(1, 1))
    result = cli("ingest", ".", "--table", "a.b")
    assert "\\x1b[2J.csv  loaded" in result.stdout


def list_imported_modules(tmp_path, *arguments):
    command = [sys.executable, "-X", "importtime", "-m", "standpipe", *arguments]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    return {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}


def test_commands_import_only_what_they_need(tmp_path):
    (tmp_path / "R.csv").write_text(build_daily_report(1, 1))
    assert not list_imported_modules(tmp_path, "--help") & {"pyarrow", "duckdb", "prefect", "httpx"}
    modules = list_imported_modules(tmp_path, "ingest", "R.csv", "--table", "a.b")
    assert "duckdb" in modules
    assert not modules & {"prefect", "pandas.core", "boto3", "google.auth"}


def test_sandbox_accepts_its_suggested_fanout_command(cli, spawn, tmp_path):
    sandbox = spawn("sandbox", "--unit", "north", "--unit", "south")
    sandbox.stdout.readline()
    _, *arguments = sandbox.stdout.readline().replace("'", "").split()
    assert "Delivered 2,000 of 2,000 rows" in cli(*arguments).stdout
    sandbox.send_signal(signal.SIGTERM)
    assert "south/Audience holds 1,000 rows." in sandbox.stdout.read()
    assert sandbox.wait(30) == 0


def test_sandbox_does_not_overwrite_real_credentials(cli, tmp_path):
    (path := tmp_path / "brand-a.json").write_text(credentials := json.dumps({"client_id": "real"}))
    assert cli("sandbox", "--folder", ".").exit_code == 2
    assert path.read_text() == credentials
