"""Installs Trino, its Java and Spark under .tools: `python -m tests.engines.install`."""

import shutil
import sys
from functools import partial
from pathlib import Path

from tests.servers.running import ServerError
from tests.servers.tools import TOOLS_DIRECTORY, hold_install_lock, run_command

TRINO_PACKAGE = "trino-server=434"
TRINO_ENV = TOOLS_DIRECTORY / "trino/env"
TRINO_HOME = TRINO_ENV / "opt/trino-server"
JAVA_HOME = TRINO_ENV / "lib/jvm"
SPARK_REQUIREMENTS = Path(__file__).with_name("spark-requirements.txt")
SPARK_ENV = TOOLS_DIRECTORY / "spark/venv"
SPARK_PYTHON = SPARK_ENV / "bin/python"


def install_trino():
    _install_once(
        TRINO_ENV.parent, TRINO_PACKAGE, JAVA_HOME / "bin/java", _create_trino_environment
    )


def install_spark():
    install_trino()  # for its Java
    _install_once(
        SPARK_ENV.parent, SPARK_REQUIREMENTS.read_text(), SPARK_PYTHON, _create_spark_environment
    )


def _install_once(directory, packages, program, create):
    marker_file = directory / "installed"
    # The marker includes the directory, because an environment breaks when it is moved.
    expected_marker = f"{directory}\n{packages}"
    with hold_install_lock(directory.name):
        if program.exists() and marker_file.exists() and marker_file.read_text() == expected_marker:
            return
        shutil.rmtree(directory, ignore_errors=True)
        create()
        marker_file.write_text(expected_marker)


def _create_trino_environment():
    if not shutil.which("micromamba"):
        raise ServerError(
            "Trino is installed with micromamba, which is not on PATH. Get it with "
            "`brew install micromamba`, or as the Mamba project's guide "
            '"Micromamba Installation" says, and run this again.'
        )
    channel = "--override-channels", "--channel", "conda-forge"
    run_command(
        "micromamba", "create", "--yes", "--quiet", "--prefix", TRINO_ENV, *channel, TRINO_PACKAGE
    )


def _create_spark_environment():
    run_uv = partial(run_command, sys.executable, "-m", "uv", cwd=TOOLS_DIRECTORY)
    run_uv("venv", "--no-project", "--python", sys.executable, SPARK_ENV)
    run_uv("pip", "install", "--python", SPARK_PYTHON, "-r", SPARK_REQUIREMENTS)


if __name__ == "__main__":
    try:
        install_spark()
    except ServerError as error:
        sys.exit(f"Could not install the query engines. {error}")
