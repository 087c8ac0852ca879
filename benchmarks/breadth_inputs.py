"""The input formats that only the breadth suite uses, derived from a report or an audience."""

import os
import shutil
import zipfile
from pathlib import Path
from typing import Any

import duckdb
import openpyxl
from isal import igzip

from benchmarks.inputs import create_audience, create_report
from benchmarks.measure import get_or_create_input


def create_gzip_report(row_count: int) -> Path:
    def write_input(path: Path) -> None:
        with (
            zipfile.ZipFile(create_report(row_count)).open("Report.csv") as text,
            igzip.open(path, "wb") as file,
        ):
            shutil.copyfileobj(text, file)

    return get_or_create_input(f"report-{row_count}.csv.gz", write_input)


def create_small_reports(file_count: int) -> Path:
    def write_input(directory: Path) -> None:
        directory.mkdir()
        for day in range(file_count):
            rows = "".join(f"{2000 + day}-01-01,page {index},{index}\n" for index in range(200))
            (path := directory / f"{day:05}.csv").write_text("Date,Page,Visits\n" + rows)
            os.utime(path, (1_768_000_000 + day,) * 2)

    return get_or_create_input(f"reports-{file_count}", write_input)


def create_json_audience(row_count: int) -> Path:
    source = f"read_csv('{create_audience(row_count)}', all_varchar = true)"
    return get_or_create_input(
        f"audience-{row_count}.jsonl",
        lambda path: duckdb.sql(f"COPY (FROM {source}) TO '{path}' (FORMAT json)"),
    )


def create_xlsx_audience(row_count: int) -> Path:
    def write_input(path: Path) -> None:
        sheet = (workbook := openpyxl.Workbook(write_only=True)).create_sheet()
        for line in create_audience(row_count).read_text().splitlines():
            sheet.append(line.split(","))
        workbook.save(path)

    return get_or_create_input(f"audience-{row_count}.xlsx", write_input)


def create_half_invalid_audience(row_count: int) -> Path:
    """Return an audience in which every second e-mail address lacks its @."""
    text = create_audience(row_count).read_bytes()
    for digit in b"13579":
        text = text.replace(b"%c@" % digit, b"%c " % digit)
    return get_or_create_input(
        f"audience-{row_count}-half-bad.csv", lambda path: path.write_bytes(text)
    )


def create_half_invalid_report(row_count: int) -> Path:
    """Return a report in which every second visit count is a word."""

    def write_input(path: Path) -> None:
        lines = (
            f"2026-01-01,page {index},{index if index % 2 else 'many'}\n"
            for index in range(row_count)
        )
        path.write_text("Date,Page,Visits\n" + "".join(lines))

    return get_or_create_input(f"report-{row_count}-half-bad.csv", write_input)


def add_channel(rows: Any) -> Any:
    return rows.assign(channel=rows["page"].str.upper(), twice=rows["visits"] * 2)
