from unittest.mock import Mock

import pytest

from standpipe.cli import project
from standpipe.errors import ConfigError
from tests.operations.operator_cli import write_prefect_yaml


@pytest.mark.parametrize(
    ("settings", "needs_prefect"),
    [
        ({"table": "ads.ad_blockers"}, False),
        ({"gcp_block": None}, False),
        ({"gcp_block": "a"}, True),
    ],
)
def test_check_needs_prefect_only_if_spec_names_a_block(cli, monkeypatch, settings, needs_prefect):
    open_client = Mock(side_effect=ConfigError("Set PREFECT_API_URL."))
    monkeypatch.setattr(project, "open_prefect_client", open_client)
    write_prefect_yaml(adobe=("ingest", {"source": ".", "table": "a.b"} | settings))
    result = cli("check")
    assert open_client.called == needs_prefect
    assert ("checks passed" in result.stdout) != needs_prefect
