"""Installs local-bigquery, which runs on Python 3.13, in a separate virtual environment."""

import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from tests.servers.running import ServerError
from tests.servers.tools import TOOLS_DIRECTORY, hold_install_lock, run_command

REQUIREMENTS = Path(__file__).with_name("bigquery-requirements.txt")
INSTALL_DIRECTORY = (
    TOOLS_DIRECTORY / "bigquery"
).resolve()  # checkouts may share it through a link
PYTHON = INSTALL_DIRECTORY / "venv/bin/python"
HOME = INSTALL_DIRECTORY / "home"


def install_emulator():
    marker_path = INSTALL_DIRECTORY / "installed"
    # The marker includes the directory, because a venv breaks when it is moved.
    expected_marker = f"{INSTALL_DIRECTORY}\n{REQUIREMENTS.read_text()}"
    with hold_install_lock("bigquery"):
        if PYTHON.exists() and marker_path.exists() and marker_path.read_text() == expected_marker:
            return
        shutil.rmtree(INSTALL_DIRECTORY, ignore_errors=True)
        _run_uv("venv", "--no-project", "--python", _find_python(), INSTALL_DIRECTORY / "venv")
        _run_uv("pip", "install", "--compile-bytecode", "--python", PYTHON, "-r", REQUIREMENTS)
        _install_extensions()
        marker_path.write_text(expected_marker)


def _run_uv(*arguments):
    run_command(sys.executable, "-m", "uv", *arguments, cwd=TOOLS_DIRECTORY)


def _find_python():
    candidates = [Path(directory, "python3.13") for directory in os.get_exec_path()]
    pyenv = Path(os.getenv("PYENV_ROOT", "~/.pyenv")).expanduser()
    with suppress(OSError):
        candidates += sorted(pyenv.glob("versions/3.13*/bin/python3.13"))
    for candidate in candidates:
        # A pyenv shim is on PATH even when its version is not selected, and then fails.
        with suppress(ServerError):
            return run_command(candidate, "-c", "import sys; print(sys.executable)")
    return "3.13"  # uv finds or downloads an interpreter


def _install_extensions():
    """Copy the wheels' extensions to the directory that DuckDB checks before downloading them."""
    script = (
        "import duckdb; print(duckdb.__version__, *duckdb.execute('PRAGMA platform').fetchone())"
    )
    version, platform = run_command(PYTHON, "-c", script).split()
    extension_directory = HOME / f".duckdb/extensions/v{version}/{platform}"
    extension_directory.mkdir(parents=True)
    for wheel in INSTALL_DIRECTORY.glob("venv/lib/*/site-packages/duckdb_extension_*/extensions"):
        for extension in wheel.glob(f"v{version}/*.duckdb_extension"):
            shutil.copy(extension, extension_directory)
