import io
import json
from pathlib import Path

import fastavro
import pyarrow.parquet as pq

from tests.fixtures import build_backend_options


class ExportHarness:
    """Runs exports, and reads the destination through the catalog as a query engine would."""

    def __init__(self, cli, warehouse, url, aws=None):
        self.cli, self.warehouse, self.url, self.aws = cli, warehouse, url, aws
        self.database = warehouse.dataset
        self.table_arguments = {"DatabaseName": self.database, "TableName": "t"}

    def create_shard(self, day, select="1 AS n"):
        self.warehouse.run_sql(
            f"CREATE OR REPLACE TABLE {{dataset}}.t_202601{day:02} AS SELECT {select}"
        )

    def build_arguments(self, source, *options):
        glue = ["--glue", f"{self.database}.t"] if self.aws else []
        table = [f"{self.warehouse.dataset}.{source}"] if source else []
        return [
            "export",
            *table,
            "--to",
            self.url,
            *glue,
            *build_backend_options(self.warehouse),
            "--json",
            *options,
        ]

    def export(self, source, *options, exit_code=0):
        result = self.cli(*self.build_arguments(source, *options))
        assert result.exit_code == exit_code, result.stderr
        return result.json

    def export_and_get_outcomes(self, source, *options):
        return {
            outcome["name"]: outcome["outcome"]
            for outcome in self.export(source, *options)["pieces"]
        }

    def export_and_get_problem(self, source, *options, exit_code=1):
        result = self.export(source, *options, exit_code=exit_code)
        return result.get("problem") or next(
            outcome["problem"] for outcome in result["pieces"] if outcome["problem"]
        )

    def read_files(self, prefix=""):
        """Return the content of the files under `prefix`, by URL."""
        if not self.aws:
            paths = Path(self.url, prefix).rglob("*")
            return {str(path): path.read_bytes() for path in paths if path.is_file()}
        bucket = self.url.split("/")[2]
        listing = self.aws.s3.list_objects_v2(Bucket=bucket, Prefix=f"lake/{prefix}")
        return {
            f"s3://{bucket}/{entry['Key']}": self.aws.s3.get_object(
                Bucket=bucket, Key=entry["Key"]
            )["Body"].read()
            for entry in listing.get("Contents", [])
        }

    def get_glue_table(self, name="t"):
        return self.aws.glue.get_table(DatabaseName=self.database, Name=name)["Table"]

    def get_glue_partitions(self):
        pages = self.aws.glue.get_paginator("get_partitions").paginate(**self.table_arguments)
        return {
            partition["Values"][0]: partition for page in pages for partition in page["Partitions"]
        }

    def get_locations(self):
        if self.aws:
            entries = (
                self.get_glue_partitions()
                if self.get_glue_table()["PartitionKeys"]
                else {None: self.get_glue_table()}
            )
            return {name: entry["StorageDescriptor"]["Location"] for name, entry in entries.items()}
        manifest = json.loads(Path(self.url, "_standpipe.json").read_text())
        publication = manifest["table"].get("whole")
        entries = {None: publication} if publication else manifest.get("partitions", {})
        return {
            name: f"{self.url}/{publication['files']['folder']}/"
            for name, publication in entries.items()
        }

    def read_rows(self):
        """Return the rows by partition. Avro is read with the exported schema."""
        files = self.read_files()
        (schema,) = (json.loads(content) for url, content in files.items() if url.endswith(".avsc"))

        def read_file(url):
            if url.endswith(".parquet"):
                return pq.read_table(io.BytesIO(files[url])).to_pylist()
            return fastavro.reader(io.BytesIO(files[url]), schema)

        return {
            name: [row for url in files if url.startswith(location) for row in read_file(url)]
            for name, location in self.get_locations().items()
        }

    def read_numbers(self):
        return {name: sorted(row["n"] for row in rows) for name, rows in self.read_rows().items()}
