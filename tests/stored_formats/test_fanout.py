"""Fan-outs continue from the state of format 1."""

from datetime import UTC, datetime

import pytest

from standpipe.state.attempts import MAX_CRASHES
from tests.stored_formats.directories import list_files, read_json, write_json
from tests.stored_formats.fanout_state import DIRECTORY, build_arguments

SOURCE, STATE = DIRECTORY / "source", DIRECTORY / "state"


@pytest.fixture
def send(cli, units):
    """Run a scenario's fan-out, and return its targets' outcomes."""

    def run_fanout(scenario, source=None, status=0):
        result = cli(*build_arguments(scenario, source))
        assert result.exit_code == status, result.stderr
        return result.json["targets"]

    return run_fanout


def get_ids(unit, key):
    return sorted(int(row["Id"]) for row in unit.data_extensions[key].rows())


def count_sent_rows(sandbox):
    return sum(submission.rows for submission in sandbox.submitted)


def update_record(path, **values):
    write_json(path, read_json(path) | values)


def test_snapshot_sends_only_changed_rows(send, sandbox):
    path = SOURCE / "changes.csv"
    path.write_text(path.read_text().replace("Bob", "Bea"))
    (outcome,) = send("changes")
    assert (outcome["why_all"], outcome["unchanged"], count_sent_rows(sandbox)) == (None, 2, 1)


def test_stored_member_missing_from_source_departs(send, units):
    path = SOURCE / "mirror.csv"
    path.write_text(path.read_text().replace("2,Ada 2\n", ""))
    assert send("mirror")[0]["departed"] == 1
    members = {row["Id"]: row["Member"] for row in units["a"].data_extensions["Club"].rows()}
    assert members == {"0": "True", "1": "True", "2": "False", "3": "True"}


def renew_checkpoint(directory):
    """Reset the checkpoint's start time, because a repeatable one expires after 12 hours."""
    (head,) = (STATE / "checkpoints/fanout" / directory).glob("*/head.json")
    update_record(head, started=datetime.now(UTC).isoformat())


def test_upsert_checkpoint_sends_only_missing_rows(send, units, sandbox):
    renew_checkpoint("a/upsert")
    assert send("unfinished_upsert")[0]["delivered"] == 6
    assert (get_ids(units["a"], "Upsert"), count_sent_rows(sandbox)) == (list(range(6)), 2)


def test_unfinished_mirror_resumes(send, units):
    renew_checkpoint("b/club")
    assert send("unfinished_mirror")[0]["delivered"] == 6
    members = {row["Id"]: row["Member"] for row in units["b"].data_extensions["Club"].rows()}
    assert members == {str(number): str(number > 0) for number in range(7)}
    assert not list(STATE.glob("checkpoints/fanout/b/club/*/*"))


def test_append_checkpoint_resumes_without_duplicates(send, units, sandbox):
    assert [outcome["delivered"] for outcome in send("unfinished_append")] == [6, 6]
    assert get_ids(units["a"], "Log") == get_ids(units["b"], "Log") == list(range(6))
    assert count_sent_rows(sandbox) == 2
    assert not list(STATE.glob("checkpoints/fanout/*/log/*"))


def test_inbox_append_checkpoint_resumes_without_duplicates(send, units):
    assert send("append_inbox")[0]["delivered"] == 6
    assert get_ids(units["a"], "Dropped") == list(range(6))


def test_pending_inbox_record_keeps_its_crash_count(send):
    (record,) = list_files(STATE / "pending").values()
    update_record(record, crashes=MAX_CRASHES)
    assert f"{MAX_CRASHES} runs died" in send("append_inbox", status=1)[0]["problem"]


def test_status_lists_the_journal_and_quarantine(cli, units):
    (pipeline,) = cli("status", "--state", STATE, "--json").json["pipelines"]
    counts = {row["target"]: (row["read"], row["delivered"]) for row in pipeline["recent"]}
    assert (len(counts), counts["a/Rejects"], counts["b/Log"]) == (11, (3, 1), (6, 4))
    conditions = {file["name"]: file["condition"] for file in pipeline["stuck"]}
    assert conditions == {"a/Held/old.csv": "held", "a/Broken/new.csv": "quarantined"}


def test_quarantined_files_are_retried(cli, send, units):
    (pipeline,) = cli("status", "--state", STATE, "--json").json["pipelines"]
    for file in pipeline["stuck"]:
        assert cli("deliveries", "retry", file["id"], "--state", STATE).exit_code == 0
    (broken,) = SOURCE.glob("inbox/a/Broken/*")
    broken.write_text(broken.read_text().replace("Nickname", "Name"))
    send("inbox")
    assert (get_ids(units["a"], "Held"), get_ids(units["a"], "Broken")) == ([0, 1], [1])
    assert list_files(STATE / "quarantine") == {}


def test_rejects_file_resends_only_corrected_rows(send, units):
    (path,) = STATE.glob("rejects/fanout/a/Rejects/*.csv")
    path.write_bytes(path.read_bytes().replace(b" that is too long for the field", b""))
    (outcome,) = send("rejects", path, status=3)
    assert (outcome["delivered"], outcome["rejected"]) == (1, 1)
    names = {row["Id"]: row["Name"] for row in units["a"].data_extensions["Rejects"].rows()}
    assert names == {"1": "Ada", "2": "=A name"}
