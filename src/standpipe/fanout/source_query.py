"""The SQL that reads a fan-out's source from a warehouse."""

from standpipe.fanout.spec import FanoutSpec
from standpipe.warehouse.base import Warehouse
from standpipe.warehouse.table_name import TableName


def build_source_query(spec: FanoutSpec, warehouse: Warehouse) -> str:
    """Return `spec.query`, or else a query for all rows of `spec.table`."""
    return spec.query or warehouse.build_select_all(TableName.parse(spec.table or ""))
