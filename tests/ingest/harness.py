"""Report builders and a harness that runs `standpipe ingest` on a source directory."""

import os
from itertools import count

from tests.fixtures import build_backend_options
from tests.tabular.helpers import build_zip

APPEND = ("--on-overlap", "append")
REPLACE_BY_PATH = ("--on-overlap", "replace")
REPLACE = (*REPLACE_BY_PATH, "--source-from", "single")


def build_report(day_numbers, page):
    """Return a report with a row for each of `day_numbers` in January 2026."""
    rows = (f'"January {day}, 2026",{page},{day}\n' for day in day_numbers)
    return "Date,Page,Visits\n" + "".join(rows)


def build_daily_report(first_day, last_day, page="home"):
    return build_report(range(first_day, last_day + 1), page)


def build_hourly_report(hour_numbers, page, day="January 1"):
    return "Date,Page\n" + "".join(f'"{day}, 2026, Hour {hour}",{page}\n' for hour in hour_numbers)


class IngestHarness:
    """Writes files to a source directory, ingests them through the CLI and reads the table."""

    def __init__(self, cli, warehouse, directory, url=None):
        self.cli, self.warehouse, self.directory, self.url = (
            cli,
            warehouse,
            directory,
            url or directory,
        )
        self.table = f"{warehouse.dataset}.pages"
        self._clock = count(1)
        directory.mkdir(exist_ok=True, parents=True)

    def write_file(self, name, text, hour=None):
        """Write a file modified an hour after the previous one, or at the offset `hour`."""
        path = self.directory / name
        path.parent.mkdir(exist_ok=True, parents=True)
        path.write_bytes(
            build_zip({"Report.csv": text})
            if name.endswith(".zip")
            else text.encode(errors="surrogateescape")
        )
        os.utime(path, (1_768_000_000 + 3600 * (next(self._clock) if hour is None else hour),) * 2)
        return path

    def build_arguments(self, *options, source=None):
        location_options = [
            source or self.url,
            "--table",
            self.table,
            *build_backend_options(self.warehouse),
        ]
        return ["ingest", *location_options, "--json", *options]

    def ingest(self, *options, source=None, exit_code=0):
        cli_result = self.cli(*self.build_arguments(*options, source=source))
        assert cli_result.exit_code == exit_code, cli_result.stderr
        return cli_result.json

    def ingest_for_outcomes(self, *options, **ingest_options):
        """Run an ingest, and return each delivery's outcome."""
        return [
            delivery["outcome"]
            for delivery in self.ingest(*options, **ingest_options)["deliveries"]
        ]

    def ingest_for_problem(self, *options, **ingest_options):
        """Run an ingest that must exit with 1, and return its first problem."""
        result = self.ingest(*options, exit_code=1, **ingest_options)
        return result.get("problem") or next(
            delivery["problem"] for delivery in result["deliveries"] if delivery["problem"]
        )

    def get_status(self, exit_code=0):
        cli_result = self.cli("status", "--state", self.warehouse.state, "--json", "--last", 99)
        assert cli_result.exit_code == exit_code, cli_result.stdout + cli_result.stderr
        (pipeline,) = cli_result.json["pipelines"]
        return pipeline

    def run_action(self, action, *options, file_id=None, exit_code=0):
        """Run a `deliveries` action on `file_id`, or else on the only held or failed file."""
        if not file_id:
            (stuck,) = self.get_status(exit_code=1)["stuck"]
            file_id = stuck["id"]
        location_options = ("--state", self.warehouse.state, "--json")
        cli_result = self.cli("deliveries", action, file_id, *location_options, *options)
        assert cli_result.exit_code == exit_code, cli_result.stderr
        return cli_result.json

    def ingest_or_skip(self, *options):
        """Ingest one new file, or skip it if its hints conflict. Return whether it was loaded."""
        cli_result = self.cli(*self.build_arguments(*options))
        if cli_result.exit_code:
            assert "it is unclear which is the later delivery" in cli_result.stderr
            self.run_action("skip")
        return not cli_result.exit_code

    def release(self, *options, exit_code=0):
        return self.run_action("release", *options, exit_code=exit_code)

    def read_rows(self, columns="*"):
        return sorted(
            self.warehouse.run_sql(f"SELECT {columns} FROM {self.table}"), key=_get_nulls_first_key
        )

    def read_pages(self):
        """Return the table's `page` values, concatenated in date order."""
        return "".join(page for _, page in self.read_rows("date, page"))


def _get_nulls_first_key(row):
    return [(cell is not None, cell) for cell in row]
