import subprocess
import sys

FULL_DISK_SCRIPT = """
import resource
from standpipe.tabular.spool import Spool

spool = Spool()
spool.add(b"first")
resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
try:
    spool.add(b"rows")
except OSError as error:
    print(error.strerror)
"""


def test_spool_finalizer_raises_nothing_on_full_disk():
    process = subprocess.run(
        [sys.executable, "-c", FULL_DISK_SCRIPT], capture_output=True, text=True
    )
    assert (process.returncode, process.stdout, process.stderr) == (0, "File too large\n", "")
