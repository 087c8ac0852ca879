"""The status of an export according to its catalog: the newest partitions and the missing days."""

from standpipe.export.freshness import get_freshness_alerts
from standpipe.export.pipeline import get_state_key, open_catalog, resolve_destination
from standpipe.export.spec import ExportSpec
from standpipe.runtime import durations
from standpipe.runtime.connections import Connections
from standpipe.runtime.pipeline_status import PipelineStatus, find_date_gaps


def collect_status(
    spec: ExportSpec, connections: Connections, pipeline_status: PipelineStatus, recent_count: int
) -> None:
    """Fill in `pipeline_status` with up to `recent_count` partitions, the gaps and the alerts."""
    root, source = resolve_destination(spec, connections), spec.source_name
    catalog = open_catalog(spec, root, connections)
    publications = catalog.get_publications()
    pipeline_status.headline = f"From {source} to {root}. Partitions: {len(publications):,}."
    newest_first = sorted(
        publications, key=lambda name: (bool(publications[name].days), name), reverse=True
    )
    pipeline_status.recent = [
        {
            "partition": name,
            "exported": durations.format_timestamp(publications[name].exported_at),
            "rows": publications[name].rows,
            "files": publications[name].files.count,
            "bytes": publications[name].bytes,
        }
        for name in newest_first[:recent_count]
    ]
    if missing_ranges := find_date_gaps(
        publication.days for publication in publications.values() if publication.days
    ):
        pipeline_status.missing = {source: missing_ranges}
    pipeline_status.alerts = get_freshness_alerts(
        spec, catalog, connections.open_state(spec), get_state_key(spec, root)
    )
