"""A row count of exactly 200 may be capped."""

import pytest

from standpipe.sandbox import Faults
from tests.fanout.account_harness import build_people_csv

OVERWRITE_OPTIONS = ("--mode", "overwrite")


@pytest.fixture(autouse=True)
def import_directory(account):
    return account.allow_imports()


def test_overwrite_guard_counts_capped_rows_by_soap(account):
    account.send(build_people_csv(2_600))
    account.sandbox.faults = Faults(row_cap=True)
    assert "lose 2,450 of its 2,600 rows" in account.get_problem(
        build_people_csv(150), *OVERWRITE_OPTIONS
    )
    assert (len(account.get_rows()), account.sandbox.calls["folders"]) == (2_600, 2)


def test_dry_run_of_an_overwrite_counts_the_rows_that_would_be_deleted(account):
    account.send(build_people_csv(7))
    assert account.send(build_people_csv(5), *OVERWRITE_OPTIONS, "--dry-run")["rows_removed"] == 7
    arguments = account.build_arguments(build_people_csv(5), *OVERWRITE_OPTIONS, "--dry-run")
    arguments.remove("--json")
    assert "its 7 rows would be deleted, and 5 put in" in account.cli(*arguments).stdout
    assert account.has_rows(build_people_csv(7))


def test_exactly_200_rows_can_be_overwritten(account):
    account.send(build_people_csv(200))
    account.send(build_people_csv(150), *OVERWRITE_OPTIONS)
    assert account.has_rows(build_people_csv(150))


@pytest.mark.parametrize("soap_status", ["Error: API Permission Failed", "OK"])
def test_overwrite_is_refused_if_soap_gives_no_count(account, soap_status):
    account.send(build_people_csv(600))
    account.sandbox.faults = Faults(row_cap=True, soap_error=soap_status)
    assert "capped at 200" in account.get_problem(build_people_csv(150), *OVERWRITE_OPTIONS)
    assert len(account.get_rows()) == 600
    account.send(build_people_csv(150), *OVERWRITE_OPTIONS, "--max-shrink", "1")
    assert account.has_rows(build_people_csv(150))


def test_upsert_does_not_recount(account):
    account.send(build_people_csv(200))
    account.send(build_people_csv(200, "Bo"))
    assert account.sandbox.calls["folders"] == 0
