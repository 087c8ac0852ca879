"""The work that a fan-out run is responsible for."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import override

from standpipe.fanout.result import TargetOutcome
from standpipe.fanout.spec import FanoutSpec
from standpipe.fanout.targets import FanoutTarget
from standpipe.runtime.results import Outcome
from standpipe.state.records import compute_fingerprint
from standpipe.state.run_history.record import RunRecord
from standpipe.state.run_history.scope import RunScope, normalize_url

_RUN_DATE_PATTERN = re.compile(r"DATE '\d{4}-\d\d-\d\d'|@run_date\b", re.IGNORECASE)


class _FanoutScope(RunScope):
    @override
    def matches_target(self, target: str, pattern: str) -> bool:
        unit, _, key = target.partition("/")
        return FanoutTarget(unit, key).matches(pattern)

    @override
    def get_outcome_target(self, outcome: Outcome) -> str:
        """Return the UNIT/KEY of `outcome`.

        The outcome of an inbox file is named UNIT/KEY/FILE, unless the file is misplaced.
        """
        if not (isinstance(outcome, TargetOutcome) and outcome.file):
            return outcome.name
        directory = "/".join(outcome.name.split("/")[:-1][:2])
        return directory if "/" in directory else self.targets[0]

    @override
    def includes_work(self, earlier: RunRecord, later: RunRecord) -> bool:
        return all(
            _has_same_accounts(earlier, later, pattern)
            and self._includes_earlier_rows(earlier, later, pattern)
            for pattern in earlier.unfinished_targets
        )

    def _includes_earlier_rows(self, earlier: RunRecord, later: RunRecord, pattern: str) -> bool:
        """Return whether `later` accounts for the rows of `earlier` in the targets of `pattern`.

        A path may hold a new batch every day, so only the same rows resolve an append.
        """
        if earlier.settings.get("mode") != "append" or earlier.source_id in {"", later.source_id}:
            return True
        matches = [
            earlier.source_id in source_ids
            for target, source_ids in later.continued_source_ids.items()
            if self.matches_target(target, pattern)
        ]
        return bool(matches) and all(matches)

    @override
    def is_same_pipeline(self, source: str, targets: Iterable[str]) -> bool:
        """Return whether `source` and `targets` belong to this scope's pipeline.

        A scope without a source stands for all fan-outs of its state store.
        """
        return not self.source or super().is_same_pipeline(source, targets)


def _has_same_accounts(earlier: RunRecord, later: RunRecord, pattern: str) -> bool:
    """Compare the units that `pattern` names, or the configs if a run has not authenticated."""
    unit_pattern = pattern.partition("/")[0].casefold()
    units = [unit for unit in earlier.accounts if fnmatchcase(unit, unit_pattern)]
    if units and all(unit in later.accounts for unit in units):
        return all(earlier.accounts[unit] == later.accounts[unit] for unit in units)
    return all(
        earlier.settings.get(name) == later.settings.get(name) for name in ("config", "unit_blocks")
    )


def get_run_scope(spec: FanoutSpec) -> RunScope:
    """Return the source and targets that identify the pipeline of `spec` in the run history."""
    if url := spec.inbox or spec.source:
        source = normalize_url(url)
    elif spec.query:  # the same pipeline on every run date
        source = f"query {compute_fingerprint(_RUN_DATE_PATTERN.sub('', spec.query))[:8]}"
    else:
        source = spec.table or ""
    only_path = (spec.only or "").strip("/")
    selected_targets = (only_path if "/" in only_path else f"{only_path}/*",) if only_path else ()
    return _FanoutScope("fanout", source, tuple(sorted(spec.target_patterns)), selected_targets)
