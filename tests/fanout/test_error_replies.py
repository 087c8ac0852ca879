"""Marketing Cloud's error replies are classified by code."""

import httpx
import pytest

from standpipe.clients.sfmc.responses import ErrorKind, classify_error
from standpipe.runtime.connections import Connections
from standpipe.sandbox import Faults, async_rows
from tests.fanout.account_harness import APPEND_OPTIONS, build_people_csv, get_fields, read_csv
from tests.fanout.inbox_harness import InboxHarness

CREATE_OPTIONS = ("--create", "--primary-key", "Id")


@pytest.fixture
def inbox(account, tmp_path):
    with Connections() as connections:
        yield InboxHarness(
            account, *(connections.resolve_url(f"{tmp_path}/{name}") for name in ("in", "state"))
        )


def build_result_error(code):
    return {"requestId": "1", "resultMessages": [{"resultClass": "Error", "resultCode": code}]}


@pytest.mark.parametrize(
    ("status", "body", "expected"),
    [
        (404, {"errorcode": 30003}, ErrorKind.NOT_FOUND),
        (200, build_result_error("CustomObjectNotFound"), ErrorKind.NOT_FOUND),
        (404, None, ErrorKind.UNRECOGNIZED),
        (400, {"message": "not found"}, ErrorKind.UNRECOGNIZED),
        (400, {"resultMessages": "oops", "errorcode": []}, ErrorKind.UNRECOGNIZED),
        (202, build_result_error("Other"), ErrorKind.UNRECOGNIZED),
        (400, build_result_error("Other"), ErrorKind.REFUSED),
        (400, {"errorcode": 10005}, ErrorKind.REFUSED),
        (400, {"errorcode": 30000}, ErrorKind.SERVER_ERROR),
        (500, None, ErrorKind.SERVER_ERROR),
        (400, {"errorcode": 50100, "message": "Rate limit exceeded"}, ErrorKind.THROTTLED),
    ],
)
def test_classify_error_uses_status_and_code(status, body, expected):
    assert classify_error(httpx.Response(status, json=body)).kind is expected


def test_lookup_error_leaves_the_file_in_the_inbox(account, inbox):
    inbox.write_file("a/People/1.csv", build_people_csv(2))
    account.sandbox.faults = Faults(lookup_errors_first=1)
    (outcome,) = inbox.process_files(exit_code=1)["targets"]
    assert "HTTP 400, code 10000" in outcome["problem"]
    assert (inbox.list_remaining_files(), inbox.read_state_files("quarantine")) == (
        ["a/People/1.csv"],
        [],
    )
    inbox.process_files()
    assert account.has_rows(build_people_csv(2))


def test_lookup_runtime_error_is_retried(account):
    account.sandbox.faults = Faults(lookup_errors_first=2, lookup_error_code=30000)
    assert get_fields(
        account.send(build_people_csv(2), *CREATE_OPTIONS), "delivered", "created"
    ) == (2, False)


@pytest.mark.parametrize("shape", ["413", "errorcode", "resultMessages"])
def test_oversized_request_is_halved_for_each_reply_shape(account, shape):
    account.sandbox.faults = Faults(max_body_bytes=1_500, oversize_reply=shape)
    account.send(build_people_csv(300))
    assert account.has_rows(build_people_csv(300))


@pytest.mark.parametrize(
    ("faults", "row_count", "max_calls"),
    [
        (Faults(quota_exceeded=True), 300, 10),
        (Faults(quota_exceeded=True, oversize_reply="resultMessages"), 300, 10),
        (Faults(max_body_bytes=1), 300, 30),
        (Faults(max_body_bytes=1), 3, 5),
    ],
)
def test_refusal_of_every_size_fails_the_target(account, inbox, faults, row_count, max_calls):
    inbox.write_file("a/People/1.csv", build_people_csv(row_count))
    account.sandbox.faults = faults
    (outcome,) = inbox.process_files(exit_code=1)["targets"]
    assert "even a request of one row" in outcome["problem"]
    assert (outcome["rejected"], inbox.list_remaining_files()) == (0, ["a/People/1.csv"])
    assert account.sandbox.calls["submit"] <= max_calls
    account.sandbox.faults = Faults()
    inbox.process_files()
    assert account.has_rows(build_people_csv(row_count))


@pytest.mark.parametrize(("other_row_count", "batch_bytes"), [(3, 5_000), (0, 200)])
def test_oversized_first_row_is_rejected(account, log_target, other_row_count, batch_bytes):
    account.sandbox.faults = Faults(max_body_bytes=500)
    text = build_people_csv(other_row_count).replace("\n", f"\nbig,{'x' * 600}\n", 1)
    outcome = account.send(
        text, *APPEND_OPTIONS, "--batch-bytes", batch_bytes, **log_target, exit_code=3
    )
    assert [row["Id"] for row in read_csv(outcome["rejects"])] == ["big"]
    assert account.has_rows(build_people_csv(other_row_count), key="Log")


def test_unrecognized_reply_makes_appended_rows_unknown(account, log_target):
    account.sandbox.faults = Faults(unrecognized_write_reply=True)
    outcome = account.send(build_people_csv(5), *APPEND_OPTIONS, **log_target, exit_code=3)
    assert get_fields(outcome, "delivered", "rejected", "unknown") == (0, 0, 5)
    assert account.has_rows(build_people_csv(5), key="Log")


def test_unrecognized_reply_fails_an_upsert_until_the_rerun(account):
    account.sandbox.faults = Faults(unrecognized_write_reply=True)
    assert "unrecognized reply (HTTP 400, code 99999)" in account.get_problem(build_people_csv(5))
    account.sandbox.faults = Faults()
    assert account.send(build_people_csv(5))["delivered"] == 5


def test_unrecognized_row_status_is_unknown(account, monkeypatch):
    monkeypatch.setattr(async_rows, "_UPSERTED", {"status": "Deferred"})
    outcome = account.send("Id,Phone\n1,nope\n2,\n", exit_code=3)
    assert get_fields(outcome, "delivered", "rejected", "unknown") == (0, 1, 1)


def test_soap_error_under_http_200_is_reported(account):
    account.sandbox.faults = Faults(soap_error="Error: API Permission Failed")
    assert "API Permission Failed" in account.get_problem(
        build_people_csv(2), *CREATE_OPTIONS, to="a/New"
    )
    assert (account.sandbox.calls["token"], account.sandbox.calls["folders"]) == (1, 1)


@pytest.mark.parametrize("as_401", [False, True])
@pytest.mark.parametrize(
    ("scope", "route"),
    [
        ("data_extensions_read", "async"),
        ("data_extensions_write", "async"),
        ("automations_execute", "import"),
    ],
)
def test_missing_scope_is_named_after_one_token_request(account, scope, route, as_401):
    account.allow_imports()
    account.sandbox.faults = Faults(missing_scopes=scope, missing_scope_as_401=as_401)
    assert f"lacks {scope} " in account.get_problem(build_people_csv(2), "--route", route)
    assert account.sandbox.calls["token"] == 1


def test_token_without_listed_scopes_is_renewed_only_twice(account):
    account.sandbox.faults = Faults(
        missing_scopes="data_extensions_write", missing_scope_as_401=True, unlisted_scopes=True
    )
    assert "has data_extensions_write" in account.get_problem(build_people_csv(2))
    assert account.sandbox.calls["token"] == 3
