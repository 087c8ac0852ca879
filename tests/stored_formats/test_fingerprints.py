"""Stored fingerprints keep their values. Those of format 1 come from commit 222a258."""

from datetime import date, datetime

import pytest

from standpipe.clients.sfmc.data_extensions import ExtensionField
from standpipe.export.query_ids import compute_query_id
from standpipe.fanout import fingerprints
from standpipe.fanout.rows.mapping import FieldMapping
from standpipe.fanout.spec import FanoutSpec
from standpipe.state.records import compute_fingerprint

FIELD = ExtensionField(
    'It\'s "é"', "Decimal", 6, 2, is_key=True, is_required=True, has_default=True
)
UNUSUAL_SETTINGS = {
    "rename": {"é": 'a"b'},
    "max_unpacked_gb": 1e-5,
    "sheet": "S",
    "header_line": 2,
    "delimiter": "tab",
    "empty": "keep",
    "retain_days": {"rejects": 3},
    "wait_minutes": 1e16,
}


def test_fingerprint_of_plain_values():
    parts = ["a", 1, None, datetime(2026, 1, 2, 3, 4), date(2026, 1, 2)]
    assert compute_fingerprint(*parts) == "cfd0e4123adf018190e85481"


def test_query_id():
    query = "SELECT n, 'a  b' FROM data.Events WHERE day <= DATE '2026-01-01'; -- daily"
    assert compute_query_id(query) == "qa6b6c8e60be4"


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, ["1f33807989fae9ff815725ef", "47d6231fc9bf3db95c1bc0ca", "a62f9beb825eb8e7849f208f"]),
        (
            {"mode": "append"},
            ["c33177d5a1f3bf00052cbfa7", "2e6a9de416466311545f569c", "54aefa45651d13c0e3bf46af"],
        ),
        (
            UNUSUAL_SETTINGS,
            ["688f11346fcbaeba04d85a6e", "ea6a5f3a41e9524430ffd7cf", "e3f6c573a201d13e44404972"],
        ),
    ],
    ids=["upsert", "append", "unusual"],
)
def test_fanout_fingerprints(settings, expected):
    spec, links = FanoutSpec(source="a.csv", to=["a/b"], **settings), [FieldMapping(None, FIELD)]
    assert [
        fingerprints.fingerprint_requests(spec, [FIELD], links, [("digest", "async")]),
        fingerprints.fingerprint_snapshot_shape(spec, "\t", links),
        fingerprints.fingerprint_inbox_attempt(spec, "1-2"),
    ] == expected
