import pytest

from tests.ingest.harness import IngestHarness


@pytest.fixture
def ingest_harness(cli, embedded, tmp_path):
    """An ingest harness that loads into DuckDB."""
    return IngestHarness(cli, embedded, tmp_path / "drop")


@pytest.fixture
def warehouse_harness(cli, warehouse, tmp_path):
    """An ingest harness that is parametrized over DuckDB and BigQuery."""
    return IngestHarness(cli, warehouse, tmp_path / "drop")
