"""Read exports with third-party engines: Trino in place of Athena, and Hive's SerDes."""

import json
import threading
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path

import pytest

from tests.export.avro_files import build_sample_row

for_each_format = pytest.mark.parametrize("file_format", ["avro", "parquet"])

INSTANT = datetime(2026, 1, 2, 3, 4, 5, 678_000, UTC)
MICROS = 1_767_323_045_678_000
# A BigQuery type, a value, and the value that the engine is expected to return.
TYPE_CASES = [
    ("STRING", "é'\n", "é'\n"),
    ("BYTES", b"\0\xff", b"\0\xff"),
    ("INTEGER", -(2**63), -(2**63)),
    ("FLOAT", 0.1, 0.1),
    ("BOOLEAN", True, True),
    (
        "NUMERIC",
        Decimal("-12345678901234567890.123456789"),
        Decimal("-12345678901234567890.123456789"),
    ),
    ("DATE", date(2026, 1, 2), date(2026, 1, 2)),
    ("TIME", time(0, 0, 1, 5), 1_000_005),
    ("TIMESTAMP", INSTANT, MICROS),
    ("DATETIME", "2026-01-02T03:04:05.678901", "2026-01-02T03:04:05.678901"),
    ("GEOGRAPHY", "POINT(1 2)", "POINT(1 2)"),
    ("JSON", '{"a":1}', '{"a":1}'),
]
FIELDS = [
    {"name": f"my{bigquery_type.title()}", "type": bigquery_type}
    for bigquery_type, *_ in TYPE_CASES
]
ROW = {field["name"]: value for field, (_, value, _) in zip(FIELDS, TYPE_CASES, strict=True)}
EXPECTED_ROW = tuple(expected for *_, expected in TYPE_CASES)
NESTED_FIELDS = [
    {"name": "order", "type": "INTEGER", "mode": "REQUIRED", "description": "It's a\\b; ${x}"},
    {"name": "_end", "type": "RECORD", "mode": "REPEATED", "fields": FIELDS},
    *FIELDS,
]


def run_ddl(hive, lake):
    hive.run(next(Path(lake.url, "schema").glob("*.hive.sql")).read_text())


@for_each_format
def test_trino_reads_google_analytics_sample(lake, trino, shared_data, file_format):
    lake.warehouse.load_parquet("t_20170801", shared_data / "ga/ga_sample.parquet")
    result, table = lake.export("t_*", "--format", file_format), f"{lake.database}.t"
    assert trino.query(f"SELECT count(*) FROM {table} CROSS JOIN UNNEST(hits)") == [(13_233,)]
    select_list = "count(hits[1].page.hostname), count(DISTINCT fullVisitorId)"
    assert trino.query(f"SELECT {select_list} FROM {table} WHERE dt = '2017-08-01'") == [
        (2_556, 2_293)
    ]
    select_list = "count(*), count(hit_page.hostname), sum(cardinality(hit_product))"
    assert trino.query(f"SELECT {select_list} FROM {table}_hits") == [(13_233, 13_233, 47_723)]
    assert len(trino.query(result["query"])) == 10


@for_each_format
def test_hive_runs_ddl_and_reads_google_analytics_sample(hive_lake, hive, shared_data, file_format):
    hive_lake.warehouse.load_parquet("t_20170801", shared_data / "ga/ga_sample.parquet")
    hive_lake.export("t_*", "--format", file_format)
    run_ddl(hive, hive_lake)
    table = f"{hive_lake.database}.t"
    assert hive.query(f"SELECT count(*) FROM {table} LATERAL VIEW explode(hits) x AS h") == [
        (13_233,)
    ]
    select_list = "count(hits[0].page.hostname), count(DISTINCT fullVisitorId)"
    assert hive.query(f"SELECT {select_list} FROM {table}") == [(2_556, 2_293)]


def test_trino_reads_each_type_from_bigquery_avro(lake, trino, bigquery_table_factory):
    bigquery_table_factory(lake.warehouse, "t", NESTED_FIELDS, [{"order": 1, "_end": [ROW], **ROW}])
    lake.export("t")
    assert trino.query(f"SELECT * FROM {lake.database}.t") == [(1, [EXPECTED_ROW], *EXPECTED_ROW)]
    expected_view_row = tuple(
        INSTANT.replace(tzinfo=None) if value == MICROS else value for value in EXPECTED_ROW
    )
    assert trino.query(f"SELECT * FROM {lake.database}.t_view") == [
        (1, [expected_view_row], *expected_view_row)
    ]


