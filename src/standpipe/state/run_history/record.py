"""The stored form of one run. Each run writes only its own record, so it needs no lease."""

from datetime import UTC, date, datetime, timedelta
from typing import Any, Final, Literal

from pydantic import Field

from standpipe.runtime.pipeline_status import RunOutcome
from standpipe.state.file_names import select_state_files
from standpipe.state.layout import StateDirectory
from standpipe.state.records import Record
from standpipe.storage.base import File, Location
from standpipe.storage.processes import has_process_exited

HEARTBEAT_TIMEOUT: Final = timedelta(minutes=10)


class RunRecord(Record):
    """The scope, heartbeat and outcome of one run."""

    id: str = Field(alias="id")
    kind: str = Field(alias="kind")
    group: str = Field(alias="group")
    source: str = Field(alias="source")
    targets: list[str] = Field(alias="targets")
    since: date | None = Field(default=None, alias="since")
    until: date | None = Field(default=None, alias="until")
    settings: dict[str, Any] = Field(alias="settings")
    """The spec, by which `status` finds a pipeline whose first run failed."""
    machine_id: str = Field(alias="machine_id")
    process_id: int = Field(alias="process_id")
    started_at: datetime = Field(alias="started_at")
    updated_at: datetime = Field(alias="updated_at")
    """The time of the last heartbeat, or of the end."""
    state: Literal["running", "dispatched", "succeeded", "incomplete", "overdue", "failed"] = Field(
        alias="state"
    )
    summary: str = Field(default="", alias="summary")
    problems: list[str] = Field(default=[], alias="problems")
    """The failures that no other record tracks."""
    unfinished_targets: list[str] = Field(default=[], alias="unfinished_targets")
    """The targets that `problems` concern or, until the run ends, all that it works on."""
    accounts: dict[str, str] = Field(default={}, alias="accounts")
    """For a fan-out: the fingerprint of each authenticated unit's tenant and MID."""
    source_id: str = Field(default="", alias="source_id")
    """For a fan-out: the version of its source, once that is read."""
    continued_source_ids: dict[str, list[str]] = Field(default={}, alias="continued_source_ids")
    """For each target of an append: the earlier sources that this one continues."""

    @property
    def outcome(self) -> RunOutcome:
        """The stored state, or `killed` if the heartbeat is stale or the process has exited."""
        if self.state != "running":
            return self.state
        is_stale = datetime.now(UTC) - self.updated_at > HEARTBEAT_TIMEOUT
        has_exited = has_process_exited(self.machine_id, self.process_id)
        return "killed" if is_stale or has_exited else "running"

    @property
    def is_unresolved(self) -> bool:
        """Whether the run has ended and left unfinished targets."""
        return bool(self.unfinished_targets) and self.outcome != "running"

    def get_location(self, state: Location) -> Location:
        """Return the location of this record under `state`."""
        return _get_directory(state, self.kind) / f"{self.group}-{self.id}.json"


def list_run_files(state: Location, kind: str) -> list[File]:
    """Return the files of the run records of one `kind` of pipeline."""
    return select_state_files(_get_directory(state, kind).list_files(), ".json")


def load_runs(state: Location, kind: str) -> list[RunRecord]:
    """Return the records of one kind of pipeline, least recently updated first."""
    return sorted(RunRecord.load_all(list_run_files(state, kind)), key=lambda run: run.updated_at)


def has_runs(state: Location) -> bool:
    """Return whether `state` contains a run record of any pipeline."""
    return bool((state / StateDirectory.RUNS).list_files())


def _get_directory(state: Location, kind: str) -> Location:
    return state / StateDirectory.RUNS / kind
