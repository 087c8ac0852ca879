"""Builds the engine's connections from the Blocks that a spec names."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any, cast

from google.auth.exceptions import GoogleAuthError
from prefect.blocks.core import Block
from prefect.runtime import deployment
from pydantic import ValidationError
lazy from prefect_aws import AwsCredentials
lazy from prefect_gcp import GcpCredentials

from standpipe.blocks import FtpLogin, MarketingCloudUnit, SftpLogin
from standpipe.errors import ConfigError, format_validation_error
from standpipe.fanout.spec import FanoutSpec
from standpipe.ingest.spec import IngestSpec
from standpipe.runtime.connections import Connections
from standpipe.runtime.spec import Spec
lazy from standpipe.storage.aws import CLIENT_CONFIG, create_refreshing_session

_LOGIN_TYPES_BY_SCHEME: dict[str, type[FtpLogin | SftpLogin]] = {
    "ftp": FtpLogin,
    "ftps": FtpLogin,
    "sftp": SftpLogin,
}


def create_connections(spec: Spec) -> Connections:
    """Return connections that use the credentials in the Blocks that `spec` names."""
    server_block = _get_server_block(spec)
    return Connections(
        google=_load_google_credentials(spec.gcp_block) if spec.gcp_block else None,
        aws=_load_aws_client_factory(spec.aws_block) if spec.aws_block else None,
        login=cast(FtpLogin | SftpLogin, load_block(*server_block)).to_login()
        if server_block
        else None,
        has_ephemeral_cwd=deployment.id is not None,
        units={
            unit: load_block(MarketingCloudUnit, name)
            for unit, name in _get_unit_blocks(spec).items()
        },
    )


def list_spec_blocks(spec: Spec) -> list[tuple[type[Block], str]]:
    """Return the type and name of each Block that `spec` names."""
    blocks = [(GcpCredentials, spec.gcp_block), (AwsCredentials, spec.aws_block)]
    blocks += [(MarketingCloudUnit, name) for name in _get_unit_blocks(spec).values()]
    blocks += filter(None, [_get_server_block(spec)])
    return [(block_type, name) for block_type, name in blocks if name]


def load_block[B: Block](block_type: type[B], name: str) -> B:
    """Load a Block. Raise `ConfigError` if it is missing or invalid, or cannot authenticate."""
    label = f"{block_type.get_block_type_name()} Block named {name}"
    try:
        return cast(B, block_type.load(name))
    except (RuntimeError, ValidationError) as error:
        cause = error if isinstance(error, ValidationError) else error.__cause__
        if not isinstance(cause, ValidationError):
            raise
        raise ConfigError(f"The {label} is not valid: {format_validation_error(cause)}") from None
    except GoogleAuthError as error:  # GcpCredentials authenticates while it loads
        raise ConfigError(f"The {label} cannot be used: {error}") from None
    except ValueError:
        raise ConfigError(f"There is no {label}. Create it, or check its name.") from None


def _get_server_block(spec: Spec) -> tuple[type[Block], str] | None:
    """Return the type and name of the login Block for `spec.source`, if it has one."""
    if not (isinstance(spec, IngestSpec | FanoutSpec) and spec.server_block and spec.source):
        return None
    block_type = _LOGIN_TYPES_BY_SCHEME.get(spec.source.lower().partition("://")[0])
    return (block_type, spec.server_block) if block_type else None


def _get_unit_blocks(spec: Spec) -> dict[str, str]:
    return spec.unit_blocks if isinstance(spec, FanoutSpec) else {}


def _load_google_credentials(block_name: str) -> Any:
    return load_block(GcpCredentials, block_name).get_credentials_from_service_account()


def _load_aws_client_factory(block_name: str) -> Callable[[str], Any]:
    block = load_block(AwsCredentials, block_name)

    def create_session() -> Any:
        if not block.assume_role_arn:
            return block.get_boto3_session()
        # The Block assumes its role only once, and a backfill outlasts those credentials.
        ttl = timedelta(seconds=block.assume_role_kwargs.DurationSeconds or 3600)
        return create_refreshing_session(block.get_boto3_session, ttl, block.region_name)

    # The Block's `get_client` would limit copies to a pool of ten connections.
    def create_client(service: Any) -> Any:
        options = block.aws_client_parameters.get_params_override()
        options["config"] = (
            CLIENT_CONFIG.merge(options["config"]) if "config" in options else CLIENT_CONFIG
        )
        return create_session().client(service, **options)

    return create_client
