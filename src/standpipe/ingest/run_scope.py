"""The work that an ingest run is responsible for."""

from pathlib import PurePosixPath
from typing import override

from standpipe.ingest.spec import IngestSpec
from standpipe.state.records import compute_fingerprint
from standpipe.state.run_history.scope import RunScope, normalize_url


class _IngestScope(RunScope):
    @property
    @override
    def group(self) -> str:
        return compute_fingerprint(*self.targets)

    @override
    def includes_source(self, source: str) -> bool:
        """Return whether `source` is one file that this directory or pattern selects."""
        file = PurePosixPath(source)
        is_selected = file.parent == PurePosixPath(self.source) or file.full_match(self.source)
        return is_selected and bool(file.suffix) and "*" not in source


def get_run_scope(spec: IngestSpec) -> RunScope:
    """Return the source, table and date range that a run of `spec` covers."""
    source = normalize_url(spec.source) if spec.source and not spec.reload else "the archive"
    targets = (f"{spec.table} in {normalize_url(spec.warehouse)}",)
    return _IngestScope("ingest", source, targets, since=spec.since, until=spec.until)
