"""The work that an export run is responsible for."""

from calendar import monthrange
from datetime import date
from typing import override

from standpipe.export.spec import ExportSpec
from standpipe.state.records import compute_fingerprint
from standpipe.state.run_history.scope import RunScope, normalize_url


class _ExportScope(RunScope):
    @property
    @override
    def group(self) -> str:
        """The destination's id. It has one source, so a success also resolves a mistyped table."""
        return compute_fingerprint(*self.targets)


def get_run_scope(spec: ExportSpec) -> RunScope:
    """Return the scope of a run, with its date range narrowed to `spec.month` if that is set."""
    since, until = spec.since, spec.until
    if spec.month:
        year, month = map(int, spec.month.split("-"))
        year = max(year, date.min.year)
        since = max(since or date.min, date(year, month, 1))
        until = min(until or date.max, date(year, month, monthrange(year, month)[1]))
    targets = (normalize_url(spec.to),)
    return _ExportScope("export", spec.source_name, targets, since=since, until=until)
