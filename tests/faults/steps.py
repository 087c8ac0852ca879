"""One external operation of a run, with a name that is the same in every run."""

import re
from dataclasses import dataclass

_VARIABLE_PART = re.compile(
    r"(?<=standpipe-)[\w-]+(?=\.part$)|[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}"
    r"|(?<![a-z])[\da-f]{6,}(?![a-z])|\d+"
)


@dataclass(frozen=True, order=True)
class IoStep:
    service: str
    action: str
    """Without the ids, times and numbers that differ between runs."""
    is_write: bool = False
    is_download: bool = False

    @classmethod
    def create(cls, service, action, is_write=False, is_download=False):
        return cls(service, _VARIABLE_PART.sub("#", action), is_write, is_download)

    def __str__(self):
        return f"{self.service} {self.action}"
