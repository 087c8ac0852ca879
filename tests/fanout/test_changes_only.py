"""With `changes_only`, only the rows that differ from the snapshot are sent."""

import json
from datetime import UTC, datetime, timedelta

import pyarrow.parquet as pq
import pytest

from standpipe.sandbox import Faults, Field
from tests.fanout.account_harness import PEOPLE_FIELDS, build_people_csv, get_fields
from tests.fixtures import wait_until

CHANGES_ONLY = "--changes-only"
SENT_FIELDS = ("delivered", "unchanged")


def edit_manifest(account, **fields):
    (path,) = [file for file in account.list_state_files("snapshots") if file.suffix == ".json"]
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def list_hash_files(account):
    return [path for path in account.list_state_files("snapshots") if path.suffix == ".parquet"]


@pytest.mark.parametrize("route", ["async", "sync", "import"])
def test_only_new_and_changed_rows_are_sent(account, route):
    account.allow_imports()
    options = [CHANGES_ONLY, "--route", route]
    assert account.send(build_people_csv(200), *options)["why_all"] == "there is no snapshot yet"
    edited = build_people_csv(202).replace("Ada 7\n", "Bo\n")
    assert get_fields(account.send(edited, *options), *SENT_FIELDS, "why_all") == (3, 199, None)
    assert get_fields(account.send(edited, *options), *SENT_FIELDS) == (0, 202)
    assert account.has_rows(edited)
    assert (account.count_sent_rows(), account.list_checkpoint_files()) == (203, [])


def test_changes_are_found_across_chunks_in_any_row_and_column_order(account):
    name = "a rather long name"
    rows = [(f"{index:06}", name) for index in range(200_000)]
    account.send("Id,Name\n" + "".join(f"{key},{value}\n" for key, value in rows), CHANGES_ONLY)
    rows[::1000] = [(key, "new") for key, _ in rows[::1000]]
    text = "name,ID\n" + "".join(f"{value},{key}\n" for key, value in reversed(rows))
    assert get_fields(account.send(text, CHANGES_ONLY), *SENT_FIELDS) == (200, 199_800)
    assert [row[:2] for row in account.get_rows()] == rows


def test_run_without_changes_only_sends_all_rows_and_stores_no_snapshot(account):
    for _ in range(2):
        assert account.send(build_people_csv(3))["delivered"] == 3
    assert account.list_state_files("snapshots") == []


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('{"Id": 1, "Name": "ab", "Phone": null}', '{"Id": "1a", "Name": "b", "Phone": null}'),
        ('{"Id": 1, "Name": "ada"}', '{"Id": 1, "Name": "Ada"}'),
        ('{"Id": 1, "Name": "\\u0001"}', '{"Id": 1, "Name": null}'),
        ('{"Id": "1\\u0000a", "Name": "b"}', '{"Id": "1", "Name": "a\\u0000b"}'),
        ('{"Id": 2, "Name": "x"}\n{"Id": 1}', '{"Id": 2, "Name": "x"}\n{"Id": 1, "Name": null}'),
        ("Id,Name\n1,old\n1,new\n", "Id,Name\n1,new\n1,old\n"),
    ],
)
def test_similar_rows_count_as_changed(account, before, after):
    account.send(before, CHANGES_ONLY)
    assert get_fields(account.send(after, CHANGES_ONLY), "delivered", "why_all") == (1, None)


def test_snapshot_holds_only_keyed_hashes(account):
    account.run(build_people_csv(50, "Lovelace"), CHANGES_ONLY, to="*/People")
    files = account.list_state_files("snapshots")
    secrets = [unit.client_secret.encode() for unit in account.units.values()]
    assert not any(
        marker in path.read_bytes() for path in files for marker in [b"Lovelace", *secrets]
    )
    tables = list(map(pq.read_table, list_hash_files(account)))
    assert {str(column_type) for table in tables for column_type in table.schema.types} == {
        "fixed_size_binary[16]"
    }
    assert {table.schema.metadata[b"standpipe_format"] for table in tables} == {b"1"}
    assert len({value for table in tables for value in table["hash"].to_pylist()}) == 150


