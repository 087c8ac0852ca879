import subprocess
import sys

import pytest

# Run in a subprocess, so that a query that ignores the interrupt cannot block the tests.
SCRIPT = """
import os, pathlib, signal, threading
from standpipe.warehouse.duckdb.warehouse import DuckDbWarehouse

endless = "SELECT sum(hash(n)) AS x FROM range(1000000000000) AS numbers (n)"
(warehouse := DuckDbWarehouse(pathlib.Path("w.duckdb"))).run_query("SELECT 1")
threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
try:
    {}
except KeyboardInterrupt:
    warehouse.close()
    print("stopped")
"""


@pytest.mark.parametrize(
    "query_code", ["warehouse.run_query(endless)", "[*warehouse.stream_query(endless, 1)]"]
)
def test_sigint_stops_duckdb_query_with_keyboard_interrupt(tmp_path, query_code):
    command = [sys.executable, "-c", SCRIPT.format(query_code)]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert process.stdout == "stopped\n", process.stderr
