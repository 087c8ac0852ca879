"""Runs Trino on loopback, with one catalog over moto."""

import sys
import time
from contextlib import closing, contextmanager
from uuid import uuid4

import httpx

from tests.engines import install, java
from tests.engines.errors import QueryError
from tests.engines.trino_client import CATALOG, TrinoClient
from tests.servers import running
from tests.servers.running import HOST, START_TIMEOUT_SECONDS


@contextmanager
def start_trino(directory, aws):
    install.install_trino()
    port, log_path = running.find_free_port(), directory / "trino.log"
    _write_config(directory, port, aws)
    launcher = install.TRINO_HOME / "bin/launcher.py"
    command = [sys.executable, launcher, "run", "--etc-dir", directory / "etc"]
    with (
        running.run_process(
            "Trino", command, port=port, log=log_path, env=java.build_environment(directory)
        ),
        closing(TrinoClient(f"http://{HOST}:{port}")) as trino,
    ):
        _wait_until_ready(trino, _create_warm_up_table(aws), log_path)
        yield trino


def _create_warm_up_table(aws):
    name = f"warmup{uuid4().hex[:12]}"
    aws.s3.create_bucket(Bucket=name)
    aws.s3.put_object(Bucket=name, Key="t/one", Body=b"1\n")
    descriptor = {
        "Columns": [{"Name": "n", "Type": "bigint"}],
        "Location": f"s3://{name}/t/",
        "InputFormat": "org.apache.hadoop.mapred.TextInputFormat",
        "OutputFormat": "org.apache.hadoop.hive.ql.io.HiveIgnoreKeyTextOutputFormat",
        "SerdeInfo": {"SerializationLibrary": "org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe"},
    }
    table = {"Name": "t", "TableType": "EXTERNAL_TABLE", "StorageDescriptor": descriptor}
    aws.glue.create_database(DatabaseInput={"Name": name})
    aws.glue.create_table(DatabaseName=name, TableInput=table)
    return f"{name}.t"


def _wait_until_ready(trino, table, log_path):
    """Poll `table`, because Trino accepts queries before a worker can read the catalog's files."""
    deadline = time.monotonic() + START_TIMEOUT_SECONDS
    while True:
        try:
            trino.query(f"SELECT n FROM {table}")
            return
        except (QueryError, httpx.TransportError) as error:
            if isinstance(error, httpx.ConnectError) or time.monotonic() > deadline:
                raise running.create_error_with_log(
                    f"Trino failed its first query: {error!r}", log_path
                ) from error
        time.sleep(0.3)


def _write_config(directory, port, aws):
    # Loading every plugin would take several times as long.
    (directory / "plugin").mkdir()
    (directory / "plugin/hive").symlink_to(install.TRINO_HOME / "plugin/hive")
    node = {
        "node.environment": "test",
        "node.id": "one",
        "node.data-dir": directory / "data",
        "node.internal-address": HOST,
        "node.bind-ip": HOST,
        "plugin.dir": directory / "plugin",
    }
    config = {
        "coordinator": "true",
        "node-scheduler.include-coordinator": "true",
        "http-server.http.port": port,
        "discovery.uri": f"http://{HOST}:{port}",
        "web-ui.enabled": "false",
        "tracing.enabled": "false",
        "task.concurrency": 2,
        "query.max-execution-time": "5m",
    }
    catalog = {
        "connector.name": "hive",
        "hive.metastore": "glue",
        "hive.metastore.glue.endpoint-url": aws.url,
        "hive.metastore.glue.partitions-segments": 1,
        "hive.s3.endpoint": aws.url,
        "hive.s3.path-style-access": "true",
        "hive.s3.ssl.enabled": "false",
        "hive.table-statistics-enabled": "false",
    }
    for client in ("hive.metastore.glue", "hive.s3"):
        catalog[f"{client}.region"] = aws.env["AWS_DEFAULT_REGION"]
        catalog[f"{client}.aws-access-key"] = aws.env["AWS_ACCESS_KEY_ID"]
        catalog[f"{client}.aws-secret-key"] = aws.env["AWS_SECRET_ACCESS_KEY"]
    (directory / "etc/catalog").mkdir(parents=True)
    for name, settings in {"node": node, "config": config, f"catalog/{CATALOG}": catalog}.items():
        lines = (f"{key}={value}\n" for key, value in settings.items())
        (directory / f"etc/{name}.properties").write_text("".join(lines))
    options = "-Xmx2G", "-XX:+UseG1GC", "-Djdk.attach.allowAttachSelf=true", *java.JVM_OPTIONS
    (directory / "etc/jvm.config").write_text("\n".join(options))
