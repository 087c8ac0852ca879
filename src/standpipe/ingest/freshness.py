"""Freshness alerts for sources that have delivered nothing within `expect_every`."""

from datetime import datetime

from standpipe.ingest.loading.history import LedgerHistory
from standpipe.ingest.spec import DEFAULT_SOURCE, IngestSpec
from standpipe.runtime import durations
from standpipe.state import journal
from standpipe.storage.base import Location
from standpipe.storage.file_glob import may_match_url


def get_freshness_alerts(
    spec: IngestSpec, history: LedgerHistory, source: Location, state: Location, state_key: str
) -> list[str]:
    """Return an alert for each source whose latest delivery is older than `spec.expect_every`.

    Duplicates, empty reports and retracted deliveries do not count. Retired sources get no alert.
    Without any delivery, the time counts from the first run.
    """
    if not spec.expect_every:
        return []
    latest_times: dict[str, datetime] = {}
    for entry in history.entries:
        has_new_rows = entry.event == "loaded" and entry.rows_loaded
        # Other pipelines may share the table.
        if (
            has_new_rows
            and may_match_url(source, entry.file)
            and not history.loaded_deliveries[entry.delivery_id].is_retracted
        ):
            latest_times[entry.source] = max(
                entry.delivered_at, latest_times.get(entry.source, entry.delivered_at)
            )
    latest_times = latest_times or {DEFAULT_SOURCE: journal.get_first_run_time(state, state_key)}
    return [
        f"Nothing new has come{'' if name == DEFAULT_SOURCE else ' from ' + name} since "
        f"{durations.format_timestamp(delivered_at)}, and `expect_every` is {spec.expect_every}. "
        "Check the request in Adobe's Data Warehouse Request Manager."
        for name, delivered_at in sorted(latest_times.items())
        if name not in spec.retired and durations.is_older_than(delivered_at, spec.expect_every)
    ]
