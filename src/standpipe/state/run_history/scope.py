"""The work that a run is responsible for, which decides whose failures its success resolves."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date

from standpipe.runtime.results import Outcome
from standpipe.runtime.spec import to_absolute_path
from standpipe.state.layout import StateDirectory
from standpipe.state.records import compute_fingerprint
from standpipe.state.run_history.record import RunRecord
from standpipe.storage.base import escape_invalid_utf8

_RANDOM_DIRECTORY = re.compile(rf"(/standpipe-|/{StateDirectory.UPLOADS}/)[\da-f]{{32}}(?=/)")


@dataclass(frozen=True)
class RunScope:
    """A pipeline is a source and its targets. A run may do only part of that pipeline's work."""

    kind: str
    source: str
    targets: tuple[str, ...]
    selected_targets: tuple[str, ...] = ()
    """The part of `targets` that this run is limited to, if any."""
    since: date | None = None
    until: date | None = None

    @property
    def group(self) -> str:
        """The id of the group of runs that can resolve each other's failures."""
        return compute_fingerprint(self.source)

    @property
    def run_targets(self) -> tuple[str, ...]:
        """The targets that this run processes."""
        return self.selected_targets or self.targets

    def matches_target(self, target: str, pattern: str) -> bool:
        """Return whether `target` matches `pattern`."""
        return target == pattern

    def get_outcome_target(self, outcome: Outcome) -> str:
        """Return the target of a failed task."""
        return self.targets[0]

    def is_same_pipeline(self, source: str, targets: Iterable[str]) -> bool:
        """Return whether `source` and `targets` equal those of this scope."""
        return (source, tuple(targets)) == (self.source, self.targets)

    def includes_source(self, source: str) -> bool:
        """Return whether this run's success redoes the work of a run of its group on `source`."""
        return True

    def includes_work(self, earlier: RunRecord, later: RunRecord) -> bool:
        """Return whether the names in both records stand for the same accounts and rows."""
        return True

    def includes_targets(self, targets: Iterable[str], patterns: Iterable[str]) -> bool:
        """Return whether each of `targets` matches one of `patterns`."""
        patterns = list(patterns)
        return all(
            any(self.matches_target(target, pattern) for pattern in patterns) for target in targets
        )

    def shares_target(self, targets: Iterable[str]) -> bool:
        """Return whether any of `targets` overlaps with a target of this scope."""
        return any(
            self.matches_target(other_target, scope_target)
            or self.matches_target(scope_target, other_target)
            for other_target in targets
            for scope_target in self.targets
        )

    def includes_dates(self, since: date | None, until: date | None) -> bool:
        """Return whether this scope's date range contains `since` to `until`. None is unbounded."""
        includes_start = (self.since or date.min) <= (since or date.min)
        return includes_start and (until or date.max) <= (self.until or date.max)

    def continues_window(self, since: date | None, until: date | None) -> bool:
        """Return whether this is that date window, moved forward but still holding its last day."""
        if not (since and until and self.since and self.until):
            return False
        return until - since == self.until - self.since and self.since <= until <= self.until


def normalize_url(url: str) -> str:
    """Return one form of `url` for every working directory, without connecting to it.

    A DataFrame and a submitted file get a new random directory for each run, which is masked.
    """
    url = url.removeprefix("file://")
    if "://" not in url:
        url = to_absolute_path(url)
    return _RANDOM_DIRECTORY.sub(r"\1*", escape_invalid_utf8(url).rstrip("/") or "/")
