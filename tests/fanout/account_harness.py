"""A harness for a simulated Marketing Cloud account, and CSV sources for its data extensions."""

import csv
import json
from pathlib import Path

from standpipe.sandbox import Field

PEOPLE_FIELDS = [
    Field("Id", length=10, primary_key=True),
    Field("Name", length=20),
    Field("Phone", "Phone"),
]
APPEND_OPTIONS = ("--mode", "append", "--batch-rows", "10")
COUNT_FIELDS = ("delivered", "rejected", "unknown", "superseded", "unchanged")


def build_people_csv(row_count, name="Ada"):
    return "Id,Name\n" + "".join(f"{index:05},{name} {index}\n" for index in range(row_count))


def build_phones_csv(row_count, bad, good=""):
    """Return a CSV whose rows in `bad` have a phone number that only Marketing Cloud rejects."""
    return "Id,Phone\n" + "".join(
        f"{index},{'nope' if index in bad else good}\n" for index in range(row_count)
    )


def get_fields(result, *names):
    return tuple(result[name] for name in names)


def read_csv(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


class AccountHarness:
    """Runs `standpipe fanout` against a sandbox with the units a, b and c."""

    def __init__(self, cli, sandbox, directory):
        self.cli, self.sandbox, self.directory, self.units = cli, sandbox, directory, {}
        (directory / "units").mkdir()
        for name in "abc":
            self.add_unit(name)

    def add_unit(self, name):
        self.units[name] = unit = self.sandbox.add_unit(name)
        unit.add_data_extension("People", PEOPLE_FIELDS)
        self.configure(name)

    def configure(self, name, like=None, **changes):
        credentials = self.units[like or name].credentials | changes
        (self.directory / f"units/{name}.json").write_text(json.dumps(credentials))

    def allow_imports(self, name="a"):
        """Give the unit a File Location, and return its directory."""
        directory = self.directory / "imports" / name
        self.configure(name, file_location=self.units[name].add_file_location("Drop", directory))
        return directory

    def build_arguments(self, content, *options, to="a/People"):
        source = []
        if content is not None:
            source = [path := self.directory / "people.csv"]
            data = content.encode() if isinstance(content, str) else content
            if not path.exists() or path.read_bytes() != data:
                path.write_bytes(data)
        target = ["--to", to] if to else []
        return [
            "fanout",
            *source,
            "--config",
            self.directory / "units",
            *target,
            "--json",
            *options,
        ]

    def run(self, content, *options, exit_code=0, **target):
        self.last_result = cli_result = self.cli(*self.build_arguments(content, *options, **target))
        assert cli_result.exit_code == exit_code, cli_result.stderr
        for outcome in cli_result.json.get("targets", []):
            assert outcome["read"] == sum(outcome[name] for name in COUNT_FIELDS)
            assert min(outcome[name] for name in COUNT_FIELDS) >= 0
            assert 0 <= outcome["not_sent"] <= outcome["unknown"]
        return cli_result.json

    def send(self, content, *options, **expected):
        (outcome,) = self.run(content, *options, **expected)["targets"]
        return outcome

    def get_problem(self, content, *options, exit_code=1, **target):
        result = self.run(content, *options, exit_code=exit_code, **target)
        return result.get("problem") or next(
            outcome["problem"] for outcome in result["targets"] if outcome["problem"]
        )

    def get_rows(self, unit="a", key="People"):
        return sorted(tuple(row.values()) for row in self.units[unit].data_extensions[key].rows())

    def has_rows(self, text, unit="a", key="People"):
        """Return whether the data extension has exactly the Id and Name rows of the CSV `text`."""
        expected = [tuple(line.split(",")) for line in text.splitlines()[1:]]
        return [row[:2] for row in self.get_rows(unit, key)] == expected

    def count_sent_rows(self, unit="a"):
        return sum(request.rows for request in self.sandbox.submitted if request.unit == unit)

    def list_state_files(self, kind):
        return [
            path for path in (self.directory / ".standpipe" / kind).rglob("*") if path.is_file()
        ]

    def list_checkpoint_files(self):
        return self.list_state_files("checkpoints")
