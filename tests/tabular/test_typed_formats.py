import gzip
import io
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from random import Random
from uuid import UUID

import fastavro
import pyarrow as pa
import pytest

from standpipe.errors import BadFileError
from standpipe.tabular.reader import TableReader
from standpipe.tabular.settings import MAX_COLUMNS, MAX_ROW_BYTES, ReadSettings
from tests.tabular.helpers import build_zip
from tests.tabular.typed_files import build_avro, build_parquet

TIMESTAMP = datetime(2026, 3, 4, 5, 6, 7, 80_000)
SAMPLE_UUID = UUID(int=1)
ROWS = [[f"{number:05}", f"name {number}"] for number in range(3_000)]


def build_text_parquet(header, rows, **options):
    columns = [pa.array([row[index] for row in rows], pa.string()) for index in range(len(header))]
    return build_parquet(dict(zip(header, columns, strict=True)), **options)


def build_text_avro(header, rows, **options):
    return build_avro(dict.fromkeys(header, "string"), rows, **options)


def get_column_type(tmp_path):
    return TableReader(tmp_path / "file", ReadSettings()).first_part.column_types.get(0)


parametrize_formats = pytest.mark.parametrize("build_file", [build_text_parquet, build_text_avro])


@pytest.mark.parametrize(
    ("arrow_type", "value", "cell", "column_type"),
    [
        (pa.string(), "007", "007", "STRING"),
        (pa.string(), "", None, "STRING"),
        (pa.large_string(), "é", "é", "STRING"),
        (pa.string_view(), "é", "é", "STRING"),
        (pa.dictionary(pa.int8(), pa.string()), "a", "a", "STRING"),
        (pa.null(), None, None, None),
        (pa.bool_(), False, "false", "BOOL"),
        (pa.int64(), 2**63 - 1, "9223372036854775807", "INT64"),
        (pa.uint64(), 2**64 - 1, "18446744073709551615", "NUMERIC"),
        (pa.float16(), 0.5, "0.5", "FLOAT64"),
        (pa.float32(), 0.1, "0.1", "FLOAT64"),
        (pa.float64(), 12345678901.0, "12345678901", "FLOAT64"),
        (pa.float64(), float("nan"), None, "FLOAT64"),
        (pa.decimal128(38, 18), Decimal("1.234"), "1.234", "NUMERIC"),
        (pa.decimal128(38, 18), Decimal("1e-9"), "0.000000001", "NUMERIC"),
        (pa.decimal128(38, 18), Decimal(0), "0", "NUMERIC"),
        (pa.date32(), date(2026, 3, 4), "2026-03-04", "DATE"),
        (pa.time32("ms"), time(5, 6), "05:06:00", "STRING"),
        (pa.duration("ns"), timedelta(seconds=90), "PT90S", "STRING"),
        (pa.timestamp("ns"), TIMESTAMP, "2026-03-04 05:06:07.08", "DATETIME"),
        (pa.timestamp("ms", "Asia/Tokyo"), TIMESTAMP, "2026-03-04 05:06:07.08Z", "TIMESTAMP"),
        (pa.binary(), b"\xff\0", "/wA=", "STRING"),
        (pa.binary(2), b"\xff\0", "/wA=", "STRING"),
        (pa.uuid(), SAMPLE_UUID.bytes, str(SAMPLE_UUID), "STRING"),
        (pa.json_(), '{"a": 1}', '{"a": 1}', "STRING"),
        (pa.list_(pa.string()), ["é\n", None], '["é\\n",null]', "STRING"),
        (pa.list_view(pa.int8()), [1], "[1]", "STRING"),
        (pa.list_(pa.timestamp("ns")), [1_001], '["1970-01-01T00:00:00.000001"]', "STRING"),
        (pa.map_(pa.int8(), pa.bool_()), {1: True}, '{"1":true}', "STRING"),
        (pa.struct({"a": pa.decimal128(5, 2)}), {"a": Decimal("1.50")}, '{"a":1.50}', "STRING"),
    ],
    ids=str,
)
def test_parquet_value_maps_to_cell_and_column_type(
    read_content, tmp_path, arrow_type, value, cell, column_type
):
    content = build_parquet({"value": pa.array([value, None], arrow_type)})
    assert read_content(content).rows == [[cell], [None]]
    assert get_column_type(tmp_path) == column_type


