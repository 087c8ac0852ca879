"""Rows that a finished send left unknown or rejected, until they are resent or dismissed."""

from datetime import UTC, datetime
from typing import Literal, NamedTuple

from pydantic import Field

from standpipe.fanout.result import TargetOutcome
from standpipe.fanout.spec import FanoutSpec
from standpipe.fanout.targets import FanoutTarget
from standpipe.runtime.formatting import format_count
from standpipe.runtime.pipeline_status import UnresolvedFailure
from standpipe.state.layout import StateDirectory
from standpipe.state.records import Record, compute_fingerprint
from standpipe.state.run_history.scope import normalize_url
from standpipe.storage.base import Location

_UnresolvedKind = Literal["rejected", "unknown", "departures"]
_NEWER_ROWS_ADVICE = (
    "(Newer rows were sent to this target since. First delete from the file each row whose key "
    "they updated, or its older values overwrite theirs.)"
)


class SendIdentity(NamedTuple):
    """The account that a send went to, and the version of its source."""

    account: str
    source_id: str
    continued_source_ids: tuple[str, ...] = ()
    """The earlier sources that an append continues."""


class UnresolvedRows(Record):
    """The record of one file of rows that did not arrive. It holds none of their values."""

    unit: str = Field(alias="unit")
    key: str = Field(alias="key")
    patterns: list[str] = Field(default=[], alias="patterns")
    """For rows that name no unit: the `to` of their run."""
    kind: _UnresolvedKind = Field(alias="kind")
    row_count: int = Field(alias="row_count")
    file: str = Field(alias="file")
    at: datetime = Field(alias="at")
    source: str = Field(default="", alias="source")
    """The fingerprint of the source's URL, table or query. Empty for an inbox file."""
    source_row_count: int = Field(default=0, alias="source_row_count")
    account: str = Field(default="", alias="account")
    """Empty for rows that version 0.1 left, which any account resolves."""
    source_id: str = Field(default="", alias="source_id")
    continued_source_ids: list[str] = Field(default=[], alias="continued_source_ids")
    member_field: str | None = Field(default=None, alias="member_field")
    has_newer_rows: bool = Field(default=False, alias="has_newer_rows")
    """Whether the target has been updated since, so that `file` may hold outdated values."""

    @property
    def id(self) -> str:
        """The id by which `status` and `deliveries` refer to these rows."""
        return compute_fingerprint(self.file)

    @property
    def target(self) -> FanoutTarget:
        """The target under whose state key this record is stored."""
        return FanoutTarget(self.unit, self.key)

    @property
    def targets(self) -> list[str]:
        """The UNIT/KEY names or patterns that the rows were meant for."""
        return self.patterns or [str(self.target)]

    @property
    def can_be_outdated(self) -> bool:
        """Whether a later send to the target should set `has_newer_rows`."""
        return bool(self.source_id) and self.kind != "departures" and not self.has_newer_rows

    def get_location(self, state: Location) -> Location:
        """Return this record's location in the state store."""
        return _get_directory(state, self.target.state_key) / f"{self.id}.json"

    def describe(self) -> UnresolvedFailure:
        """Return these rows as an unresolved item for `status`."""
        rows_text, keys_text = (
            format_count(self.row_count, "row"),
            format_count(self.row_count, "key"),
        )
        reason = {
            "rejected": f"{rows_text} rejected, above `max_rejected`. Fix and send {self.file}",
            "unknown": f"{rows_text} may or may not have arrived: {self.file}",
            "departures": f"{keys_text} left the source, but perhaps not the audience: {self.file}",
        }[self.kind]
        if self.has_newer_rows:
            reason += f" {_NEWER_ROWS_ADVICE}"
        targets = ", ".join(self.targets)
        return UnresolvedFailure.create(
            self.id,
            condition="incomplete",
            subject=f"The send to {targets}",
            at=self.at,
            why=f"{targets}: {reason}",
        )

    def is_resent_by(
        self, spec: FanoutSpec, outcome: TargetOutcome, identity: SendIdentity
    ) -> bool:
        """Return whether a later, finished send to this target accounts for these rows."""
        replaces_audience = spec.mode == "overwrite" or (
            spec.mode == "mirror" and spec.member_field == self.member_field
        )
        if replaces_audience or self.kind == "departures":
            return replaces_audience
        # A file that was restored from quarantine has a prefix before its name.
        is_resent_file = (outcome.file or spec.source or "").endswith(self.file.rpartition("/")[2])
        if is_resent_file or identity.source_id == self.source_id:
            return True
        if not spec.is_idempotent:  # a path may hold a new batch every day
            source_ids = {self.source_id, *self.continued_source_ids}
            is_continued = not source_ids.isdisjoint(identity.continued_source_ids)
            return is_continued and outcome.read >= self.source_row_count
        if not self.source or self.source != _fingerprint_source(spec):
            return False
        if spec.uses_warehouse:
            return True
        # Only a file that was fixed in place counts.
        return self.kind == "rejected" and outcome.read == self.source_row_count


def update_unresolved_rows(
    spec: FanoutSpec,
    state: Location,
    target: FanoutTarget,
    outcome: TargetOutcome,
    identity: SendIdentity,
    patterns: list[str] | None = None,
) -> None:
    """Record the rows that `outcome` leaves, and then delete the records that it resolves.

    A failed send changes nothing: its run record or quarantined file covers all its rows.
    """
    if outcome.problem:
        return
    earlier_records = [
        record
        for record in load_unresolved_rows(state, target.state_key)
        if record.account in {"", identity.account}
    ]
    excess_rejects = outcome.rejects if outcome.rejected > spec.max_rejected else None
    files: list[tuple[_UnresolvedKind, int, str | None]] = [
        ("rejected", outcome.rejected, excess_rejects),
        ("unknown", outcome.unknown, outcome.unknown_rows),
        ("departures", outcome.not_departed, outcome.departures),
    ]
    for kind, row_count, file in files:
        if file:
            record = UnresolvedRows(
                unit=target.unit,
                key=target.key,
                patterns=patterns or [],
                kind=kind,
                row_count=row_count,
                file=file,
                at=datetime.now(UTC),
                source=_fingerprint_source(spec),
                source_row_count=outcome.read,
                account=identity.account,
                source_id=identity.source_id,
                continued_source_ids=list(identity.continued_source_ids),
                member_field=spec.member_field,
            )
            record.save(record.get_location(state))
    for record in earlier_records:
        is_same_pipeline = not record.patterns or record.patterns == patterns
        if is_same_pipeline and record.is_resent_by(spec, outcome, identity):
            record.get_location(state).delete()
        elif spec.is_idempotent and outcome.delivered and record.can_be_outdated:
            record.copy_with(has_newer_rows=True).save(record.get_location(state))


def is_outdated_file(state: Location, target: FanoutTarget, file_name: str) -> bool:
    """Return whether this is a file of unresolved rows, and newer rows were sent after it."""
    return any(
        record.has_newer_rows and record.file.rpartition("/")[2] == file_name
        for record in load_unresolved_rows(state, target.state_key)
    )


def load_unresolved_rows(state: Location, state_key: str = "fanout") -> list[UnresolvedRows]:
    """Return the records of the target with `state_key`, or of all targets."""
    return UnresolvedRows.load_all(_get_directory(state, state_key).list_files())


def _get_directory(state: Location, state_key: str) -> Location:
    return state / StateDirectory.UNRESOLVED / state_key


def _fingerprint_source(spec: FanoutSpec) -> str:
    source = normalize_url(spec.source) if spec.source else spec.table or spec.query
    return compute_fingerprint(source) if source else ""
