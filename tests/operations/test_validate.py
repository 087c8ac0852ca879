from pathlib import Path

import pytest

from tests.servers.tools import REPOSITORY

SHIPPED_YAML = (REPOSITORY / "prefect.yaml").read_text()
# (Shipped text, its invalid replacement, the message expected for that line).
LINE_ERRORS = [
    ("server_block: adobe", "sever_block: adobe", "not a setting. Did you mean server_block?"),
    ("expect_every: 8d", "on_overlap: replce", "Did you mean replace?"),
    ("expect_every: 36h", "password: hunter2", "`password` holds a secret"),
    ("source: sftp://sftp.example.com/reports", "source: sftp://u:hunter2@h/", "holds a secret"),
    ("mode: upsert", "mode: '{{ prefect.blocks.secret.x }}'", "holds a secret"),
    ("days: 7", "dasy: 7", "Did you mean days?"),
    ("inbox: gs://my-bucket/inbox", "inbox: gs:/inbox", "Write gs://"),
    ('cron: "0 6 * * 1"', 'cron: "0 6 * * 8"', "`cron` is not valid"),
    ('"0 9 * * *", timezone: UTC', '"0 9 * * *", timezone: Berlin', "`timezone` is not valid"),
    ('"0 7 * * *",', '"0 7 * * *", parameters: { spec: { to: [a/b] } },', "must not set `spec`"),
    ("entrypoint: standpipe.flows.job:job", "entrypoint: standpipe.flows:job", "flows.job:job?"),
    ("push: null", "puhs: null", "Did you mean push?"),
]
# These are tested one at a time, since some are reported only if the rest of the spec is valid.
ISOLATED_ERRORS = [
    ("        mode: upsert\n", "", "must state its `mode`"),
    ('"gs://my-bucket/adobe/*"', '"gs://my-bucket/*"', "matches Standpipe's own files"),
    ("    schedules: [*sweep]\n", "", "Add a schedule"),
    ("    state: gs://my-bucket/standpipe\n", "", "`state` must be a URL or an absolute path"),
    ("parameters: { file:", "parameters: { spec.source:", "must not set `spec`"),
    ("name: adobe-bucket", "name: adobe-weekly", "would replace the one above"),
    ("days: 7 #", "table: a.b #", "belongs inside `spec`"),
    ("        expect_every: 2d\n", "        to: s3://other/lake\n", "`to` is given twice"),
    ("deployments:\n", "deployments:\n\t- x\n", "Invalid YAML"),
    ('cron: "0 6 * * 1"', 'corn: "0 6 * * 1"', "Did you mean cron?"),
    ('cron: "0 6 * * 1"', "interval: banana", "`interval`: should be a valid timedelta"),
    ("[*sweep]", "[daily]", "must be a mapping"),
    ("    expect: [gcs", "    expct: [gcs", "Did you mean expect?"),
    ('{ prefect.resource.id: "gs://my-bucket/adobe/*" }', "gs://b/*", "`match` is not valid"),
    ("table: adobe.pages", "table: '{{ $NOT_SET }}'", "NOT_SET is not set"),
    ("    schedules: [*sweep]\n", "    schedules: daily\n", "must be a list"),
]


def run_validate(cli, text):
    Path("prefect.yaml").write_text(text)
    return cli("validate", "--json")


def test_validate_accepts_shipped_file_with_templates_and_other_flows(cli, monkeypatch):
    monkeypatch.setenv("BUCKET", "my-bucket")
    text = SHIPPED_YAML.replace(
        "state: gs://my-bucket/standpipe", "state: gs://{{ $BUCKET }}/standpipe"
    )
    text = text.replace("table: adobe.pages", "table: '{{ prefect.variables.table }}'")
    text += "  - { name: own, entrypoint: 'own.py:flow', parameters: { any: x } }\n"
    assert [run_validate(cli, content).json["mistakes"] for content in (SHIPPED_YAML, text)] == [
        [],
        [],
    ]


@pytest.mark.parametrize(("text", "exit_code"), [("deployments: []", 0), ("deployments: 1", 2)])
def test_validate_json_status_equals_exit_code(cli, text, exit_code):
    result = run_validate(cli, text)
    assert result.json["status"] == result.exit_code == exit_code


def test_validate_reports_all_problems_with_line_numbers(cli):
    text = SHIPPED_YAML
    for original, replacement, _ in LINE_ERRORS:
        text = text.replace(original, replacement)
    result = run_validate(cli, text)
    problems_by_line = {mistake["line"]: mistake["problem"] for mistake in result.json["mistakes"]}
    assert (result.exit_code, len(result.json["mistakes"])) == (2, len(LINE_ERRORS))
    for _, replacement, message in LINE_ERRORS:
        assert message in problems_by_line[text[: text.index(replacement)].count("\n") + 1]
    assert "hunter2" not in result.stdout + result.stderr


@pytest.mark.parametrize(("original", "replacement", "message"), ISOLATED_ERRORS)
def test_validate_rejects_errors_that_would_fail_in_production(cli, original, replacement, message):
    assert original in SHIPPED_YAML
    result = run_validate(cli, SHIPPED_YAML.replace(original, replacement))
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr
