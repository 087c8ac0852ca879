"""`run --submit` deletes its upload, unless the submitted run may still read it."""

from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from standpipe.cli import project
from standpipe.errors import StandpipeError
from standpipe.flows import deployments
from standpipe.state.layout import StateDirectory


@pytest.fixture
def submit_file(cli, tmp_path, monkeypatch):
    """A function that submits a file to a mock Prefect, and returns the result and the uploads."""
    spec = {"source": "reports", "table": "a.b", "state": str(tmp_path / "state")}
    deployment = SimpleNamespace(name="adobe", parameters={"spec": spec})
    monkeypatch.setattr(project, "open_prefect_client", nullcontext)
    monkeypatch.setattr(deployments, "list_deployments", lambda _: [("ingest", deployment)])
    monkeypatch.setattr(deployments, "submit_run", Mock())
    Path("Report.csv").write_text("Page\nhome\n")

    def submit():
        result = cli("run", "adobe", "Report.csv", "--submit")
        return result, list((tmp_path / "state" / StateDirectory.UPLOADS).rglob("*.csv"))

    return submit


@pytest.mark.parametrize(
    ("error", "exit_code"), [(StandpipeError("HTTP 500"), 1), (KeyboardInterrupt(), 130)]
)
@pytest.mark.parametrize(("failing_step", "upload_count"), [("submit_run", 0), ("follow_run", 1)])
def test_upload_is_kept_only_for_a_run_in_progress(
    submit_file, monkeypatch, error, exit_code, failing_step, upload_count
):
    monkeypatch.setattr(deployments, failing_step, Mock(side_effect=error))
    result, uploads = submit_file()
    assert (result.exit_code, len(uploads)) == (exit_code, upload_count)
    for upload in uploads:
        assert f"reads the upload in {upload.parents[1]}" in result.stderr
