import io
import json
import os
import time
from pathlib import Path

import pytest

from standpipe.sandbox import Faults, Field, imports
from tests.fanout.account_harness import (
    PEOPLE_FIELDS,
    build_people_csv,
    build_phones_csv,
    get_fields,
    read_csv,
)
from tests.fixtures import wait_until

IMPORT_OPTIONS, OVERWRITE_OPTIONS = ["--route", "import"], ["--mode", "overwrite"]
RESULT_FIELDS = ("delivered", "rejected", "unknown")


@pytest.fixture
def import_directory(account):
    return account.allow_imports()


@pytest.fixture
def configure_sftp(account):
    def configure(server, **changes):
        account.units["a"].add_file_location("Enhanced FTP", server.directory)
        login = {"username": server.username, "host_key": server.host_key}
        login |= {"password": server.password, "private_key": server.private_key}
        location = {"key": "Enhanced FTP", "url": server.url, **login, **changes}
        account.configure("a", file_location=location)

    return configure


def test_import_by_sftp_removes_its_file(account, configure_sftp, sftp):
    configure_sftp(sftp)
    result = account.send(build_people_csv(1_000), *IMPORT_OPTIONS)
    assert get_fields(result, "route", "delivered", "api_calls") == ("import", 1_000, 6)
    assert account.has_rows(build_people_csv(1_000))
    assert list(sftp.directory.iterdir()) == account.list_checkpoint_files() == []


def test_upload_survives_dropped_connections(account, configure_sftp, sftp_password, monkeypatch):
    monkeypatch.setattr("standpipe.storage.sftp._CHUNK_BYTES", 200)
    configure_sftp(sftp_password)
    sftp_password.drop_after(6_000, drop_count=5)
    account.send(build_people_csv(10_000), *IMPORT_OPTIONS)
    assert account.has_rows(build_people_csv(10_000))
    assert sftp_password.login_count > 6


def test_next_run_removes_partial_upload(account, configure_sftp, sftp, monkeypatch):
    configure_sftp(sftp)
    with monkeypatch.context() as patch:

        def fail_during_upload(*_):
            if any(path.stat().st_size for path in sftp.directory.iterdir()):
                raise RuntimeError

        patch.setattr("standpipe.storage.sftp._CHUNK_BYTES", 200)
        patch.setattr("standpipe.clients.sfmc.tenant.TenantPool.sleep", fail_during_upload)
        patch.setattr("standpipe.runtime.executor.log.error", lambda *_: None)
        account.get_problem(build_people_csv(100), *IMPORT_OPTIONS)
    assert [path.suffix for path in sftp.directory.iterdir()] == [".part"]
    account.send(build_people_csv(3, "Bo"))
    assert (list(sftp.directory.iterdir()), account.sandbox.calls["import"]) == ([], 0)


def test_import_by_gcs_removes_its_file(account, google, gcs_bucket):
    bucket = google.storage.bucket(gcs_bucket)
    account.units["a"].file_locations["Bucket"] = lambda name: io.BytesIO(
        bucket.blob(f"imports/{name}").download_as_bytes()
    )
    account.configure("a", file_location={"key": "Bucket", "url": f"gs://{gcs_bucket}/imports"})
    account.send(build_people_csv(5), *IMPORT_OPTIONS)
    assert account.has_rows(build_people_csv(5))
    assert list(bucket.list_blobs()) == []


def test_import_by_s3_removes_its_file(account, aws, s3_bucket):
    account.units["a"].file_locations["Bucket"] = lambda name: io.BytesIO(
        aws.s3.get_object(Bucket=s3_bucket, Key=f"imports/{name}")["Body"].read()
    )
    account.configure("a", file_location={"key": "Bucket", "url": f"s3://{s3_bucket}/imports"})
    account.send(build_people_csv(5), *IMPORT_OPTIONS)
    assert account.has_rows(build_people_csv(5))
    assert aws.s3.list_objects_v2(Bucket=s3_bucket)["KeyCount"] == 0


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"password": "marker-secret"}, "refused to authenticate"),
        ({"host_key": "no key"}, "host key must look like"),
        ({"host_key": None}, "needs host_key"),
        ({"url": "sftp://me:marker-secret@127.0.0.1/Import"}, "no user name or password"),
        ({"key": "Typo"}, "refused to import from the File Location Typo"),
    ],
)
def test_invalid_file_location_fails_only_its_unit(
    account, configure_sftp, sftp_password, changes, message
):
    configure_sftp(sftp_password, **changes)
    account.allow_imports("b")
    assert message in account.get_problem(build_people_csv(2), *IMPORT_OPTIONS, "--to", "b/People")
    output = account.last_result.stdout + account.last_result.stderr
    assert "marker-secret" not in output
    assert sftp_password.password not in output
    assert account.has_rows(build_people_csv(2), "b")
    assert list(sftp_password.directory.iterdir()) == []
    account.configure("a")
    account.send(build_people_csv(2))


