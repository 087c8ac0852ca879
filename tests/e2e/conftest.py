import pytest

from standpipe.warehouse.bigquery.extractor import BigQueryExtractor
from standpipe.warehouse.extractor import ExtractResult
from tests.export.avro_files import build_avro_file
from tests.export.conftest import lake  # noqa: F401
from tests.export.harness import ExportHarness


@pytest.fixture
def hive_lake(cli, cloud, tmp_path, hive):
    """An export from BigQuery to a local directory that Hive reads."""
    return ExportHarness(cli, cloud, str(tmp_path / "lake"))


@pytest.fixture
def bigquery_table_factory(monkeypatch):
    """A function that creates a table whose extracts have BigQuery's own Avro layout."""
    tables = {}

    def extract(self, partition, file_format, text_columns, output_directory):
        fields, rows = tables[partition.table.name]
        (output_directory / "000000000000.avro").write(build_avro_file(fields, rows))
        return ExtractResult(output_directory.list_files(), len(rows), partition.source_version)

    def create_table(warehouse, name, fields, rows):
        from google.cloud.bigquery import Table

        warehouse.google.bigquery.create_dataset(warehouse.dataset, exists_ok=True)
        table = Table(f"{warehouse.google.project}.{warehouse.dataset}.{name}", fields)
        warehouse.google.bigquery.create_table(table)
        tables[name] = fields, rows

    monkeypatch.setattr(BigQueryExtractor, "extract", extract)
    return create_table
