"""Target names and identities, and their keys in the state store."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import override

from standpipe.state.records import compute_fingerprint


@dataclass(frozen=True)
class FanoutTarget:
    """A data extension as a spec names it: a business unit's name and an external key."""

    unit: str
    key: str

    @override
    def __str__(self) -> str:
        return f"{self.unit}/{self.key}"

    @property
    def path(self) -> str:
        """UNIT/KEY, with only characters that are safe in any store."""
        return "/".join(map(sanitize_name, [self.unit, self.key]))

    @property
    def state_key(self) -> str:
        """The case-insensitive state key that derives from the target's name."""
        return f"fanout/{self.path.lower()}"

    def matches(self, pattern: str) -> bool:
        """Return whether this target matches the UNIT/KEY `pattern`, ignoring case.

        Only * and ? are wildcards, because keys may contain brackets.
        """
        unit, _, key = pattern.casefold().replace("[", "[[]").partition("/")
        return fnmatchcase(self.unit.casefold(), unit) and fnmatchcase(self.key.casefold(), key)


@dataclass(frozen=True)
class TargetId:
    """A data extension's identity, independent of config names and of the unit that accesses it.

    Its id belongs to the one MID that owns it. The caller's MID is not part of the identity,
    because several units may access one shared data extension.
    """

    tenant: str
    extension_id: str

    @property
    def state_key(self) -> str:
        """The state key that derives from the tenant and the data extension's id."""
        return f"sfmc/{self.tenant}/{sanitize_name(self.extension_id)}"


def sanitize_name(name: str) -> str:
    """Return `name` as a safe path segment, with a hash suffix if it had to be changed."""
    sanitized = re.sub(r"^\.|[^A-Za-z0-9_.-]", "_", name)[:80]
    return name if sanitized == name else f"{sanitized}-{compute_fingerprint(name.casefold())[:8]}"