def test_hive_reads_each_type_from_bigquery_avro(hive_lake, hive, bigquery_table_factory):
    bigquery_table_factory(
        hive_lake.warehouse, "t", NESTED_FIELDS, [{"order": 1, "_end": [ROW], **ROW}]
    )
    hive_lake.export("t")
    run_ddl(hive, hive_lake)
    assert hive.query(f"SELECT * FROM {hive_lake.database}.t") == [
        (1, [EXPECTED_ROW], *EXPECTED_ROW)
    ]


CREATE_TYPED_TABLE = (
    "CREATE TABLE {dataset}.t AS SELECT 'é' AS s, b'ab' AS y, -1 AS i, CAST(0.1 AS FLOAT64) AS f, "
    "TRUE AS b, NUMERIC '1.000000001' AS d, DATE '2026-01-02' AS dy, TIME '00:00:01' AS tm, "
    "JSON '[1]' AS j, TIMESTAMP '2026-01-02 03:04:05.678+00' AS ts, "
    "DATETIME '2026-01-02 03:04:05.678' AS dtm"
)
EXPECTED_PARQUET_VALUES = (
    "é",
    b"ab",
    -1,
    0.1,
    True,
    Decimal("1.000000001"),
    date(2026, 1, 2),
    1_000_000,
    "[1]",
)


def test_trino_reads_each_type_from_parquet(lake, trino):
    lake.warehouse.run_sql(CREATE_TYPED_TABLE)
    lake.export("t", "--format", "parquet")
    naive = INSTANT.replace(tzinfo=None)
    assert trino.query(f"SELECT * FROM {lake.database}.t") == [
        (*EXPECTED_PARQUET_VALUES, naive, naive)
    ]


def test_hive_reads_each_type_from_parquet(hive_lake, hive):
    hive_lake.warehouse.run_sql(CREATE_TYPED_TABLE)
    hive_lake.export("t", "--format", "parquet")
    run_ddl(hive, hive_lake)
    assert hive.query(f"SELECT * FROM {hive_lake.database}.t") == [
        (*EXPECTED_PARQUET_VALUES, MICROS, MICROS)
    ]


@pytest.mark.parametrize("step", [1, -1], ids=["in order", "as a backfill"])
def test_old_partitions_stay_readable_as_firebase_schema_grows(
    lake, trino, bigquery_table_factory, shared_data, step
):
    paths = sorted((shared_data / "ga/schemas").glob("firebase_*"))[::step]
    assert len(paths) == 5
    for partition_count, path in enumerate(paths, 1):
        fields = json.loads(path.read_text())
        bigquery_table_factory(
            lake.warehouse, f"t_{path.name[16:24]}", fields, [build_sample_row(fields)]
        )
        lake.export("t_*")
        select_list = "event_name, device.language, geo.city, app_info.version, platform"
        expected = ("event_name", "language", "city", "version", "platform")
        assert (
            trino.query(f"SELECT {select_list} FROM {lake.database}.t")
            == [expected] * partition_count
        )
        assert len(trino.query(f"SELECT * FROM {lake.database}.t")) == partition_count
    flattened_query = f"SELECT param_key, param_string_value FROM {lake.database}.t_event_params"
    assert trino.query(flattened_query) == [("key", "string_value")] * 5


@for_each_format
def test_trino_reads_field_added_in_middle_of_struct(lake, trino, file_format):
    for day, fields in [(1, "'a' AS a, 'c' AS c"), (2, "'a' AS a, 'b' AS b, 'c' AS c")]:
        lake.create_shard(day, f"[STRUCT({fields})] AS items")
        lake.export("t_*", "--format", file_format)
    query = f"SELECT items[1].a, items[1].b, items[1].c FROM {lake.database}.t ORDER BY dt"
    assert trino.query(query) == [("a", None, "c"), ("a", "b", "c")]


def test_query_during_reexport_sees_old_or_new_partition(lake, trino):
    def export_version(number):
        lake.create_shard(1, f"{number} AS v FROM UNNEST(GENERATE_ARRAY(1, {1000 * number}))")
        lake.export("t_*")

    def query_summary():
        return trino.query(f"SELECT min(v), max(v), count(*) FROM {lake.database}.t")[0]

    def poll_table():
        while not done.is_set():
            observed.append(query_summary())
        observed.append(query_summary())

    export_version(1)
    observed, done = [query_summary()], threading.Event()
    (watcher := threading.Thread(target=poll_table)).start()
    try:
        for number in range(2, 7):
            export_version(number)
    finally:
        done.set()
        watcher.join()
    assert all(low == high == row_count / 1000 for low, high, row_count in observed)
    assert (observed[0][0], observed[-1][0]) == (1, 6)
    assert len(set(observed)) > 2