def test_import_stores_same_values_as_async_route(account, import_directory):
    fields = [Field('A "b", c'), Field("Id", length=9, primary_key=True), Field("Day", "Date")]
    values = ['say "hi"', "a,b", "two\r\nlines\n", "=1+1", " Zoë 🙂 ", "007", None, '"', "\\"]
    rows = [
        {'A "b", c': value, "Id": index, "Day": "2026-07-01T02:00:00Z"}
        for index, value in enumerate(values)
    ]
    for route in ("async", "import"):
        account.units["a"].add_data_extension(route, fields)
        account.send(json.dumps(rows), "--route", route, to=f"a/{route}")
    assert account.get_rows(key="import") == account.get_rows(key="async")
    assert sorted(value or "" for value in values) == [
        row[0] for row in account.get_rows(key="import")
    ]


@pytest.mark.parametrize("first_row_id", [0, 1, 2])
def test_row_errors_match_rows_for_any_first_row_id(account, import_directory, first_row_id):
    account.sandbox.faults = Faults(import_first_row_id=first_row_id)
    text = build_phones_csv(9, {3, 6}).replace("1,\n", "1,old\n,1234567\n1,\n")
    result = account.send(text, *IMPORT_OPTIONS, exit_code=3)
    assert get_fields(result, *RESULT_FIELDS, "superseded") == (7, 3, 0, 1)
    rejects = read_csv(result["rejects"])
    assert [row["Id"] for row in rejects] == ["", "3", "6"]
    assert rejects[1]["_reason"] == "Marketing Cloud: InvalidValue: Phone"
    assert (len(account.get_rows()), list(import_directory.iterdir())) == (7, [])


def test_row_errors_are_matched_across_pages_and_chunks(account, import_directory):
    bad_ids = set(range(5, 150_000, 50))
    text = build_phones_csv(150_000, bad_ids, good="+44 (20) 12 34 - 56 78")
    result = account.send(text, *IMPORT_OPTIONS, exit_code=3)
    assert {int(row["Id"]) for row in read_csv(result["rejects"])} == bad_ids


def test_row_error_without_key_makes_adjacent_rows_unknown(account, import_directory):
    account.units["a"].add_data_extension("Log", [Field("Id"), Field("Phone", "Phone")])
    result = account.send(build_phones_csv(9, {4}), *OVERWRITE_OPTIONS, to="a/Log", exit_code=3)
    assert get_fields(result, *RESULT_FIELDS) == (6, 0, 3)
    assert [row["Id"] for row in read_csv(result["unknown_rows"])] == ["3", "4", "5"]


@pytest.mark.parametrize(
    "faults",
    [
        {"import_status": "Finished"},
        {"import_status": ""},
        {"import_skipped_rows": 1},
        {"import_errors_first": 9},
        {"import_first_row_id": 7},
    ],
    ids=str,
)
def test_unrecognized_import_outcome_makes_rows_unknown(account, import_directory, faults):
    account.sandbox.faults = Faults(**faults)
    result = account.send(build_phones_csv(5, {2}), *IMPORT_OPTIONS, "--changes-only", exit_code=3)
    assert get_fields(result, *RESULT_FIELDS) == (0, 0, 5)
    assert len(read_csv(result["unknown_rows"])) == 5
    assert list(import_directory.iterdir()) == []
    account.sandbox.faults = Faults()
    assert (
        account.send(build_phones_csv(5, {}), *IMPORT_OPTIONS, "--changes-only")["delivered"] == 5
    )


@pytest.mark.parametrize(
    "body",
    [
        {},
        {"summary": "done"},
        {"summary": {"importStatus": "Completed"}},
        {"summary": {"importStatus": "Completed", "totalRows": 1, "successfulRows": 1}},
        {
            "summary": {
                "importStatus": "Completed",
                "totalRows": 2,
                "successfulRows": 2,
                "errors": 1,
            }
        },
        {"summary": {"importStatus": ["Completed"], "totalRows": 2, "successfulRows": 2}},
    ],
    ids=range(6),
)
def test_unrecognized_import_summary_makes_rows_unknown(
    account, import_directory, monkeypatch, body
):
    monkeypatch.setattr(
        imports.ImportEndpoints, "get_summary", lambda *_: imports.HttpResponse(body)
    )
    result = account.send(
        build_people_csv(2), *IMPORT_OPTIONS, "--wait-minutes", "0.001", exit_code=3
    )
    assert get_fields(result, *RESULT_FIELDS) == (0, 0, 2)


