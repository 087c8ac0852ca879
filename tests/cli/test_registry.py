import subprocess
import sys
from typing import get_args

from standpipe.project.registry import DEFINITIONS, PipelineKind


def test_every_pipeline_kind_has_a_definition():
    assert tuple(DEFINITIONS) == get_args(PipelineKind)


def test_registry_imports_no_pipeline_implementation():
    script = "import sys, standpipe.project.registry; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    implementations = {f"standpipe.{kind}.pipeline" for kind in DEFINITIONS}
    assert not modules & {*implementations, "standpipe.runtime.connections", "pyarrow"}
