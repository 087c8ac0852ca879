"""The work for one command, and the invariants of its destination."""

import re
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass, field

from tests.faults.stores import DirectoryStore

ROW_MARKER = "555010000"
"""Every scenario's rows contain this, so that the leak check can find them."""
_TRANSIENT_PREFIXES = ("staging/", "pending/", "checkpoints/")


class InvariantError(AssertionError):
    """A run violated the guarantee that every row arrives once or is reported."""


def require(condition, message):
    if not condition:
        raise InvariantError(message)


@dataclass
class Scenario(ABC):
    """`prepare` resets it. Expected results are computed from its inputs, without Standpipe."""

    name: str
    random_count: int
    """The number of random schedules, in addition to those that send a signal at each write."""
    store_type: type = DirectoryStore
    step_pattern: str = field(default="", kw_only=True)
    """A regular expression that limits the steps, where other scenarios cover the rest."""
    is_flow: bool = field(default=False, kw_only=True)
    """Whether it runs as a flow, under a Prefect server."""

    pipeline = ""
    injector = None
    """The fault injector of the current schedule."""

    @property
    def backend(self):
        return "embedded" if self.store_type is DirectoryStore else "cloud"

    def supports_fault(self, kind):
        # A lease in a local directory is never taken over from a live process.
        is_possible = kind != "twin after a stall" or self.store_type is not DirectoryStore
        return is_possible and kind != "twin with another state"

    def select_eligible_steps(self, kind, steps):
        """Return the steps of a fault-free run at which a fault of `kind` may be injected."""
        return {step for step in steps if re.search(self.step_pattern, str(step))}

    def prepare(self, harness):
        harness.clear()
        self.harness, self.state = harness, self.store_type(harness, "state")
        self.is_replaced = False

    def start(self, is_alone=True, state=None):
        arguments = [self.pipeline, *self.build_arguments(), "--state", state or self.state.url]
        return self.harness.start(arguments, is_alone, self.is_flow)

    def run_without_faults(self):
        run = self.start().wait()
        require(run.has_finished, f"a run without faults failed: {run.stderr}")

    @abstractmethod
    def build_arguments(self): ...

    @abstractmethod
    def replace_source(self): ...

    @abstractmethod
    def read_destination(self): ...

    @abstractmethod
    def check_consistent(self):
        """Check what must always hold: nothing is duplicated, corrupted or partly published."""

    @abstractmethod
    def check_complete(self, run):
        """Check what must hold once a run reports that it has finished."""

    def check_either_version(self, run):
        """Accept either version of a source that was replaced during the run."""
        self.is_replaced = False
        with suppress(InvariantError):
            try:
                return self.check_complete(run)
            finally:
                self.is_replaced = True
        return self.check_complete(run)

    def prepare_rerun(self, random_value):  # noqa: B027 - optional hook
        """Change the source before the rerun, by a seeded `random_value` from 0 to 1."""

    def rerun_after_success(self):
        """Run the same command once more, which must change no row, and return that run."""
        before = self.read_destination()
        self.restore_source()
        run = self.start().wait()
        require(run.has_finished, f"a rerun after success failed: {run.stderr}")
        after = self.read_destination()
        require(after == before, f"a rerun after success has doubled or changed rows: {after}")
        self.check_complete(run)
        return run

    def restore_source(self):  # noqa: B027 - optional hook
        """Recreate a source that the run consumed. Only an inbox does that."""

    def list_leftovers(self):
        partial_files = [str(path) for path in self.harness.directory.rglob("*.part")]
        return partial_files + [
            name for name in self.state.list_names() if name.startswith(_TRANSIENT_PREFIXES)
        ]

    def clean_up(self):  # noqa: B027 - most scenarios leave nothing that slows a server
        pass