def test_import_start_without_id_fails(account, import_directory, monkeypatch):
    monkeypatch.setattr(
        imports.ImportEndpoints, "start_import", lambda *_: imports.HttpResponse({})
    )
    assert get_fields(
        account.send(build_people_csv(2), *IMPORT_OPTIONS, exit_code=1), *RESULT_FIELDS
    ) == (0, 0, 2)


@pytest.mark.parametrize("seed", range(3))
def test_import_survives_transient_failures(account, import_directory, seed):
    fault_names = ["blocked", "server_error", "reset", "reset_after_write"]
    account.sandbox.faults = Faults(
        seed=seed,
        import_errors_first=1,
        import_seconds=0.1,
        token_lifetime_calls=5,
        **{f"{name}_chance": 0.2 for name in fault_names},
    )
    assert get_fields(
        account.send(build_phones_csv(9, {4}), *IMPORT_OPTIONS, exit_code=3), *RESULT_FIELDS
    ) == (
        8,
        1,
        0,
    )
    assert (len(account.get_rows()), list(import_directory.iterdir())) == (8, [])


@pytest.mark.parametrize("name", ["Ada", "Bo"], ids=["the same rows", "newer rows"])
def test_rerun_after_kill_polls_import_and_removes_its_file(account, import_directory, spawn, name):
    account.sandbox.faults = Faults(import_seconds=600)
    process = spawn(*account.build_arguments(build_people_csv(5), *IMPORT_OPTIONS))
    wait_until(lambda: account.sandbox.calls["summary"])
    process.kill()
    process.wait()
    options = IMPORT_OPTIONS if name == "Ada" else []
    assert "queue" in account.get_problem(
        build_people_csv(5, name), *options, "--wait-minutes", "0.001"
    )
    assert len(list(import_directory.iterdir())) == 1
    account.sandbox.faults = Faults()
    assert account.send(build_people_csv(5, name), *options)["delivered"] == 5
    assert account.has_rows(build_people_csv(5, name))
    assert (account.sandbox.calls["import"], list(import_directory.iterdir())) == (1, [])


def test_auto_route_imports_above_threshold_with_file_location(account, import_directory):
    def get_routes(content, *options):
        result = account.run(content, "--import-above-rows", "3", "--to", "b/People", *options)
        return [outcome["route"] for outcome in result["targets"]]

    assert get_routes(build_people_csv(3)) == ["async", "async"]
    assert get_routes(build_people_csv(4), "--changes-only") == ["import", "async"]
    assert get_routes(build_people_csv(5), "--changes-only") == ["async", "async"]


def test_auto_route_uses_async_if_import_would_change_result(account, import_directory):
    auto_options, sparse_json = ["--import-above-rows", "0"], '{"Id": 1}\n{"Id": 2, "Name": "Bo"}'
    account.send("Id,Name\n1,Ada\n")
    assert account.send(sparse_json, *auto_options)["route"] == "async"
    assert account.send("Id,Name\n1,\n", *auto_options, "--empty", "keep")["route"] == "async"
    assert account.send("Id\n3\n", *auto_options, "--mode", "append")["route"] == "async"
    assert "an import would clear it" in account.get_problem(sparse_json, *IMPORT_OPTIONS)
    assert account.get_rows()[0] == ("1", "Ada", "")

    fields = [Field("Id", length=9, primary_key=True), Field("Name", required=True)]
    account.units["a"].add_data_extension("Named", fields)
    assert account.send("Id,Name\n1,Ada\n", *auto_options, to="a/Named")["route"] == "import"
    assert account.send("Id\n1\n", *auto_options, to="a/Named")["route"] == "async"


@pytest.mark.parametrize(
    "options", [IMPORT_OPTIONS, OVERWRITE_OPTIONS, [*IMPORT_OPTIONS, "--dry-run"]]
)
def test_import_requires_file_location(account, options):
    assert "Add file_location" in account.get_problem(build_people_csv(1), *options)


