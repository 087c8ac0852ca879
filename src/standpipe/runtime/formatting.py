"""Human-readable formatting of counts, sizes and durations."""

import re
from collections.abc import Iterable, Mapping


def format_count(number: float, noun: str) -> str:
    """Return `number` with `noun`, pluralised as needed, such as `1,200 rows`."""
    digits = f"{number:,}" if isinstance(number, int) else f"{number:.2g}"
    return f"{digits} {noun if number == 1 else noun + 's'}"


def format_cell(value: object) -> str:
    """Format `value` for a table cell, with thousands separators in an integer."""
    return f"{value:,}" if isinstance(value, int) else str(value or "")


def is_numeric_column(cells: Iterable[str]) -> bool:
    """Return whether all `cells` are integers or empty, so that the column is right-aligned."""
    return all(re.fullmatch(r"[\d,]*", cell) for cell in cells)


def format_bytes(byte_count: float) -> str:
    """Format `byte_count` in decimal units, such as `1.5 MB`."""
    for unit in ("bytes", "kB", "MB", "GB"):
        if byte_count < 999.5:
            return f"{byte_count:.3g} {unit}"
        byte_count /= 1000
    return f"{byte_count:,.1f} TB"


def format_duration(seconds: float) -> str:
    """Format `seconds` as text such as `5 s`, `2 min 5 s` or `1 h 2 min`."""
    minutes, remaining_seconds = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {remaining_seconds} s" if minutes else f"{remaining_seconds} s"


def format_skipped_rows(skipped_rows: Mapping[str, int]) -> list[str]:
    """Return one sentence for each reason for which the reader skipped rows."""
    return [
        f"Skipped {format_count(count, 'row')}: {reason}." for reason, count in skipped_rows.items()
    ]
