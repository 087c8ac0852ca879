"""A quarantined file expires by its own record, whichever pipeline runs."""

from pathlib import Path

import pytest

from tests.fanout.account_harness import build_people_csv
from tests.operations.operator_cli import backdate_files
from tests.operations.quarantine_records import backdate_records


def quarantine_file(inbox, retain_days, age_days):
    inbox.write_file("a/People/1.csv", "Id,Colour\n1,red\n")
    inbox.process_files("--retain-days", f"quarantine={retain_days}", exit_code=1)
    backdate_files(inbox.state.key, age_days)
    backdate_records(inbox.state.key, age_days)


@pytest.mark.parametrize("retain_days", ["forever", 30])
def test_plain_fanout_deletes_nothing_from_quarantine(inbox, account, retain_days):
    quarantine_file(inbox, retain_days, age_days=31)
    account.send(build_people_csv(2), "--state", inbox.state.key)
    assert len(inbox.read_state_files("quarantine")) == 1


@pytest.mark.parametrize(("retain_days", "expired_count"), [("forever", 0), (45, 0), (35, 1)])
def test_inbox_run_follows_the_record_and_reports_it(inbox, retain_days, expired_count):
    quarantine_file(inbox, retain_days, age_days=40)
    assert len(inbox.process_files()["expired"]) == expired_count
    assert len(list((inbox.state / "quarantine").list_files())) == 2 * (1 - expired_count)


def test_file_with_a_damaged_record_is_kept(inbox, account):
    quarantine_file(inbox, 30, age_days=31)
    (record,) = Path(inbox.state.key).rglob("*.why.json")
    record.write_text("{")
    backdate_files(record, 31)
    assert inbox.process_files()["expired"] == []
    assert len(inbox.read_state_files("quarantine")) == 1
    assert "damaged" in account.last_result.stderr