def test_rejected_and_unknown_rows_are_sent_again(account):
    text = f"Id,Name,Phone\n1,Ada,\n2,Bo,nope\n3,{'long' * 9},\n"
    for unchanged in (0, 1):
        result = account.send(text, CHANGES_ONLY, exit_code=3)
        assert get_fields(result, "rejected", "unchanged") == (2, unchanged)
    assert account.count_sent_rows() == 3

    account.sandbox.faults = Faults(absent_forever=True)
    text = "Id,Name,Phone\n1,Ada,\n2,Bo,\n"
    assert account.send(text, CHANGES_ONLY, "--wait-minutes", "0.001", exit_code=3)["unknown"] == 1
    account.sandbox.faults = Faults()
    assert get_fields(account.send(text, CHANGES_ONLY), *SENT_FIELDS) == (1, 1)


def test_reverted_source_after_kill_restores_value(account, spawn):
    account.send(build_people_csv(5), CHANGES_ONLY)
    account.sandbox.faults = Faults(queue_seconds=600)
    process = spawn(
        *account.build_arguments(build_people_csv(5).replace("Ada 3", "Oops"), CHANGES_ONLY)
    )
    wait_until(lambda: any(path.suffix == ".sent" for path in account.list_checkpoint_files()))
    process.kill()
    process.wait()
    account.sandbox.faults = Faults()
    assert not account.has_rows(build_people_csv(5))
    assert get_fields(account.send(build_people_csv(5), CHANGES_ONLY), *SENT_FIELDS) == (1, 4)
    assert account.has_rows(build_people_csv(5))


def test_unfinished_run_resumes_without_resending_changes(account):
    account.send(build_people_csv(5), CHANGES_ONLY)
    account.sandbox.faults = Faults(queue_seconds=600)
    edited = build_people_csv(5).replace("Ada 3", "Bo")
    assert "queue" in account.get_problem(edited, CHANGES_ONLY, "--wait-minutes", "0.001")
    account.sandbox.faults = Faults()
    assert get_fields(account.send(edited, CHANGES_ONLY), *SENT_FIELDS) == (1, 4)
    assert account.send(edited, CHANGES_ONLY)["unchanged"] == 5
    assert account.count_sent_rows() == 6


def recreate_extension(account):
    account.units["a"].remove_data_extension("People")
    extension = account.units["a"].add_data_extension("People", PEOPLE_FIELDS)
    for key in "vwxyz":
        extension.write_row({"Id": key}, upsert=True)


def corrupt_hash_file(account):
    (path,) = list_hash_files(account)
    content = bytearray(path.read_bytes())
    content[45] ^= 0xFF
    path.write_bytes(content)


def set_snapshot_age(account, days):
    edit_manifest(account, begun=(datetime.now(UTC) - timedelta(days)).isoformat())


INVALIDATORS_BY_REASON = {
    "no snapshot yet": recreate_extension,
    "has fewer rows": lambda account: account.units["a"].data_extensions["People"].clear(),
    "another run wrote": lambda account: account.send(build_people_csv(1, "Bo")),
    "older than `full_every`": lambda account: set_snapshot_age(account, 7.1),
    "client secret changed": lambda account: account.configure(
        "a", **account.units["a"].add_package()
    ),
    "is damaged": corrupt_hash_file,
    "snapshot is damaged": lambda account: list_hash_files(account)[0].unlink(),
}


@pytest.mark.parametrize("reason", INVALIDATORS_BY_REASON)
def test_invalid_snapshot_causes_full_send(account, reason):
    account.send(build_people_csv(3), CHANGES_ONLY)
    INVALIDATORS_BY_REASON[reason](account)
    result = account.send(build_people_csv(3), CHANGES_ONLY)
    assert reason in result["why_all"]
    assert result["delivered"] == 3
    assert ("00000", "Ada 0", "") in account.get_rows()
    assert account.send(build_people_csv(3), CHANGES_ONLY)["unchanged"] == 3
    assert len(list_hash_files(account)) == (
        2 if INVALIDATORS_BY_REASON[reason] is recreate_extension else 1
    )  # one for each id


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (["--full"], "a full send was requested"),
        (["--full-every", "2"], "older than"),
        (["--ignore-columns", "Name"], "columns"),
        (["--empty", "keep"], "columns"),
    ],
)
def test_settings_cause_full_send(account, options, reason):
    account.send(build_people_csv(3), CHANGES_ONLY)
    set_snapshot_age(account, 3)
    assert account.send(build_people_csv(3), CHANGES_ONLY)["delivered"] == 0
    result = account.send(build_people_csv(3), CHANGES_ONLY, *options)
    assert (result["delivered"], reason in result["why_all"]) == (3, True)


