import re

import pytest

from standpipe.cli.main import app
from standpipe.cli.overrides import list_overridable_settings, resolve_overrides
from standpipe.cli.setting_names import format_settings
from standpipe.project.registry import SPECS
from tests.ingest.harness import IngestHarness, build_daily_report
from tests.operations.operator_cli import write_prefect_yaml

REPORT_WITH_BAD_ROW = build_daily_report(1, 2) + '"January 3, 2026",home,many\n'


def list_commands(parent=app, words=()):
    for name in parent:
        if name.startswith("-"):
            continue
        if parent[name].default_command:
            yield pytest.param(parent[name], id=" ".join([*words, name]))
        else:
            yield from list_commands(parent[name], (*words, name))


@pytest.fixture
def harness(cli, embedded, tmp_path):
    return IngestHarness(cli, embedded, tmp_path / "drop")


def deploy_ingest(harness, **settings):
    spec = {"source": str(harness.directory), "table": harness.table}
    spec |= {"warehouse": harness.warehouse.url, "state": harness.warehouse.state}
    write_prefect_yaml(adobe=("ingest", spec | settings))


@pytest.mark.parametrize("command", list(list_commands()))
def test_format_settings_names_an_option_or_where_to_set_it(command):
    accepted = {
        name for argument in command.assemble_argument_collection() for name in argument.names
    }
    for setting in {name for spec in SPECS.values() for name in spec.model_fields}:
        message = format_settings(f"Set `{setting}`.", command)
        if match := re.fullmatch(r"Set (--[a-z-]+|[A-Z_]+)\.", message):
            assert match[1] in accepted
        else:
            assert f"(`{setting}` can be set in the deployment's spec" in message
            for other in re.findall(r"`standpipe (\w+)`", message):
                assert "`" not in format_settings(f"`{setting}`", app[other])


def test_run_has_an_option_for_each_setting():
    for setting in list_overridable_settings():
        assert "`" not in format_settings(f"`{setting}`", app["run"])


def test_run_loads_file_with_the_option_its_error_suggests(cli, harness):
    deploy_ingest(harness)
    harness.write_file("a.csv", REPORT_WITH_BAD_ROW)
    assert "raise --max-rejected" in cli("run", "adobe").stderr
    assert cli("run", "adobe", "--max-rejected", "1").exit_code == 3
    assert harness.read_rows("visits") == [(1,), (2,)]


def test_retry_loads_file_with_overridden_setting(cli, harness):
    harness.write_file("a.csv", REPORT_WITH_BAD_ROW)
    harness.ingest(exit_code=1)
    assert (
        "can be set in the deployment's spec"
        in cli("status", "--state", harness.warehouse.state).stdout
    )
    harness.run_action("retry", exit_code=1)
    harness.run_action("retry", "--columns", "Visits=STRING")
    assert harness.read_rows("visits") == [("1",), ("2",), ("many",)]


def test_release_takes_reading_settings_and_max_rejected(harness):
    harness.write_file("a.csv", build_daily_report(1, 2, "a"))
    harness.ingest()
    harness.write_file("b.csv", build_daily_report(2, 3, "b") + '"January 3, 2026",b,many\n')
    assert harness.ingest_for_outcomes("--max-rejected", "1", exit_code=1) == ["held"]
    options = ["--on-overlap", "append", "--max-rejected", "1", "--delimiter", "comma"]
    harness.release(*options, exit_code=3)
    assert harness.read_pages() == "aabb"


def test_omitted_option_stays_unset_for_a_reload(cli, harness):
    deploy_ingest(harness)
    harness.write_file("a.csv", build_daily_report(1, 1))
    assert cli("run", "adobe", "--date-format", "%d/%m/%Y").exit_code == 0
    assert "loaded with --date-format %d/%m/%Y" in cli("run", "adobe", "--reload").stderr
    assert cli("run", "adobe", "--reload", "--date-format", "none").exit_code == 0


def test_mapping_override_merges_with_deployment_value(cli, harness):
    deploy_ingest(harness, columns={"Page": "url"})
    harness.write_file("a.csv", build_daily_report(1, 1))
    assert cli("run", "adobe", "--columns", "Visits=STRING").exit_code == 0
    assert harness.read_rows("url, visits") == [("home", "1")]
    harness.write_file("b.csv", build_daily_report(2, 2))
    assert cli("run", "adobe", "--columns", "none", "--table", f"{harness.table}_2").exit_code == 0
    assert harness.warehouse.run_sql(f"SELECT DISTINCT page FROM {harness.table}_2") == [("home",)]


def test_ignore_columns_is_extended_and_none_empties_it():
    settings = {"ignore_columns": ["a"], "rename": {"b": "c"}}
    overrides = {"ignore_columns": ["d"], "rename": ["none"]}
    expected = {"ignore_columns": ["a", "d"], "rename": {}}
    assert resolve_overrides("fanout", "x", settings, overrides) == expected
    assert resolve_overrides("fanout", "x", settings, {"ignore_columns": ["none"]}) == {
        "ignore_columns": []
    }


def test_negative_flag_turns_a_setting_off(cli, harness):
    deploy_ingest(harness, known_sources_only=True, source_from="^(.)")
    harness.write_file("a.csv", build_daily_report(1, 1, "a"))
    assert cli("run", "adobe", "--no-known-sources-only").exit_code == 0
    harness.write_file("b.csv", build_daily_report(2, 2, "b"))
    assert cli("run", "adobe").exit_code == 2
    assert cli("run", "adobe", "--no-known-sources-only", "--retry").exit_code == 0
    assert harness.read_pages() == "ab"


def test_export_takes_overrides(cli, harness, tmp_path):
    harness.write_file("a.csv", build_daily_report(1, 1))
    harness.ingest()
    spec = {"warehouse": harness.warehouse.url, "state": harness.warehouse.state}
    write_prefect_yaml(lake=("export", spec | {"table": harness.table, "to": "lake"}))
    assert cli("run", "lake", "--format", "parquet", "--to", tmp_path / "copy").exit_code == 0
    assert list((tmp_path / "copy").rglob("*.parquet"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["adobe", "--mode", "append"], "--mode applies to fanout, not to ingest/adobe"),
        (["adobe", "--to", "a/b"], "--to applies to export and fanout, not to ingest/adobe"),
        (["lake", "--encoding", "cp1252"], "applies to ingest and fanout, not to export/lake"),
        (["lake", "--to", "a", "--to", "b"], "takes one --to"),
        (["adobe", "--max-rejected", "-1"], "--max-rejected should be greater"),
        (["log", "--append-date", "2026-01-01"], "Omit --append-date"),
        (["broken", "--table", "a.b"], "Correct the deployment's spec"),
    ],
)
def test_invalid_override_is_a_usage_error(cli, arguments, message):
    write_prefect_yaml(
        adobe=("ingest", {"source": "reports", "table": "adobe.pages"}),
        lake=("export", {"table": "adobe.pages", "to": "lake"}),
        log=("fanout", {"table": "adobe.pages", "to": ["a/Log"], "mode": "append"}),
        broken=("ingest", {"source": "reports"}),
    )
    result = cli("run", *arguments)
    assert result.exit_code == 2
    assert message in result.stderr
