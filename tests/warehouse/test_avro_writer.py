import io
from decimal import Decimal

import fastavro
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from standpipe.warehouse.avro.schema import to_avro_schema
from standpipe.warehouse.avro.writer import write_avro
from standpipe.warehouse.schema import from_arrow_fields

LONGS = st.integers(-(2**63), 2**63 - 1)
STRATEGIES_BY_LEAF_TYPE = {
    pa.int64(): LONGS,
    pa.float64(): st.floats(),
    pa.bool_(): st.booleans(),
    pa.string(): st.text(),
    pa.binary(): st.binary(),
    pa.decimal128(38, 9): st.integers(1 - 10**38, 10**38 - 1).map(
        lambda unscaled: Decimal(f"{unscaled}e-9")
    ),
    pa.date32(): st.integers(-(2**31), 2**31 - 1),
    pa.time64("us"): st.integers(0, 86_399_999_999),
    pa.timestamp("us", "UTC"): LONGS,
}


def build_struct_strategy(item_types):
    fields = st.lists(item_types | item_types.map(pa.list_), min_size=1, max_size=3)
    return fields.map(
        lambda field_types: pa.struct(
            {f"f{index}": field_type for index, field_type in enumerate(field_types)}
        )
    )


def build_value_strategy(arrow_type):
    if pa.types.is_struct(arrow_type):
        return st.fixed_dictionaries(
            {field.name: st.none() | build_value_strategy(field.type) for field in arrow_type}
        )
    if pa.types.is_list(arrow_type):
        return st.lists(st.none() | build_value_strategy(arrow_type.value_type), max_size=3)
    return STRATEGIES_BY_LEAF_TYPE[arrow_type]


def write_batches(directory, *batches):
    write_avro(batches, from_arrow_fields(list(batches[0].schema)), directory / "file")
    return io.BytesIO((directory / "file").read_bytes())


def format_rows(file):
    """Return the rows as text, so that NaN equals itself, with times as unbounded integers."""
    rows = []
    for block in fastavro.block_reader(file):
        schema = strip_time_types(block.writer_schema)
        rows += (fastavro.schemaless_reader(block.bytes_, schema) for _ in range(block.num_records))
    return repr(rows)


def strip_time_types(schema):
    if isinstance(schema, list):
        return list(map(strip_time_types, schema))
    if not isinstance(schema, dict):
        return schema
    if schema["type"] in ("int", "long") and "logicalType" in schema:
        return schema["type"]
    return {
        key: strip_time_types(value) for key, value in schema.items() if not key.startswith("__")
    }


@settings(deadline=None)
@given(
    build_struct_strategy(
        st.recursive(
            st.sampled_from(list(STRATEGIES_BY_LEAF_TYPE)), build_struct_strategy, max_leaves=5
        )
    ),
    st.data(),
)
def test_write_avro_matches_fastavro_for_any_table(tmp_path_factory, arrow_type, data):
    rows = data.draw(st.lists(build_value_strategy(arrow_type), max_size=6))
    batch, split_index = pa.RecordBatch.from_pylist(rows, pa.schema(arrow_type)), len(rows) // 2
    fastavro.writer(
        expected := io.BytesIO(), to_avro_schema(from_arrow_fields(list(arrow_type))), rows
    )
    expected.seek(0)
    actual = write_batches(tmp_path_factory.getbasetemp(), batch[:split_index], batch[split_index:])
    assert format_rows(actual) == format_rows(expected)


@pytest.mark.parametrize(
    ("arrow_type", "bit_count"), [(pa.int64(), 63), (pa.decimal128(38, 0), 126)]
)
def test_write_avro_preserves_numbers_at_byte_boundaries(tmp_path, arrow_type, bit_count):
    numbers = [
        number
        for exponent in range(bit_count + 1)
        for number in (2**exponent - 1, -(2**exponent), 2**exponent // 2, -(2**exponent // 2) - 1)
    ]
    file = write_batches(tmp_path, pa.record_batch({"n": pa.array(numbers, arrow_type)}))
    assert [record["n"] for record in fastavro.reader(file)] == numbers


def test_write_avro_preserves_order_and_limits_block_size(tmp_path):
    rows = [
        {"n": index, "text": ["x" * (300_000 if 5_000 < index < 5_020 else 1)]}
        for index in range(10_000)
    ]
    blocks = list(fastavro.block_reader(write_batches(tmp_path, pa.RecordBatch.from_pylist(rows))))
    assert max(len(block.bytes_.getvalue()) for block in blocks) < 1_400_000
    assert [row for block in blocks for row in block] == rows