def test_int96_timestamp_does_not_wrap_around(read_content):
    columns = {"until": [datetime(9999, 12, 31)]}
    content = build_parquet(columns, use_deprecated_int96_timestamps=True, store_schema=False)
    assert read_content(content).rows == [["9999-12-31 00:00:00"]]


def build_logical_type(type_name, logical_type, **attributes):
    return {"type": type_name, "logicalType": logical_type, **attributes}


@pytest.mark.parametrize(
    ("branches", "value", "cell", "column_type"),
    [
        (["string"], "007", "007", "STRING"),
        (["long"], 2**63 - 1, "9223372036854775807", "INT64"),
        (["float"], 0.1, "0.1", "FLOAT64"),
        (["boolean"], True, "true", "BOOL"),
        (["bytes"], b"\xff\0", "/wA=", "STRING"),
        (["long", "string"], 'a "b"', 'a "b"', "STRING"),
        (["long", "string"], "null", "null", "STRING"),
        (["long", "string"], 5, "5", "STRING"),
        ([{"type": "enum", "name": "Tier", "symbols": ["A"]}], "A", "A", "STRING"),
        ([{"type": "map", "values": "double"}], {"a": 1.5}, '{"a":1.5}', "STRING"),
        ([{"type": "array", "items": "int"}], [], "[]", "STRING"),
        (
            [build_logical_type("bytes", "decimal", precision=38, scale=9)],
            Decimal("1.5"),
            "1.5",
            "NUMERIC",
        ),
        ([build_logical_type("string", "uuid")], SAMPLE_UUID, str(SAMPLE_UUID), "STRING"),
        ([build_logical_type("int", "date")], date(2026, 3, 4), "2026-03-04", "DATE"),
        ([build_logical_type("int", "time-millis")], time(5, 6), "05:06:00", "STRING"),
        (
            [build_logical_type("string", "datetime")],
            "2026-03-04T05:06",
            "2026-03-04T05:06",
            "DATETIME",
        ),
        (
            [build_logical_type("long", "local-timestamp-micros")],
            TIMESTAMP,
            "2026-03-04 05:06:07.08",
            "DATETIME",
        ),
        (
            [build_logical_type("long", "timestamp-nanos")],
            10**9,
            "1970-01-01 00:00:01Z",
            "TIMESTAMP",
        ),
        (
            [build_logical_type("long", "timestamp-millis")],
            TIMESTAMP.replace(tzinfo=UTC),
            "2026-03-04 05:06:07.08Z",
            "TIMESTAMP",
        ),
    ],
    ids=str,
)
def test_avro_value_maps_to_cell_and_column_type(
    read_content, tmp_path, branches, value, cell, column_type
):
    assert read_content(build_avro({"value": ["null", *branches]}, [[value], [None]])).rows == [
        [cell],
        [None],
    ]
    assert get_column_type(tmp_path) == column_type


def test_avro_named_type_reference_is_resolved(read_content):
    money = build_logical_type("fixed", "decimal", name="Money", size=8, precision=10, scale=2)
    content = build_avro({"net": money, "gross": "Money"}, [[Decimal("1.5"), Decimal("2.5")]])
    assert read_content(content, decimal_mark="comma").rows == [["1,5", "2,5"]]


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "zstandard", "bzip2", "xz"])
def test_avro_codec_is_supported(read_content, codec):
    result = read_content(build_text_avro(["id", "name"], ROWS, codec=codec), chunk_bytes=1_000)
    assert (result.rows, result.lines) == (ROWS, list(range(1, 3_001)))


@pytest.mark.parametrize("codec", ["none", "snappy", "gzip", "brotli", "zstd", "lz4"])
def test_parquet_codec_is_supported(read_content, codec):
    content = build_text_parquet(["id", "name"], ROWS, compression=codec, row_group_size=700)
    result = read_content(content, chunk_bytes=1_000)
    assert (result.rows, result.lines) == (ROWS, list(range(1, 3_001)))


