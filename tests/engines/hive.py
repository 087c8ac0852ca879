"""Starts the Spark session of hive_session.py, and sends it statements."""

import pickle
import re
from contextlib import contextmanager
from pathlib import Path

import httpx

from tests.engines import install, java
from tests.engines.errors import QueryError
from tests.servers import running
from tests.servers.running import HOST


class HiveClient:
    def __init__(self, client, log_path):
        self._client, self._log_path = client, log_path

    def run(self, script):
        """Run statements that end in `;` at the end of a line. Comment lines are skipped."""
        script = re.sub(r"(?m)^[ \t]*--.*$", "", script)
        for statement in re.split(r"(?m);[ \t\r]*$", script):
            if statement.strip():
                self.query(statement)

    def query(self, sql):
        """Run one statement and return its rows as tuples. Timestamps are naive, in UTC."""
        try:
            response = self._client.post("/", content=sql)
        except httpx.TransportError as error:
            raise running.create_error_with_log(
                f"Spark did not answer: {error!r}", self._log_path
            ) from error
        if response.is_error:
            raise QueryError(f"{response.text}\nIn: {sql.strip()[:500]}")
        return pickle.loads(response.content)


@contextmanager
def start_hive(directory):
    install.install_spark()
    port, log_path = running.find_free_port(), directory / "spark.log"
    script = Path(__file__).with_name("hive_session.py")
    command = [install.SPARK_PYTHON, "-P", script, HOST, str(port), *java.JVM_OPTIONS]
    env = java.build_environment(directory) | {
        "PYSPARK_PYTHON": str(install.SPARK_PYTHON),
        "SPARK_LOCAL_HOSTNAME": HOST,
        "SPARK_LOCAL_IP": HOST,
    }
    with (
        running.run_process("Spark", command, port=port, log=log_path, env=env, cwd=directory),
        httpx.Client(base_url=f"http://{HOST}:{port}", timeout=300, trust_env=False) as client,
    ):
        yield HiveClient(client, log_path)
