import io
import json
from datetime import UTC, date, datetime, time
from decimal import Decimal

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from standpipe.errors import StandpipeError
from standpipe.export import schema_evolution
from standpipe.export.file_inspection import AvroInspector, ParquetInspector
from standpipe.runtime.connections import Connections
from standpipe.warehouse.avro.schema import from_avro_schema, to_avro_schema
from standpipe.warehouse.schema import SchemaNode
from tests.export.avro_files import build_avro_file, build_avro_schema, build_sample_row
from tests.export.harness import ExportHarness


def load_schema_files(shared_data, pattern):
    paths = sorted((shared_data / "ga/schemas").glob(pattern))
    return [json.loads(path.read_text()) for path in paths]


def contains_values(actual, expected):
    """Return whether `actual` contains all of `expected`, ignoring added fields."""
    if isinstance(expected, dict):
        return all(contains_values(actual[name], value) for name, value in expected.items())
    if isinstance(expected, list):
        return all(contains_values(*pair) for pair in zip(actual, expected, strict=True))
    return actual == expected


@pytest.mark.parametrize("step", [1, -1], ids=["in order", "as a backfill"])
@pytest.mark.parametrize("pattern", ["firebase_*", "ga_sessions_*"])
def test_merged_schema_reads_every_version_and_only_grows(shared_data, pattern, step):
    versions, merged = load_schema_files(shared_data, pattern)[::step], ()
    for fields in versions:
        earlier, merged = (
            merged,
            schema_evolution.merge_schemas(
                merged, from_avro_schema(build_avro_schema(fields)), "a day"
            ),
        )
        assert [node.name for node in merged[: len(earlier)]] == [node.name for node in earlier]
    assert len(versions) > 1
    for fields in versions:
        file = io.BytesIO(build_avro_file(fields, [build_sample_row(fields)]))
        (row,) = fastavro.reader(file, to_avro_schema(merged, for_hive=True))
        assert contains_values(row, build_sample_row(fields))


def test_new_nested_field_is_appended_to_old_partitions(each_lake):
    each_lake.create_shard(1, "[STRUCT(1 AS a, 3 AS c)] AS items")
    each_lake.export("t_*")
    each_lake.create_shard(2, "'x' AS first, [STRUCT(1 AS a, 2 AS b, 3 AS c)] AS items")
    assert each_lake.export("t_*")["new_fields"] == ["items.b", "first"]
    assert each_lake.read_rows() == {
        "2026-01-01": [{"items": [{"a": 1, "c": 3, "b": None}], "first": None}],
        "2026-01-02": [{"items": [{"a": 1, "c": 3, "b": 2}], "first": "x"}],
    }
    if each_lake.aws:
        columns = each_lake.get_glue_table()["StorageDescriptor"]["Columns"]
        assert columns[0]["Type"] == "array<struct<a:bigint,c:bigint,b:bigint>>"
        assert all(
            partition["StorageDescriptor"]["Columns"] == columns
            for partition in each_lake.get_glue_partitions().values()
        )


@pytest.mark.parametrize("is_published", [False, True])
@pytest.mark.parametrize(
    ("conflicting_select", "message"),
    [
        ("STRUCT('1' AS id) AS user", "user.id is"),
        ("STRUCT(1 AS ID) AS user", "is named"),
        ("STRUCT(DATETIME '2026-01-01' AS id) AS user", "DATETIME in"),
    ],
)
def test_schema_conflict_fails_before_anything_is_published(
    local_lake, conflicting_select, message, is_published
):
    local_lake.create_shard(1, "STRUCT(1 AS id) AS user")
    if is_published:
        local_lake.export("t_*")
    before = local_lake.read_files()
    local_lake.create_shard(2, conflicting_select)
    local_lake.create_shard(3, "1 AS unrelated")
    assert message in local_lake.export_and_get_problem("t_*")
    assert local_lake.read_files() == before


@pytest.mark.parametrize("file_format", ["avro", "parquet"])
def test_each_type_round_trips(each_lake, file_format):
    each_lake.warehouse.run_sql(
        "CREATE TABLE {dataset}.t AS SELECT 'é' AS s, b'ab' AS y, -1 AS i, "
        "CAST(1.5 AS FLOAT64) AS f, TRUE AS b, CAST('1.25' AS NUMERIC) AS d, "
        "DATE '2026-01-02' AS dy, TIME '03:04:05' AS tm, "
        "TIMESTAMP '2026-01-02 03:04:05.678901+00' AS ts"
    )
    each_lake.export("t", "--format", file_format)
    ((row,),) = each_lake.read_rows().values()
    instant = datetime(2026, 1, 2, 3, 4, 5, 678901, UTC)
    expected = [
        "é",
        b"ab",
        -1,
        1.5,
        True,
        Decimal("1.25"),
        date(2026, 1, 2),
        time(3, 4, 5),
        instant,
    ]
    assert list(row.values()) == expected


