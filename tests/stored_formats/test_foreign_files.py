"""Files that other programs leave in the state store or an export change no run's outcome."""

import pytest

from standpipe.state.records import DamagedRecordError, Record
from tests.fixtures import build_backend_options
from tests.stored_formats.export_state import LAKE_DIRECTORY, WAREHOUSE
from tests.stored_formats.fanout_state import DIRECTORY, build_arguments

FOREIGN_NAMES = [".DS_Store", "Thumbs.db", "desktop.ini"]
COPY_PATTERNS = ["._{name}", "{name}~", "{name}.bak", ".{name}.swp", "#{name}#"]
COPY_PATTERNS += ["{stem} copy{suffix}", "{stem} (1){suffix}", "~${name}"]
CONTENT = b"\0\5\26\7 not JSON"


def add_foreign_files(root):
    """Add system files to each directory below `root`, and backups beside each file."""
    for path in [root, *root.rglob("*")]:
        if path.is_dir():
            foreign_paths = [path / name for name in FOREIGN_NAMES]
        else:
            parts = {"name": path.name, "stem": path.stem, "suffix": path.suffix}
            foreign_paths = [path.with_name(pattern.format(**parts)) for pattern in COPY_PATTERNS]
        for foreign_path in foreign_paths:
            foreign_path.write_bytes(CONTENT)


def test_load_all_skips_foreign_files_but_not_damaged_records(root):
    Record().save(root / "a.json")
    copies = [pattern.format(name="a.json", stem="a", suffix=".json") for pattern in COPY_PATTERNS]
    for name in [*FOREIGN_NAMES, *copies]:
        (root / name).write(CONTENT)
    assert Record.load_all(root.list_files()) == [Record()]
    (root / "b.json").write(CONTENT)
    with pytest.raises(DamagedRecordError, match=r"b\.json"):
        Record.load_all(root.list_files())


def test_ingest_and_its_status_ignore_foreign_files(cli, embedded, tmp_path):
    (source := tmp_path / "Pages.csv").write_text("Date,Page,Visits\n2026-01-01,home,1\n")
    arguments = [
        "ingest",
        source,
        "--table",
        "data.pages",
        *build_backend_options(embedded),
        "--json",
    ]
    (embedded.directory / "state/pending/ingest/warehouse/data.pages").mkdir(parents=True)
    add_foreign_files(embedded.directory / "state")
    assert cli(*arguments).exit_code == 0
    add_foreign_files(embedded.directory / "state")
    assert cli(*arguments).json["unchanged"] == 1
    assert cli("status", "--state", embedded.state).exit_code == 0


def test_export_resumes_despite_foreign_files(cli, format_1_export):
    (checkpoint,) = WAREHOUSE.read_files("checkpoints")
    extract = checkpoint.rpartition("/")[2].removesuffix(".json")
    arguments = [
        "export",
        "data.t_*",
        "--to",
        LAKE_DIRECTORY / "shards",
        *build_backend_options(WAREHOUSE),
    ]
    assert cli(*arguments, "--month", "2026-02").exit_code == 0  # leaves a directory of leases
    add_foreign_files(WAREHOUSE.directory)
    result = cli(*arguments, "--json")
    assert (result.exit_code, result.json["unchanged"]) == (0, 2)
    assert result.json["pieces"][0]["location"].endswith(f"/{extract}/")


def test_export_status_ignores_foreign_files(cli, format_1_glue):
    expected = cli("status", "--state", WAREHOUSE.state, "--json").json
    add_foreign_files(WAREHOUSE.directory)
    assert cli("status", "--state", WAREHOUSE.state, "--json").json == expected


@pytest.mark.parametrize(
    ("scenario", "sent_count"), [("unfinished_append", 2), ("append_inbox", 2), ("changes", 0)]
)
def test_fanout_resumes_despite_foreign_files(cli, units, sandbox, scenario, sent_count):
    add_foreign_files(DIRECTORY / "state")
    assert cli(*build_arguments(scenario)).exit_code == 0
    assert sum(submission.rows for submission in sandbox.submitted) == sent_count


def test_foreign_file_does_not_end_the_checkpoint_of_another_append(cli, units):
    add_foreign_files(DIRECTORY / "state")
    (other_source := DIRECTORY / "other.csv").write_text("Id,Name\n9,Zoe\n")
    assert cli(*build_arguments("unfinished_append", other_source)).exit_code == 0
    assert cli(*build_arguments("unfinished_append")).exit_code == 0
    assert [unit.data_extensions["Log"].row_count for unit in units.values()] == [7, 7]


def test_fanout_status_ignores_foreign_files(cli, units):
    expected = cli("status", "--state", DIRECTORY / "state", "--json").json
    add_foreign_files(DIRECTORY / "state")
    assert cli("status", "--state", DIRECTORY / "state", "--json").json == expected
