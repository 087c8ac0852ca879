import subprocess
import sys
from contextlib import closing

from standpipe.warehouse.duckdb.warehouse import DuckDbWarehouse

FULL_DISK_SCRIPT = """
import pathlib, resource
from standpipe.warehouse.duckdb.warehouse import DuckDbWarehouse

resource.setrlimit(resource.RLIMIT_FSIZE, (60, 60))
DuckDbWarehouse(pathlib.Path("w.duckdb")).run_query("SELECT 1")
"""


def test_create_database_leaves_no_truncated_file_on_full_disk(tmp_path):
    command = [sys.executable, "-B", "-c", FULL_DISK_SCRIPT]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert "StandpipeError: Cannot create" in process.stderr
    assert [*tmp_path.iterdir()] == []
    with closing(DuckDbWarehouse(tmp_path / "w.duckdb")) as warehouse:
        assert warehouse.run_query("SELECT 1 AS n") == [{"n": 1}]
    assert [path.name for path in tmp_path.iterdir()] == ["w.duckdb"]
