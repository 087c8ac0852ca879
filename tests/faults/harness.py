"""The servers behind their fault proxies, and the directory in which commands run."""

import json
import os
import shutil
from contextlib import ExitStack, contextmanager
from functools import cached_property

from standpipe.cli.demo.local_servers import run_prefect_server
from standpipe.sandbox import Sandbox
from tests.faults import ftp_server, grpc_proxy, sftp_server
from tests.faults.disk import DiskStepServer
from tests.faults.injector import FaultInjector
from tests.faults.launcher import CommandProcess, ProcessConfig
from tests.faults.proxy import FaultProxy
from tests.servers import running


class FaultHarness:
    def __init__(self, workspace, google, aws, servers):
        self.workspace, self.directory = workspace, workspace / "run"
        self.google, self.aws, self._servers = google, aws, servers
        self.injector, self.mutation = FaultInjector(), None
        self.directory.mkdir()

        def start_proxy(service, url):
            servers.enter_context(running.run_in_thread(proxy := FaultProxy(service, url, self)))
            return proxy.url

        self.sandbox = servers.enter_context(Sandbox())
        self._tokens = self.sandbox._api._auth._tokens
        self.marketing_cloud_url = start_proxy("marketing-cloud", self.sandbox.url)
        self.sftp = servers.enter_context(sftp_server.serve_sftp(self))
        credentials = self.sftp.login["username"], self.sftp.login["password"]
        self.ftp_url = servers.enter_context(ftp_server.serve_ftp(self, *credentials))
        read_api_proxy = grpc_proxy.serve_grpc_proxy(
            self, google.env["BIGQUERY_STORAGE_EMULATOR_HOST"]
        )
        self._disk_port = servers.enter_context(running.run_in_thread(DiskStepServer(self)))
        key_path, account = workspace / "key.json", google.service_account_info
        token_uri = start_proxy("sign-in", account["token_uri"]) + "/token"
        key_path.write_text(json.dumps(account | {"token_uri": token_uri}))
        self._env = {
            **os.environ,
            **{f"STANDPIPE_SFTP_{name.upper()}": value for name, value in self.sftp.login.items()},
            "STANDPIPE_FTP_USERNAME": credentials[0],
            "STANDPIPE_FTP_PASSWORD": credentials[1],
            "STORAGE_EMULATOR_HOST": start_proxy("gcs", google.env["STORAGE_EMULATOR_HOST"]),
            "BIGQUERY_EMULATOR_HOST": start_proxy("bigquery", google.env["BIGQUERY_EMULATOR_HOST"]),
            "BIGQUERY_STORAGE_EMULATOR_HOST": servers.enter_context(read_api_proxy),
            "AWS_ENDPOINT_URL": start_proxy("aws", aws.url),
            "GOOGLE_APPLICATION_CREDENTIALS": str(key_path),
            "TMPDIR": str(self.directory / "tmp"),
        }
        self.clear()

    def list_secrets(self):
        """Return all secrets. For Marketing Cloud, those of units authenticated since `clear`."""
        return [
            *(
                secret
                for token, grant in self._tokens.items()
                for secret in (token, grant.unit.client_secret)
            ),
            self.google.service_account_info["private_key"].splitlines()[2],
            "test-token",
            self._env["AWS_SECRET_ACCESS_KEY"],
            self.sftp.login["password"],
        ]

    def clear(self):
        self._tokens.clear()
        shutil.rmtree(self.directory, ignore_errors=True)
        (self.directory / "tmp").mkdir(parents=True)

    @cached_property
    def _prefect_env(self):
        return self._servers.enter_context(run_prefect_server(self.workspace / "prefect", False))

    def start(self, arguments, is_alone=True, is_flow=False):
        env = self._env | (self._prefect_env if is_flow else {})
        config = ProcessConfig(self.directory, env, self._disk_port, self.mutation, is_alone)
        return CommandProcess([*arguments, "--json"], config)


@contextmanager
def start_harness(workspace, google, aws):
    with ExitStack() as servers:
        yield FaultHarness(workspace.resolve(), google, aws, servers)
