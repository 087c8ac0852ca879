"""The outcome of the rows of one request, common to all APIs."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Final

REJECTION_PREFIX: Final = "Marketing Cloud: "
"""Prefixes a reason from Marketing Cloud. That may quote a row, so it is for rejects files."""


class TooLargeError(Exception):
    """The request was not applied, and a smaller one may be accepted."""

    def __init__(self, response_summary: str = "", is_confirmed: bool = False) -> None:
        super().__init__(response_summary)
        self.is_confirmed = is_confirmed
        """Whether the HTTP status gives the size as the cause, and not only the message text."""


class RequestState(Enum):
    """The state of a request when polling ended."""

    DONE = auto()
    """Each row is accounted for."""
    FAILED = auto()
    """The request has ended, and any of its rows may have been written. A retry may succeed."""
    UNCLEAR = auto()
    """The request has ended, and its rejected rows cannot be identified."""
    QUEUED = auto()
    """The request was still queued at the timeout."""
    MISSING = auto()
    """Marketing Cloud had no status for the request at the timeout."""


@dataclass(frozen=True)
class RequestResult:
    """The result of one request. Rows are identified by their index in the request.

    With `DONE`, each row that is not in `rejected`, `deadlocked` or `unknown` was written.
    """

    state: RequestState
    rejected: dict[int, str] = field(default_factory=dict)
    deadlocked: list[int] = field(default_factory=list)
    unknown: list[int] = field(default_factory=list)
    unknown_reason: str = "its request had errors that name no rows"
    """Why the outcome of the `unknown` rows, or without `DONE` of all rows, is unknown."""


MISSING_RESULT: Final = RequestResult(
    RequestState.MISSING, unknown_reason="Marketing Cloud never reported on its request"
)
