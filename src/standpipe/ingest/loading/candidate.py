"""A staged delivery that is not committed yet, and its relation to earlier versions of its path."""

from dataclasses import dataclass
from typing import Any

from standpipe.ingest.ledger_entry import LedgerEntry
from standpipe.ingest.loading.history import LoadedDelivery
from standpipe.ingest.loading.staging import StagedReport
from standpipe.ingest.spec import IngestSpec
from standpipe.state.records import compute_fingerprint


@dataclass(frozen=True)
class CandidateDelivery:
    """A delivery that has been read and validated, but not checked for duplicates or overlap."""

    entry: LedgerEntry
    staged: StagedReport
    previous_version: LedgerEntry | None
    """The ledger's entry for the version that it overwrote at the same path."""
    extended: LoadedDelivery | None
    """The loaded delivery whose bytes are a prefix of this one's, at the same path."""
    is_truncated: bool
    """Whether its bytes are a prefix of `previous_version`."""
    is_released: bool
    """Whether the user has overridden its holds with `deliveries release`."""


def build_delivery_id(source: str, content_digest: str, staged: StagedReport) -> str:
    """Return a hash of the source, the unpacked content and the date range in the file's name."""
    return compute_fingerprint(source, content_digest, *(staged.report.named_range or ()))


def build_entry_fields(staged: StagedReport, spec: IngestSpec) -> dict[str, Any]:
    """Return the ledger entry's fields that follow from reading its file with `spec`."""
    start, end = staged.period or (None, None)
    date_column = staged.report.date_column
    return {
        "period_start": start,
        "period_end": end,
        "claim": staged.claim,
        "coverage": staged.coverage,
        "grain": staged.report.grain,
        "date_column": date_column and date_column.name,
        "label_column": staged.report.label_column,
        "rows_rejected": staged.rejects.row_count,
        "settings": spec.dump_row_settings(),
    }


def is_same_source(loaded: LoadedDelivery, source: str, spec: IngestSpec) -> bool:
    """Return whether a delivery is from `source`, even if `source_from` has been set since."""
    if loaded.entry.source == source:
        return True
    has_named_sources = spec.source_from not in {None, "single"}
    return has_named_sources and spec.find_source(loaded.entry.file) == source
