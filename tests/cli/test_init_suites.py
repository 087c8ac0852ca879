import io
import sys
from pathlib import Path

import pytest

from tests.cli.test_init import CLOUD_OPTIONS, read_specs
from tests.ingest.harness import build_daily_report


@pytest.mark.parametrize(
    ("replies", "expected"),
    [
        ([""], None),
        (["none"], None),
        (["single"], "single"),
        (["folder"], "folder"),
        (["yes", "(", r"_(\w+)\.csv"], r"_(\w+)\.csv"),
    ],
)
def test_init_prompts_for_source_from_until_valid(cli, monkeypatch, replies, expected):
    monkeypatch.setattr(sys, "stdin", io.StringIO("\n" * 5 + "\n".join(replies) + "\n"))
    result = cli("init", "ingest")
    assert result.stderr.count("several report suites") == len(replies)
    assert read_specs()["adobe"].get("source_from") == expected
    assert cli("validate").exit_code == 0


def test_yes_leaves_source_from_unset(cli):
    cli("init", "ingest", "--yes")
    assert "source_from" not in read_specs()["adobe"]


@pytest.mark.parametrize(
    ("reports", "expected"),
    [
        ("gs://drop/adobe", "gs://drop/adobe/*/*"),
        ("sftp://host/out/", "sftp://host/out/*/*"),
        ("sftp://host/out/*.zip", "sftp://host/out/*/*.zip"),
        ("sftp://host/out/*/*.zip", "sftp://host/out/*/*.zip"),
        ("sftp://host/out/**", "sftp://host/out/**"),
    ],
)
def test_source_reaches_subdirectories_with_source_from_folder(cli, reports, expected):
    cli("init", "ingest", *CLOUD_OPTIONS, "--reports", reports, "--source-from", "folder")
    assert read_specs()["adobe"]["source"] == expected
    assert cli("validate").exit_code == 0


def test_project_loads_each_suite_from_its_subdirectory(cli):
    cli("init", "ingest", "--yes", "--source-from", "folder", "--rolling")
    for suite in ("uk", "us"):
        Path("reports", suite).mkdir(parents=True)
        Path("reports", suite, "Pages.csv").write_text(build_daily_report(1, 2))
    deliveries = cli("run", "adobe", "--json").json["deliveries"]
    assert {"uk", "us"} <= {delivery["source"] for delivery in deliveries if delivery["loaded"]}