def test_snapshot_of_newer_format_is_refused(account):
    account.send(build_people_csv(3), CHANGES_ONLY)
    edit_manifest(account, format=2)
    assert "newer Standpipe" in account.get_problem(build_people_csv(3), CHANGES_ONLY)


def test_growing_source_keeps_hash_file_count_bounded(account):
    for row_count in range(1, 13):
        assert account.send(build_people_csv(row_count), CHANGES_ONLY)["delivered"] == 1
    assert len(list_hash_files(account)) < 10


def test_each_target_has_separate_snapshot(account):
    text = "Id,Name,Brand\n1,Ada,a\n1,Bo,b\n2,Cy,b\n"
    options = [CHANGES_ONLY, "--split-by", "Brand", "--to", "b/People"]
    account.run(text, *options)
    targets = account.run(text.replace("Cy", "Di"), *options)["targets"]
    assert [get_fields(outcome, *SENT_FIELDS) for outcome in targets] == [(0, 1), (1, 1)]


def test_dry_run_compares_and_stores_nothing(account):
    account.send(build_people_csv(3), CHANGES_ONLY)
    before = {path: path.read_bytes() for path in account.list_state_files("")}
    assert get_fields(
        account.send(build_people_csv(4, "Ada"), CHANGES_ONLY, "--dry-run"), *SENT_FIELDS
    ) == (1, 3)
    account.send(build_people_csv(4, "Bo"), "--dry-run")
    assert {path: path.read_bytes() for path in account.list_state_files("")} == before


def test_table_is_compared_with_snapshot_in_bucket(account, cloud):
    account.units["a"].add_data_extension("Ids", [Field("Id", "Number", primary_key=True)])
    cloud.run_sql("CREATE TABLE {dataset}.t AS SELECT id FROM UNNEST([1, 2]) AS id")
    options = ["--table", f"{cloud.dataset}.t", "--warehouse", cloud.url, "--state", cloud.state]
    account.send(None, *options, CHANGES_ONLY, to="a/Ids")
    cloud.run_sql("INSERT INTO {dataset}.t VALUES (3)")
    assert get_fields(account.send(None, *options, CHANGES_ONLY, to="a/Ids"), *SENT_FIELDS) == (
        1,
        2,
    )
    assert len(cloud.read_files("snapshots")) == 3


def test_timed_out_request_leaves_no_stale_value(account):
    short_timeout_options = [CHANGES_ONLY, "--wait-minutes", 0.001]
    account.send(build_people_csv(2, "Old"), *short_timeout_options)
    account.sandbox.faults = Faults(absent_forever=True, queue_seconds=3600)
    assert (
        account.send(build_people_csv(2, "New"), *short_timeout_options, exit_code=3)["unknown"]
        == 2
    )
    assert (
        account.send(
            build_people_csv(2, "Old"), *short_timeout_options, "--route", "sync", exit_code=3
        )["unknown"]
        == 2
    )
    account.sandbox.faults = Faults()  # the old request is applied
    assert account.has_rows(build_people_csv(2, "New"))
    account.send(
        build_people_csv(2, "Old"), CHANGES_ONLY, "--wait-minutes", 1e-6, "--route", "sync"
    )
    assert account.has_rows(build_people_csv(2, "Old"))


def test_damaged_manifest_causes_full_send(account):
    account.send(build_people_csv(2), CHANGES_ONLY)
    (manifest,) = [path for path in account.list_state_files("snapshots") if path.suffix == ".json"]
    manifest.write_text("{")
    assert [account.send(build_people_csv(2), CHANGES_ONLY)["delivered"] for _ in range(2)] == [
        2,
        0,
    ]
