"""Keeps pandas out of a command's process. This is process-wide, so only entry points use it.

Arrow, DuckDB and the BigQuery client import pandas if they can, which takes half a second.
"""

import os
import sys
from collections.abc import Sequence

from standpipe.project.registry import DEFINITIONS

# Other commands can run a deployment's transform, which their arguments do not show.
_PANDAS_FREE_COMMANDS = {*DEFINITIONS, "preview", "status"}


class _PandasImportBlocker:
    """A meta path finder that makes `import pandas` fail."""

    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("Only a transform needs pandas.", name=name)


def may_need_pandas(arguments: Sequence[str]) -> bool:
    """Return whether the command line `arguments` may run a transform."""
    if not arguments or arguments[0] not in _PANDAS_FREE_COMMANDS:
        return True
    return any(argument.partition("=")[0] == "--transform" for argument in arguments)


def block_pandas_import() -> None:
    """Make `import pandas` fail in this process, unless pandas is already imported."""
    if "pandas" not in sys.modules:
        sys.meta_path.insert(0, _PandasImportBlocker())
        # No linear algebra runs either, so keep numpy from starting busy-waiting BLAS threads.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
