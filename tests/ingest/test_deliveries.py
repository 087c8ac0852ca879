import os
import threading
from datetime import date
from decimal import Decimal

import pytest

from tests.fixtures import wait_until
from tests.ingest.harness import IngestHarness, build_daily_report

REPORT_TEXT = (
    "\ufeffDate,Account (v3) (evar3),Visitor ID,Visits,Revenue,Video: 25% (e27) (event27)\r\n"
    '"January 1, 2026",007,01234567890123456789012345678901234567,3,19.99,1\r\n'
    '"January 2, 2026",,null,0,0.10,0.5\r\n'
)


@pytest.fixture
def ftp_harness(cli, ftp, warehouse, monkeypatch):
    monkeypatch.setenv("STANDPIPE_FTP_USERNAME", ftp.username)
    monkeypatch.setenv("STANDPIPE_FTP_PASSWORD", ftp.password)
    return IngestHarness(cli, warehouse, ftp.directory, ftp.url)


def test_ftp_report_is_loaded_once_into_a_typed_table(ftp_harness, ftp):
    source_path = ftp_harness.write_file("Report 20260101 - 20260107.zip", REPORT_TEXT)
    assert ftp_harness.ingest_for_outcomes() == ["loaded"]
    assert ftp_harness.ingest()["unchanged"] == 1

    assert ftp_harness.read_rows("date, account_v3_evar3, visitor_id, visits, revenue") == [
        (date(2026, 1, 1), "007", "01234567890123456789012345678901234567", 3, Decimal("19.99")),
        (date(2026, 1, 2), None, "null", 0, Decimal("0.1")),
    ]
    warehouse = ftp_harness.warehouse
    columns = warehouse.get_columns("pages")
    assert columns["date"] == ("DATE", "Date")
    assert columns["video_25_e27_event27"] == ("NUMERIC", "Video: 25% (e27) (event27)")
    assert columns["visits"][0] == "INTEGER"
    metadata_columns = "_source, _range_start, _range_end, UNIX_SECONDS(_delivered_at)"
    assert set(ftp_harness.read_rows(metadata_columns)) == {
        ("default", date(2026, 1, 1), date(2026, 1, 7), source_path.stat().st_mtime)
    }
    assert list(warehouse.read_files("archive").values()) == [source_path.read_bytes()]
    assert warehouse.read_files("staging") == warehouse.read_files("pending") == {}
    assert warehouse.list_tables() == {"pages", "_standpipe_ledger_pages"}
    assert len(ftp.downloads) == 1


@pytest.mark.parametrize("warehouse", ["embedded"], indirect=True)
def test_new_file_under_a_reused_name_is_loaded_over_one_connection(ftp_harness, ftp):
    ftp_harness.write_file("Report.zip", build_daily_report(1, 2, "a"))
    ftp_harness.ingest()
    ftp_harness.write_file("Report.zip", build_daily_report(3, 4, "b"))
    ftp_harness.write_file("Other.zip", build_daily_report(5, 5, "c"))
    assert ftp_harness.ingest_for_outcomes() == ["loaded", "loaded"]
    assert (ftp_harness.read_pages(), ftp.login_count) == ("aabbc", 2)


@pytest.mark.parametrize("warehouse", ["embedded"], indirect=True)
def test_growing_file_waits_for_a_later_run(ftp_harness, ftp):
    path, stop_event = ftp.directory / "Report.csv", threading.Event()
    path.write_text(build_daily_report(1, 1))

    def append_lines():
        with path.open("a", buffering=1) as file:
            while not stop_event.wait(0.005):
                file.write("\n")

    (writer := threading.Thread(target=append_lines)).start()
    try:
        assert ftp_harness.ingest_for_outcomes("--settle-seconds", "0.5") == ["waiting"]
    finally:
        stop_event.set()
        writer.join()
    assert ftp.downloads == []
    assert ftp_harness.ingest_for_outcomes("--settle-seconds", "0.1") == ["loaded"]


