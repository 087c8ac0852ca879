"""The directories of the state store. Their paths are a stored format."""

from enum import StrEnum
from typing import Final


class StateDirectory(StrEnum):
    """A directory's path, relative to `state`. Use it as `state / StateDirectory.LEASES`."""

    APPENDED = "appended"
    """For each data extension, the record of the rows that were appended to it."""
    ARCHIVE = "archive/v1"
    """Each delivered file, unchanged."""
    CHECKPOINTS = "checkpoints"
    """The progress of unfinished work."""
    JOURNAL = "journal"
    """Each pipeline's last settings, and each fan-out target's last counts."""
    INBOX_TIMES = "journal/inbox"
    """For each data extension, the time of the newest file that was sent to it."""
    RELEASED = "journal/released"
    """A marker for each overlapping file that was released to an inbox."""
    RUNS = "journal/runs"
    """The run history."""
    UNRESOLVED = "journal/unresolved"
    """The rejected and unknown rows that nobody has resent or dismissed."""
    UNTRACKED = "journal/untracked"
    """The requests that have no id and may still be queued."""
    LEASES = "leases"
    """A lease for each table, export and data extension that a run is writing to."""
    MEMBERS = "members"
    """The keys of each mirror's members."""
    PENDING = "pending"
    """A record for each file that is in progress, held or failed."""
    QUARANTINE = "quarantine"
    """The inbox files that failed or are held."""
    REJECTS = "rejects"
    """Rejected rows, unknown rows and receipts."""
    SNAPSHOTS = "snapshots"
    """The row hashes for `changes_only`."""
    STAGING = "staging"
    """Temporary files for load jobs and extracts."""
    UPLOADS = "staging/uploads"
    """The local files that `run --submit` has uploaded."""


STATE_PREFIXES: Final = tuple(
    f"{directory}/"
    for directory in StateDirectory
    if not any(directory.startswith(f"{parent}/") for parent in StateDirectory)
)
"""The prefixes of all that Standpipe writes to a state store."""


def is_state_url(url: str, state: str) -> bool:
    """Return whether `url` is under a prefix that Standpipe writes in the store at `state`."""
    return url.startswith(tuple(f"{state.rstrip('/')}/{prefix}" for prefix in STATE_PREFIXES))
