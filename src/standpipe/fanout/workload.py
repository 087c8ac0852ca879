"""The size estimate of a fan-out. A source is one unit of work, whatever its target count."""

from dataclasses import replace

from standpipe.fanout.spec import FanoutSpec
from standpipe.runtime.connections import Connections
from standpipe.runtime.workload import Workload

DISK_FACTOR = 6  # the file, its rows, their hashes, and their requests


def estimate_workload(spec: FanoutSpec, connections: Connections) -> Workload:
    """Return the size of the source, so that the executor can decide whether to dispatch it."""
    name = spec.source_name or "query"
    if not spec.source:
        return Workload(name, spec, None, DISK_FACTOR)
    file = connections.resolve_url(spec.source).stat()
    work = Workload.from_files(name, spec, [file] if file else [], DISK_FACTOR)
    return replace(work, content_ids=frozenset())  # another run would send the file again
