"""The synchronous route, which sends rows without a queue."""

import pytest

from standpipe.fanout.sending import routes
from standpipe.sandbox import Faults, sync_rows
from tests.fanout.account_harness import build_people_csv, build_phones_csv, get_fields, read_csv
from tests.fixtures import wait_until

SYNC_OPTIONS = ["--route", "sync"]


def test_sync_route_sends_fifty_rows_per_call_without_polling(account):
    account.sandbox.faults = Faults(queue_seconds=600)
    dry_run_outcome = account.send(build_people_csv(120), *SYNC_OPTIONS, "--dry-run")
    assert (
        account.send(build_people_csv(120), *SYNC_OPTIONS)["api_calls"]
        == dry_run_outcome["api_calls"]
    )
    assert account.has_rows(build_people_csv(120))
    assert sorted(request.rows for request in account.sandbox.submitted) == [20, 50, 50]
    assert account.sandbox.calls["status"] == 0


@pytest.mark.parametrize(
    "faults",
    [
        {},
        {"sync_busy_first": 3},
        {"max_body_bytes": 500},
        {"reset_after_write_chance": 0.3, "server_error_chance": 0.2, "throttle_every": 5},
    ],
    ids=str,
)
def test_rejected_call_is_split_to_find_invalid_rows(account, faults):
    account.sandbox.faults = Faults(**faults)
    bad_ids = {0, 17, 18, 99}
    result = account.send(build_phones_csv(100, bad_ids), *SYNC_OPTIONS, exit_code=3)
    assert get_fields(result, "delivered", "rejected", "unknown") == (96, 4, 0)
    rejects = read_csv(result["rejects"])
    assert {int(row["Id"]) for row in rejects} == bad_ids
    assert all("not a valid phone number" in row["_reason"] for row in rejects)
    assert {int(row[0]) for row in account.get_rows()} == set(range(100)) - bad_ids


@pytest.mark.parametrize(
    ("content", "name"),
    [("Id\n1\n", "Ada"), ('{"Id": 1}\n{"Id": 2, "Name": "\\"Bo"}', "Ada"), ("Id,Name\n1,\n", "")],
)
def test_absent_value_keeps_field_and_empty_cell_clears_it(account, content, name):
    account.send("Id,Name\n1,Ada\n")
    account.send(content, *SYNC_OPTIONS)
    assert account.get_rows()[0] == ("1", name, "")


@pytest.mark.parametrize("body", [{}, [], "<html>OK</html>"], ids=repr)
def test_reply_without_echoed_rows_makes_rows_unknown(account, monkeypatch, body):
    monkeypatch.setattr(sync_rows, "upsert_rows", lambda *_: sync_rows.HttpResponse(body))
    assert account.send(build_people_csv(2), *SYNC_OPTIONS, exit_code=3)["unknown"] == 2


def test_killed_run_resends_only_unconfirmed_calls(account, spawn):
    options = [*SYNC_OPTIONS, "--uploads", "1"]
    account.sandbox.faults = Faults(latency=0.1)
    process = spawn(*account.build_arguments(build_people_csv(500), *options))
    wait_until(lambda: sum(path.suffix == ".done" for path in account.list_checkpoint_files()) >= 3)
    process.kill()
    process.wait()
    account.sandbox.faults = Faults()
    assert account.send(build_people_csv(500), *options)["delivered"] == 500
    assert account.has_rows(build_people_csv(500))
    assert account.count_sent_rows() <= 600


def test_row_limit_is_checked_before_sending(account, monkeypatch):
    monkeypatch.setattr(routes, "_MAX_SYNC_ROWS", 3)
    assert "at most 3 rows" in account.get_problem(build_people_csv(4), *SYNC_OPTIONS)
    assert account.count_sent_rows() == 0
