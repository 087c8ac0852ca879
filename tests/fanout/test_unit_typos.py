"""A typo in a unit's credentials or in `to` is an error."""

import pytest
from pydantic import ValidationError

from standpipe.clients.sfmc.credentials import UnitCredentials
from tests.fanout.account_harness import build_people_csv

REQUIRED = {"client_id": "id", "client_secret": "secret", "base_url": "mc1"}


@pytest.mark.parametrize("key", ["accountId", "mid"])
def test_misspelled_account_id_stops_only_its_unit(account, key):
    account.configure("a", account_id=None, **{key: account.units["a"].mid})
    problem = account.get_problem(build_people_csv(2), to="*/People")
    assert f"`{key}` is not a setting and would be ignored, so rename it to `account_id`" in problem
    assert (account.count_sent_rows("a"), account.count_sent_rows("b")) == (0, 2)


@pytest.mark.parametrize(
    ("extra", "expected"),
    [
        ({"MID": "7"}, "account_id"),
        ({"acount-id": 7}, "account_id"),
        ({"business_unit_id": 7}, "account_id"),
        ({"account_id": 1, "mid": 2}, "account_id"),
        ({"fileLocation": {"key": "k"}}, "file_location"),
        ({"auth_uri": "https://example.com"}, "auth_url"),
    ],
)
def test_misspelled_key_is_refused(extra, expected):
    with pytest.raises(ValidationError, match=f"rename it to `{expected}`"):
        UnitCredentials.model_validate(REQUIRED | extra)


@pytest.mark.parametrize(
    "extra",
    [
        {"comment": "x", "account_name": "Brand", "business_unit": "Brand", "parent_mid": 1},
        {"rest_url": "x", "soap_url": "x", "client_secret_old": "x"},
        {"account_id": 7, "mid": "7"},
    ],
)
def test_other_extra_keys_are_ignored(extra):
    assert UnitCredentials.model_validate(REQUIRED | extra).account_id == extra.get("account_id")


def test_inbox_pattern_without_a_unit_is_an_error(account, tmp_path):
    (path := tmp_path / "inbox/a/People/1.csv").parent.mkdir(parents=True)
    path.write_text(build_people_csv(2))
    problem = account.get_problem(None, "--inbox", tmp_path / "inbox", to="x*/People", exit_code=2)
    assert (problem, path.exists()) == ("No unit matches x* in `to`. The units are a, b, c.", True)
