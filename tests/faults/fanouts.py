"""Fan-out scenarios: two requests to a target, and a row that only Marketing Cloud rejects."""

import csv
import io
import json
from collections import Counter
from dataclasses import dataclass
from uuid import uuid4

import duckdb

from standpipe.sandbox import Field
from tests.faults.scenario import Scenario, require
from tests.faults.stores import DirectoryStore, GcsStore, S3Store, SftpStore

_REJECTED_ROW = ("009", "Refused", "nope")
_BATCH_ROWS = 3


def _build_people(name, *numbers):
    return [(f"{n:03}", f"{name} {n}", f"555010000{n}") for n in numbers]


def _build_csv(rows):
    return "".join(f"{','.join(row)}\n" for row in [("Id", "Name", "Phone"), *rows]).encode()


def _count_marker_writes(steps, suffix):
    writes = (step.action for step in steps if step.is_write)
    return sum(
        action.endswith(suffix) and not action.lower().startswith("delete") for action in writes
    )


def _can_lose_response(schedule):
    if schedule.kind in {"429", "expired token"}:  # from Marketing Cloud, these mean no effect
        return schedule.step.service != "marketing-cloud"
    return schedule.kind not in {"truncated", "corrupted", "source replaced", "twin"}


@dataclass
class UpsertScenario(Scenario):
    pipeline, file, units, options = "fanout", "people.csv", "a", ()
    has_key = True
    initial_rows = ()
    current_rows = (*_build_people("Ada", 1, 2, 3, 4), _REJECTED_ROW)
    restated_rows = (*_build_people("Bo", 1, 2, 3, 4), _REJECTED_ROW)

    def prepare(self, harness):
        super().prepare(harness)
        self.source, self.config = (
            self.store_type(harness, "source"),
            self.store_type(harness, "units"),
        )
        self.extensions = [self.add_unit(name) for name in self.units]
        if self.initial_rows:
            self.source.put(self.file, _build_csv(self.initial_rows))
            self.run_without_faults()
        self.source.put(self.file, _build_csv(self.current_rows))

    def add_unit(self, name):
        unit = self.harness.sandbox.add_unit(uuid4().hex)
        credentials = unit.credentials | {"auth_url": self.harness.marketing_cloud_url}
        self.config.put(
            f"{name}.json", json.dumps(credentials | self.configure_unit(unit)).encode()
        )
        key = Field("Id", length=10, primary_key=self.has_key)
        other_fields = [
            Field("Name", length=20),
            Field("Phone", "Phone"),
            Field("Member", "Boolean"),
        ]
        return unit.add_data_extension("People", [key, *other_fields])

    def configure_unit(self, unit):
        return {}

    def build_arguments(self):
        return [
            *self.build_source_arguments(),
            "--config",
            self.config.url,
            "--batch-rows",
            _BATCH_ROWS,
            *self.options,
        ]

    def build_source_arguments(self):
        return [f"{self.source.url}/{self.file}", "--to", "*/People"]

    def replace_source(self):
        self.is_replaced = True
        self.source.put(self.file, _build_csv(self.restated_rows))

    @property
    def latest_rows(self):
        return self.restated_rows if self.is_replaced else self.current_rows

    def count_stored_rows(self, extension):
        return Counter((row["Id"], row["Name"], row["Phone"]) for row in extension.rows())

    def read_reported_rows(self, suffix, unit):
        """Return the rows in those rejects or unknown-row files of `unit` that end in `suffix`."""
        prefix = f"rejects/fanout/{unit}/"
        names = [
            name
            for name in self.state.list_names()
            if name.startswith(prefix) and name.endswith(suffix)
        ]
        files = (io.StringIO(self.state.read(name).decode("utf-8-sig")) for name in names)
        return {
            (row["Id"], row["Name"], row["Phone"]) for file in files for row in csv.DictReader(file)
        }

    def read_destination(self):
        return [self.count_stored_rows(extension) for extension in self.extensions]

    def check_consistent(self):
        sent = Counter({*self.initial_rows, *self.current_rows, *self.latest_rows})
        for rows in map(self.count_stored_rows, self.extensions):
            require(rows <= sent, f"rows are doubled or damaged: {rows - sent}")

    def check_complete(self, run):
        self.check_consistent()
        for unit, extension in zip(self.units, self.extensions, strict=True):
            missing = set(self.latest_rows) - set(self.count_stored_rows(extension))
            unknown = set() if self.has_key else self.read_reported_rows(".unknown.csv", unit)
            rejected = self.read_reported_rows(".rejects.csv", unit)
            require(rejected <= {_REJECTED_ROW}, f"good rows are rejected: {rejected}")
            require(not (lost := missing - rejected - unknown), f"lost without a word: {lost}")
            for target in run.result.get("targets", []):
                if target["name"].startswith(f"{unit}/") and target["read"]:
                    self.check_counts(target, unit, missing, run)

    def check_counts(self, target, unit, missing, run):
        arrived_count = target["delivered"] + target["unchanged"]
        require(
            arrived_count <= len(self.latest_rows) - len(missing),
            f"too many count as arrived: {target}",
        )
        require(
            arrived_count + target["rejected"] + target["unknown"] == len(self.latest_rows),
            f"{target}",
        )
        status = 3 if missing or target["unknown"] else 0
        require(run.status == status, f"it ended with status {run.status}, and not {status}")


