from compression import zstd
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from tests.fixtures import build_backend_options
from tests.ingest.harness import build_daily_report
from tests.tabular.typed_files import build_avro, build_parquet

COLUMNS = {
    "Date": [date(2026, 3, 4)],
    "Visits": ["007"],
    "Clicks": [1234],
    "Rate": [1.234],
    "Cost": [Decimal("1.234")],
    "Active": [True],
    "Opened": [datetime(2026, 3, 4, 5)],
    "Tags": [["a"]],
}


def test_preview_shows_the_types_of_the_file(cli, tmp_path):
    timestamp_column = {"Sent": [datetime(2026, 3, 4, tzinfo=UTC)]}
    (path := tmp_path / "file").write_bytes(build_parquet(COLUMNS | timestamp_column))
    result = cli("preview", path, "--json").json
    assert " ".join(column["type"] for column in result["columns"]) == (
        "DATE STRING INT64 FLOAT64 NUMERIC BOOL DATETIME STRING TIMESTAMP"
    )
    assert (result["granularity"], result["problem"]) == ("day", None)


@pytest.mark.parametrize(
    "options",
    [[], ["--decimal-mark", "comma"], ["--date-format", "%Y-%d-%m"], ["--date-format", "%b-%y"]],
)
def test_typed_values_do_not_depend_on_settings(ingest_harness, options):
    (ingest_harness.directory / "a.parquet").write_bytes(build_parquet(COLUMNS | {"Label": [1.5]}))
    assert ingest_harness.ingest_for_outcomes("--columns", "Label=STRING", *options) == ["loaded"]
    expected = [values[0] for values in COLUMNS.values()][:-1]
    assert ingest_harness.read_rows(", ".join([*COLUMNS, "label"])) == [(*expected, '["a"]', "1.5")]


def test_directory_source_loads_each_format_into_the_existing_columns(ingest_harness):
    (ingest_harness.directory / "1.csv.zst").write_bytes(
        zstd.compress(build_daily_report(1, 1, "a").encode())
    )
    assert ingest_harness.ingest_for_outcomes() == ["loaded"]
    columns = {"Date": ["2026-01-02"], "Page": ["b"], "Visits": [2.0]}
    (ingest_harness.directory / "2.parquet").write_bytes(build_parquet(columns))
    field_types = {"Date": "long", "Page": "string", "Visits": "string"}
    (ingest_harness.directory / "3.avro").write_bytes(
        build_avro(field_types, [[20260103, "c", "3"]])
    )
    assert ingest_harness.ingest_for_outcomes() == ["loaded", "loaded"]
    assert (ingest_harness.read_pages(), ingest_harness.read_rows("visits")) == (
        "abc",
        [(1,), (2,), (3,)],
    )
    (ingest_harness.directory / "4.avro").write_bytes(
        build_avro(field_types, [[20260101, "d", "4"]])
    )
    assert ingest_harness.ingest_for_outcomes(exit_code=1) == ["held"]


@pytest.mark.parametrize("file_format", ["avro", "parquet"])
def test_export_inside_the_source_is_skipped_unless_it_is_the_source(
    ingest_harness, cli, file_format
):
    ingest_harness.write_file("1.csv", build_daily_report(1, 2))
    ingest_harness.ingest()
    export_directory = ingest_harness.directory / "lake"
    query = f"SELECT date, page, visits FROM {ingest_harness.table}"
    export_result = cli(
        "export",
        "--query",
        query,
        "--to",
        export_directory,
        "--format",
        file_format,
        *build_backend_options(ingest_harness.warehouse),
    )
    assert export_result.exit_code == 0, export_result.stderr
    result = ingest_harness.ingest(source=f"{ingest_harness.directory}/**/*.{file_format}")
    assert not result["deliveries"]
    assert "it belongs to a Standpipe export" in str(result)
    expected = ingest_harness.read_rows("date, page, visits")
    ingest_harness.table += "_copy"
    assert ingest_harness.ingest_for_outcomes(source=f"{export_directory}/data/**") == ["loaded"]
    assert ingest_harness.read_rows("date, page, visits") == expected
