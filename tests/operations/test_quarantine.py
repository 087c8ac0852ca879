from standpipe.sandbox import Faults, Field
from tests.fanout.account_harness import PEOPLE_FIELDS, build_people_csv
from tests.fixtures import wait_until
from tests.operations.operator_cli import backdate_files
from tests.operations.quarantine_records import backdate_records


def test_old_file_is_held_until_released_while_newer_files_are_sent(inbox, account, operator_cli):
    inbox.write_file("a/People/daily.csv", build_people_csv(3, "Old"))
    backdate_files((inbox.root / "a/People/daily.csv").key, days=3)
    inbox.write_file("a/People/new.csv", build_people_csv(2, "New"))
    inbox.process_files(exit_code=1)
    assert account.has_rows(build_people_csv(2, "New"))
    inbox.process_files()  # the second run does not alert again

    pipeline = operator_cli.get_status(exit_code=1)
    assert [(target["target"], target["delivered"]) for target in pipeline["recent"]] == [
        ("a/People", 2)
    ]
    (held,) = pipeline["stuck"]
    assert (held["name"], held["condition"]) == ("a/People/daily.csv", "held")
    inbox.write_file("a/People/daily.csv", build_people_csv(1, "Newest"))
    operator_cli.run_suggested_command(held["commands"][0], "--dry-run")
    assert len(inbox.list_remaining_files()) == 1
    operator_cli.run_suggested_command(held["commands"][0])
    assert len(inbox.process_files()["targets"]) == 2
    assert account.has_rows(build_people_csv(3, "Old"))
    assert operator_cli.get_status()["stuck"] == inbox.read_state_files("quarantine") == []


def test_held_files_are_listed_and_released_oldest_first(inbox, operator_cli):
    for days in (5, 9, 7):
        inbox.write_file(f"a/People/{days}.csv", build_people_csv(1))
        backdate_files((inbox.root / f"a/People/{days}.csv").key, days)
    inbox.process_files(exit_code=1)
    held_files = operator_cli.get_status(exit_code=1)["stuck"]
    assert [held_file["name"][-5] for held_file in held_files] == [*"975"]
    assert "The file is deleted after" in held_files[0]["why"]
    assert (
        "9.csv is older"
        in operator_cli.run_action("release", held_files[1]["id"], exit_code=2)["problem"]
    )
    backdate_files(inbox.state.key, days=31)
    backdate_records(inbox.state.key, days=31)
    assert len(inbox.process_files()["expired"]) == 3


def test_quarantined_file_can_be_retried_or_deleted(inbox, account, operator_cli):
    inbox.write_file("a/Later/1.csv", build_people_csv(2))
    inbox.write_file("a/Typo/2.csv", build_people_csv(2))
    inbox.process_files(exit_code=1)
    later, typo = operator_cli.get_status(exit_code=1)["stuck"]
    assert "no data extension with the external key Later" in later["why"]
    account.units["a"].add_data_extension("Later", PEOPLE_FIELDS)
    operator_cli.run_suggested_command(later["commands"][0])
    assert (
        "is an inbox file" in operator_cli.run_action("retract", typo["id"], exit_code=2)["problem"]
    )
    assert operator_cli.run_suggested_command(typo["commands"][1]).stdout.startswith(
        "Deleted a/Typo/2.csv"
    )
    inbox.process_files()
    assert account.has_rows(build_people_csv(2), key="Later")
    assert operator_cli.get_status()["stuck"] == inbox.read_state_files("quarantine") == []


def test_partially_appended_file_is_not_held_for_its_age(inbox, account, spawn):
    account.units["a"].add_data_extension("Log", [Field("Id"), Field("Name")])
    inbox.write_file("a/Log/1.csv", build_people_csv(6))
    backdate_files((inbox.root / "a/Log/1.csv").key, days=3)
    append_options = ["--mode", "append", "--uploads", 1]
    account.sandbox.faults = Faults(latency=0.2)
    slow_options = [*inbox.build_arguments(), *append_options, "--batch-rows", 1, "--max-age", "9d"]
    process = spawn(*account.build_arguments(None, *slow_options, to=None))
    wait_until(lambda: account.count_sent_rows() > 1)
    process.kill()
    process.wait()
    account.sandbox.faults = Faults()
    (outcome,) = account.cli(
        *account.build_arguments(None, *inbox.build_arguments(), *append_options, to=None)
    ).json["targets"]
    assert (outcome["problem"], outcome["delivered"] + outcome["unknown"]) == (None, 6)
    rows = account.get_rows(key="Log")
    assert outcome["delivered"] <= len(rows) == len(set(rows))


def test_failed_target_is_reported_until_it_succeeds(account, embedded, operator_cli):
    state_options = ["--state", embedded.state]
    account.configure("b", client_secret="wrong")
    account.run(build_people_csv(2), *state_options, to="*/People", exit_code=1)
    pipeline = operator_cli.get_status(exit_code=1)
    assert [target["delivered"] for target in pipeline["recent"]] == [2, 0, 2]
    assert pipeline["alerts"][0].startswith("b/People: Marketing Cloud refused to authenticate")
    account.configure("b")
    account.run(build_people_csv(2), *state_options, to="*/People")
    operator_cli.get_status()


def test_retention_deletes_only_rejects_and_quarantine_after_30_days(inbox, tmp_path):
    outbox = ["--outbox", tmp_path / "outbox"]
    inbox.write_file("a/People/1.csv", "Id,Colour\n1,red\n")
    inbox.write_file("b/People/2.csv", "Id,Phone\n1,nope\n")
    inbox.process_files(*outbox, exit_code=1)
    (tmp_path / "outbox/b/People/notes.txt").write_text("mine")

    def count_retained_files(days, *options):
        for directory in (tmp_path / "outbox", inbox.state.key):
            backdate_files(directory, days)
        backdate_records(inbox.state.key, days)
        inbox.process_files(*outbox, *options)
        return len(list(tmp_path.glob("outbox/*/*/*"))), len(inbox.read_state_files("quarantine"))

    assert count_retained_files(29) == count_retained_files(31, "--dry-run") == (4, 1)
    assert count_retained_files(31, "--retain-days", "quarantine=60") == (1, 1)
    assert count_retained_files(31) == (1, 0)
