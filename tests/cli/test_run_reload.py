import pytest

from tests.ingest.harness import IngestHarness, build_daily_report
from tests.operations.operator_cli import write_prefect_yaml


def uppercase_pages(rows):
    return rows.assign(page=rows["page"].str.upper())


def test_reload_uses_the_settings_of_the_deployment(cli, warehouse, tmp_path):
    harness = IngestHarness(cli, warehouse, tmp_path / "drop")
    spec = {"source": str(harness.directory), "table": harness.table}
    spec |= {"warehouse": warehouse.url, "state": warehouse.state}
    write_prefect_yaml(adobe=("ingest", spec))
    for day, page in enumerate("abc", 1):
        harness.write_file(f"{day}.csv", build_daily_report(day, day, page))
    assert cli("run", "adobe").exit_code == 0
    write_prefect_yaml(adobe=("ingest", spec | {"transform": f"{__name__}:uppercase_pages"}))
    assert cli("run", "adobe", "--reload", "--dry-run").exit_code == 0
    assert harness.read_pages() == "abc"
    cli("run", "adobe", "--reload", "--since", "2026-01-02", "--until", "2026-01-02")
    assert harness.read_pages() == "aBc"
    assert cli("run", "adobe", "--reload").exit_code == 0
    assert harness.read_pages() == "ABC"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["adobe", "Report.zip", "--reload"], "takes no file"),
        (["lake", "--reload"], "not to export/lake"),
        (["adobe", "--since", "2026-01-01"], "require --reload"),
    ],
)
def test_invalid_reload_is_a_usage_error(cli, arguments, message):
    write_prefect_yaml(
        adobe=("ingest", {"source": "reports", "table": "adobe.pages"}),
        lake=("export", {"table": "adobe.pages", "to": "lake"}),
    )
    result = cli("run", *arguments)
    assert result.exit_code == 2
    assert message in result.stderr
