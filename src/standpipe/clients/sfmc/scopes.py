"""The scopes that an installed package needs for each kind of call."""

from typing import Final

READ_SCOPES: Final = frozenset({"data_extensions_read"})
WRITE_SCOPES: Final = frozenset({"data_extensions_write"})
IMPORT_SCOPES: Final = frozenset({"automations_read", "automations_execute"})


def format_scopes(scopes: frozenset[str]) -> str:
    """Return `scopes` sorted and joined with "and", for an error message."""
    return " and ".join(sorted(scopes))