class TwoUnitUpsertScenario(UpsertScenario):
    units = "ab"


class KeylessScenario(UpsertScenario):
    """Without a primary key, a row that is sent twice is stored twice."""

    has_key, options = False, ("--mode", "append")

    def check_complete(self, run):
        super().check_complete(run)
        request_by_id = {
            row[0]: index // _BATCH_ROWS for index, row in enumerate(self.current_rows)
        }
        unknown_requests = {
            (unit, request_by_id[row[0]])
            for unit in self.units
            for row in self.read_reported_rows(".unknown.csv", unit)
        }
        limit = self.count_requests_in_doubt()
        require(
            len(unknown_requests) <= limit,
            f"{unknown_requests} are called unknown, and {limit} can be in doubt",
        )

    def check_counts(self, target, unit, missing, run):
        super().check_counts(target, unit, missing, run)
        unknown, rejected = (
            self.read_reported_rows(target[key].rpartition("/")[2], unit) if target[key] else set()
            for key in ("unknown_rows", "rejects")
        )
        require(len(unknown) == target["unknown"], f"it names {unknown} as unknown: {target}")
        # If its file is replaced, an inbox sends and reports both versions.
        if not self.is_replaced:
            require(rejected <= missing <= rejected | unknown, f"it does not name {missing}")

    def count_requests_in_doubt(self):
        """Count the requests that had an intent record but no id record when the fault occurred."""
        injector = self.injector
        if not (injector.is_injected and _can_lose_response(injector.schedule)):
            return 0
        return _count_marker_writes(injector.steps, ".intent") - _count_marker_writes(
            injector.completed_steps, ".sent"
        )


class AppendScenario(KeylessScenario):
    def supports_fault(self, kind):
        # A replaced file would be a second append. The inbox scenario covers this fault.
        return super().supports_fault(kind) and not kind.startswith("source")


class TwoUnitAppendScenario(AppendScenario):
    units = "ab"


class NoRejectsScenario(UpsertScenario):
    current_rows = tuple(_build_people("Ada", 1, 2, 3, 4))
    restated_rows = tuple(_build_people("Bo", 1, 2, 3, 4))


class InboxScenario(KeylessScenario):
    file = "a/People/new.csv"

    def build_source_arguments(self):
        return ["--inbox", self.source.url]

    def restore_source(self):
        self.source.put("a/People/copy.csv", _build_csv(self.latest_rows))

    def list_leftovers(self):
        return super().list_leftovers() + self.source.list_names()


class ChangesOnlyScenario(UpsertScenario):
    options = ("--changes-only",)
    initial_rows = (*_build_people("Ada", 1, 2), *_build_people("Old", 3, 4))
    restated_rows = (*initial_rows, _REJECTED_ROW)

    def prepare_rerun(self, random_value):
        """Revert the source half of the time, which a stale snapshot would not detect."""
        if random_value < 0.5:
            self.replace_source()


class MirrorScenario(ChangesOnlyScenario):
    options = ("--mode", "mirror", "--member-field", "Member", "--max-shrink", 1)
    initial_rows = tuple(_build_people("Ada", 1, 2, 5, 6))
    restated_rows = (*initial_rows, _REJECTED_ROW)

    def get_members(self):
        return {row["Id"] for row in self.extensions[0].rows() if str(row["Member"]) == "True"}

    def count_stored_rows(self, extension):
        """Ignore key-only rows, left by a member that departs before its row has arrived."""
        return Counter(
            {row: count for row, count in super().count_stored_rows(extension).items() if row[1]}
        )

    def check_consistent(self):
        super().check_consistent()
        require(self.get_members() >= {"001", "002"}, "a member who never left is out")

    def check_complete(self, run):
        super().check_complete(run)
        expected = {row[0] for row in self.latest_rows if row != _REJECTED_ROW}
        require(self.get_members() == expected, f"the members are {self.get_members()}")


