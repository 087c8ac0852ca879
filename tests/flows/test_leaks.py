"""Triggers each kind of failure with marker secrets and emails, and scans all output for them."""

import io
import json
import os
import tempfile
import time
from pathlib import Path

import openpyxl
import pyarrow.parquet as pq
import pytest
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect_aws import AwsCredentials
from prefect_gcp import GcpCredentials

from standpipe.blocks import FtpLogin, MarketingCloudUnit, SftpLogin
from standpipe.flows.export import export
from standpipe.flows.fanout import fanout
from standpipe.flows.ingest import ingest
from standpipe.sandbox import Faults, Field
from tests.flows.settings import get_storage_settings, save_block
from tests.tabular.helpers import build_zip

pytestmark = [pytest.mark.usefixtures("server", "no_backoff"), pytest.mark.xdist_group("prefect")]

SECRET, EMAIL = "marker-secret-7f3a", "marker.person@example.com"
ROW_DATA_PREFIXES = ("archive/", "rejects/", "quarantine/", "members/", "staging/export/")
EMAIL_SQL = "concat('marker.person', '@example.com')"
"""Builds `EMAIL` in SQL, because a query's own text is stored."""
WITHHELD_MESSAGE, AUTH_FAILURE = "Its message may quote a row", "refused to authenticate"
REJECTED_MESSAGE, UNKNOWN_MESSAGE = "1 rejected row", "may or may not have arrived"
TOKEN_FAILURE = "Marketing Cloud refused to authenticate"


