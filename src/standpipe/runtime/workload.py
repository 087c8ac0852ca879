"""A description of pending work, by which the caller can dispatch it to a larger machine."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from standpipe.runtime.spec import Spec
from standpipe.storage.base import File

_COMPRESSED_SUFFIXES = (".zip", ".gz", ".zst", ".xlsx", ".parquet", ".avro")
_COMPRESSION_RATIO = 8  # reports compress to between a third and a tenth of their size


@dataclass(frozen=True)
class Workload:
    """The spec and the estimated size of work that a run is about to do."""

    name: str
    spec: Spec
    """The settings of a run that does this work."""
    byte_count: int | None
    """The estimated uncompressed input size, or None if it cannot be known in advance."""
    disk_factor: float = 0
    """The bytes of temporary disk needed for each input byte that is held at once."""
    peak_bytes: int | None = None
    """The most input bytes held at once, if that is less than `byte_count`."""
    content_ids: frozenset[str] = frozenset()
    """Ids of its files or partitions, if the run must recheck after a Job has processed them.

    Those that are still pending by then get no second Job.
    """

    @classmethod
    def from_files(cls, name: str, spec: Spec, files: Iterable[File], disk_factor: float) -> Self:
        """Return the workload for `files`, which are processed sequentially."""
        sizes = {f"{file.location}#{file.version}": _estimate_bytes(file) for file in files}
        peak_bytes = max(sizes.values(), default=0)
        return cls(name, spec, sum(sizes.values()), disk_factor, peak_bytes, frozenset(sizes))


def _estimate_bytes(file: File) -> int:
    """Estimate the uncompressed size of `file` from its suffix."""
    is_compressed = file.location.name.lower().endswith(_COMPRESSED_SUFFIXES)
    return file.size * _COMPRESSION_RATIO if is_compressed else file.size
