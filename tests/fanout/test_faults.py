"""Every row is accounted for under injected Marketing Cloud faults and killed runs."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from standpipe.clients.sfmc import tenant
from standpipe.fanout.rows import mapping
from standpipe.sandbox import Faults
from tests.fanout.account_harness import APPEND_OPTIONS, build_people_csv, read_csv
from tests.fixtures import wait_until

FAULT_CASES = {
    "pending": {"pending_polls": 3},
    "queue": {"queue_seconds": 0.1},
    "absent": {"absent_polls": 2},
    "absent and silent": {"absent_polls": 2, "absent_message": False},
    "error": {"request_error_chance": 0.2},
    "deadlocks": {"deadlock_chance": 0.05},
    "paged by page": {"results": "page"},
    "unpaged": {"results": "unpaged"},
    "errors only": {"results": "errors_only"},
    "empty results": {"empty_results": 2},
    "rate limit": {"throttle_every": 7},
    "blocked": {"blocked_chance": 0.1},
    "unavailable": {"unavailable_chance": 0.1},
    "server error": {"server_error_chance": 0.1},
    "reset": {"reset_chance": 0.1},
    "reset after write": {"reset_after_write_chance": 0.2},
    "out of order": {"out_of_order": True},
    "short tokens": {"token_lifetime_calls": 25},
    "throttled sign-in": {"token_throttle_first": 2},
    "small requests": {"max_body_bytes": 1_500},
}
ALL_FAULTS = {name: value for case in FAULT_CASES.values() for name, value in case.items()}


@pytest.mark.parametrize(
    "faults",
    [
        *FAULT_CASES.values(),
        *(
            ALL_FAULTS | {"seed": seed, "results": paging}
            for seed, paging in enumerate(["page", "errors_only"])
        ),
    ],
    ids=[*FAULT_CASES, "all", "all with errors only"],
)
def test_upsert_stores_exactly_source_rows_under_faults(account, faults):
    """Three keys occur twice, and two phone numbers are rejected only by Marketing Cloud."""
    rows = [
        (f"{index:05}", "Ada", "nope" if index in {7, 150} else "1234567") for index in range(300)
    ]
    text = "Id,Name,Phone\n" + "".join(f"{key},old,\n" for key, _, _ in rows[-3:])
    text += "".join(",".join(row) + "\n" for row in rows)
    account.sandbox.faults = Faults(**faults)
    result = account.send(text, "--batch-rows", "60", exit_code=3)
    assert account.get_rows() == [row for row in rows if row[2] != "nope"]
    assert (result["delivered"], result["superseded"], result["unknown"]) == (298, 3, 0)
    assert [(row["_line"], row["Id"]) for row in read_csv(result["rejects"])] == [
        ("12", "00007"),
        ("155", "00150"),
    ]
    assert result["api_calls"] >= account.sandbox.calls.total()


@pytest.mark.parametrize("results", ["$page", "page", "unpaged"])
def test_paged_results_are_matched_to_rows(account, results):
    account.sandbox.faults = Faults(results=results)
    text = "Id,Phone\n" + "".join(
        f"{index},{'nope' if index == 5_998 else ''}\n" for index in range(6_000)
    )
    result = account.send(text, exit_code=3)
    assert [row["Id"] for row in read_csv(result["rejects"])] == ["5998"]
    assert account.sandbox.calls["submit"] == 1


def test_request_without_status_makes_rows_unknown(account):
    account.sandbox.faults = Faults(absent_forever=True)
    result = account.send(build_people_csv(3), "--wait-minutes", "0.002", exit_code=3)
    assert (result["delivered"], result["unknown"], result["rejects"]) == (0, 3, None)
    assert len(read_csv(result["unknown_rows"])) == 3


def test_persistent_request_error_makes_rows_unknown(account):
    account.sandbox.faults = Faults(request_error=True)
    assert account.send(build_people_csv(3), exit_code=3)["unknown"] == 3


def test_error_under_http_200_fails_target(account, monkeypatch):
    account.sandbox.faults = Faults(not_found_as_200=True)
    original_map_columns = mapping.map_columns

    def remove_extension_and_map_columns(*arguments):
        account.units["a"].remove_data_extension("People")
        return original_map_columns(*arguments)

    monkeypatch.setattr(mapping, "map_columns", remove_extension_and_map_columns)
    assert "CustomObjectNotFound" in account.get_problem(build_people_csv(3))


def test_oversized_row_is_rejected(account, log_target):
    account.sandbox.faults = Faults(max_body_bytes=500)
    result = account.send(
        build_people_csv(3) + f"big,{'x' * 600}\n", *APPEND_OPTIONS, **log_target, exit_code=3
    )
    assert [row["Id"] for row in read_csv(result["rejects"])] == ["big"]
    assert account.has_rows(build_people_csv(3), key="Log")


@pytest.mark.parametrize("seed", range(3))
def test_append_under_faults_has_no_duplicates_and_reports_unknown_rows(account, log_target, seed):
    account.sandbox.faults = Faults(**ALL_FAULTS | {"seed": seed, "results": "$page"})
    result = account.send(build_people_csv(300), *APPEND_OPTIONS, **log_target, exit_code=3)
    stored_counts = Counter(key for key, _ in account.get_rows(key="Log"))
    unknown_ids = {row["Id"] for row in read_csv(result["unknown_rows"])}
    assert set(stored_counts.values()) == {1}
    assert stored_counts.keys() | unknown_ids == {f"{index:05}" for index in range(300)}
    assert result["delivered"] == len(stored_counts.keys() - unknown_ids) > 0


@pytest.mark.parametrize("mode", ["upsert", "append"])
def test_killed_run_resumes_by_polling_sent_requests(account, log_target, spawn, mode):
    key = "Log" if mode == "append" else "People"
    options = ["--mode", mode, "--batch-rows", "10"]
    account.sandbox.faults = Faults(queue_seconds=600)
    process = spawn(*account.build_arguments(build_people_csv(400), *options, to=f"a/{key}"))
    wait_until(
        lambda: sum(path.suffix == ".sent" for path in account.list_checkpoint_files()) == 32
    )
    process.kill()
    process.wait()
    assert not any(b"Ada" in path.read_bytes() for path in account.list_checkpoint_files())

    account.sandbox.faults = Faults()
    assert account.send(build_people_csv(400), *options, to=f"a/{key}")["delivered"] == 400
    assert account.has_rows(build_people_csv(400), key=key)
    assert (account.count_sent_rows(), account.list_checkpoint_files()) == (400, [])


def test_newer_rows_wait_for_requests_of_older_file(account):
    account.sandbox.faults = Faults(queue_seconds=600)
    for name in ("Old", "New"):
        assert "queue" in account.get_problem(build_people_csv(2, name), "--wait-minutes", "0.001")
    assert account.count_sent_rows() == 2
    account.sandbox.faults = Faults()
    account.send(build_people_csv(2, "New"))
    assert account.has_rows(build_people_csv(2, "New"))


def test_sigterm_stops_run_and_advises_rerun(account, spawn):
    account.sandbox.faults = Faults(queue_seconds=600)
    process = spawn(*account.build_arguments(build_people_csv(5), to="*/People"))
    wait_until(lambda: account.sandbox.calls["status"] >= 3)
    process.terminate()
    _, stderr = process.communicate(timeout=30)
    assert (process.returncode, "Traceback" in stderr) == (130, False)
    assert "Run the same command again" in stderr


def test_concurrent_calls_stay_within_tenant_limit(account):
    for index in range(17):
        account.add_unit(f"u{index}")
    account.sandbox.faults = Faults(latency=0.1)
    account.run(build_people_csv(16), "--batch-rows", "1", to="*/People")
    assert 20 < account.sandbox.peak_concurrency <= 64


def test_run_with_other_targets_does_not_resume_checkpoint(account):
    account.configure("b", client_secret="wrong")
    account.get_problem(build_people_csv(2), to="*/People")
    account.send(build_people_csv(2))
    assert account.count_sent_rows() == 4


def test_timed_out_call_is_retried(account, monkeypatch):
    monkeypatch.setattr(tenant, "_TIMEOUT", httpx.Timeout(0.5))
    account.sandbox.faults = Faults(latency=1)
    with ThreadPoolExecutor(1) as pool:

        def clear_faults_after_retry():
            wait_until(lambda: account.sandbox.calls["token"] > 1)
            account.sandbox.faults = Faults()

        pool.submit(clear_faults_after_retry)
        account.send(build_people_csv(2))
    assert "ReadTimeout" in account.last_result.stderr
    assert account.has_rows(build_people_csv(2))
