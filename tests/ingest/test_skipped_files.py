"""Every file and zip member that is not loaded is listed with its reason."""

import os
from pathlib import Path

import pytest

from standpipe.state.layout import STATE_PREFIXES
from tests.ingest.harness import IngestHarness, build_daily_report
from tests.tabular.helpers import build_zip


def get_skip_reasons(result):
    return {file["name"]: file["reason"] for file in result["skipped"]}


def test_each_skipped_file_has_a_reason_in_json_and_text(ingest_harness):
    temporary_names = [".hidden.csv", "R.csv.part"]
    other_names = ["R.fin", "R_manifest.txt", "logo.png", "notes.txt"]
    ingest_harness.write_file("R.csv", build_daily_report(1, 1, "a"))
    for name in temporary_names:
        ingest_harness.write_file(name, build_daily_report(2, 2, "x"))
    for name in other_names:
        ingest_harness.write_file(name, "Files: 1\nRecords: 2\n")
    result = ingest_harness.ingest()
    assert result["ignored"] == sorted([*temporary_names, *other_names])
    assert ingest_harness.read_pages() == "a"
    output = ingest_harness.cli(
        *(argument for argument in ingest_harness.build_arguments() if argument != "--json")
    ).stdout
    for name, reason in get_skip_reasons(result).items():
        assert any(name in line and reason in line for line in output.splitlines())


@pytest.mark.parametrize("has_table", [True, False])
def test_file_with_the_tables_header_is_never_skipped(warehouse_harness, has_table):
    warehouse_harness.write_file("1.csv", build_daily_report(1, 1, "a"))
    if has_table:
        warehouse_harness.ingest()
    warehouse_harness.write_file("2.tab", "Date\tPage\tVisits\n2026-01-02\tb\t2\n")
    warehouse_harness.write_file("shipping_manifest_3.txt", build_daily_report(3, 3, "c"))
    warehouse_harness.write_file("4.dat", "Date,Page,Visits,Orders\n2026-01-04,d,4,1\n")
    warehouse_harness.write_file("other.txt", "Date,Product,Orders\n2026-01-05,shoe,1\n")
    assert warehouse_harness.ingest()["ignored"] == ["other.txt"]
    assert warehouse_harness.read_pages() == "abcd"


def test_named_file_is_never_skipped(ingest_harness):
    ingest_harness.ingest(
        source=ingest_harness.write_file("readme.txt", build_daily_report(1, 1, "a"))
    )
    assert ingest_harness.read_pages() == "a"


def test_skipped_file_is_downloaded_once(cli, ftp, embedded, monkeypatch):
    monkeypatch.setenv("STANDPIPE_FTP_USERNAME", ftp.username)
    monkeypatch.setenv("STANDPIPE_FTP_PASSWORD", ftp.password)
    harness = IngestHarness(cli, embedded, ftp.directory, ftp.url)
    harness.write_file("R.csv", build_daily_report(1, 1))
    harness.write_file("R_manifest.txt", "Files: 1\n")
    for _ in range(3):
        assert harness.ingest()["ignored"] == ["R_manifest.txt"]
    assert len(ftp.downloads) == 2


def test_zip_member_is_loaded_by_its_header_or_listed(warehouse_harness):
    members = {
        "part_1.txt": build_daily_report(1, 1, "a"),
        "shipping_manifest_2.txt": build_daily_report(2, 2, "b"),
    }
    (path := warehouse_harness.directory / "R.zip").write_bytes(
        build_zip(members | {"readme.txt": "Hello.\n"})
    )
    (delivery,) = warehouse_harness.ingest(source=path)["deliveries"]
    assert [member["name"] for member in delivery["skipped_members"]] == ["readme.txt"]
    assert warehouse_harness.read_pages() == "ab"


@pytest.mark.parametrize("pattern", ["", "*.csv", "R[1].csv"])
def test_brackets_in_a_literal_path_are_no_pattern(ingest_harness, pattern):
    ingest_harness.write_file("[eu]/R[1].csv", build_daily_report(1, 1, "a"))
    ingest_harness.ingest(source=ingest_harness.directory / "[eu]" / pattern)
    assert ingest_harness.read_pages() == "a"


@pytest.mark.parametrize("state", ["state", "."])
def test_wide_pattern_loads_nothing_of_the_state_or_the_warehouse(ingest_harness, tmp_path, state):
    ingest_harness.write_file("R.csv", build_daily_report(1, 1, "a"))
    for directory in STATE_PREFIXES:
        (path := tmp_path / state / directory / "fanout/x.json").parent.mkdir(parents=True)
        path.write_text('{"format":1,"page":"x"}')
        os.utime(path, (1_768_000_000,) * 2)
    arguments = ingest_harness.build_arguments(source=tmp_path / "**")
    arguments[arguments.index("--state") + 1] = tmp_path / state
    for expected in (["loaded"], []):
        result = ingest_harness.cli(*arguments).json
        assert [delivery["outcome"] for delivery in result["deliveries"]] == expected
    assert all("Standpipe" in reason for reason in get_skip_reasons(result).values())
    assert str(Path(state, "appended/fanout/x.json")) in result["ignored"]


def test_relabelled_variable_is_reported(warehouse_harness):
    warehouse_harness.write_file("1.csv", "Date,Plan (v3) (evar3)\n2026-01-01,a\n")
    warehouse_harness.write_file("2.csv", "Date,Country (v3) (evar3)\n2026-01-02,b\n")
    cli_result = warehouse_harness.cli(*warehouse_harness.build_arguments())
    assert [delivery["relabelled"] for delivery in cli_result.json["deliveries"]] == [
        {},
        {"plan_v3_evar3": ["Plan (v3) (evar3)", "Country (v3) (evar3)"]},
    ]
    assert "is now 'Country (v3) (evar3)'" in cli_result.stderr
