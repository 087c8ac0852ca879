"""The `fresh` check, which prevents sending an audience from stale tables."""

from standpipe.errors import StandpipeError
from standpipe.fanout.spec import FanoutSpec
from standpipe.runtime import durations
from standpipe.warehouse.base import Warehouse
from standpipe.warehouse.table_name import TableName


def require_fresh_tables(spec: FanoutSpec, warehouse: Warehouse) -> None:
    """Raise `StandpipeError` if a table in `spec.fresh` last changed longer ago than its limit."""
    stale_messages = [
        f"{table} last changed at {durations.format_timestamp(changed_at)}, more than {max_age} "
        "ago."
        for table, max_age in spec.fresh.items()
        if durations.is_older_than(
            changed_at := warehouse.get_last_modified(TableName.parse(table)), max_age
        )
    ]
    if stale_messages:
        raise StandpipeError(
            " ".join(
                [
                    *stale_messages,
                    "Nothing was sent, as `fresh` asks. Run again once that is refreshed.",
                ]
            )
        )
