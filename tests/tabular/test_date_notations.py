from datetime import datetime

import numpy as np
import pyarrow as pa
import pytest
from pydantic import ValidationError

from standpipe.errors import BadFileError
from standpipe.tabular import dates
from standpipe.tabular.batch import AmbiguousValueError, TextBatch
from standpipe.tabular.date_order import ColumnDateOrder
from standpipe.tabular.dates import DateNotation
from standpipe.tabular.settings import ReadSettings


def parse_column(values, scans=None):
    """Parse each value as a separate batch, and append to `scans` on each scan."""

    def read_batches():
        if scans is not None:
            scans.append(True)
        for index, value in enumerate(values):
            yield TextBatch(pa.table({"Joined": [value]}), np.array([index + 2]).copy)

    notation = DateNotation(column_order=ColumnDateOrder(read_batches, 0))
    return [
        dates.parse_timestamps(pa.array([value]), notation, None)[0].as_py() for value in values
    ]


@pytest.mark.parametrize(
    ("evidence", "expected"),
    [
        ("1/25/2026 3:04 PM", datetime(2026, 3, 4)),
        ("Sun, 25-01-2026", datetime(2026, 4, 3)),
        (" 25/01/2026T10:00", datetime(2026, 4, 3)),
    ],
)
def test_later_batch_resolves_date_order_with_one_scan(evidence, expected):
    scans = []
    assert parse_column(["03/04/2026", "3/4/2026", evidence], scans)[:2] == [expected] * 2
    assert len(scans) == 1


def test_unambiguous_column_is_not_scanned():
    scans = []
    assert all(parse_column(["1/25/2026", "3/3/2026", "2026-03-04", "03.04.2026"], scans))
    assert not scans


@pytest.mark.parametrize("other_date", ["5/5/2026", "31/02/2026", "13/13/2026", "25.01.2026"])
def test_invalid_or_dotted_date_does_not_resolve_date_order(other_date):
    with pytest.raises(AmbiguousValueError, match="date_format"):
        parse_column(["03/04/2026", other_date])


@pytest.mark.parametrize("first_date", ["03/04/2026", "2026-03-04"])
def test_conflicting_date_orders_are_rejected(first_date):
    with pytest.raises(BadFileError, match=r"day first on line 3, .* on line 4.*`date_format`"):
        parse_column([first_date, "25/01/2026", "01/25/2026"])


@pytest.mark.parametrize(
    ("digits", "year"), [("65", 1965), ("70", 1970), ("47", 2047), ("48", 1948), ("00", 2000)]
)
@pytest.mark.parametrize("time_of_day", ["", " 3:04 PM"])
def test_two_digit_year_is_at_most_20_years_ahead(digits, year, time_of_day):
    notation = DateNotation("%m/%d/%y", reference_year=2027)
    assert dates.parse_datetime(f"1/25/{digits}{time_of_day}", notation).year == year


@pytest.mark.parametrize(
    ("time_of_day", "advice"), [("%H:%M:%S %p", "use %I"), ("%T %p", "use %I"), ("%I:%M", "add %p")]
)
def test_date_format_with_mismatched_hour_directives_is_rejected(time_of_day, advice):
    with pytest.raises(ValidationError, match=advice):
        ReadSettings(date_format=f"%m/%d/%Y {time_of_day}")


@pytest.mark.parametrize(
    ("locale", "date_format", "text"),
    [
        ("fr", None, "1 février 2026"),
        ("fr", None, "dim. 1er FÉVR. 2026"),
        ("fr", None, "1 fevrier 2026 00:00"),
        ("fr", None, "February 1, 2026"),
        ("fr", "%d-%b-%y", "01-févr.-26"),
        ("fr", "%d %B %Y", "1 février 2026"),
        ("de", None, "Sonntag, 1. Februar 2026"),
        ("es", None, "mar, 1 de febrero de 2026"),
        ("pt-BR", None, "1 de fev. de 2026"),
        ("ru", None, "1 февраля 2026 \u0433."),
        ("pl", None, "1 lutego 2026"),
        ("hu", None, "2026. február 1."),
        ("tr", None, "1 Şubat 2026"),
        ("ja", None, "2026年2月1日"),
    ],
)
def test_locale_parses_month_names(locale, date_format, text):
    notation = DateNotation(date_format, ReadSettings(locale=locale).locale)
    assert dates.parse_datetime(text, notation) == datetime(2026, 2, 1)


@pytest.mark.parametrize("text", ["avant le 1 février 2026", "1-2 février 2026", "février 2026"])
def test_locale_does_not_parse_other_text_as_date(text):
    assert dates.parse_datetime(text, DateNotation(locale="fr")) is None


def test_unknown_locale_is_rejected():
    with pytest.raises(ValidationError, match="french is not a locale"):
        ReadSettings(locale="french")
