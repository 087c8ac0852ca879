import pytest

from tests.export.harness import ExportHarness


@pytest.fixture
def local_lake(cli, embedded, tmp_path):
    """An export from DuckDB to a local directory."""
    return ExportHarness(cli, embedded, str(tmp_path / "lake"))


@pytest.fixture
def lake(cli, cloud, aws, s3_bucket, bigquery_guard, aws_guard):
    """An export from BigQuery to S3 and Glue."""
    return ExportHarness(cli, cloud, f"s3://{s3_bucket}/lake", aws)


@pytest.fixture(params=["local_lake", "lake"])
def each_lake(request):
    """`local_lake` and `lake` in turn."""
    return request.getfixturevalue(request.param)
