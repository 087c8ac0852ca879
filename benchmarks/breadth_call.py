"""`breadth_call.py python|flow PIPELINE SPEC`: times one call from a Python program.

The pipeline is imported beforehand, as in a program that is already running.
"""

import json
import sys
import time
from importlib import import_module

from standpipe.project.registry import SPECS

mode, pipeline, settings = sys.argv[1:]
spec = SPECS[pipeline].model_validate(json.loads(settings))
if mode == "flow":
    flow = getattr(import_module(f"standpipe.flows.{pipeline}"), pipeline)
    started = time.perf_counter()
    result = flow(spec)
else:
    from standpipe.runtime.connections import Connections
    from standpipe.runtime.executor import Executor

    run = import_module(f"standpipe.{pipeline}.pipeline").run
    started = time.perf_counter()
    with Connections() as connections:
        result = run(spec, connections, Executor())
print(json.dumps({"call": time.perf_counter() - started, **result.model_dump(mode="json")}))
