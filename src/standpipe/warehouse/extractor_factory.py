"""Creates the extractor for a warehouse, so that no warehouse imports its own extractor."""

from typing import cast

from standpipe.warehouse.base import Warehouse
from standpipe.warehouse.extractor import Extractor
lazy from standpipe.warehouse.bigquery.extractor import BigQueryExtractor
lazy from standpipe.warehouse.bigquery.warehouse import BigQueryWarehouse
lazy from standpipe.warehouse.duckdb.extractor import DuckDbExtractor
lazy from standpipe.warehouse.duckdb.warehouse import DuckDbWarehouse


def create_extractor(warehouse: Warehouse) -> Extractor:
    """Return the extractor that writes the data of `warehouse` to files."""
    # `isinstance` would also import the client library of the warehouse that is not in use.
    if warehouse.url.startswith("bigquery://"):
        return BigQueryExtractor(cast(BigQueryWarehouse, warehouse))
    return DuckDbExtractor(cast(DuckDbWarehouse, warehouse))
