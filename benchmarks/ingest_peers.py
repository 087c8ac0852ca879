"""`ingest_peers.py PEER ZIP [load]`: prepares a report for a load job with another tool.

Each tool reads dimensions as text where it can, which is correct and avoids type inference. None
parses Adobe's dates or validates a value.
"""

import sys
import zipfile
from collections.abc import Iterator
from typing import Any

peer, path, *load = sys.argv[1:]
archive = zipfile.ZipFile(path)

if peer == "pandas":
    import pandas

    pandas.read_csv(path).to_csv("ready.csv", index=False)
elif peer == "duckdb":
    import duckdb

    source = f"read_csv('{archive.extract('Report.csv')}', all_varchar = true)"
    duckdb.sql(f"COPY (FROM {source}) TO 'ready.parquet'")
elif peer == "polars":
    import polars

    polars.scan_csv(archive.extract("Report.csv"), infer_schema=False).sink_parquet(
        "ready.parquet", compression="snappy"
    )
else:
    import dlt

    def read_with_dlt() -> Any:
        from dlt.sources.filesystem import filesystem, read_csv_duckdb

        archive.extract("Report.csv", "unzipped")
        reader = read_csv_duckdb(use_pyarrow=True, all_varchar=True, chunk_size=100_000)
        return filesystem("unzipped") | reader

    def read_with_pyarrow() -> Iterator[Any]:
        from pyarrow import csv

        with archive.open("Report.csv") as file:
            header = file.readline().decode().strip().split(",")
            yield from csv.open_csv(
                file,
                csv.ReadOptions(column_names=header, block_size=8 << 20),
                convert_options=csv.ConvertOptions(column_types=dict.fromkeys(header, "string")),
            )

    rows = read_with_pyarrow() if "pyarrow" in peer else read_with_dlt()
    destination = dlt.destinations.duckdb("warehouse.duckdb")
    pipeline = dlt.pipeline("report", "dlt", destination=destination, dataset_name="adobe")
    pipeline.extract(rows, table_name="pages", loader_file_format="parquet")
    pipeline.normalize()
    if load:
        pipeline.load()
