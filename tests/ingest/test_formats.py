"""An ingest of JSON or of a workbook gives the table that the same rows give as CSV."""

import io
import json
from datetime import date

import pandas as pd
import pytest

RECORDS = [
    {"Date": "2026-01-01", "Page": "a", "Campaign": "sale", "Visits": 1},
    {"Date": "2026-01-01", "Page": "b"},
    {"Page": "c"},
    {"Date": "2026-01-02", "Page": "d", "Campaign": None, "Visits": 2},
]


def build_workbook():
    pd.DataFrame(RECORDS).to_excel(file := io.BytesIO(), index=False)
    return file.getvalue()


FILE_BUILDERS = {
    "csv": lambda: pd.DataFrame(RECORDS).to_csv(index=False).encode(),
    "array": lambda: json.dumps(RECORDS).encode(),
    "lines": lambda: "\n".join(map(json.dumps, RECORDS)).encode(),
    "xlsx": build_workbook,
}


@pytest.mark.parametrize("file_format", FILE_BUILDERS)
def test_missing_record_field_is_loaded_as_null(ingest_harness, file_format):
    (path := ingest_harness.directory / "report").write_bytes(FILE_BUILDERS[file_format]())
    ingest_harness.ingest("--max-rejected", "1", source=path, exit_code=3)
    assert ingest_harness.read_rows("date, page, campaign, visits") == [
        (date(2026, 1, 1), "a", "sale", 1),
        (date(2026, 1, 1), "b", None, None),
        (date(2026, 1, 2), "d", None, 2),
    ]