def build_workbook(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


HEADER = "Date,Page,Visits\n"
REPORTS = {
    "bad-count.csv": (f"{HEADER}2026-01-01,a,{EMAIL}\n", "not a valid INT64"),
    "bad-date.csv": (f"{HEADER}{EMAIL},a,1\n", "not a DATE"),
    "ambiguous.csv": (f"{HEADER}03/04/2026,{EMAIL},1\n", "is ambiguous"),
    "ragged.csv": (f"{HEADER}2026-01-01,a,1\n2026-01-01,a,1,{EMAIL}\n", "has 4 cells"),
    "open-quote.csv": (f'{HEADER}2026-01-01,a,1\n2026-01-01,"{EMAIL},1\n', "opens a quote"),
    "encoding.csv": (f"{HEADER}2026-01-01,{EMAIL}".encode() + b"\xff,1\n", "not utf-8"),
    "bad-json.csv": (f'{{"Date": "2026-01-01", "Page": "{EMAIL}" oops}}', "not valid JSON"),
    "bad-count.zip": (build_zip({"r.csv": f"{HEADER}2026-01-01,b,{EMAIL}\n"}), "not a valid INT64"),
}
AUDIENCES = {
    "too-long.csv": (f"Id,Name\n1,{EMAIL}\n", 3, REJECTED_MESSAGE),
    "refused.csv": (f"Id,Phone\n1,{EMAIL}\n", 3, REJECTED_MESSAGE),
    "no-header.csv": (f"1,{EMAIL}\n2,{EMAIL}\n", 1, "header seems to be missing"),
    "odd-column.csv": (f"Id,Colour\n1,{EMAIL}\n", 1, "no field for Colour"),
    "ragged.csv": (f"Id,Name\n1,a\n2,b,{EMAIL}\n", 3, REJECTED_MESSAGE),
    "too-long.xlsx": (build_workbook(["Id", "Name"], [1, EMAIL]), 3, REJECTED_MESSAGE),
}
FAULTS = [
    (Faults(request_error=True), UNKNOWN_MESSAGE),
    (Faults(absent_forever=True), UNKNOWN_MESSAGE),
    (Faults(results="errors_only"), REJECTED_MESSAGE),
]


def as_number(rows):
    return rows.assign(n=[int(page) for page in rows["page"]])


def mixed(rows):
    return rows.assign(n=[1, *rows["page"][1:]])


def read_as_text(path):
    if path.suffix == ".parquet":
        return str(pq.read_table(path).to_pylist())
    return path.read_bytes().decode(errors="replace")


def build_cli_arguments(spec):
    arguments = [spec["source"]] if "source" in spec else []
    for name, value in spec.items():
        if name != "source":
            arguments += [f"--{name.replace('_', '-')}", *([] if value is True else [value])]
    return arguments


class LeakScanner:
    """Triggers each failure as a flow and as a command, and collects all their output."""

    def __init__(self, cli, embedded, directory):
        self.cli, self.embedded, self.directory = cli, embedded, directory
        self.outputs, self.secrets = [], [SECRET]

    def write_file(self, name, content):
        (path := self.directory / "in" / name).parent.mkdir(exist_ok=True, parents=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return str(path)

    def assert_both_fail(self, flow, expected, exit_code=1, **spec):
        self.assert_flow_fails(flow, expected, **spec)
        self.assert_command_fails(flow, expected, exit_code, **spec)

    def assert_flow_fails(self, flow, expected, **spec):
        spec = get_storage_settings(self.embedded) | spec
        list_settings = {"to": [spec["to"]]} if flow is fanout and "to" in spec else {}
        state = flow(spec | list_settings, return_state=True)
        assert (state.is_failed(), expected in state.message) == (True, True), state.message
        self.outputs.append(state.message)

    def assert_command_fails(self, flow, expected, exit_code=1, **spec):
        result = self.cli(
            flow.name, *build_cli_arguments(get_storage_settings(self.embedded) | spec), "--json"
        )
        assert (result.exit_code, expected in result.stderr) == (exit_code, True), result.stderr
        self.outputs += [result.stdout, result.stderr]


@pytest.fixture
def scanner(cli, embedded, tmp_path, server, monkeypatch):
    (temp_directory := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temp_directory))
    yield (leak_scanner := LeakScanner(cli, embedded, tmp_path))
    leak_scanner.outputs.append(cli("status", "--state", embedded.state, "--json").stdout)
    APILogWorker.drain_all()
    EventsWorker.drain_all()
    state, prefect_home = Path(embedded.state), Path(server["PREFECT_HOME"])
    stored_texts = {
        path: read_as_text(path)
        for path in [*state.rglob("*"), *prefect_home.glob("*.*")]
        if path.is_file()
    }
    assert any(
        str(tmp_path) in text for path, text in stored_texts.items() if path.parent == prefect_home
    )
    leaks = [text for text in leak_scanner.outputs if EMAIL in text.lower()]
    texts = [*((output, output) for output in leak_scanner.outputs), *stored_texts.items()]
    leaks += [
        origin for origin, text in texts if any(secret in text for secret in leak_scanner.secrets)
    ]
    allowed_prefixes = tuple(f"{state}/{prefix}" for prefix in ROW_DATA_PREFIXES)
    paths_with_email = [path for path, text in stored_texts.items() if EMAIL in text.lower()]
    leaks += [
        path
        for path in paths_with_email
        if not str(path).startswith(allowed_prefixes) or path.match("*.why.json")
    ]
    assert (leaks, list(temp_directory.iterdir())) == ([], [])


def test_failed_ingest_leaks_nothing(scanner, ftp, sftp):
    for name, (content, expected) in REPORTS.items():
        scanner.assert_both_fail(
            ingest, expected, source=scanner.write_file(name, content), table="data.t", retry=True
        )
    valid_source = {
        "source": scanner.write_file("good.csv", "Date,Page\n" + f"2026-01-01,{EMAIL}\n" * 2)
    }
    for hook, expected in {"as_number": "raised ValueError", "mixed": "cannot be stored"}.items():
        scanner.assert_both_fail(
            ingest, expected, **valid_source, table="data.t", transform=f"{__name__}:{hook}"
        )
    scanner.embedded.run_sql("CREATE TABLE {dataset}.typed (date DATE, page INT64)")
    scanner.assert_both_fail(
        ingest, "is INT64 in the table", **valid_source, table="data.typed", retry=True
    )
    scanner.embedded.run_sql("CREATE TABLE {dataset}.keyed (date DATE, page STRING PRIMARY KEY)")
    scanner.assert_both_fail(ingest, "Constraint Error", **valid_source, table="data.keyed")
    login_fields = {"host": sftp.host, "host_key": sftp.host_key, "username": "a"}
    for server, login, expected in [
        (ftp, FtpLogin(host=ftp.host, username="a", password=SECRET), AUTH_FAILURE),
        (sftp, SftpLogin(**login_fields, password=SECRET), AUTH_FAILURE),
        (sftp, SftpLogin(**login_fields, private_key=SECRET), "Invalid private key"),
    ]:
        block = {"server_block": save_block(login)}
        scanner.assert_flow_fails(ingest, expected, **block, source=server.url, table="data.t")


def test_failed_fanout_leaks_nothing(scanner, account, sftp):
    units = {"config": str(account.directory / "units")}
    for name, (content, exit_code, expected) in AUDIENCES.items():
        scanner.assert_both_fail(
            fanout,
            expected,
            exit_code,
            source=scanner.write_file(name, content),
            to="a/People",
            **units,
        )
    for assert_fails in (scanner.assert_flow_fails, scanner.assert_command_fails):
        for name, (content, *_) in AUDIENCES.items():
            os.utime(scanner.write_file(f"box/a/People/{name}", content), (time.time() - 60,) * 2)
        assert_fails(fanout, "quarantine", inbox=str(scanner.directory / "in/box"), **units)
    for value in (f"CAST({EMAIL_SQL} AS INT)", f"error({EMAIL_SQL})"):
        scanner.assert_both_fail(
            fanout, WITHHELD_MESSAGE, query=f"SELECT {value} AS Id", to="a/People", **units
        )

    fields = [Field("Email", "EmailAddress", primary_key=True), Field("Phone", "Phone")]
    account.units["b"].add_data_extension("Keyed", [*fields, Field("Member", "Boolean")])
    keyed = {
        "source": scanner.write_file("keyed.csv", f"Email,Phone\n{EMAIL},\nb@example.com,nope\n")
    }
    for faults, expected in FAULTS:
        account.sandbox.faults = faults
        settings = {"changes_only": True, "wait_minutes": 0.005, **units}
        scanner.assert_both_fail(fanout, expected, 3, **keyed, to="b/Keyed", **settings)

    account.sandbox.faults = Faults()
    account.allow_imports("b")
    refused = {
        "source": scanner.write_file("own.csv", f"Email,Phone\n{EMAIL},{EMAIL}\n"),
        "to": "b/Keyed",
    }
    mirror = {"mode": "mirror", "member_field": "Member"}
    for send_settings in ({"route": "sync"}, {"route": "import"}, mirror):
        scanner.assert_command_fails(
            fanout, REJECTED_MESSAGE, 3, **refused, **send_settings, **units
        )
    login = {"username": "a", "password": SECRET, "host_key": sftp.host_key}
    account.configure("b", file_location={"key": "Drop", "url": sftp.url, **login})
    scanner.assert_both_fail(fanout, "Check file_location", **refused, route="import", **units)

    invalid_credentials = account.units["c"].credentials | {"client_secret": SECRET}
    block = {"unit_blocks": {"c": save_block(MarketingCloudUnit(**invalid_credentials))}}
    scanner.assert_flow_fails(fanout, TOKEN_FAILURE, **block, **keyed, to="c/People")
    for text, expected in [
        (json.dumps(invalid_credentials), TOKEN_FAILURE),
        (json.dumps(invalid_credentials)[:-1], "Invalid JSON"),
        (json.dumps(invalid_credentials | {"base_url": f"{SECRET}/"}), "tenant's subdomain"),
    ]:
        (account.directory / "units/c.json").write_text(text)
        scanner.assert_both_fail(fanout, expected, **keyed, to="c/People", **units)

    tokens = account.sandbox._api._auth._tokens
    scanner.secrets += [*tokens, *(unit.client_secret for unit in account.units.values())]


def test_failed_export_leaks_nothing(scanner, aws, aws_guard, s3_bucket):
    scanner.embedded.run_sql(f"CREATE TABLE {{dataset}}.t AS SELECT '{EMAIL}' AS email")
    query = "SELECT CAST(email AS INT) AS n FROM data.t"
    scanner.assert_both_fail(
        export, "Conversion Error", query=query, to=str(scanner.directory / "l")
    )
    aws_guard.refuse("CreateTable")
    keys = {"aws_access_key_id": "id", "aws_secret_access_key": SECRET}
    block = {"aws_block": save_block(AwsCredentials(**keys))}
    lake = {"to": f"s3://{s3_bucket}/lake", "glue": "leaks.t"}
    scanner.assert_flow_fails(export, "CreateTable is denied", **block, table="data.t", **lake)


def test_bigquery_failure_leaks_nothing(scanner, account, cloud, google):
    key = google.service_account_info
    scanner.secrets += [key["private_key"].splitlines()[2], "test-token"]
    cloud.run_sql(f"CREATE TABLE {{dataset}}.t AS SELECT '{EMAIL}' AS email")
    query = f"SELECT ERROR(email) AS Id FROM {cloud.dataset}.t"
    spec = {"query": query, "warehouse": cloud.url, "config": str(account.directory / "units")}
    block = {"gcp_block": save_block(GcpCredentials(service_account_info=key))}
    scanner.assert_flow_fails(fanout, WITHHELD_MESSAGE, **block, **spec, to="a/People")
    scanner.assert_command_fails(fanout, WITHHELD_MESSAGE, **spec, to="a/People")
