"""Compares the CPU time of Standpipe's Avro writer and fastavro's, on the same nested rows.

Usage: `python -m benchmarks avro_writer`
"""

import random
import tempfile
import time
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from itertools import zip_longest
from pathlib import Path
from typing import Any

import fastavro
import pyarrow as pa

from standpipe.warehouse.avro.schema import to_avro_schema
from standpipe.warehouse.avro.writer import write_avro
from standpipe.warehouse.schema import Schema, from_arrow_fields

_ROW_COUNT = 32_768  # one batch of a DuckDB extract


def measure_nested_rows() -> None:
    generator = random.Random(0)
    batch = pa.RecordBatch.from_pylist([_build_session(generator) for _ in range(_ROW_COUNT)])
    schema = from_arrow_fields(list(batch.schema))
    rows = batch.to_pylist()
    writers = {
        "Standpipe": lambda path: write_avro([batch], schema, path),
        "fastavro": lambda path: _write_with_fastavro(batch.to_pylist(), schema, path),
        "fastavro, without the conversion from Arrow": (
            lambda path: _write_with_fastavro(rows, schema, path)
        ),
    }
    print(f"\nWriting {_ROW_COUNT:,} nested rows as Avro\n\n| | CPU seconds |\n|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "rows.avro")
        for name, write_file in writers.items():
            started_at = time.process_time()  # includes all threads
            write_file(path)
            cpu_seconds = time.process_time() - started_at
            with path.open("rb") as file:
                pairs = zip_longest(fastavro.reader(file), rows)
                assert all(actual == expected for actual, expected in pairs), name
            print(f"| {name} | {cpu_seconds:.2f} |")


CASES = [measure_nested_rows]


def _write_with_fastavro(rows: Iterable[dict[str, Any]], schema: Schema, path: Path) -> None:
    with path.open("wb") as file:
        fastavro.writer(file, to_avro_schema(schema), rows, codec="snappy", sync_interval=1 << 20)


def _build_session(generator: random.Random) -> dict[str, Any]:
    """Return a row like a Google Analytics session, with records, nested arrays and nulls."""
    return {
        "visitor_id": str(generator.getrandbits(63)),
        "started_at": datetime(2026, 1, 1, tzinfo=UTC)
        + timedelta(seconds=generator.randrange(86_400)),
        "device": {
            "browser": generator.choice(["Chrome", "Safari", None]),
            "is_mobile": generator.random() < 0.5,
        },
        "hits": [
            {
                "number": hit_index + 1,
                "page": {"path": f"/products/{generator.randrange(10_000)}", "title": "Product"},
                "revenue": generator.choice([generator.random() * 100, None]),
                "dimensions": [
                    {"index": index, "value": f"value-{generator.randrange(100)}"}
                    for index in range(generator.randrange(4))
                ],
            }
            for hit_index in range(generator.randrange(8))
        ],
    }