@pytest.mark.parametrize("scheme", ["gs", "s3", "sftp"])
def test_ingest_loads_from_gcs_s3_and_sftp(request, ingest_harness, scheme, monkeypatch):
    content = build_daily_report(1, 3).encode()
    if scheme == "gs":
        url = f"gs://{(bucket := request.getfixturevalue('gcs_bucket'))}"
        storage = request.getfixturevalue("google").storage
        storage.bucket(bucket).blob("in/R.csv").upload_from_string(content)
    elif scheme == "s3":
        url = f"s3://{(bucket := request.getfixturevalue('s3_bucket'))}"
        request.getfixturevalue("aws").s3.put_object(Bucket=bucket, Key="in/R.csv", Body=content)
    else:
        server = request.getfixturevalue("sftp")
        for name in ("username", "private_key", "host_key"):
            monkeypatch.setenv(f"STANDPIPE_SFTP_{name.upper()}", getattr(server, name))
        IngestHarness(ingest_harness.cli, ingest_harness.warehouse, server.directory).write_file(
            "in/R.csv", build_daily_report(1, 3)
        )
        url = server.url
    assert ingest_harness.ingest_for_outcomes(source=f"{url}/in/*.csv") == ["loaded"]
    assert ingest_harness.ingest(source=f"{url}/in")["unchanged"] == 1
    assert len(ingest_harness.read_rows("page")) == 3


def test_resend_with_the_same_content_is_a_duplicate(warehouse_harness):
    warehouse_harness.write_file("Report.zip", build_daily_report(1, 2))
    warehouse_harness.write_file("Resent.csv", build_daily_report(1, 2))
    assert warehouse_harness.ingest_for_outcomes() == ["loaded", "duplicate"]
    assert warehouse_harness.ingest()["unchanged"] == 2
    assert len(warehouse_harness.read_rows("page")) == 2


def test_same_totals_for_another_range_are_a_new_delivery(ingest_harness):
    for name in ("R 20260101-20260107.csv", "R 20260108-20260114.csv"):
        ingest_harness.write_file(name, "Page,Visits\nhome,5\n")
    assert ingest_harness.ingest_for_outcomes() == ["loaded", "loaded"]
    assert ingest_harness.read_rows("_range_start") == [(date(2026, 1, 1),), (date(2026, 1, 8),)]


@pytest.mark.parametrize("text", ["", "\ufeff", "Date,Page,Visits\n"])
def test_empty_report_loads_and_replaces_no_rows(ingest_harness, text):
    ingest_harness.write_file("R 20260101-20260107.csv", build_daily_report(1, 2))
    ingest_harness.write_file("Again 20260101-20260107.csv", text)
    assert ingest_harness.ingest_for_outcomes("--on-overlap", "replace") == ["loaded", "loaded"]
    assert len(ingest_harness.read_rows("page")) == 2


def test_failed_delivery_does_not_block_others(warehouse_harness):
    invalid_path = warehouse_harness.write_file(
        "1.csv", build_daily_report(1, 1) + '"January 2, 2026",home,many\n'
    )
    warehouse_harness.write_file("2.csv", build_daily_report(3, 3, "b"))
    problem = warehouse_harness.ingest_for_problem()
    assert "line 3: the value in column visits is not a valid INT64" in problem
    assert warehouse_harness.read_pages() == "b"
    assert warehouse_harness.ingest_for_outcomes(exit_code=1) == ["failed earlier"]
    assert warehouse_harness.ingest_for_outcomes(source=invalid_path, exit_code=1) == ["failed"]
    assert warehouse_harness.ingest_for_outcomes("--max-rejected", "1", exit_code=3) == ["loaded"]
    assert warehouse_harness.read_pages() == "homeb"


