"""Random operator actions on a source directory leave the table equal to a simple model.

A run may instead exit non-zero. The operator then releases the held files that are real new
deliveries and skips the others, and the next run must succeed and match the model.
"""

import itertools
from dataclasses import dataclass

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.fixtures import CloudBackend, EmbeddedBackend
from tests.ingest.harness import APPEND, REPLACE, REPLACE_BY_PATH, IngestHarness


@dataclass(frozen=True)
class IngestScenario:
    name_format: str
    """The format of a new file's name."""
    options: tuple
    is_dated: bool = True

    @property
    def keeps_all_rows(self):
        return self.options == APPEND or not self.is_dated


SCENARIOS = {
    "reused-name": IngestScenario("R", REPLACE_BY_PATH),
    "named-ranges": IngestScenario("R_202601{first:02}-202601{last:02}", REPLACE_BY_PATH),
    "single-source": IngestScenario("R{number}", REPLACE),
    "hold": IngestScenario("R{number}", ()),
    "append": IngestScenario("R{number}", APPEND),
    "snapshots": IngestScenario("R_2026-02-{number:02}", (), is_dated=False),
}


@dataclass
class ModelReport:
    number: int
    rows: list
    """Each is a day of January 2026, a page that names the report, and a number of visits."""
    stem: str
    delivery_id: str | None = None
    is_retracted: bool = False


