"""An ingest flow's final state while a file is unresolved, and a reload's explicit settings."""

import pytest

from standpipe.flows.ingest import ingest
from standpipe.ingest.spec import IngestSpec
from tests.flows.settings import get_storage_settings
from tests.ingest.harness import IngestHarness, build_daily_report

pytestmark = [pytest.mark.usefixtures("server"), pytest.mark.xdist_group("prefect")]


@pytest.fixture
def harness(embedded, tmp_path):
    return IngestHarness(None, embedded, tmp_path / "drop")


def run_flow(harness, **settings):
    spec = IngestSpec(
        source=str(harness.directory),
        table=harness.table,
        **get_storage_settings(harness.warehouse),
        **settings,
    )
    return ingest(spec, return_state=True)


def test_unresolved_file_ends_later_runs_as_overdue_and_a_new_failure_as_failed(harness):
    harness.write_file("1.csv", build_daily_report(1, 1))
    harness.write_file("held.csv", build_daily_report(1, 1, "b"))
    harness.write_file("failed.csv", build_daily_report(2, 2) + "soon,b,1\n")
    states = [run_flow(harness), run_flow(harness)]
    harness.write_file("failed-too.csv", build_daily_report(3, 3) + "soon,b,1\n")
    states += [run_flow(harness), run_flow(harness)]
    assert [state.name for state in states] == ["Failed", "Overdue"] * 2
    assert all(state.is_failed() for state in states)


def test_reload_distinguishes_omitted_setting_from_explicit_default(harness):
    harness.write_file("1.csv", build_daily_report(1, 1))
    run_flow(harness, delimiter="comma")
    assert "was loaded with `delimiter` comma" in run_flow(harness, reload=True).message
    assert run_flow(harness, reload=True, delimiter=None).is_completed()
