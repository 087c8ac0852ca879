"""Export scenarios: replace, add and prune one partition each, or export a large table once."""

import io
import json
import shutil
from dataclasses import dataclass
from random import Random
from uuid import uuid4

import duckdb
import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
from botocore.exceptions import ClientError

from tests.faults.scenario import ROW_MARKER, InvariantError, Scenario, require
from tests.faults.stores import DirectoryStore, GcsStore, S3Store


def _build_rows(version):
    return [(n, ROW_MARKER + Random(f"{version} {n}").randbytes(200).hex()) for n in range(4)]


_INITIAL_PARTITIONS = {"2026-01-01": _build_rows("pruned"), "2026-01-02": _build_rows("old")}
_CURRENT_PARTITIONS = {"2026-01-02": _build_rows("new"), "2026-01-03": _build_rows("added")}
_RESTATED_PARTITIONS = _CURRENT_PARTITIONS | {"2026-01-02": _build_rows("restated")}


def _format_shard(day):
    return f"t_{day.replace('-', '')}"


def _build_select(rows):
    return " UNION ALL ".join(f"SELECT {n} AS n, '{text}' AS text" for n, text in rows)


@dataclass
class ExportScenario(Scenario):
    """The source and the initial export are created once, and restored for each schedule."""

    file_format: str = "avro"

    pipeline, dataset, table, warehouse = "export", "source", "t_*", "warehouse.duckdb"
    initial_partitions, current_partitions = _INITIAL_PARTITIONS, _CURRENT_PARTITIONS
    harness = None

    def supports_fault(self, kind):
        # A DuckDB file cannot be written while it is being read.
        return super().supports_fault(kind) and kind != "source replaced"

    def prepare(self, harness):
        if harness is not self.harness:
            super().prepare(harness)
            self.set_up()
        super().prepare(harness)
        self.restore()

    def build_arguments(self):
        source = [f"{self.dataset}.{self.table}", "--warehouse", self.warehouse]
        settings = ["--format", self.file_format, "--prune", "--grace-hours", 0]
        return [*source, "--to", self.lake.url, *settings]

    def run_initial_export(self):
        for day, rows in self.initial_partitions.items():
            self.put(day, rows)
        self.run_without_faults()
        self.drop_partition("2026-01-01")
        for day, rows in self.current_partitions.items():
            self.put(day, rows)

    def put(self, day, rows):
        self.execute_sql(
            f"CREATE OR REPLACE TABLE {self.dataset}.{_format_shard(day)} AS {_build_select(rows)}"
        )

    def drop_partition(self, day):
        self.execute_sql(f"DROP TABLE {self.dataset}.{_format_shard(day)}")

    def execute_sql(self, statement):
        with duckdb.connect(self.harness.directory / self.warehouse) as database:
            database.execute(f"CREATE SCHEMA IF NOT EXISTS {self.dataset}; {statement}")

    def replace_source(self):
        self.is_replaced = True
        self.put("2026-01-02", _RESTATED_PARTITIONS["2026-01-02"])

    def read_published(self):
        """Return what an engine would read: the rows in each directory that the catalog names."""
        names = self.lake.list_names()
        return {
            partition: sorted(
                row for name in names if name.startswith(directory) for row in self.read(name)
            )
            for partition, directory in self.get_published_directories().items()
        }

    def read(self, name):
        file = io.BytesIO(self.lake.read(name))
        try:
            is_avro = self.file_format == "avro"
            rows = fastavro.reader(file) if is_avro else pq.ParquetFile(file).read().to_pylist()
            return [(row["n"], row["text"]) for row in rows]
        except Exception as error:
            raise InvariantError(f"{name} is published, and damaged: {error!r}") from error

    def read_destination(self):
        return self.read_published(), self.get_published_directories()

    def check_consistent(self):
        versions = [
            self.initial_partitions,
            self.current_partitions,
            *[_RESTATED_PARTITIONS] * self.is_replaced,
        ]
        published = self.read_published()
        for name, rows in published.items():
            require(
                any(rows == version.get(name) for version in versions),
                f"{name} is no whole version",
            )
        require(
            published.keys() >= self.initial_partitions.keys() & self.current_partitions.keys(),
            "a partition is gone",
        )

    def check_complete(self, run):
        expected = _RESTATED_PARTITIONS if self.is_replaced else self.current_partitions
        require(self.read_published() == expected, "the export differs from the source")
        require(
            any(name.endswith("athena.sql") for name in self.lake.list_names()),
            "the DDL is missing",
        )
        require(run.status == 0, f"it ended with status {run.status}, and not 0")
        outcomes = run.result["pieces"]
        exported = [outcome for outcome in outcomes if outcome["outcome"] != "pruned"]
        reported_count = len(exported) + run.result["unchanged"]
        require(reported_count == len(expected), f"it accounts for {reported_count} partitions")
        row_counts = {
            name or f"{self.dataset}.{self.table}": len(rows) for name, rows in expected.items()
        }
        allowed_outcomes = {"exported", "unfinished"} if self.is_replaced else {"exported"}
        for outcome in exported:
            is_correct = (
                outcome["rows"] == row_counts.get(outcome["name"])
                and outcome["outcome"] in allowed_outcomes
            )
            require(is_correct, f"the counts are wrong: {outcome}")
        pruned = {outcome["name"] for outcome in outcomes if outcome not in exported}
        require(
            pruned <= self.initial_partitions.keys() - expected.keys(),
            f"it says that it pruned {pruned}",
        )

    def list_leftovers(self):
        live_prefixes = ("schema/", "_standpipe.json", *self.get_published_directories().values())
        return super().list_leftovers() + [
            name for name in self.lake.list_names() if not name.startswith(live_prefixes)
        ]


