"""Synthetic reports and audiences, identical on every run."""

import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.measure import get_or_create_input

Columns = dict[str, pa.Array]
_WORDS = ["shoes", "bags", "sale", "search", "cart", "home", "outlet", "women", "men", "kids"]
_WORDS += ["running", "winter", "gifts", "new"]


def write_report(path: Path, row_count: int, column_count: int) -> None:
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive,
        archive.open("Report.csv", "w", force_zip64=True) as file,
    ):
        step = 1_000_000 // column_count
        file.writelines(
            _encode_csv(
                _build_report_batch(start, min(step, row_count - start), row_count, column_count)
                for start in range(0, row_count, step)
            )
        )


def write_audience(path: Path, row_count: int, change_interval: int = 0) -> None:
    """Write an audience. With `change_interval` N, every Nth customer has a different city."""

    def build_batch(start: int) -> Columns:
        columns = _build_audience_batch(start, size := min(100_000, row_count - start))
        if change_interval:
            is_changed = (start + np.arange(size)) % change_interval == 0
            columns["City"] = pc.if_else(is_changed, "elsewhere", columns["City"])
        return columns

    with path.open("wb") as file:
        file.writelines(_encode_csv(map(build_batch, range(0, row_count, 100_000))))


def write_wide_audience(path: Path, row_count: int) -> None:
    rng = np.random.default_rng(0)
    columns = {"Id": _format_digits(np.arange(row_count), 100)}
    columns |= {
        f"Field{index}": _format_digits(rng.integers(10**18, size=row_count), 100)
        for index in range(1, 100)
    }
    path.write_bytes(b"".join(_encode_csv(iter([columns]))))


def _build_report_batch(start: int, size: int, total_row_count: int, column_count: int) -> Columns:
    rng = np.random.default_rng(start)
    days = pa.array([f'"January {day}, 2026"' for day in range(1, 32)])
    halves = [_format_digits(rng.integers(10**18, size=size), 19) for _ in range(2)]
    columns = {
        "Date": days.take((start + np.arange(size)) * 31 // total_row_count),
        "Experience Cloud Visitor ID": _concatenate(*halves),
        "Page": _concatenate(
            _generate_words(rng, size),
            ":",
            _generate_words(rng, size),
            ":",
            _generate_words(rng, size),
        ),
        "Page URL": _concatenate(
            "https://shop.example.com/",
            _generate_words(rng, size),
            "/",
            _generate_numbers(rng, size, 9999),
        ),
        "Account ID (v3) (evar3)": _format_digits(rng.integers(10**6, size=size), 9),
        "Campaign (v7) (evar7)": _concatenate(
            '"', _generate_words(rng, size), ", ", _generate_words(rng, size), '"'
        ),
        "Visits": _generate_numbers(rng, size, 40),
        "Page Views": _generate_numbers(rng, size, 400),
        "Revenue": _generate_amounts(rng, size),
        "Video: 25% Viewed (e27) (event27)": _generate_numbers(rng, size, 3),
    }
    for index in range(10, column_count):
        is_empty = rng.random(size) < 0.3
        if index % 4:
            columns[f"Detail (prop{index})"] = pc.if_else(is_empty, "", _generate_words(rng, size))
        else:
            columns[f"Goal (event{100 + index})"] = _generate_numbers(rng, size, 20)
    return columns


def _build_audience_batch(start: int, size: int) -> Columns:
    rng, ids = np.random.default_rng(start), _format_digits(start + np.arange(size), 10)
    return {
        "Id": ids,
        "Email": _concatenate(_generate_words(rng, size), ids, "@example.com"),
        "FirstName": _generate_words(rng, size),
        "LastName": _generate_words(rng, size),
        "City": _generate_words(rng, size),
        "Postcode": _format_digits(rng.integers(10**5, size=size), 5),
        "Orders": _generate_numbers(rng, size, 40),
        "Spend": _generate_amounts(rng, size),
        "OptedIn": pa.array(["true", "false"]).take(rng.integers(2, size=size)),
        "Joined": pa.array(rng.integers(16_000, 20_000, size, np.int32), pa.date32()).cast("str"),
    }


def _encode_csv(batches: Iterator[Columns]) -> Iterator[bytes]:
    for index, columns in enumerate(batches):
        if not index:
            yield (",".join(columns) + "\n").encode()
        lines = pc.binary_join_element_wise(*columns.values(), ",")
        yield ("\n".join(lines.to_pylist()) + "\n").encode()


def _generate_words(rng: np.random.Generator, size: int) -> pa.Array:
    return pa.array(_WORDS).take(rng.integers(len(_WORDS), size=size))


def _generate_numbers(rng: np.random.Generator, size: int, upper_bound: int) -> pa.Array:
    return _format_digits(rng.integers(upper_bound, size=size), 1)


def _generate_amounts(rng: np.random.Generator, size: int) -> pa.Array:
    return _concatenate(
        _generate_numbers(rng, size, 900), ".", _format_digits(rng.integers(100, size=size), 2)
    )


def _format_digits(numbers: object, digit_count: int) -> pa.Array:
    return pc.utf8_lpad(pa.array(numbers).cast("str"), digit_count, "0")


def _concatenate(*parts: object) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")


def create_report(row_count: int, column_count: int = 10) -> Path:
    return get_or_create_input(
        f"report-{row_count}x{column_count}.zip",
        lambda path: write_report(path, row_count, column_count),
    )


def create_audience(row_count: int) -> Path:
    return get_or_create_input(
        f"audience-{row_count}.csv", lambda path: write_audience(path, row_count)
    )
