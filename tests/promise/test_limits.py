"""Input beyond a documented limit is rejected within a memory and CPU time budget."""

import io
import re
import resource
import subprocess
import sys
import zipfile

import duckdb
import openpyxl
import pytest
from isal import igzip

from tests.tabular.helpers import build_csv, build_raw_workbook
from tests.tabular.workbooks import SHEET_PART, STYLES_PART, edit_part

MAX_MEMORY_MB, CPU_SECONDS = 450, 20
ONE_MEGABYTE = b"x" * 10**6
# A child's peak memory starts at its parent's, so a small parent starts the command.
LAUNCHER_SCRIPT = """
import os, sys
_, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)
print(os.waitstatus_to_exitcode(status), usage.ru_maxrss // 1000)
"""


def build_gzip_bomb(head, block):
    """Return gzip data of `head` and repeats of `block` that decompresses to 2 GB."""
    return igzip.compress(head) + igzip.compress(block) * (2 * 10**9 // len(block))


def build_zip(head, block, repeat_count):
    with zipfile.ZipFile(
        buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1
    ) as file:
        file.writestr("a.csv", head + block * repeat_count)
    return buffer.getvalue()


def build_wide_workbook():
    workbook = openpyxl.Workbook()
    workbook.active.append([f"c{index}" for index in range(5_001)])
    workbook.save(buffer := io.BytesIO())
    return buffer.getvalue()


def build_padded_workbook(part, pattern):
    """Return a workbook with 190 MB of empty tags inserted before `pattern` in `part`."""
    return edit_part(
        build_raw_workbook(b"x", False), part, pattern, lambda match: "<a/>" * 47_500_000 + match[0]
    )


ROWS = b"a,b\n" * 250_000
WIDE_ROWS = (b"1," * 5_000 + b"1\n") * 100
CASES = {
    "columns": (
        lambda: build_gzip_bomb(
            b",".join(b"c%d" % index for index in range(5_001)) + b"\n", WIDE_ROWS
        ),
        "5,000",
    ),
    "xlsx columns": (build_wide_workbook, "5,000"),
    "json keys": (lambda: b"".join(b'{"k%d": 1}\n' % index for index in range(200_000)), "5,000"),
    "header": (lambda: build_gzip_bomb(b"", ONE_MEGABYTE), "header"),
    "row": (lambda: build_gzip_bomb(b"x,y\n" + ROWS + b"1,", ONE_MEGABYTE), "16 MB"),
    "open quote": (lambda: build_gzip_bomb(b"x,y\n" + ROWS + b'1,"', ROWS), "16 MB"),
    "json record": (lambda: build_gzip_bomb(b'{"a": "', ONE_MEGABYTE), "16 MB"),
    "json array": (lambda: build_gzip_bomb(b'[{"a": "', ONE_MEGABYTE), "16 MB"),
    "json nesting": (lambda: build_gzip_bomb(b'{"a": ', b"[" * 10**6), "nested more than 100"),
    "xlsx cell": (lambda: build_raw_workbook(ONE_MEGABYTE * 190, is_shared=False), "16 MB"),
    "xlsx cells": (
        lambda: build_raw_workbook(ONE_MEGABYTE, is_shared=False, cell_count=190),
        "16 MB",
    ),
    "xlsx shared cell": (lambda: build_raw_workbook(ONE_MEGABYTE * 190, is_shared=True), "16 MB"),
    "xlsx repeated cell": (
        lambda: build_raw_workbook(ONE_MEGABYTE, is_shared=True, cell_count=2_000),
        "16 MB",
    ),
    "xlsx shared strings": (
        lambda: build_raw_workbook(ONE_MEGABYTE * 200, is_shared=True),
        "200 MB",
    ),
    "xlsx tags": (
        lambda: build_padded_workbook(SHEET_PART, "</row></sheetData>"),
        "A row of the workbook",
    ),
    "xlsx styles": (lambda: build_padded_workbook(STYLES_PART, "</styleSheet>"), "10 MB"),
    "xlsx size": (
        lambda: build_raw_workbook(ONE_MEGABYTE, is_shared=False, cell_count=60),
        "0.05 GB",
    ),
    "gzip size": (
        lambda: build_gzip_bomb(b"x,y\n", (ONE_MEGABYTE[:998] + b",1\n") * 1000),
        "0.05 GB",
    ),
    "zip size": (lambda: build_zip(b"x,y\n", ROWS, 60), "0.05 GB"),
}


def run_ingest(directory, content, *options):
    """Ingest `content`, assert the memory limit, and return the exit code and the output."""
    (directory / "input").write_bytes(content)
    command = ["-m", "standpipe", "ingest", "input", "--table", "a.b", *options]
    process = subprocess.run(
        [sys.executable, "-S", "-c", LAUNCHER_SCRIPT, sys.executable, *command],
        cwd=directory,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS)),
    )
    exit_code, peak_memory_mb = map(int, process.stdout.splitlines()[-1].split())
    assert "Traceback" not in process.stderr
    assert peak_memory_mb < MAX_MEMORY_MB
    return exit_code, process.stdout + process.stderr


@pytest.mark.parametrize("case", CASES)
def test_input_beyond_a_limit_is_rejected_within_memory_and_cpu_limits(tmp_path, case):
    build_content, message = CASES[case]
    options = ["--max-unpacked-gb", "0.05"] if case.endswith("size") else []
    exit_code, output = run_ingest(tmp_path, build_content(), *options)
    assert re.search(message, output), output
    assert exit_code == 1


@pytest.mark.parametrize(
    ("header_ending", "line_ending"), [(b"\n", b"\n"), (b"\n", b"\r"), (b"\r", b"\n")]
)
@pytest.mark.parametrize(("line", "expected_code"), [(b"", 0), (b"x", 1)], ids=["blank", "short"])
def test_short_lines_under_a_wide_header_stay_within_memory_limit(
    tmp_path, line, expected_code, header_ending, line_ending
):
    header = b",".join(b"c%d" % index for index in range(300)) + header_ending
    exit_code, output = run_ingest(
        tmp_path, header * 2 + (line + line_ending) * 1_000_000, "--header-line", "1"
    )
    assert exit_code == expected_code, output


def test_wide_table_is_created_with_all_descriptions_within_memory_limit(tmp_path):
    header = [f"Detail {index}" for index in range(1_500)]
    exit_code, output = run_ingest(
        tmp_path, build_csv([header, ["x"] * 1_500]).encode(), "--header-line", "1"
    )
    assert exit_code == 0, output
    with duckdb.connect(tmp_path / ".standpipe/warehouse.duckdb") as database:
        query = "SELECT comment FROM duckdb_columns() WHERE table_name = 'b'"
        descriptions = database.execute(f"{query} ORDER BY column_index").fetchmany(1_500)
        tables = database.execute("SELECT table_name FROM duckdb_tables()").fetchall()
    assert descriptions == [(name,) for name in header]
    assert sorted(tables) == [("_standpipe_ledger_b",), ("b",)]


def test_wide_table_is_loaded_within_memory_limit(tmp_path):
    header = b",".join(b"c%d" % index for index in range(600)) + b"\n"
    rows = (b"word," * 599 + b"word\n") * 1_000
    content = igzip.compress(header) + igzip.compress(rows) * 40
    exit_code, output = run_ingest(tmp_path, content, "--header-line", "1")
    assert (exit_code, "Loaded 40,000 rows" in output) == (0, True)
