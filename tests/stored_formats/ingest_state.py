"""Restores the ingests of format 1: their tables, ledgers, state and source directories.

| Table | Deliveries, in order |
|---|---|
| `pages` | See `PAGES`. Its last run had `on_overlap: hold`. |
| `products` | `Products.csv` twice, as undated snapshots. The source has the second. |
| `visitors` | One file, loaded with `TRANSFORM`, which hashes the column `email` |
| `regions` | `us/Pages.csv`, then `uk/Pages.csv`, which erased it under `on_overlap: replace` |
"""

from dataclasses import dataclass
from pathlib import Path

from standpipe.runtime.connections import Connections
from tests.fixtures import EmbeddedBackend, build_backend_options
from tests.stored_formats.directories import (
    FIXTURE_DIRECTORY,
    WORK_DIRECTORY,
    list_files,
    restore_directory,
)
from tests.stored_formats.tables import restore_tables

TRANSFORM = "tests.stored_formats.format_1.transforms:hash_email"
PAGES = {
    "replaced": "Pages_20260101-20260102.csv",
    "partly_replaced": "Pages_20260103-20260105.csv",
    "replacing": "Pages_20260101-20260103.csv",
    "restored": "Pages_20260106-20260107.csv",
    "duplicate": "Pages_20260106-20260107 (1).csv",
    "retracted": "Pages_20260107-20260108.csv",
    "skipped": "Pages_20260105-20260106.csv",
    "held": "Pages_20260104-20260105.csv",
    "failed": "Pages_20260110-20260111.csv",
}
"""The files of `pages` by their role. In a file's rows, the column `page` holds that role."""


@dataclass
class RestoredIngest:
    warehouse: object
    source_directory: Path
    """It has a subdirectory for each table."""

    def build_arguments(self, table, *options):
        """Return the arguments of `standpipe ingest` for a table and its source."""
        pattern = "*/Pages.csv" if table == "regions" else ""
        source = self.source_directory / table / pattern
        name = f"{self.warehouse.dataset}.{table}"
        return [
            "ingest",
            source,
            "--table",
            name,
            *build_backend_options(self.warehouse),
            "--json",
            *options,
        ]


def restore_ingest(warehouse):
    """Restore into a `warehouse` fixture, while `lock_work_directory` is held.

    The source files keep their paths and versions. The names of the warehouse, the dataset and
    the state store, which no stored fingerprint includes, become those of `warehouse`.
    """
    original = EmbeddedBackend(WORK_DIRECTORY / "ingest")
    name = "warehouse" if isinstance(warehouse, EmbeddedBackend) else warehouse.google.project
    replacements = {
        original.url: warehouse.url,
        original.state: warehouse.state,
        f"ingest/warehouse/{original.dataset}.": f"ingest/{name}/{warehouse.dataset}.",
        f'"table":"{original.dataset}.': f'"table":"{warehouse.dataset}.',
    }

    def rewrite(text):
        for old, new in replacements.items():
            text = text.replace(old, new)
        return text

    restore_tables(FIXTURE_DIRECTORY / "ingest/tables", warehouse, rewrite)
    with Connections() as connections:
        state = connections.resolve_url(warehouse.state)
        for key, path in list_files(FIXTURE_DIRECTORY / "ingest/state").items():
            is_record = path.suffix == ".json"
            content = rewrite(path.read_text()).encode() if is_record else path.read_bytes()
            (state / rewrite(key)).write(content)
    return RestoredIngest(warehouse, restore_directory("ingest", "source"))
