"""Synthetic data for the demo and the sandbox. The same arguments always give the same rows."""

import csv
import io
import random
import zipfile
from datetime import date, timedelta
from pathlib import Path
from typing import Final

from standpipe.sandbox.fields import Field

BRANDS: Final = ("brand-a", "brand-b", "brand-c")
AUDIENCE_FIELDS: Final = (
    Field("SubscriberKey", "Text", length=50, primary_key=True),
    Field("Email", "EmailAddress", required=True),
    Field("Segment", "Text", length=50),
    Field("Orders", "Number"),
    Field("Spend", "Decimal", length=10, scale=2),
    Field("OptedIn", "Boolean"),
    Field("Joined", "Date"),
)
SESSIONS_SQL: Final = """
    SELECT
        lpad((n * 7919 % 1500)::VARCHAR, 19, '0') AS fullVisitorId,
        1767225600 + n AS visitId,
        '20260101' AS date,
        {'hits': 1 + n % 5, 'pageviews': 1 + n % 3} AS totals,
        {'source': ['google', '(direct)', 'newsletter'][1 + n % 3]} AS trafficSource,
        [
            {
                'hitNumber': hit,
                'page': {'hostname': 'shop.example.com', 'pagePath': '/page/' || hit},
                'product': [{'productSKU': 'SKU-' || item} FOR item IN range(hit % 3)]
            }
            FOR hit IN range(1, 2 + n % 5)
        ] AS hits
    FROM range(2000) AS sessions (n)
"""
"""A DuckDB query for a day of sessions in the shape of Google Analytics' export."""

_PAGES = ("home", "search", "shoes, running", 'sale: 20" bags', "checkout")


def write_report(path: Path, first_day: date, day_count: int, rows_per_day: int) -> None:
    """Write a zipped Data Warehouse report, with Adobe's headers and date format."""
    generator, buffer = random.Random(1), io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(["Date", "Page", "Account ID (v3) (evar3)", "Visits", "Revenue"])
    for day in (first_day + timedelta(offset) for offset in range(day_count)):
        for account in range(7, 7 + rows_per_day):
            label, revenue = f"{day:%B} {day.day}, {day.year}", generator.randrange(50_000) / 100
            page, visits = generator.choice(_PAGES), generator.randint(1, 40)
            writer.writerow([label, page, f"{account:06}", visits, f"{revenue:.2f}"])
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("Report.csv", buffer.getvalue().encode("utf-8-sig"))


def write_audience(path: Path, row_count: int) -> None:
    """Write a CSV file of `row_count` subscribers, with the columns of `AUDIENCE_FIELDS`."""
    generator = random.Random(2)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(field.name for field in AUDIENCE_FIELDS)
        for number in range(1, row_count + 1):
            writer.writerow(
                [
                    f"{number:08}",
                    f"customer{number}@example.com",
                    generator.choice(["new", "loyal", "lapsed", ""]),
                    generator.randrange(30),
                    f"{generator.randrange(200_000) / 100:.2f}",
                    generator.choice(["true", "false"]),
                    date(2020, 1, 1) + timedelta(generator.randrange(2_000)),
                ]
            )
