"""Reads and removes the expiry of BigQuery tables.

`tables.insert` applies the dataset's default expiry even if the request gives null, so removing
it takes a second request. A table is created with `PENDING_LABELS`, and that request removes them
too. A labelled table is therefore one of ours whose creation was interrupted.
"""

from datetime import timedelta
from typing import Final

from google.cloud import bigquery

from standpipe.warehouse.base import TableExpiry
from standpipe.warehouse.bigquery.clients import TIMEOUT_SECONDS

PENDING_LABELS: Final = {"standpipe-expiry-removal": "pending"}


def is_removal_pending(table: bigquery.Table) -> bool:
    """Return whether `table` still has the `PENDING_LABELS` that it was created with."""
    return all(name in table.labels for name in PENDING_LABELS)


def read_expiry(table: bigquery.Table) -> TableExpiry:
    """Return the table expiry and the partition expiry in the metadata of `table`."""
    partitioning = table.time_partitioning
    if not partitioning:
        return TableExpiry(table.expires)
    ttl_ms = partitioning.expiration_ms
    return TableExpiry(
        table.expires, partitioning.field, timedelta(milliseconds=ttl_ms) if ttl_ms else None
    )


def clear_expiry(client: bigquery.Client, table: bigquery.Table) -> None:
    """Remove both kinds of expiry and `PENDING_LABELS` in one request, if the table has any."""
    # A new object has no etag, so a concurrent run's identical request is no conflict.
    patch, properties = bigquery.Table(table.reference), []
    if table.expires:
        patch.expires = None
        properties.append("expires")
    if (partitioning := table.time_partitioning) and partitioning.expiration_ms:
        partitioning.expiration_ms = None
        patch.time_partitioning = partitioning
        properties.append("time_partitioning")
    if is_removal_pending(table):
        patch.labels = dict.fromkeys(PENDING_LABELS)
        properties.append("labels")
    if properties:
        client.update_table(patch, properties, timeout=TIMEOUT_SECONDS)
