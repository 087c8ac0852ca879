"""Decides which work needs a Kubernetes Job, and which resources that Job requests."""

import math
import os
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from standpipe.fanout.spec import FanoutSpec
from standpipe.runtime.workload import Workload

_GB = 10**9
_DEFAULT_SIZE_BYTES = 2 * _GB
# (Maximum bytes, cores, GiB of memory). Memory is independent of the input size, but each core
# holds a batch.
_SIZE_CLASSES = ((5 * _GB, 1, 1), (50 * _GB, 2, 2), (math.inf, 4, 4))
_MIN_BYTES_PER_SECOND = 500_000
_HOUR_SECONDS = 3600


class Jobs(BaseModel):
    """The settings for dispatching a deployment's large work to Kubernetes Jobs."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    above_mb: float = Field(
        100,
        ge=0,
        description="Dispatch work above this many uncompressed megabytes, or of unknown size.",
    )
    deployment: str | None = Field(
        "standpipe-job/kubernetes",
        description="The deployment that runs Jobs. Without one, all work runs in the flow run.",
    )
    start_minutes: float = Field(
        30,
        gt=0,
        description="Cancel a Job that has not started after this long, while no other Job runs.",
    )
    variables: dict[str, Any] = Field(
        {}, description="Job variables, such as memory, that override the computed ones."
    )

    def is_large(self, work: Workload) -> bool:
        """Return whether the size of `work` is unknown or exceeds `above_mb`."""
        return work.byte_count is None or work.byte_count > self.above_mb * 10**6

    def get_job_variables(self, work: Workload) -> dict[str, Any]:
        """Return the job variables for `work`. Those in `variables` take precedence."""
        size_bytes = _DEFAULT_SIZE_BYTES if work.byte_count is None else work.byte_count
        cores, memory_gib = next(
            size_class[1:] for size_class in _SIZE_CLASSES if size_bytes <= size_class[0]
        )
        memory_gib += isinstance(work.spec, FanoutSpec)  # for its keys and a request per target
        disk_bytes = work.disk_factor * (work.peak_bytes or size_bytes)
        # A worker in the cluster knows its image, so a Job runs the same version as its parent.
        worker_variables = {
            name: os.environ.get(f"STANDPIPE_JOB_{name.upper()}") for name in ("image", "namespace")
        }
        return {
            "cpu": str(cores),
            "memory": f"{memory_gib}Gi",
            "disk": f"{1 + math.ceil(disk_bytes / 2**30)}Gi",
            "deadline_seconds": min(
                2 * _HOUR_SECONDS + size_bytes // _MIN_BYTES_PER_SECOND, 48 * _HOUR_SECONDS
            ),
            **{name: value for name, value in worker_variables.items() if value},
            **self.variables,
        }
