"""Ingest scenarios: overlapping deliveries, a resend and an invalid row, into a new table."""

import io
import zipfile
from dataclasses import dataclass
from datetime import date
from uuid import uuid4

import duckdb
from google.api_core.exceptions import NotFound

from tests.faults.scenario import ROW_MARKER, Scenario, require
from tests.faults.stores import DirectoryStore, FtpStore, GcsStore, S3Store, SftpStore

_BAD_ROW = f'"January 1, 2026",broken,{ROW_MARKER}x\n'


def _build_rows(page, first, last):
    return [
        (date(2026, 1, day), f"00{ROW_MARKER}{page}", 10 * day) for day in range(first, last + 1)
    ]


def _build_report(name, rows):
    lines = "".join(f'"January {day.day}, 2026",{page},{visits}\n' for day, page, visits in rows)
    text = "Date,Page,Visits\n" + lines + (_BAD_ROW if "flawed" in name else "")
    if not name.endswith(".zip"):
        return text.encode()
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("Report.csv"), text, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


_DELIVERIES = {
    "a-first.csv": _build_rows(1, 1, 4),
    "b-flawed.zip": _build_rows(2, 3, 7),
    "c-resend.csv": _build_rows(1, 1, 4),
}
_RESTATED_ROWS = _build_rows(3, 1, 4)


@dataclass
class IngestFaultScenario(Scenario):
    source_type: type = DirectoryStore
    on_overlap: str = "replace"
    file_count: int = 2

    pipeline = "ingest"

    def prepare(self, harness):
        super().prepare(harness)
        self.source = self.source_type(harness, "source")
        self.deliveries = dict(list(_DELIVERIES.items())[: self.file_count])
        for name, rows in self.deliveries.items():
            self.source.put(name, _build_report(name, rows))

    def build_arguments(self):
        source_and_table = [f"{self.source.url}/", "--table", f"{self.dataset}.pages"]
        settings = ["--on-overlap", self.on_overlap, "--source-from", "single", "--max-rejected", 1]
        return [*source_and_table, "--warehouse", self.warehouse, *settings]

    def replace_source(self):
        self.is_replaced = True
        self.source.put("a-first.csv", _build_report("a-first.csv", _RESTATED_ROWS))

    def list_load_orders(self):
        """Return the possible load orders. The replaced version of a file may never be loaded."""
        first, *others = self.deliveries.values()
        if not self.is_replaced:
            return [[first, *others]]
        return [[first, *others, _RESTATED_ROWS], [*others, _RESTATED_ROWS]]

    def compute_expected_table(self, deliveries):
        table, seen = [], []
        for rows in deliveries:
            if self.on_overlap == "replace":
                days = {day for day, *_ in rows}
                table = [row for row in table if row[0] not in days] + rows
            elif rows not in seen:
                table += rows
            seen.append(rows)
        return sorted(table)

    def read_destination(self):
        return self.read_rows()

    def check_consistent(self):
        """One delivery's failure does not block the others, so any subset may be loaded."""
        valid_tables = [
            self.compute_expected_table(
                [rows for index, rows in enumerate(history) if mask >> index & 1]
            )
            for history in self.list_load_orders()
            for mask in range(2 ** len(history))
        ]
        require(
            (actual := self.read_rows()) in valid_tables,
            f"the table is no set of deliveries: {actual}",
        )

    def check_complete(self, run):
        self.check_loaded(self.list_load_orders())
        self.check_report(run)

    def check_either_version(self, run):
        """The run may also defer the replaced file to a later run, if it reports that."""
        self.check_report(run)
        first, *others = self.deliveries.values()
        if any(outcome["outcome"] == "waiting" for outcome in run.result["deliveries"]):
            return self.check_loaded([others])
        return self.check_loaded(
            [[first, *others], [_RESTATED_ROWS, *others], *self.list_load_orders()]
        )

    def check_report(self, run):
        outcomes = run.result["deliveries"]
        file_count = len(outcomes) + run.result["unchanged"]
        require(file_count == len(self.deliveries), f"it accounts for {file_count} files")
        for outcome in outcomes:
            counts = outcome["read"], outcome["loaded"] + outcome["superseded"], outcome["rejected"]
            valid_count, invalid_count = (
                len(self.deliveries[outcome["name"]]),
                int("flawed" in outcome["name"]),
            )
            expected_counts = {
                "loaded": (valid_count + invalid_count, valid_count, invalid_count),
                "duplicate": (valid_count + invalid_count, 0, 0),
            }
            expected_counts |= {"waiting": (0, 0, 0)} if self.is_replaced else {}
            require(
                counts == expected_counts.get(outcome["outcome"]),
                f"the counts are wrong: {outcome}",
            )
            # Only the first file can load after a later one, with which it shares two days.
            is_late = self.on_overlap == "replace" and outcome["name"] == "a-first.csv"
            require(
                outcome["superseded"] in {0, 2 * is_late}, f"rows count as superseded: {outcome}"
            )
        status = 3 if any(outcome["rejected"] for outcome in outcomes) else 0
        require(run.status == status, f"it ended with status {run.status}, and not {status}")

    def check_loaded(self, histories):
        expected_tables = map(self.compute_expected_table, histories)
        require(
            (actual := self.read_rows()) in expected_tables, f"rows are lost or doubled: {actual}"
        )
        stored_files = self.read_stored_files()
        for name, rows in list(self.deliveries.items())[self.is_replaced :]:
            require(_build_report(name, rows) in stored_files, f"{name} is not in the archive")
        if "b-flawed.zip" in self.deliveries:
            require(
                any(b"broken" in content for content in stored_files),
                "the bad row is in no rejects file",
            )

    def read_stored_files(self):
        names = self.state.list_names()
        return [
            self.state.read(name) for name in names if name.startswith(("archive/", "rejects/"))
        ]


