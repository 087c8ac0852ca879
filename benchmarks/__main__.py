"""Compares Standpipe with other tools.

Usage: `python -m benchmarks [ingest] [fanout] [export] [breadth] [avro_writer] [events]`

Run it on an otherwise idle machine. Inputs and the other tools are set up once, in
.tools/benchmarks. `events` runs only if named, because it needs the cluster of `make e2e`.
"""

import importlib
import os
import sys
import tempfile
from contextlib import nullcontext

user_state = tempfile.TemporaryDirectory(prefix="benchmark-state-")
os.environ.update(
    AWS_ACCESS_KEY_ID="benchmark",
    AWS_SECRET_ACCESS_KEY="benchmark",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
    NO_GCE_CHECK="true",
    DISABLE_GCS_PYTHON_CLIENT_OTEL_BUCKET_METADATA="true",
    XDG_STATE_HOME=user_state.name,
    RUNTIME__DLTHUB_TELEMETRY="false",
)

for name in sys.argv[1:] or ["ingest", "fanout", "export", "breadth"]:
    suite, _, case_filter = name.partition(":")
    module = importlib.import_module(f"benchmarks.{suite}")
    with getattr(module, "set_up_suite", nullcontext)():
        for case in module.CASES:
            if case_filter in case.__name__:
                case()
