"""The fan-outs of format 1, and the simulated account that they were sent to."""

from unittest.mock import patch
from uuid import NAMESPACE_URL, uuid5

from standpipe.sandbox import Field
from tests.stored_formats.directories import (
    FIXTURE_DIRECTORY,
    WORK_DIRECTORY,
    read_json,
    restore_directory,
    write_json,
)

DIRECTORY = WORK_DIRECTORY / "fanout"
_PEOPLE_FIELDS = [Field("Id", length=10, primary_key=True), Field("Name", length=20)]
_LOG_FIELDS = [Field("Id"), Field("Name")]
_EXTENSIONS = {
    "Changes": [*_PEOPLE_FIELDS, Field("Score", "Decimal", 6, 2, default="0")],
    "Club": [*_PEOPLE_FIELDS, Field("Member", "Boolean")],
    **dict.fromkeys(["Upsert", "Rejects", "Held", "Broken"], _PEOPLE_FIELDS),
    **dict.fromkeys(["Log", "Finished", "Dropped"], _LOG_FIELDS),
}
_BATCH_OPTIONS = ["--batch-rows", "2", "--uploads", "1"]
_MIRROR_OPTIONS = ["--mode", "mirror", "--member-field", "Member"]
_APPEND_OPTIONS = ["--mode", "append", *_BATCH_OPTIONS]
_CHANGES_ONLY_OPTIONS = ["--changes-only", "--full-every", "36500", "--date-format", "%d.%m.%Y"]
_READ_OPTIONS = ["--rename", "Prénom=Name", "--ignore-columns", "Note", "--max-unpacked-gb", "0.5"]
_OPTIONS = {
    "changes": ["--to", "a/Changes", *_CHANGES_ONLY_OPTIONS],
    "mirror": ["--to", "a/Club", *_MIRROR_OPTIONS],
    "unfinished_mirror": ["--to", "b/Club", *_MIRROR_OPTIONS, *_BATCH_OPTIONS],
    "unfinished_upsert": ["--to", "a/Upsert", *_BATCH_OPTIONS, *_READ_OPTIONS],
    "unfinished_append": ["--to", "a/Log", "--to", "b/Log", *_APPEND_OPTIONS],
    "finished_append": ["--to", "a/Finished", *_APPEND_OPTIONS],
    "rejects": ["--to", "a/Rejects"],
    "inbox": [],
    "append_inbox": [*_APPEND_OPTIONS, "--max-age", "36500d"],
}


def build_arguments(scenario, source=None):
    """Return the arguments of `standpipe fanout` for a key of `_OPTIONS`."""
    if scenario.endswith("inbox"):
        source_arguments = ["--inbox", DIRECTORY / "source" / scenario]
    else:
        source_arguments = [source or DIRECTORY / "source" / f"{scenario}.csv"]
    locations = ["--config", DIRECTORY / "units", "--state", DIRECTORY / "state"]
    return ["fanout", *source_arguments, *locations, "--json", *_OPTIONS[scenario]]


def create_units(sandbox):
    """Create units a and b with fixed secrets and data extension ids, which the state records."""
    units = {}
    for name in "ab":
        units[name] = unit = sandbox.add_unit(name)
        unit.client_secret = f"dummy-secret-{name}"
        for key, fields in _EXTENSIONS.items():
            extension_id = uuid5(NAMESPACE_URL, f"{name}/{key}")
            with patch("standpipe.sandbox.data_extension.uuid4", return_value=extension_id):
                unit.add_data_extension(key, fields)
        write_json(DIRECTORY / "units" / f"{name}.json", unit.credentials)
    return units


def restore_fanout(sandbox):
    """Restore the sources, the state and the data extensions' rows. Return the units."""
    restore_directory("fanout", "source")
    restore_directory("fanout", "state")
    units = create_units(sandbox)
    for target, rows in read_json(FIXTURE_DIRECTORY / "fanout/data_extensions.json").items():
        name, key = target.split("/")
        for row in rows:
            assert units[name].data_extensions[key].write_row(row, upsert=False) is None
    return units
