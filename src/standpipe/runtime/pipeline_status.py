"""The status of a pipeline between its runs."""

from collections.abc import Iterable
from datetime import date, datetime, timedelta
from typing import Final, Literal, Self

from pydantic import BaseModel

from standpipe.runtime import durations
from standpipe.runtime.results import Outcome

ID_LENGTH: Final = 12

DeliveryAction = Literal["release", "retry", "skip", "retract"]
RunOutcome = Literal[
    "running", "dispatched", "succeeded", "incomplete", "overdue", "failed", "killed"
]


class BlockedFile(BaseModel):
    """A file that is not processed until an operator acts on it."""

    id: str
    name: str
    condition: Literal["held", "failed", "quarantined"]
    why: str
    commands: list[str]
    """Any one of them resolves it."""


class UnresolvedFailure(BaseModel):
    """A failed run, or undelivered rows. It is listed until it is redone or dismissed."""

    id: str
    condition: Literal["failed", "killed", "incomplete"]
    subject: str
    at: datetime
    why: str
    commands: list[str]
    """The command that dismisses it."""

    @classmethod
    def create(cls, record_id: str, **fields: object) -> Self:
        """Return a failure with a short id from `record_id`, and the command that dismisses it."""
        short_id = record_id[:ID_LENGTH]
        return cls.model_validate(
            {"id": short_id, "commands": format_commands(short_id, "skip"), **fields}
        )

    def describe(self) -> str:
        """Return a sentence with the subject, the time and the cause."""
        verb = {"failed": "failed", "killed": "was killed", "incomplete": "is incomplete"}
        return (
            f"{self.subject} at {durations.format_timestamp(self.at)} {verb[self.condition]}: "
            f"{self.why}"
        )


class LastRun(BaseModel):
    """A summary of a pipeline's most recent run."""

    outcome: RunOutcome
    source: str
    started_at: datetime
    ended_at: datetime | None
    summary: str

    def describe(self) -> str:
        """Return a line with the outcome, the time, the source and the summary."""
        time = durations.format_timestamp(self.ended_at or self.started_at)
        return f"Last run: {self.outcome}, {time}, on {self.source}. {self.summary}".strip()


class PipelineStatus(Outcome):
    """The status of one pipeline. `problem` is set if its records cannot be read."""

    headline: str = ""
    recent: list[dict[str, str | int | None]] = []
    """The last deliveries or partitions, or each target's last counts."""
    stuck: list[BlockedFile] = []
    missing: dict[str, list[str]] = {}
    """For each source, the gaps between its first day and its last."""
    alerts: list[str] = []
    last_run: LastRun | None = None
    unresolved: list[UnresolvedFailure] = []

    @property
    def needs_attention(self) -> bool:
        """Whether there is a problem, a blocked file, an alert or an unresolved failure."""
        return bool(self.problem or self.stuck or self.alerts or self.unresolved)


def format_commands(file_id: str, *actions: str) -> list[str]:
    """Return a `standpipe deliveries` command for each action: a verb and any options."""
    parts = (action.partition(" ") for action in actions)
    return [
        f"standpipe deliveries {verb} {file_id} {options}".strip() for verb, _, options in parts
    ]


def find_date_gaps(date_ranges: Iterable[tuple[date, date]]) -> list[str]:
    """Return the date ranges that are missing between the inclusive `date_ranges`, as text."""
    gaps, covered_until = [], None
    for first, last in sorted(date_ranges):
        if covered_until and (start := covered_until + timedelta(1)) < first:
            end = first - timedelta(1)
            gaps.append(str(start) if start == end else f"{start} to {end}")
        covered_until = max(covered_until or last, last)
    return gaps