class DirectoryExportScenario(ExportScenario):
    def set_up(self):
        self.lake = DirectoryStore(self.harness, "lake")
        self.run_initial_export()
        shutil.copytree(self.harness.directory, self.harness.workspace / self.name)

    def restore(self):
        shutil.copytree(
            self.harness.workspace / self.name, self.harness.directory, dirs_exist_ok=True
        )

    def get_published_directories(self):
        partitions = json.loads(self.lake.read("_standpipe.json")).get("partitions", {})
        return {
            name: f"{publication['files']['folder']}/" for name, publication in partitions.items()
        }


class GlueExportScenario(ExportScenario):
    def build_arguments(self):
        return [*super().build_arguments(), "--glue", f"{self.database}.t"]

    def set_up(self):
        self.lake, self.glue = S3Store(self.harness, "lake"), self.harness.aws.glue
        self.database = f"lake_{uuid4().hex}"
        self.glue.create_database(DatabaseInput={"Name": self.database})
        self.table_arguments = {"DatabaseName": self.database, "TableName": "t"}

    def restore(self):
        self.lake.delete_all()
        if self.get_glue_table():
            self.glue.delete_table(DatabaseName=self.database, Name="t")

    def get_glue_table(self):
        try:
            return self.glue.get_table(DatabaseName=self.database, Name="t")["Table"]
        except ClientError:
            return None

    def list_glue_partitions(self):
        pages = self.glue.get_paginator("get_partitions").paginate(**self.table_arguments)
        return [partition for page in pages for partition in page["Partitions"]]

    def get_published_directories(self):
        if not (table := self.get_glue_table()):
            return {}
        entries = self.list_glue_partitions() if table["PartitionKeys"] else [table]
        return {
            entry.get("Values", [None])[0]: entry["StorageDescriptor"]["Location"].split("/", 3)[3]
            for entry in entries
        }

    def list_leftovers(self):
        return super().list_leftovers() + self.lake.list_open_uploads()


class ShardExportScenario(GlueExportScenario):
    def supports_fault(self, kind):
        return super().supports_fault(kind) or kind == "source replaced"

    def set_up(self):
        super().set_up()
        self.warehouse = f"bigquery://{self.harness.google.project}"
        self.dataset = f"source_{uuid4().hex}"
        self.harness.google.bigquery.create_dataset(self.dataset)
        self.run_initial_export()
        self.saved_files = {name: self.lake.read(name) for name in self.lake.list_names()}
        common_keys = {"Parameters", "StorageDescriptor"}
        self.saved_table = _select_keys(
            self.get_glue_table(), {"Name", "TableType", "PartitionKeys", *common_keys}
        )
        self.saved_partitions = [
            _select_keys(partition, {"Values", *common_keys})
            for partition in self.list_glue_partitions()
        ]

    def restore(self):
        super().restore()
        for name, data in self.saved_files.items():
            self.lake.put(name, data)
        self.glue.create_table(DatabaseName=self.database, TableInput=self.saved_table)
        self.glue.batch_create_partition(
            **self.table_arguments, PartitionInputList=self.saved_partitions
        )

    def execute_sql(self, statement):
        self.harness.google.bigquery.query_and_wait(statement)

    def clean_up(self):
        if self.is_replaced:
            self.put("2026-01-02", self.current_partitions["2026-01-02"])


class PartitionExportScenario(ShardExportScenario):
    """Unlike a shard, a partition is extracted with EXPORT DATA."""

    table = "t"

    def run_initial_export(self):
        self.execute_sql(
            f"CREATE TABLE {self.dataset}.t (day DATE, n INT64, text STRING) PARTITION BY day"
        )
        super().run_initial_export()

    def put(self, day, rows):
        self.drop_partition(day)
        self.execute_sql(
            f"INSERT INTO {self.dataset}.t SELECT DATE '{day}', * FROM ({_build_select(rows)})"
        )

    def drop_partition(self, day):
        self.execute_sql(f"DELETE FROM {self.dataset}.t WHERE day = DATE '{day}'")


class MultipartExportScenario(GlueExportScenario):
    """A file that is just too large for a single S3 request."""

    table, initial_partitions = "t", {}

    def set_up(self):
        super().set_up()
        self.current_partitions = {
            None: [(n, ROW_MARKER + Random(n).randbytes(5_400).hex()) for n in range(500)]
        }
        rows = pa.table(list(zip(*self.current_partitions[None], strict=True)), ["n", "text"])
        self.warehouse = self.harness.workspace / f"{self.name}.duckdb"
        with duckdb.connect(self.warehouse) as database:
            database.register("made", rows)
            database.execute("CREATE SCHEMA source; CREATE TABLE source.t AS FROM made")


def _select_keys(entry, names):
    return {name: entry[name] for name in names}


SCENARIOS = [
    DirectoryExportScenario("export-folder", 48),
    DirectoryExportScenario("export-flow", 0, step_pattern="publish lake/_standpipe", is_flow=True),
    ShardExportScenario("export-shards", 52, GcsStore),
    PartitionExportScenario("export-partitions", 26, GcsStore, step_pattern="^bigquery|staging/"),
    MultipartExportScenario("export-large", 24, S3Store, file_format="parquet"),
]
