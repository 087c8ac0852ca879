"""The count of runs that crashed while they processed one inbox file."""

from typing import Final

from pydantic import Field

from standpipe.state.records import Record

MAX_CRASHES: Final = 3


class AttemptRecord(Record):
    """The unfinished attempts to process one version of a file with one spec."""

    spec: str = Field(default="", alias="spec")
    """The fingerprint of the file's version and the settings."""
    crashes: int = Field(default=0, alias="crashes")
    """Attempts that started and never ended."""
    failure: str | None = Field(default=None, alias="failure")
    """Set once there have been `MAX_CRASHES`."""

    def begin_attempt(self, spec_fingerprint: str) -> None:
        """Count an attempt as a crash. The caller deletes the record when the attempt ends."""
        if spec_fingerprint != self.spec:
            self.spec, self.crashes, self.failure = spec_fingerprint, 0, None
        if self.crashes >= MAX_CRASHES:
            self.failure = f"{self.crashes} runs died while they worked on this file."
        self.crashes += 1
