"""S3 and Glue, served by moto."""

import os
import sys
from contextlib import closing, contextmanager
from types import SimpleNamespace

import boto3

from tests.servers import running
from tests.servers.aws_guard import AwsGuard
from tests.servers.running import HOST
from tests.servers.tools import REPOSITORY

INHERITED_VARIABLES = (
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_DEFAULT_REGION",
    "AWS_EC2_METADATA_DISABLED",
)


@contextmanager
def run_server(directory):
    port = running.find_free_port()
    url = f"http://{HOST}:{port}"
    command = [sys.executable, "-m", "tests.servers.aws_emulator", str(port)]
    with (
        running.run_process("moto", command, port=port, log=directory / "moto.log", cwd=REPOSITORY),
        closing(AwsGuard(url)) as guard,
    ):
        env = {"AWS_ENDPOINT_URL": url} | {name: os.environ[name] for name in INHERITED_VARIABLES}
        os.environ.update(env)
        session = boto3.Session()
        yield SimpleNamespace(
            url=url, env=env, s3=session.client("s3"), glue=session.client("glue"), guard=guard
        )
