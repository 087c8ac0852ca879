"""Runs local-bigquery with accurate table and partition row counts and modification times.

It runs in local-bigquery's environment, because only that process knows which table a statement
wrote to.
"""

from contextlib import contextmanager
from functools import cache

from local_bigquery import cli
from local_bigquery.catalog import datasets, metadata, tables
from local_bigquery.engine import database
from local_bigquery.models import Table
from local_bigquery.sql.rules import information_schema as views

COLUMNS = [
    *views.IDENTITY,
    "partition_id",
    "total_rows INT64",
    "total_logical_bytes INT64",
    "last_modified_time TIMESTAMP",
    "storage_tier",
]
# The merge drops NULLs, so that a new column does not count as a change to every row.
ROWS_HASH = "sum(hash(json_merge_patch('{}', to_json(whole_row))))"

original_writing, original_get = database.writing, tables.get
write_times_by_table = {}
partition_times_by_table = {}


@contextmanager
def track_write(*table):
    with original_writing(*table):
        yield
        write_times_by_table[table] = max(
            int(metadata.now()), write_times_by_table.get(table, 0) + 1
        )


def get_modified_time(table):
    # A table that a job created has no stored metadata, so the emulator reports the current time.
    if stored := metadata.load(Table, *table):
        return str(max(int(stored.lastModifiedTime), write_times_by_table.get(table, 0)))
    return str(write_times_by_table.setdefault(table, int(metadata.now())))


def get_table(project, dataset, name, *options):
    table = project, dataset, name
    resource = original_get(*table, *options).replace(lastModifiedTime=get_modified_time(table))
    if resource.type != "TABLE" or resource.numRows is None or not tables.fields(resource):
        return resource
    ((row_count,),) = database.fetch(f"SELECT count(*) FROM {tables.name(*table)}")
    size = str(tables.logical_bytes(row_count, len(tables.columns(*table))))
    return resource.replace(
        numRows=str(row_count), numBytes=size, numTotalLogicalBytes=size, numActiveLogicalBytes=size
    )


def build_partition_id_expression(resource):
    """Return a DuckDB expression for the partition id, or None without a partition column."""
    if range_partitioning := resource.rangePartitioning:
        column, bounds = database.quote(range_partitioning.field), range_partitioning.range
        in_range = f"{column} >= {bounds.start} AND {column} < {bounds.end}"
        id_expression = f"({column} - ({column} - ({bounds.start})) % {bounds.interval})::VARCHAR"
    elif (time_partitioning := resource.timePartitioning) and time_partitioning.field:
        column = database.quote(time_partitioning.field)
        in_range = f"year({column}) BETWEEN 1960 AND 2159"
        id_expression = (
            f"strftime({column}, '{views.PARTITION_FORMATS[time_partitioning.type or 'DAY']}')"
        )
    else:
        return None
    return (
        f"CASE WHEN {column} IS NULL THEN '__NULL__' WHEN {in_range} THEN {id_expression} "
        "ELSE '__UNPARTITIONED__' END"
    )


def list_table_partitions(table):
    """Return each partition's id, row count and the time when its current rows were first seen."""
    resource = get_table(*table)
    if resource.type != "TABLE" or not (expression := build_partition_id_expression(resource)):
        return [(None, int(resource.numRows), resource.lastModifiedTime)]
    contents = database.fetch(
        f"SELECT {expression}, count(*), {ROWS_HASH} FROM {tables.name(*table)} AS whole_row "
        "GROUP BY 1 ORDER BY 1"
    )
    key = *table, resource.creationTime
    previous_times = partition_times_by_table.get(key, {})
    partition_times_by_table[key] = times = {
        content: previous_times.get(content, metadata.now()) for content in contents
    }
    return [(name, row_count, time) for (name, row_count, _), time in times.items()]


def build_partitions_view(project, dataset):
    listing = []
    for resource in views._tables(project, dataset):
        table = tables.reference(resource.tableReference)
        for name, row_count, time in list_table_partitions(table):
            size = tables.logical_bytes(row_count, len(tables.fields(resource)))
            listing.append([*table, name, row_count, size, views._timestamp(time), "ACTIVE"])
    return COLUMNS, listing


def delete_dataset(*arguments, stock_delete=datasets.delete):
    """Also drop all query results, because every table lookup scans the whole catalog."""
    stock_delete(*arguments)
    schema = f"emulator.{tables.RESULTS}"
    database.execute(f"DROP SCHEMA {schema} CASCADE; CREATE SCHEMA {schema}")


@cache
def connect(stock_connect=database._connect):
    """Use one thread for each query. On tables this small, more threads double the CPU time."""
    return stock_connect().execute("SET threads = 1")


if __name__ == "__main__":
    database._connect = connect
    datasets.delete = delete_dataset
    database.writing, tables.get = track_write, get_table
    views.VIEWS["PARTITIONS"] = build_partitions_view
    cli.main()