class ImportScenario(UpsertScenario):
    options = ("--route", "import")

    def configure_unit(self, unit):
        is_local = self.store_type is DirectoryStore
        self.imports = (DirectoryStore if is_local else SftpStore)(self.harness, "imports")
        location = unit.add_file_location("Drop", self.imports.path) | {"url": self.imports.url}
        return {"file_location": location | ({} if is_local else self.harness.sftp.login)}

    def list_leftovers(self):
        return super().list_leftovers() + self.imports.list_names()


class OverwriteScenario(ImportScenario):
    options = ("--mode", "overwrite")
    initial_rows = tuple(_build_people("Old", 1, 5, 6))

    def check_consistent(self):
        super().check_consistent()
        rows = {*self.count_stored_rows(self.extensions[0]), _REJECTED_ROW}
        complete_versions = [
            {*rows, _REJECTED_ROW}
            for rows in (self.initial_rows, self.current_rows, self.latest_rows)
        ]
        require(rows in complete_versions, f"it holds no whole audience: {rows}")


class SyncScenario(UpsertScenario):
    options = ("--route", "sync")


class QueryScenario(UpsertScenario):
    def prepare(self, harness):
        super().prepare(harness)
        self.warehouse = harness.directory / "crm.duckdb"
        with duckdb.connect(self.warehouse) as database:
            database.execute("CREATE TABLE people (Id TEXT, Name TEXT, Phone TEXT)")
            database.executemany("INSERT INTO people VALUES (?, ?, ?)", self.current_rows)

    def supports_fault(self, kind):
        return super().supports_fault(kind) and not kind.startswith("source")

    def build_source_arguments(self):
        return [
            "--query",
            "SELECT * FROM people",
            "--warehouse",
            self.warehouse,
            "--to",
            "a/People",
        ]


class BigQuerySourceScenario(UpsertScenario):
    def prepare(self, harness):
        super().prepare(harness)
        self.bigquery, self.dataset = harness.google.bigquery, f"source_{uuid4().hex}"
        self.bigquery.create_dataset(self.dataset)
        self.put(self.current_rows)

    def put(self, rows):
        row = "SELECT '{}' AS Id, '{}' AS Name, '{}' AS Phone"
        selects = " UNION ALL ".join(row.format(*values) for values in rows)
        self.bigquery.query_and_wait(f"CREATE OR REPLACE TABLE {self.dataset}.people AS {selects}")

    def replace_source(self):
        self.is_replaced = True
        self.put(self.restated_rows)

    def build_source_arguments(self):
        warehouse = f"bigquery://{self.harness.google.project}"
        return ["--table", f"{self.dataset}.people", "--warehouse", warehouse, "--to", "a/People"]

    def clean_up(self):
        self.bigquery.delete_dataset(self.dataset, delete_contents=True)


SCENARIOS = [
    TwoUnitUpsertScenario("upsert-embedded", 20),
    NoRejectsScenario("upsert-cloud", 26, GcsStore),
    TwoUnitAppendScenario("append-embedded", 27),
    AppendScenario("append-cloud", 30, GcsStore),
    InboxScenario("inbox-embedded", 20),
    InboxScenario("inbox-cloud", 39, GcsStore),
    InboxScenario("inbox-flow", 0, step_pattern=r"publish .*\.sent", is_flow=True),
    ChangesOnlyScenario("changes-embedded", 10),
    ChangesOnlyScenario("changes-cloud", 26, GcsStore),
    MirrorScenario("mirror-embedded", 10),
    MirrorScenario("mirror-cloud", 13, S3Store),
    ImportScenario("import-embedded", 10),
    ImportScenario("import-cloud", 26, GcsStore),
    OverwriteScenario("overwrite-embedded", 10),
    SyncScenario("sync-embedded", 10),
    QueryScenario("query-embedded", 9),
    BigQuerySourceScenario("query-cloud", 24, GcsStore, step_pattern="^bigquery"),
]
