"""The `demo` command, which runs all three flows under a temporary Prefect server."""

import os
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

lazy from standpipe.cli.demo import flow_runs
lazy from standpipe.cli.demo.local_servers import run_prefect_server


def demo(*, keep_open: Annotated[bool, Parameter(negative=())] = False) -> int:
    """Run the three flows under a local Prefect server, on sample data, with no account.

    $ standpipe demo --keep-open

    Parameters
    ----------
    keep_open
        Keep the Prefect UI running until Ctrl-C.
    """
    print("Starting a local Prefect server...", flush=True)
    with (
        tempfile.TemporaryDirectory(prefix="standpipe-demo-") as directory,
        run_prefect_server(Path(directory, "prefect"), with_ui=keep_open) as settings,
    ):
        # Prefect reads these when `flow_runs` is first used, which imports it. The demo's data is
        # disposable, so a pod's disk is allowed.
        for name in list(os.environ):
            if name.startswith("PREFECT_") or name == "KUBERNETES_SERVICE_HOST":
                del os.environ[name]
        os.environ.update(settings, PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL="WARNING")

        flow_runs.run_demo_flows(Path(directory))
        if keep_open:
            ui_url = settings["PREFECT_API_URL"].removesuffix("/api")
            print(f"\nThe Prefect UI is at {ui_url}/runs and the files are in {directory}.")
            print("Ctrl-C stops the server and removes them.", flush=True)
            with suppress(KeyboardInterrupt):
                threading.Event().wait()
    return 0
