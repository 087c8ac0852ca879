"""Requests that Marketing Cloud may have queued, but that have no id or status to poll.

Such a request can be applied after later ones, and overwrite their rows with older values.
"""

import threading
from datetime import UTC, datetime, timedelta

from pydantic import Field

from standpipe.fanout.fingerprints import fingerprint_snapshot_shape
from standpipe.fanout.rows.target_rows import TargetRows
from standpipe.fanout.spec import FanoutSpec
from standpipe.runtime.durations import format_timestamp
from standpipe.state.records import Record, compute_fingerprint
from standpipe.storage.base import Location

OVERWRITE_RISK = "a request of an earlier run may still be queued, and may overwrite it"
_MIN_TTL = timedelta(hours=1)


class UntrackedRequest(Record):
    """The stored record of a data extension's latest untracked request."""

    content: str | None = Field(alias="content")
    """From `fingerprint_content`. None if it is unknown, or differs between open requests."""
    sent_at: datetime = Field(alias="sent_at")
    is_reported: bool = Field(default=False, alias="is_reported")
    """Whether a run has reported it."""


def fingerprint_content(source_digest: str, target_rows: TargetRows, spec: FanoutSpec) -> str:
    """Return the fingerprint of a source's rows and of all that turns them into values."""
    shape = fingerprint_snapshot_shape(
        spec, target_rows.source.delimiter, target_rows.field_mappings
    )
    return compute_fingerprint(source_digest, shape)


class UntrackedRequests:
    """One data extension's untracked requests, for a run that sends `content` under its lease."""

    def __init__(self, location: Location, content: str, spec: FanoutSpec) -> None:
        self._location, self._content, self._spec = location, content, spec
        self._lock = threading.Lock()
        self._record = UntrackedRequest.find(location)
        if self._record and self._get_expiry(self._record) <= datetime.now(UTC):
            self._record = None
            location.delete()

    def add_request(self, sent_at: datetime, has_same_content: bool) -> None:
        """Record a request, before its checkpoint can be deleted."""
        content = self._content if has_same_content else None
        if earlier := self._record:
            if earlier.sent_at == sent_at:
                return
            content = content if earlier.content == content else None
            sent_at = max(sent_at, earlier.sent_at)
        record = UntrackedRequest(content=content, sent_at=sent_at)
        if self._get_expiry(record) > datetime.now(UTC):
            record.save(self._location)
            self._record = record

    def add_own_request(self) -> None:
        """Record a request that this run has just made. Safe for several threads."""
        # In whole seconds, so that a burst of failures costs one write.
        sent_at = datetime.now(UTC).replace(microsecond=0)
        with self._lock:
            self.add_request(sent_at, has_same_content=True)

    def can_overwrite_rows(self) -> bool:
        """Return whether a request with other values than this run's may still be queued."""
        return self._record is not None and self._record.content != self._content

    def describe_risk(self) -> str:
        """Return the message that says when the untracked request expires."""
        assert self._record
        return (
            "A request of an earlier run has no id, and may still be queued with older rows. "
            f"Run again after {format_timestamp(self._get_expiry(self._record))}, when it is "
            "`wait_minutes` old."
        )

    def mark_reported(self) -> None:
        """Record that a run has reported the untracked request."""
        if self._record and not self._record.is_reported:
            self._record = self._record.copy_with(is_reported=True)
            self._record.save(self._location)

    def _get_expiry(self, record: UntrackedRequest) -> datetime:
        """Return when `record` expires. Until it is reported, its TTL is at least `_MIN_TTL`."""
        ttl = timedelta(minutes=self._spec.wait_minutes)
        return record.sent_at + (ttl if record.is_reported else max(ttl, _MIN_TTL))
