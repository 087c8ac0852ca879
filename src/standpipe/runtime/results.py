"""The base classes for the results of all pipelines."""

from abc import abstractmethod
from collections.abc import Sequence
from enum import IntEnum
from typing import ClassVar

from pydantic import BaseModel, computed_field

from standpipe.runtime.formatting import format_cell


class ExitCode(IntEnum):
    """The exit code of a command."""

    SUCCESS = 0
    FAILED = 1
    USAGE_ERROR = 2
    INCOMPLETE = 3


class Outcome(BaseModel):
    """The outcome of one task: a delivery, a table or a target."""

    name: str
    problem: str | None = None
    """Why the task failed or is held."""
    note: str | None = None
    """What the user should know although the task did not fail."""

    @property
    def status(self) -> ExitCode:
        """The exit code for this outcome alone."""
        return ExitCode.FAILED if self.problem else ExitCode.SUCCESS

    @property
    def is_tolerated(self) -> bool:
        """Whether the spec tolerates the rows that were not delivered, if any."""
        return not self.problem

    @property
    def is_repeated_failure(self) -> bool:
        """Whether an earlier run has reported `problem`, so that it alerts only once a day."""
        return False

    @property
    def has_own_record(self) -> bool:
        """Whether `status` lists `problem` from a held or failed file's record, not the run's."""
        return False

    def get_messages(self) -> list[str]:
        """Return `problem` and `note`, where they are set."""
        return [text for text in (self.problem, self.note) if text]

    def get_output_files(self) -> list[str]:
        """Return the files, named in the messages, that contain undelivered rows."""
        return []


class Result(BaseModel):
    """The result of one run."""

    summary_fields: ClassVar[tuple[str, ...]]
    """The outcome fields that the summary table shows."""

    dry_run: bool = False
    seconds: float = 0
    alerts: list[str] = []
    """Problems that are not task failures, such as a stale source."""

    @property
    @abstractmethod
    def outcomes(self) -> Sequence[Outcome]:
        """The outcome of each task."""

    @abstractmethod
    def format_headline(self) -> str:
        """Return a one-sentence summary of the run."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def status(self) -> ExitCode:
        """`FAILED` after any failure or alert, or else the highest exit code of the outcomes."""
        exit_codes = {outcome.status for outcome in self.outcomes}
        if self.alerts or ExitCode.FAILED in exit_codes:
            return ExitCode.FAILED
        return max(exit_codes, default=ExitCode.SUCCESS)

    def get_summary_table(self) -> list[list[str]]:
        """Return a header row and one row for each outcome."""
        rows = [
            [format_cell(getattr(outcome, name)) for name in self.summary_fields]
            for outcome in self.outcomes
        ]
        return [[name.replace("_", " ") for name in self.summary_fields], *rows]

    def get_totals(self) -> dict[str, str]:
        """Return labelled totals, for a summary that has more room than a headline."""
        return {}

    def get_next_steps(self) -> list[str]:
        """Return hints on where to look next."""
        return []

    def get_messages(self) -> list[str]:
        """Return each outcome's messages, prefixed with its name, and then the alerts."""
        messages = [
            f"{outcome.name}: {text}"
            for outcome in self.outcomes
            for text in outcome.get_messages()
        ]
        return messages + self.alerts
