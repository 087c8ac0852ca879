"""One-to-one matching of two lists of column names that does not depend on their order."""

from collections.abc import Sequence
from dataclasses import dataclass, field

MatchKeys = Sequence[str | None]
"""One comparison key for each name. A name whose key is None is not matched."""


class AmbiguousNamesError(Exception):
    """Distinct names have the same key, so only their order could match them."""

    def __init__(self, left_names: list[str], right_names: list[str]) -> None:
        self.left = ", ".join(map(repr, left_names))
        self.right = ", ".join(map(repr, right_names))
        super().__init__(f"Cannot match {self.left} to {self.right}.")


@dataclass
class NameMatcher:
    """Matches names in passes, each with a looser key and only on the names still unmatched."""

    left_names: Sequence[str]
    right_names: Sequence[str]
    matches: dict[int, int] = field(default_factory=dict)
    """The index in `right_names` for each matched index in `left_names`."""

    def match_keys(self, left_keys: MatchKeys, right_keys: MatchKeys) -> None:
        """Match names with equal keys. Duplicates of one name are matched in order.

        Raises `AmbiguousNamesError` if a key belongs to several distinct names on either side.
        """
        for left_indices, right_indices in self._find_groups(left_keys, right_keys):
            left_names = list(dict.fromkeys(self.left_names[index] for index in left_indices))
            right_names = list(dict.fromkeys(self.right_names[index] for index in right_indices))
            if len(left_names) > 1 or len(right_names) > 1:
                raise AmbiguousNamesError(left_names, right_names)
            self.matches.update(zip(left_indices, right_indices, strict=False))

    def match_unique_keys(self, left_keys: MatchKeys, right_keys: MatchKeys) -> None:
        """Match only the keys that occur once on each side."""
        for left_indices, right_indices in self._find_groups(left_keys, right_keys):
            if len(left_indices) == len(right_indices) == 1:
                self.matches[left_indices[0]] = right_indices[0]

    def _find_groups(
        self, left_keys: MatchKeys, right_keys: MatchKeys
    ) -> list[tuple[list[int], list[int]]]:
        left = _group_indices(left_keys, set(self.matches))
        right = _group_indices(right_keys, set(self.matches.values()))
        return [(indices, right[key]) for key, indices in left.items() if key in right]


def fold_case(names: MatchKeys) -> MatchKeys:
    """Return the case-folded `names` as match keys."""
    return [name and name.casefold() for name in names]


def _group_indices(keys: MatchKeys, matched_indices: set[int]) -> dict[str, list[int]]:
    groups: dict[str, list[int]] = {}
    for index, key in enumerate(keys):
        if key and index not in matched_indices:
            groups.setdefault(key, []).append(index)
    return groups