@parametrize_formats
def test_typed_file_in_archive_is_read(read_content, build_file):
    first, second = (
        build_file(["id", "name"], [["1", "a"]]),
        build_file(["name", "id"], [["b", "2"]]),
    )
    assert read_content(gzip.compress(first)).rows == [["1", "a"]]
    assert read_content(build_zip({"1": first, "2": second, "_SUCCESS": ""})).rows == [
        ["1", "a"],
        ["2", "b"],
    ]


@parametrize_formats
def test_file_without_rows_has_its_header(read_content, build_file):
    result = read_content(build_file(["id", "name"], []))
    assert (result.header, result.rows) == (["id", "name"], [])


@parametrize_formats
def test_batches_stay_near_the_chunk_size(tmp_path, build_file):
    rows = [[f"{number:01000}"] for number in range(3_000)]
    (path := tmp_path / "file").write_bytes(build_file(["text"], rows))
    sizes = list(
        TableReader(path, ReadSettings(), 100_000).map_batches(lambda batch: batch.table.nbytes)
    )
    assert sum(sizes) > 3_000_000
    assert max(sizes) < 300_000


@parametrize_formats
@pytest.mark.parametrize("end", [5, 100, 10_000, -1])
def test_truncated_file_is_rejected(read_content, build_file, end):
    with pytest.raises(BadFileError, match="file is truncated or corrupt"):
        read_content(build_file(["id", "name"], ROWS)[:end])


@parametrize_formats
def test_corrupt_file_raises_only_bad_file_error(read_content, build_file):
    content, random, error_count = build_file(["id", "name"], ROWS[:20]), Random(0), 0
    for _ in range(300):
        corrupt = bytearray(content)
        corrupt[random.randrange(5, len(content))] = random.randrange(256)
        try:
            assert len(read_content(bytes(corrupt)).rows) == 20
        except BadFileError:
            error_count += 1
    assert error_count > 50


def test_parquet_page_checksum_is_verified(read_content):
    content = build_parquet({"name": ["Ada"]}, compression="none", write_page_checksum=True)
    with pytest.raises(BadFileError, match="corrupt"):
        read_content(content.replace(b"Ada", b"Eva"))


@parametrize_formats
def test_column_and_row_size_limits_apply(read_content, build_file):
    with pytest.raises(BadFileError, match="more than 5,000 columns"):
        read_content(build_file([f"c{number}" for number in range(MAX_COLUMNS + 1)], []))
    with pytest.raises(BadFileError, match="line 2 is longer than 16 MB"):
        read_content(build_file(["a", "b"], [["a", "b"], ["a" * (MAX_ROW_BYTES // 2 + 1)] * 2]))


def test_max_unpacked_gb_counts_decoded_rows(read_content):
    rows = [["a" * 1_000]] * 2_000
    for content in build_text_parquet(["a"], rows), build_text_avro(["a"], rows, codec="deflate"):
        assert len(content) < 100_000
        with pytest.raises(BadFileError, match="max_unpacked_gb"):
            read_content(content, max_unpacked_gb=0.001)


def test_deep_or_recursive_schema_is_rejected(read_content):
    arrow_type = pa.int8()
    for _ in range(101):
        arrow_type = pa.list_(arrow_type)
    parquet = build_parquet({"value": pa.array([None], arrow_type)}, store_schema=False)
    for content in parquet, build_avro({"next": ["null", "Row"]}, [[None]]):
        with pytest.raises(BadFileError, match="more than 100 levels"):
            read_content(content)


def test_avro_without_records_or_with_unknown_codec_is_rejected(read_content):
    fastavro.writer(file := io.BytesIO(), "string", ["a"])
    with pytest.raises(BadFileError, match="does not hold records"):
        read_content(file.getvalue())
    with pytest.raises(BadFileError, match="codec cannot be read"):
        read_content(build_text_avro(["a"], []).replace(b"null", b"lzo1"))


def test_text_with_parquet_magic_prefix_is_read_as_text(read_content):
    assert read_content("PAR1,PARENT\n1,2\n").rows == [["1", "2"]]
    assert read_content("PARENT,PAR1\n1,2\n").rows == [["1", "2"]]
