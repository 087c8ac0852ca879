"""A harness for fan-out runs from an inbox."""

import os
import time


class InboxHarness:
    def __init__(self, account, root, state):
        self.account, self.root, self.state = account, root, state
        self.age_seconds = 1_000

    def write_file(self, path, text):
        (self.root / path).write(text.encode())
        if "://" not in str(self.root):
            self.age_seconds -= 1
            os.utime((self.root / path).key, (time.time() - self.age_seconds,) * 2)

    def build_arguments(self):
        return ["--inbox", str(self.root), "--state", str(self.state)]

    def process_files(self, *options, to=None, exit_code=0):
        return self.account.run(None, *self.build_arguments(), *options, to=to, exit_code=exit_code)

    def list_remaining_files(self):
        return [file.location.relative_to(self.root) for file in self.root.list_files()]

    def read_state_files(self, directory, suffix=""):
        files = (self.state / directory).list_files()
        files = [file for file in files if not file.location.name.endswith(".why.json")]
        return [
            file.read().decode("utf-8-sig") for file in files if file.location.name.endswith(suffix)
        ]
