"""`init` restricts the targets of a fan-out's rows."""

import io
import sys
from pathlib import Path

import pytest

from tests.cli.test_init import CLOUD_OPTIONS, read_specs


def test_defaults_split_the_audience_and_limit_the_inbox(cli):
    result = cli("init", "fanout", *CLOUD_OPTIONS, "--query", "SELECT 1")
    assert "in its column business_unit" in result.stdout
    assert read_specs()["audience"]["split_by"] == "business_unit"
    assert read_specs()["inbox"]["to"] == ["*/Audience"]
    assert "# every" not in Path("prefect.yaml").read_text()
    assert cli("validate").exit_code == 0


@pytest.mark.parametrize(("reply", "expected"), [("Brand", "Brand"), ("none", None)])
def test_init_prompts_for_inbox_targets_and_split_by(cli, monkeypatch, reply, expected):
    replies = ["", "News", "brand-a/News letter, */Events*", "SELECT 1", "", reply, ""]
    monkeypatch.setattr(sys, "stdin", io.StringIO("\n".join(replies) + "\n"))
    assert "The answer must be UNIT/KEY" in cli("init", "fanout").stderr
    assert read_specs()["inbox"]["to"] == ["brand-a/News letter", "*/Events*"]
    assert read_specs()["audience"].get("split_by") == expected


def test_inbox_target_must_match_a_unit(cli):
    result = cli("init", "fanout", *CLOUD_OPTIONS, "--inbox-targets", "brand-x/News")
    assert (result.exit_code, "one of the units brand-a, brand-b" in result.stderr) == (2, True)
    assert not Path("prefect.yaml").exists()
