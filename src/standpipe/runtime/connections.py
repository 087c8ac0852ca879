"""Resolves URLs to storage and warehouses, with the credentials that the caller supplies.

Clients are imported on first use, because each cloud SDK takes a second to import.
"""

import os
import re
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

lazy from google.auth.credentials import Credentials

from standpipe.clients.sfmc.credentials import UnitCredentials
from standpipe.errors import ConfigError
from standpipe.runtime.spec import Spec, to_absolute_path
from standpipe.storage import temporary
from standpipe.storage.base import Location, ReadableStorage
from standpipe.storage.file_server import ServerLogin
from standpipe.storage.local import LocalStorage, get_local_path
from standpipe.warehouse.base import Warehouse
lazy from standpipe.storage import aws, google
lazy from standpipe.storage.ftp import FtpServer
lazy from standpipe.storage.gcs import GcsBucket
lazy from standpipe.storage.s3 import S3Bucket
lazy from standpipe.storage.sftp import SftpServer
lazy from standpipe.warehouse.bigquery.warehouse import BigQueryWarehouse
lazy from standpipe.warehouse.duckdb.warehouse import DuckDbWarehouse

_URL = re.compile(r"([a-z][a-z0-9]*)://([^/]*)(.*)", re.DOTALL | re.IGNORECASE)
_SERVER_AUTHORITY = re.compile(r"(?:(.+)@)?(?:\[([\da-fA-F:]+)\]|([\w.-]+))(?::(\d{1,5}))?")
_BIGQUERY_URL = re.compile(r"bigquery://([a-z][a-z0-9:.-]*)/?(?:\?location=([\w-]+))?")


class Connections:
    """The storage and warehouse clients of one run.

    Credentials that are not supplied come from the environment and the clouds' default chains.
    """

    def __init__(
        self,
        google: Credentials | None = None,
        aws: Callable[[str], Any] | None = None,
        login: ServerLogin | None = None,
        units: Mapping[str, UnitCredentials] | None = None,
        has_ephemeral_cwd: bool = False,
    ) -> None:
        """`has_ephemeral_cwd` means that the working directory is deleted when the run ends."""
        self._has_ephemeral_cwd = has_ephemeral_cwd
        self._google, self._aws, self._login = google, aws, login
        self.units = units or {}
        self._storages: dict[tuple[str, str], ReadableStorage] = {}
        self._exit_stack = ExitStack()

    def __enter__(self) -> Self:
        temporary.delete_stale_directories()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    def resolve_url(self, url: str) -> Location:
        """Return the location of a URL or a local path. No percent-decoding is applied."""
        match = _URL.fullmatch(url)
        scheme, host, path = (match[1].lower(), match[2], match[3]) if match else ("file", "", url)
        if (scheme, host) not in self._storages:
            self._storages[scheme, host] = storage = self._create_storage(scheme, host)
            self._exit_stack.callback(storage.close)
        if scheme == "file":
            key = self._to_absolute_path(path)
        else:
            key = path.removeprefix("/") if scheme in {"gs", "s3"} else path or "/"
        return Location(self._storages[scheme, host], key)

    def open_state(self, spec: Spec) -> Location:
        """Return the location of `spec.state`, where local files are restricted to their owner."""
        if not spec.state.lower().startswith(("gs://", "s3://")):
            _reject_local_path_in_pod("state", "a gs:// or s3:// URL")
        state = self.resolve_url(spec.state)
        if get_local_path(state) and state.stat():
            raise ConfigError(f"`state` must be a directory, but {state} is a file.")
        return state.restrict_to_owner()

    def open_warehouse(self, spec: Spec, read_only: bool = False) -> Warehouse:
        """Open `spec.warehouse`.

        The caller closes it, so that a DuckDB file's lock is released as early as possible.
        """
        if match := _BIGQUERY_URL.fullmatch(spec.warehouse):
            return BigQueryWarehouse(match[1], self._google_credentials, match[2])
        if _URL.fullmatch(spec.warehouse):
            raise ConfigError("`warehouse` must be bigquery://PROJECT or a DuckDB file's path.")
        _reject_local_path_in_pod("warehouse", "bigquery://PROJECT")
        return DuckDbWarehouse(Path(self._to_absolute_path(spec.warehouse)), read_only)

    def create_aws_client(self, service: str) -> Any:
        """Return a boto3 client for `service`."""
        with aws.translate_errors(f"reach {service}"):
            return (self._aws or aws.create_default_client)(service)

    @cached_property
    def _google_credentials(self) -> Credentials:
        return self._google or google.load_default_credentials()

    def _to_absolute_path(self, path: str) -> str:
        if self._has_ephemeral_cwd and not Path(path).expanduser().is_absolute():
            raise ConfigError(
                f"{path} is relative, and a worker deletes a run's working directory afterwards. "
                "In a deployment, use absolute paths for `state`, `warehouse` and all others."
            )
        return to_absolute_path(path)

    def _create_storage(self, scheme: str, host: str) -> ReadableStorage:
        if scheme == "file" and not host:
            return LocalStorage()
        if scheme == "gs" and re.fullmatch(r"\w[\w.-]*\w", host):
            return GcsBucket(host, self._google_credentials)
        if scheme == "s3" and host:
            return S3Bucket(host, self.create_aws_client("s3"))
        if scheme in {"ftp", "ftps", "sftp"} and (match := _SERVER_AUTHORITY.fullmatch(host)):
            return self._create_server(scheme, *match.groups())
        raise ConfigError(
            f"Cannot use this {scheme}:// URL. Use a path, gs://BUCKET/PATH, "
            "s3://BUCKET/PATH, or ftp://, ftps:// or sftp:// with HOST/PATH."
        )

    def _create_server(
        self, scheme: str, user: str, ipv6_host: str, host: str, port: str
    ) -> ReadableStorage:
        if int(port or 0) > 65535:
            raise ConfigError(f"{port} is not a port. Use a number up to 65535.")
        login = self._login or _read_login_from_environment("SFTP" if scheme == "sftp" else "FTP")
        if login.host and login.host.lower() != (ipv6_host or host).lower():
            raise ConfigError(
                f"The login is for {login.host}, so it is not sent to {ipv6_host or host}. "
                "Correct the URL or the login's `host`."
            )
        login = replace(login, username=user or login.username)
        server_type = SftpServer if scheme == "sftp" else FtpServer
        return server_type(scheme, ipv6_host or host, int(port or 0), login)


def _read_login_from_environment(protocol: str) -> ServerLogin:
    variables = {
        field.name: f"STANDPIPE_{protocol}_{field.name.upper()}" for field in fields(ServerLogin)
    }
    return ServerLogin(
        **{name: os.environ.get(variable) or None for name, variable in variables.items()}
    )


def _reject_local_path_in_pod(setting: str, remedy: str) -> None:
    if "KUBERNETES_SERVICE_HOST" in os.environ:
        raise ConfigError(
            f"`{setting}` is on this pod's disk, which is lost with the pod. Set it to {remedy}."
        )
