"""The row counts of the last send to each target."""

from datetime import UTC, datetime

from pydantic import Field

from standpipe.fanout.result import TargetOutcome
from standpipe.fanout.spec import FanoutSpec
from standpipe.fanout.targets import FanoutTarget
from standpipe.fanout.unresolved_rows import SendIdentity, UnresolvedRows, update_unresolved_rows
from standpipe.runtime.executor import log_and_suppress_errors
from standpipe.runtime.pipeline_status import UnresolvedFailure
from standpipe.state.layout import StateDirectory
from standpipe.state.records import DamagedRecordError, Record, StoredModel, compute_fingerprint
from standpipe.storage.base import Location


class StoredOutcome(StoredModel):
    """The stored form of a `TargetOutcome`."""

    name: str = Field(alias="name")
    read: int = Field(default=0, alias="read")
    delivered: int = Field(default=0, alias="delivered")
    rejected: int = Field(default=0, alias="rejected")
    unknown: int = Field(default=0, alias="unknown")
    superseded: int = Field(default=0, alias="superseded")
    unchanged: int = Field(default=0, alias="unchanged")
    departed: int = Field(default=0, alias="departed")
    not_departed: int = Field(default=0, alias="not_departed")

    # Only records that predate the run history have the fields below.
    problem: str | None = Field(default=None, alias="problem")
    unknown_rows: str | None = Field(default=None, alias="unknown_rows")
    quarantined: str | None = Field(default=None, alias="quarantined")
    note: str | None = Field(default=None, alias="note")
    file: str | None = Field(default=None, alias="file")
    api_calls: int = Field(default=0, alias="api_calls")
    bytes: int = Field(default=0, alias="bytes")
    mode: str | None = Field(default=None, alias="mode")
    route: str | None = Field(default=None, alias="route")
    why_all: str | None = Field(default=None, alias="why_all")
    reasons: dict[str, int] = Field(default={}, alias="reasons")
    cleared: dict[str, int] = Field(default={}, alias="cleared")
    created: bool = Field(default=False, alias="created")
    rejects: str | None = Field(default=None, alias="rejects")
    departures: str | None = Field(default=None, alias="departures")
    receipt: str | None = Field(default=None, alias="receipt")


class LastSendRecord(Record):
    """The time and outcome of the last send to a target, from one inbox or from no inbox."""

    unit: str = Field(alias="unit")
    key: str = Field(alias="key")
    inbox: str | None = Field(default=None, alias="inbox")
    at: datetime = Field(alias="at")
    outcome: StoredOutcome = Field(alias="outcome")

    @property
    def target(self) -> FanoutTarget:
        """The target that was sent to."""
        return FanoutTarget(self.unit, self.key)

    def get_location(self, state: Location) -> Location:
        """Return this record's location in the state store."""
        return (
            state
            / StateDirectory.JOURNAL
            / self.target.state_key
            / f"{compute_fingerprint(self.inbox)}.json"
        )

    def get_legacy_rows(self) -> UnresolvedRows | None:
        """Return the unknown rows of a record that predates the run history."""
        if not (file := self.outcome.unknown_rows):
            return None
        return UnresolvedRows(
            unit=self.unit,
            key=self.key,
            kind="unknown",
            row_count=self.outcome.unknown,
            file=file,
            at=self.at,
        )

    def describe_legacy_failure(self) -> UnresolvedFailure | None:
        """Describe what a record that predates the run history has left unresolved."""
        if rows := self.get_legacy_rows():
            return rows.describe()
        if not self.outcome.problem or self.outcome.quarantined:
            return None
        return UnresolvedFailure.create(
            compute_fingerprint(str(self.target), self.inbox, self.at),
            condition="failed",
            subject=f"The send to {self.target}",
            at=self.at,
            why=f"{self.outcome.name}: {self.outcome.problem}",
        )

    def dismiss_legacy_failure(self, state: Location) -> None:
        """Save this record without its problem and its file of unknown rows."""
        outcome = self.outcome.model_copy(update={"problem": None, "unknown_rows": None})
        self.copy_with(outcome=outcome).save(self.get_location(state))


def record_send(
    spec: FanoutSpec,
    state: Location,
    target: FanoutTarget,
    inbox: Location | None,
    outcome: TargetOutcome,
    identity: SendIdentity,
) -> None:
    """Record the counts and unresolved rows of a send. Call it with the target's lease.

    Each inbox has a separate record of counts.
    """
    if spec.dry_run:
        return
    counts = StoredOutcome(
        name=outcome.name,
        read=outcome.read,
        delivered=outcome.delivered,
        rejected=outcome.rejected,
        unknown=outcome.unknown,
        superseded=outcome.superseded,
        unchanged=outcome.unchanged,
        departed=outcome.departed,
        not_departed=outcome.not_departed,
    )
    inbox_url, now = str(inbox) if inbox else None, datetime.now(UTC)
    record = LastSendRecord(
        unit=target.unit, key=target.key, inbox=inbox_url, at=now, outcome=counts
    )
    with log_and_suppress_errors("record the counts"):
        _migrate_legacy_rows(state, record.get_location(state))
        record.save(record.get_location(state))
    with log_and_suppress_errors("record the rows that did not arrive"):
        update_unresolved_rows(spec, state, target, outcome, identity)


def load_last_sends(state: Location) -> list[LastSendRecord]:
    """Return the last-send records of all targets."""
    return LastSendRecord.load_all((state / StateDirectory.JOURNAL / "fanout").list_files())


def _migrate_legacy_rows(state: Location, location: Location) -> None:
    """Move unknown rows to a separate record before the counts at `location` are replaced."""
    try:
        previous = LastSendRecord.find(location)
    except DamagedRecordError:
        return
    if previous and (rows := previous.get_legacy_rows()):
        rows.save(rows.get_location(state))
