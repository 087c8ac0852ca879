"""BigQuery's partition expiry, which the emulator stores but neither inherits nor enforces."""

from datetime import UTC, datetime, timedelta


def apply_default_expiry(table, dataset):
    """Give a new table the dataset's partition TTL. As in BigQuery, null does not override it."""
    partitioning = table.get("timePartitioning")
    default_ttl_ms = dataset.get("defaultPartitionExpirationMs")
    if partitioning and default_ttl_ms and not partitioning.get("expirationMs"):
        return table | {"timePartitioning": partitioning | {"expirationMs": default_ttl_ms}}
    return table


class PartitionExpiry:
    """Tracks the tables that `tables.insert` and `tables.patch` gave a partition TTL."""

    def __init__(self):
        self.partitioning_by_table = {}

    def track_table(self, table):
        key = table["tableReference"]["datasetId"], table["tableReference"]["tableId"]
        partitioning = table.get("timePartitioning") or {}
        if partitioning.get("field") and partitioning.get("expirationMs"):
            self.partitioning_by_table[key] = partitioning
        else:
            self.partitioning_by_table.pop(key, None)

    def build_deletes(self, query):
        """Yield a DELETE of the expired days for each tracked table whose dataset `query` names."""
        for (dataset, table), partitioning in list(self.partitioning_by_table.items()):
            if dataset in query:
                ttl = timedelta(milliseconds=int(partitioning["expirationMs"]))
                cutoff = (datetime.now(UTC) - ttl).date()
                day = f"CAST(`{partitioning['field']}` AS DATE)"
                yield f"DELETE FROM `{dataset}`.`{table}` WHERE {day} < DATE '{cutoff}'"