def test_overwrite_deletes_rows_missing_from_source(account, import_directory):
    account.send(build_people_csv(6))
    assert (
        account.send(build_people_csv(3, "Bo"), *OVERWRITE_OPTIONS, "--dry-run")["delivered"] == 3
    )
    assert account.has_rows(build_people_csv(6))
    account.send(build_people_csv(3, "Bo"), *OVERWRITE_OPTIONS)
    assert account.has_rows(build_people_csv(3, "Bo"))


@pytest.mark.parametrize(
    ("content", "message", "override_options", "remaining_count"),
    [
        ("", "no rows", ["--allow-empty"], 0),
        (build_people_csv(0), "no rows", ["--allow-empty"], 0),
        (build_people_csv(2), "lose 4 of its 6 rows", ["--max-shrink", "0.7"], 2),
        (
            build_people_csv(5) + f"x,{'long' * 9}\n",
            "lose 1 rejected row",
            ["--max-rejected", "1"],
            5,
        ),
        (build_people_csv(5) + "x,y,z\n", "lose 1 rejected row", ["--max-rejected", "1"], 5),
    ],
    ids=["empty", "header only", "shrinks", "bad value", "bad row"],
)
def test_overwrite_that_loses_rows_requires_override(
    account, import_directory, content, message, override_options, remaining_count
):
    account.send(build_people_csv(6, "Old"), "--changes-only")
    outcome = account.send(content, *OVERWRITE_OPTIONS, exit_code=1)
    assert message in outcome["problem"]
    assert bool(outcome["rejects"]) == ("rejected" in message)
    assert (account.sandbox.calls["import"], list(import_directory.iterdir())) == (0, [])
    assert account.send(build_people_csv(6, "Old"), "--changes-only")["unchanged"] == 6

    account.send(
        content, *OVERWRITE_OPTIONS, *override_options, exit_code=3 if "rejected" in message else 0
    )
    assert account.has_rows(build_people_csv(remaining_count))


def test_overwrite_counts_rows_without_unit_or_required_field_as_rejected(
    account, import_directory
):
    text = "Id,Unit\n1,a\n2,\n"
    assert "lose 1 rejected" in account.get_problem(text, *OVERWRITE_OPTIONS, "--split-by", "Unit")
    account.units["a"].add_data_extension("Named", [PEOPLE_FIELDS[0], Field("Name", required=True)])
    records = '{"Id": 1, "Name": "Ada"}\n{"Id": 2}'
    assert "lose 1 rejected" in account.get_problem(records, *OVERWRITE_OPTIONS, to="a/Named")
    assert account.sandbox.calls["import"] == 0


def test_overwrite_with_all_rows_rejected_fails_despite_max_rejected(account, import_directory):
    account.send(build_people_csv(2))
    for _ in range(2):  # the retry finds it empty already
        problem = account.get_problem(
            "Id,Phone\n1,no\n2,no\n", *OVERWRITE_OPTIONS, "--max-rejected", 9
        )
        assert "has 0 instead of 2" in problem


def test_empty_overwrite_fails_if_rows_remain(account, import_directory):
    account.send(build_people_csv(2))
    account.sandbox.faults = Faults(import_errors_first=1)
    assert "did not empty People" in account.get_problem(
        build_people_csv(0), *OVERWRITE_OPTIONS, "--allow-empty"
    )
    assert list(import_directory.iterdir()) == []
    account.send(build_people_csv(0), *OVERWRITE_OPTIONS, "--allow-empty")
    assert account.get_rows() == []


def test_inbox_file_above_max_shrink_is_quarantined(account, import_directory, tmp_path):
    account.send(build_people_csv(6))
    (file := tmp_path / "inbox/a/People/list.csv").parent.mkdir(parents=True)
    file.write_text(build_people_csv(1))
    os.utime(file, (time.time() - 60,) * 2)
    result = account.send(
        None, "--inbox", tmp_path / "inbox", *OVERWRITE_OPTIONS, to=None, exit_code=1
    )
    assert "would lose 5 of its 6 rows" in Path(result["receipt"]).read_text()
    assert account.has_rows(build_people_csv(6))
    assert not file.exists()


@pytest.mark.parametrize(
    "options",
    [
        "--mode mirror",
        "--member-field Name",
        "--mode append --changes-only",
        "--mode overwrite --changes-only",
        "--mode append --route import",
        "--mode append --route sync",
        "--mode overwrite --route async",
        "--route import --empty keep",
    ],
)
def test_incompatible_settings_are_usage_error(account, options):
    account.run(build_people_csv(1), *options.split(), exit_code=2)
    assert account.sandbox.calls.total() == 0