class DuckDbIngestScenario(IngestFaultScenario):
    dataset, warehouse = "adobe", "warehouse.duckdb"

    def read_rows(self):
        if not (path := self.harness.directory / self.warehouse).exists():
            return []
        try:
            with duckdb.connect(path, read_only=True) as database:
                return sorted(database.sql("SELECT date, page, visits FROM adobe.pages").fetchall())
        except duckdb.CatalogException:
            return []
        except duckdb.IOException as error:
            return require(False, f"the warehouse is damaged: {error}")


class BigQueryIngestScenario(IngestFaultScenario):
    def supports_fault(self, kind):
        return super().supports_fault(kind) or (
            kind == "twin with another state" and self.file_count == 1
        )

    def prepare(self, harness):
        super().prepare(harness)
        self.bigquery, self.warehouse = (
            harness.google.bigquery,
            f"bigquery://{harness.google.project}",
        )
        self.dataset, self.other_state = f"adobe_{uuid4().hex}", harness.directory / "other-state"

    def read_rows(self):
        try:
            rows = self.bigquery.list_rows(f"{self.dataset}.pages")
            return sorted((row["date"], row["page"], row["visits"]) for row in rows)
        except NotFound:
            return []

    def read_stored_files(self):
        other_state_files = [path.read_bytes() for path in self.other_state.rglob("*.csv")]
        return super().read_stored_files() + other_state_files

    def list_leftovers(self):
        tables = [table.table_id for table in self.bigquery.list_tables(self.dataset)]
        return super().list_leftovers() + [name for name in tables if "staging" in name]

    def clean_up(self):
        self.bigquery.delete_dataset(self.dataset, delete_contents=True, not_found_ok=True)


SCENARIOS = [
    DuckDbIngestScenario("ingest-folder", 30),
    DuckDbIngestScenario(
        "ingest-sftp", 40, source_type=SftpStore, on_overlap="append", file_count=3
    ),
    DuckDbIngestScenario("ingest-ftp", 42, source_type=FtpStore, step_pattern="^ftp"),
    DuckDbIngestScenario(
        "ingest-flow", 0, file_count=1, step_pattern="DuckDB commit", is_flow=True
    ),
    BigQueryIngestScenario("ingest-gcs", 26, GcsStore, source_type=GcsStore),
    BigQueryIngestScenario(
        "ingest-s3", 42, S3Store, source_type=S3Store, on_overlap="append", file_count=1
    ),
]