@pytest.mark.parametrize(
    ("file_format", "expected"), [("avro", ["big"]), ("parquet", ["big", "doc"])]
)
def test_unsupported_types_are_exported_as_text(file_format, expected):
    columns = (SchemaNode("n", "INT64"), SchemaNode("big", "BIGNUMERIC"), SchemaNode("doc", "JSON"))
    assert schema_evolution.get_text_columns(columns, file_format) == expected


def test_cast_to_text_is_lossless(lake):
    lake.warehouse.run_sql("CREATE TABLE {dataset}.t (big BIGNUMERIC, doc JSON)")
    lake.warehouse.run_sql(
        """INSERT INTO {dataset}.t VALUES (BIGNUMERIC '12345678901234567890.5', JSON '{"a":1}'), """
        "(NULL, NULL)"
    )
    lake.export("t", "--format", "parquet")
    filled_row, empty_row = lake.read_rows()[None]
    assert (filled_row["big"].rstrip("0"), filled_row["doc"]) == (
        "12345678901234567890.5",
        '{"a":1}',
    )
    assert empty_row == {"big": None, "doc": None}


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ((SchemaNode("a", "RECORD", (SchemaNode("span", "RANGE"),)),), r"a\.span is RANGE"),
        ((SchemaNode("first name", "STRING"),), "name of first name"),
        ((SchemaNode("id", "STRING"), SchemaNode("ID", "STRING")), "name of ID"),
    ],
)
def test_unexportable_column_is_rejected_by_name(columns, message):
    with pytest.raises(StandpipeError, match=message):
        schema_evolution.get_text_columns(columns, "avro")


def inspect_file(inspector_type, path, first_chunk_size, chunk_size):
    with Connections() as connections:
        inspector, data = (
            inspector_type(connections.resolve_url(str(path)).stat()),
            path.read_bytes(),
        )
        inspector.feed(data[:first_chunk_size])
        for start in range(first_chunk_size, len(data), chunk_size):
            inspector.feed(data[start : start + chunk_size])
    return inspector


def test_inspectors_count_rows_of_bigquery_files(shared_data):
    directory = shared_data / "avro/bigquery"
    avro = inspect_file(AvroInspector, directory / "avro1.avro", 400, 1)
    assert (avro.row_count, [str(node) for node in avro.schema]) == (
        2,
        ["STRING", "INT64", "ARRAY<RECORD>"],
    )
    assert (
        inspect_file(
            ParquetInspector, directory / "nyc311_25_rows_00.parquet", 100, 1_000
        ).row_count
        == 25
    )


@pytest.mark.parametrize("chunk_size", [1, 7, 10**6])
def test_avro_row_count_is_independent_of_chunk_size(tmp_path, chunk_size):
    fields = [{"name": "n", "type": "INTEGER"}]
    (path := tmp_path / "file").write_bytes(
        build_avro_file(fields, [{"n": n} for n in range(20_000)])
    )
    assert inspect_file(AvroInspector, path, 300, chunk_size).row_count == 20_000


@pytest.mark.parametrize("inspector_type", [AvroInspector, ParquetInspector])
def test_inspectors_reject_truncated_file(tmp_path, inspector_type):
    pq.write_table(pa.table({"n": [1]}), path := tmp_path / "file")
    content = path.read_bytes()
    if inspector_type is AvroInspector:
        content = build_avro_file([{"name": "n", "type": "INTEGER"}], [{"n": 1}])
    path.write_bytes(content[:-3])
    with pytest.raises(StandpipeError, match="truncated"):
        inspect_file(inspector_type, path, 10**6, 1)


@pytest.mark.parametrize(
    "value", ["1::UHUGEINT", "'12:00:00+05'::TIMETZ", "['101'::BIT]", f"{2**127 - 1}::HUGEINT"]
)
def test_duckdb_types_that_would_be_misread_are_rejected(local_lake, value):
    local_lake.export_and_get_problem(None, "--query", f"SELECT {value} AS v")
    assert local_lake.read_files("data") == {}


def test_parameterized_numerics_stay_exact_across_shards(lake):
    for day in (1, 2):
        lake.warehouse.run_sql(f"CREATE TABLE {{dataset}}.t_2026010{day} (n NUMERIC(10, 2))")
        lake.warehouse.run_sql(f"INSERT INTO {{dataset}}.t_2026010{day} VALUES (12.34)")
        lake.export("t_*")
    assert list(lake.read_numbers().values()) == [[Decimal("12.34")]] * 2


def test_type_too_long_for_glue_is_rejected_by_name(cli, embedded, aws, s3_bucket):
    lake = ExportHarness(cli, embedded, f"s3://{s3_bucket}/lake", aws)
    embedded.dataset = lake.database = s3_bucket.replace("-", "_")
    lake.create_shard(
        1, "STRUCT(" + ", ".join(f"1 AS {'f' * 240}{n}" for n in range(540)) + ") AS wide"
    )
    assert "The type of wide is longer than the 131,072" in lake.export_and_get_problem("t_*")
