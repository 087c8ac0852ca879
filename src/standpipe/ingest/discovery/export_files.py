"""Recognize the data files of an export whose `to` is inside an ingest's source."""

import re

# As `export.transfers` names them: data/PARTITION/TIME-ID/part-00000.avro.
_DATA_FILE = re.compile(
    r"(?:^|/)data/(?:[^/]+/)?\d{8}T\d{6}-[\da-f]{12}/part-\d{5,}\.(?:avro|parquet)$"
)


def is_export_file(relative_path: str) -> bool:
    """Return whether a path relative to the source directory is an exported data file's.

    Loading it would ingest a table's own rows again. A source at or below an export's `data`
    directory selects those files on purpose, and its relative paths do not match.
    """
    return bool(_DATA_FILE.search(relative_path))
