from datetime import timedelta

import pytest

from standpipe.runtime.durations import parse_duration


@pytest.mark.parametrize("text", ["1440m", "1440 Minutes", "24H", "24hrs", "1 day"])
def test_parse_duration_accepts_every_unit(text):
    assert parse_duration(text) == timedelta(days=1)


@pytest.mark.parametrize("text", ["1M", "500ms", "1 month", "0d", "2dour"])
def test_parse_duration_rejects_invalid_and_ambiguous_text(text):
    with pytest.raises(ValueError, match="must be a duration"):
        parse_duration(text)
