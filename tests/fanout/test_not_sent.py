"""`not_sent` distinguishes rows that were never sent from those that may have arrived."""

import pytest

from standpipe.errors import StandpipeError
from standpipe.fanout.sending.transports import AsyncTransport
from standpipe.sandbox import Faults
from tests.fanout.account_harness import APPEND_OPTIONS, build_people_csv, get_fields


def test_all_rows_are_not_sent_after_failed_authentication(account):
    account.configure("a", client_secret="wrong")
    assert get_fields(account.send(build_people_csv(5), exit_code=1), "unknown", "not_sent") == (
        5,
        5,
    )


@pytest.mark.parametrize("is_append", [False, True])
def test_queued_rows_do_not_count_as_not_sent(account, log_target, is_append):
    options, target = (APPEND_OPTIONS, log_target) if is_append else ((), {})
    account.sandbox.faults = Faults(queue_seconds=600)
    for _ in range(2):
        outcome = account.send(
            build_people_csv(5), *options, "--wait-minutes", "0.001", **target, exit_code=1
        )
        assert get_fields(outcome, "unknown", "not_sent") == (5, 0)
        assert "5 rows may have arrived, and 0 were not sent." in account.last_result.stderr


def test_only_refused_and_later_requests_count_as_not_sent(account, monkeypatch):
    submit, accepted = AsyncTransport.submit_batch, []

    def submit_once(*arguments):
        if accepted:
            raise StandpipeError("The request was refused.")
        accepted.append(submit(*arguments))
        return accepted[0]

    monkeypatch.setattr(AsyncTransport, "submit_batch", submit_once)
    account.sandbox.faults = Faults(queue_seconds=600)
    options = ["--batch-rows", "10", "--uploads", "1", "--wait-minutes", "0.001"]
    assert get_fields(
        account.send(build_people_csv(30), *options, exit_code=1), "unknown", "not_sent"
    ) == (30, 20)
