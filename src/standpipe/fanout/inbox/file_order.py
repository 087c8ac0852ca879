"""Tracks the time of the newest inbox file, or mirror of another source, sent to a target."""

from datetime import UTC, datetime

from pydantic import Field

from standpipe.fanout.targets import TargetId
from standpipe.state.layout import StateDirectory
from standpipe.state.records import Record
from standpipe.storage.base import Location


class NewestSentFile(Record):
    """The modification time of the newest source that was sent to a data extension."""

    modified: datetime = Field(alias="modified")


def find_newer_time(state: Location, target_id: TargetId, modified: datetime) -> datetime | None:
    """Return the time of rows that were sent to the target and are newer than `modified`."""
    newest = NewestSentFile.find(_get_location(state, target_id))
    return newest.modified if newest and newest.modified > modified else None


def record_sent_time(state: Location, target_id: TargetId, modified: datetime) -> None:
    """Record `modified` unless a newer time is recorded. Call it with the target's lease.

    A time in the future is recorded as now, because it would cause all files to be held.
    """
    if not find_newer_time(state, target_id, modified):
        NewestSentFile(modified=min(modified, datetime.now(UTC))).save(
            _get_location(state, target_id)
        )


def _get_location(state: Location, target_id: TargetId) -> Location:
    return state / StateDirectory.INBOX_TIMES / f"{target_id.state_key}.json"
