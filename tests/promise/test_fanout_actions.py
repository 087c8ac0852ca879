"""Random operator actions leave each account's data extensions equal to a simple model.

Two tenants have the same unit names. Runs start in two working directories, with the default state.
"""

import itertools
import os
import time
from collections import Counter

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from standpipe.sandbox import Faults, Field, Sandbox
from tests.fanout.account_harness import PEOPLE_FIELDS, AccountHarness
from tests.fanout.conftest import account  # noqa: F401 - a fixture

APPEND = ["--mode", "append", "--batch-rows", "6"]
MIRROR = ["--mode", "mirror", "--member-field", "Member", "--max-shrink", "1", "--changes-only"]
BINARY_INDEX = st.integers(0, 1)
_unique_ids = itertools.count()


class FanoutStateMachine(RuleBasedStateMachine):
    def __init__(self, accounts, root, monkeypatch):
        super().__init__()
        self.accounts, self.root, self.monkeypatch = accounts, root, monkeypatch
        self.log_key, self.club_key = f"Log{root.name}", f"Club{root.name}"
        for each_account in accounts:
            unit = each_account.units["a"]
            unit.add_data_extension(self.log_key, [Field("Id"), PEOPLE_FIELDS[2]])
            unit.add_data_extension(self.club_key, [PEOPLE_FIELDS[0], Field("Member", "Boolean")])
        self.file_ids = []
        """The ids of each file's rows. An id that starts with `bad` gets an invalid phone."""
        self.appended_ids, self.members = [set(), set()], [{}, {}]
        self.first_directories = {}
        """The working directory of the first run, by account and key."""
        self.last_append = None

    @initialize()
    def create_first_file(self):
        self.create_file(10, True)

    @rule(row_count=st.integers(10, 12), has_reject=st.booleans())
    def create_file(self, row_count, has_reject):
        """Create a file of at least 10 rows. A shorter one is rejected once its length doubles."""
        self.file_ids.append([f"bad{next(_unique_ids)}"] * has_reject)
        self.extend_file(-1, row_count)

    @rule(index=st.integers(0, 9), row_count=st.integers(1, 3))
    def extend_file(self, index, row_count):
        self.file_ids[index % len(self.file_ids)] += [
            str(next(_unique_ids)) for _ in range(row_count)
        ]

    @rule(index=st.integers(0, 9))
    def reorder_file(self, index):
        self.file_ids[index % len(self.file_ids)].reverse()

    @rule(
        index=st.integers(0, 9),
        account_index=BINARY_INDEX,
        directory_index=BINARY_INDEX,
        uses_inbox=st.booleans(),
        is_interrupted=st.booleans(),
    )
    def append_file(self, index, account_index, directory_index, uses_inbox, is_interrupted):
        """Append a file under a new name. An interrupted run times out on its queued requests."""
        self.last_append = index % len(self.file_ids), account_index
        ids = self.file_ids[index % len(self.file_ids)]
        inbox = self.root / f"inbox{next(_unique_ids)}"
        path = inbox / "a" / self.log_key / f"{next(_unique_ids)}.csv"
        rows = [f"{row_id},{'nope' * row_id.startswith('bad')}" for row_id in ids]
        write_file(path, ["Id,Phone", *rows], "\r\n" if directory_index else "\n")
        source = ["--inbox", inbox] if uses_inbox else [path]
        sandbox = self.accounts[account_index].sandbox
        if is_interrupted:
            sandbox.faults = Faults(queue_seconds=600)
            self.run_fanout(
                account_index,
                directory_index,
                self.log_key,
                *source,
                *APPEND,
                "--wait-minutes=1e-4",
            )
            sandbox.faults = Faults()
        valid_ids = {row_id for row_id in ids if not row_id.startswith("bad")}
        self.appended_ids[account_index] |= valid_ids
        if is_interrupted and not uses_inbox:
            source = [path.rename(path.with_name("renamed.csv"))]
        has_file = not uses_inbox or path.exists()
        exit_code = self.run_fanout(account_index, directory_index, self.log_key, *source, *APPEND)
        assert exit_code == (3 if has_file and valid_ids != set(ids) else 0)

    @precondition(lambda self: self.last_append)
    @rule(directory_index=BINARY_INDEX, uses_inbox=st.booleans())
    def rerun_append(self, directory_index, uses_inbox):
        self.append_file(*self.last_append, directory_index, uses_inbox, False)

    @rule(
        account_index=BINARY_INDEX,
        directory_index=BINARY_INDEX,
        keys=st.sets(st.integers(0, 4), min_size=1),
    )
    def mirror_audience(self, account_index, directory_index, keys):
        ids = [f"{account_index}-{key}" for key in sorted(keys)]
        write_file(path := self.root / "club.csv", ["Id", *ids])
        assert self.run_fanout(account_index, directory_index, self.club_key, path, *MIRROR) == 0
        previous_members = dict.fromkeys(self.members[account_index], "False")
        self.members[account_index] = previous_members | dict.fromkeys(ids, "True")

    @invariant()
    def check_data_extensions(self):
        for index, each_account in enumerate(self.accounts):
            ids = Counter(row[0] for row in each_account.get_rows(key=self.log_key))
            assert ids == Counter(self.appended_ids[index])
            assert dict(each_account.get_rows(key=self.club_key)) == self.members[index]

    def run_fanout(self, account_index, directory_index, key, *options):
        """Run a fan-out in a working directory, and return its exit code.

        After a usage error, rerun it with the `state` that the message names.
        """
        each_account = self.accounts[account_index]
        (path := self.root / str(directory_index)).mkdir(exist_ok=True)
        self.monkeypatch.chdir(path)
        arguments = each_account.build_arguments(None, *options, to=f"a/{key}")
        result = each_account.cli(*arguments)
        first_directory = self.first_directories.setdefault((account_index, key), path)
        if result.exit_code != 2:
            assert first_directory == path or not result.json["targets"]
            return result.exit_code
        assert f"Set `state` to {first_directory / '.standpipe'}," in result.json["problem"]
        return each_account.cli(*arguments, "--state", first_directory / ".standpipe").exit_code


def write_file(path, lines, line_end="\n"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes("".join(line + line_end for line in lines).encode())
    os.utime(path, (time.time() - 60,) * 2)


def test_data_extensions_equal_model(account, cli, tmp_path_factory, monkeypatch):  # noqa: F811
    with Sandbox() as sandbox:
        accounts = [account, AccountHarness(cli, sandbox, tmp_path_factory.mktemp("other"))]
        run_state_machine_as_test(
            lambda: FanoutStateMachine(accounts, tmp_path_factory.mktemp("example"), monkeypatch),
            settings=settings(
                max_examples=10,
                stateful_step_count=14,
                phases=[Phase.generate],  # shrinking would run the command for minutes
                suppress_health_check=list(HealthCheck),
            ),
        )