class IngestStateMachine(RuleBasedStateMachine):
    def __init__(self, harness, scenario):
        super().__init__()
        self.harness, self.scenario = harness, scenario
        self.reports, self.files, self.copy_numbers = [], {}, itertools.count()

    @initialize(first=st.integers(1, 6), length=st.integers(1, 4))
    def deliver_first_report(self, first, length):
        self.deliver_report(first, length, rows_per_day=2, cut=None, has_bad_row=False)

    @rule(
        first=st.integers(1, 6),
        length=st.integers(1, 4),
        rows_per_day=st.integers(1, 3),
        cut=st.none() | st.floats(0.3, 0.95),
        has_bad_row=st.booleans(),
    )
    def deliver_report(self, first, length, rows_per_day, cut, has_bad_row):
        number, last_day = len(self.reports) + 1, first + length - 1
        rows = [
            (day, f"report{number}", 1000 + index)
            for day in range(first, last_day + 1)
            for index in range(rows_per_day)
        ]
        report = ModelReport(
            number,
            rows,
            self.scenario.name_format.format(number=number, first=first, last=last_day),
        )
        self.reports.append(report)
        name, text = f"{report.stem}.csv", self.format_report(report)
        if has_bad_row:  # which is then fixed in place
            self.harness.write_file(name, text[:-2] + "x\n")
            self.harness.ingest(*self.scenario.options, exit_code=1)
        self.upload_file(name, report, text, cut)
        self.run_ingest(new_report=report)

    @rule(data=st.data(), is_reordered=st.booleans(), is_in_place=st.booleans())
    def resend_file(self, data, is_reordered, is_in_place):
        name, report = self.draw_file(data)
        text = self.format_report(report, is_reordered).replace("\n", "\r\n")
        self.upload_file(
            name if is_in_place else self.generate_copy_name(report), report, f"# Resent\r\n{text}"
        )
        self.run_ingest()

    @rule(data=st.data())
    def touch_file(self, data):
        name, report = self.draw_file(data)
        self.upload_file(name, report, self.read_file(name))
        self.run_ingest()

    @rule(data=st.data())
    def copy_file(self, data):
        name, report = self.draw_file(data)
        self.upload_file(self.generate_copy_name(report), report, self.read_file(name))
        self.run_ingest()

    @rule(data=st.data(), cut=st.floats(0.3, 0.95))
    def truncate_then_complete(self, data, cut):
        name, report = self.draw_file(data)
        self.upload_file(name, report, self.read_file(name), cut)
        self.run_ingest()

    @rule(data=st.data())
    def rename_file(self, data):
        name, report = self.draw_file(data)
        new_name = self.generate_copy_name(report)
        (self.harness.directory / name).rename(self.harness.directory / new_name)
        self.files[new_name] = self.files.pop(name)
        self.run_ingest()

    @precondition(lambda self: any(not report.is_retracted for report in self.reports))
    @rule(data=st.data())
    def retract_report(self, data):
        report = data.draw(
            st.sampled_from([report for report in self.reports if not report.is_retracted])
        )
        self.harness.run_action("retract", file_id=report.delivery_id)
        report.is_retracted = True

    @rule()
    def reload_table(self):
        self.harness.ingest("--reload", *self.scenario.options)

    @invariant()
    def check_table_equals_model(self):
        expected = []
        for report in self.reports:
            if report.is_retracted:
                continue
            days = set() if self.scenario.keeps_all_rows else {day for day, *_ in report.rows}
            expected = [row for row in expected if row[0] not in days] + report.rows
        day_column = "EXTRACT(DAY FROM date)" if self.scenario.is_dated else "CAST(item AS INT64)"
        assert self.harness.read_rows(f"{day_column}, page, visits") == sorted(expected)

    def format_report(self, report, is_reordered=False):
        header, day_format = ("Date", "2026-01-{:02}") if self.scenario.is_dated else ("Item", "{}")
        rows = reversed(report.rows) if is_reordered else report.rows
        lines = (f"{day_format.format(day)},{page},{visits}\n" for day, page, visits in rows)
        return f"{header},Page,Visits\n" + "".join(lines)

    def draw_file(self, data):
        name = data.draw(st.sampled_from(sorted(self.files)))
        return name, self.files[name]

    def generate_copy_name(self, report):
        return f"{report.stem} (copy {next(self.copy_numbers)}).csv"

    def read_file(self, name):
        return (self.harness.directory / name).read_bytes().decode()

    def upload_file(self, name, report, text, cut=None):
        """With `cut`, a run sees that fraction of the rows' bytes before the upload completes."""
        if cut:
            header_size = text.index("\n", text.index("Visits")) + 1
            self.harness.write_file(
                name, text[: header_size + int(cut * (len(text) - header_size))]
            )
            self.harness.cli(*self.harness.build_arguments(*self.scenario.options))
        self.harness.write_file(name, text)
        self.files[name] = report

    def run_ingest(self, new_report=None):
        cli_result = self.harness.cli(*self.harness.build_arguments(*self.scenario.options))
        deliveries = cli_result.json["deliveries"]
        if cli_result.exit_code:
            for unresolved in self.harness.get_status(exit_code=1)["stuck"]:
                if unresolved["condition"] == "failed":
                    assert new_report, unresolved
                    self.harness.run_action("skip", file_id=unresolved["id"])
                elif new_report:
                    released = self.harness.run_action(
                        "release", *REPLACE_BY_PATH, file_id=unresolved["id"]
                    )
                    deliveries = released["deliveries"]
                else:
                    self.harness.run_action("skip", file_id=unresolved["id"])
            assert self.harness.ingest_for_outcomes(*self.scenario.options) == []
        if new_report:
            new_report.delivery_id = deliveries[-1]["delivery_id"]


def run_state_machine(create_harness, scenario, example_count):
    run_state_machine_as_test(
        lambda: IngestStateMachine(create_harness(), scenario),
        settings=settings(
            max_examples=example_count,
            stateful_step_count=12,
            phases=[Phase.generate],  # shrinking would run the command for minutes
            suppress_health_check=list(HealthCheck),
        ),
    )


@pytest.mark.parametrize("scenario", SCENARIOS.values(), ids=SCENARIOS)
def test_table_equals_model_in_duckdb(cli, tmp_path_factory, scenario):
    def create_harness():
        directory = tmp_path_factory.mktemp("operator")
        return IngestHarness(cli, EmbeddedBackend(directory), directory / "drop")

    run_state_machine(create_harness, scenario, example_count=8)


def test_table_equals_model_in_bigquery(cli, cloud, tmp_path_factory):
    numbers = itertools.count()

    def create_harness():
        number = next(numbers)
        bucket = cloud.google.storage.create_bucket(f"{cloud.bucket}-{number}").name
        warehouse = CloudBackend(cloud.google, bucket, f"{cloud.dataset}_{number}")
        return IngestHarness(cli, warehouse, tmp_path_factory.mktemp("operator") / "drop")

    run_state_machine(create_harness, SCENARIOS["named-ranges"], example_count=2)
