"""Freshness alerts for an export whose source has not changed within `expect_every`."""

from standpipe.export.hive.catalog import ExportCatalog
from standpipe.export.spec import ExportSpec
from standpipe.runtime import durations
from standpipe.state import journal
from standpipe.storage.base import Location


def get_freshness_alerts(
    spec: ExportSpec, catalog: ExportCatalog, state: Location, key: str
) -> list[str]:
    """Return an alert if nothing has been exported within `spec.expect_every`."""
    if not spec.expect_every:
        return []
    export_times = [publication.exported_at for publication in catalog.get_publications().values()]
    latest = max(export_times) if export_times else journal.get_first_run_time(state, key)
    if not durations.is_older_than(latest, spec.expect_every):
        return []
    return [
        f"Nothing new has been exported from {spec.table} since "
        f"{durations.format_timestamp(latest)}, and `expect_every` is {spec.expect_every}. Check "
        "the job that writes to that table."
    ]