def test_rejects_file_has_line_numbers_and_reasons(ingest_harness):
    ingest_harness.write_file(
        "R.csv", build_daily_report(1, 1) + 'Total,=1+1,9\n"January 2, 2026",home\n,x,1\n'
    )
    assert "More than 2 rows" in ingest_harness.ingest_for_problem("--max-rejected", "2")
    (delivery,) = ingest_harness.ingest("--max-rejected", "3", exit_code=3)["deliveries"]
    assert (delivery["read"], delivery["loaded"], delivery["rejected"]) == (4, 1, 3)
    (text,) = ingest_harness.warehouse.read_files("rejects").values()
    assert sorted(text.decode("utf-8-sig").splitlines()[1:]) == [
        '3,"Date holds a value that is not a DATE in any known format","Total","\'=1+1","9"',
        '4,"the row has 2 cells, but the header has 3","January 2, 2026","home",',
        '5,"Date is empty",,"x","1"',
    ]


def test_dry_run_plans_across_files_and_writes_nothing(ingest_harness, tmp_path):
    ingest_harness.write_file("1.csv", build_daily_report(1, 3))
    ingest_harness.write_file("2.csv", build_daily_report(3, 4))
    assert ingest_harness.ingest_for_outcomes("--dry-run", exit_code=1) == ["loaded", "held"]
    assert [path.name for path in tmp_path.iterdir()] == ["drop"]


def test_recursive_pattern_does_not_load_the_archive(ingest_harness, tmp_path):
    ingest_harness.write_file("R.csv", build_daily_report(1, 1))
    for expected in (["loaded"], []):
        assert ingest_harness.ingest_for_outcomes(source=tmp_path / "**/*.csv") == expected


def test_concurrent_runs_load_each_file_once(warehouse_harness, spawn):
    for day in range(1, 4):
        warehouse_harness.write_file(f"{day}.csv", build_daily_report(day, day, "a"))
    processes = [spawn(*warehouse_harness.build_arguments()) for _ in range(3)]
    assert [process.wait(120) for process in processes] == [0, 0, 0]
    assert warehouse_harness.read_pages() == "aaa"


def test_run_waits_for_the_duckdb_file_lock(ingest_harness, spawn):
    import duckdb

    ingest_harness.write_file("R.csv", build_daily_report(1, 1))
    with duckdb.connect(ingest_harness.warehouse.url):
        process = spawn(*ingest_harness.build_arguments())
        os.set_blocking(process.stderr.fileno(), False)
        wait_until(lambda: b"Waiting for another process" in (process.stderr.buffer.read() or b""))
    assert process.wait(60) == 0
    assert ingest_harness.read_pages() == "home"


def test_file_with_a_non_utf_8_name_is_loaded_once(ingest_harness):
    ingest_harness.write_file(os.fsdecode(b"caf\xe9.csv"), build_daily_report(1, 1))
    assert ingest_harness.ingest()["deliveries"][0]["name"] == "caf\\xe9.csv"
    assert ingest_harness.ingest()["unchanged"] == 1


def test_local_file_still_being_written_is_loaded_only_when_complete(ingest_harness):
    (path := ingest_harness.directory / "R.csv").write_text("Page,Visits\nhome,1")
    (writer := threading.Timer(1, lambda: path.write_text("Page,Visits\nhome,1234\n"))).start()
    ingest_harness.ingest()
    writer.join()
    ingest_harness.ingest()
    assert ingest_harness.read_rows("visits") == [(1234,)]


def test_rows_that_exceed_duckdbs_default_memory_are_loaded_once(ingest_harness):
    rows = "".join(f"2026-01-01,{index:02}{'x' * 15_000_000}\n" for index in range(12))
    ingest_harness.write_file("1.csv", "Date,Page\n2026-01-01,home\n" + rows)
    assert ingest_harness.ingest_for_outcomes() == ["loaded"]
    expected = [(f"{index:02}", 15_000_002) for index in range(12)]
    assert ingest_harness.read_rows("left(page, 2), length(page)") == [*expected, ("ho", 4)]
