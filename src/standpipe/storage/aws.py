"""Client creation and error translation that S3 and Glue share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import Any, override

import boto3
import botocore.session
from boto3.exceptions import Boto3Error
from botocore.config import Config
from botocore.credentials import CredentialProvider, CredentialResolver, RefreshableCredentials
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError, NoRegionError

from standpipe.errors import ChangedError, ConfigError, StandpipeError
from standpipe.storage.base import MAX_CONNECTIONS

_CONFLICT_ERROR_CODES = {
    "PreconditionFailed",
    "ConditionalRequestConflict",
    "ConcurrentModificationException",
}
CLIENT_CONFIG = Config(
    retries={"mode": "standard", "max_attempts": 6}, max_pool_connections=MAX_CONNECTIONS
)


def create_default_client(service: Any) -> Any:
    """Create a boto3 client for `service` that uses the default credential chain."""
    return boto3.Session().client(service, config=CLIENT_CONFIG)


def create_refreshing_session(
    assume_role: Callable[[], boto3.Session], ttl: timedelta, region: str | None
) -> boto3.Session:
    """Create a session that calls `assume_role` again before its credentials expire after `ttl`."""

    def fetch_credentials() -> dict[str, Any]:
        expires_at, credentials = datetime.now(UTC) + ttl, assume_role().get_credentials()
        assert credentials
        return {
            **credentials.get_frozen_credentials()._asdict(),
            "expiry_time": expires_at.isoformat(),
        }

    class AssumeRoleProvider(CredentialProvider):
        @override
        def load(self) -> Any:
            return RefreshableCredentials.create_from_metadata(
                fetch_credentials(), fetch_credentials, "assume-role"
            )

    botocore_session = botocore.session.Session()
    botocore_session.register_component(
        "credential_provider", CredentialResolver([AssumeRoleProvider()])
    )
    return boto3.Session(botocore_session=botocore_session, region_name=region)


def get_error_code(error: ClientError) -> str:
    """Return the AWS error code of `error`, or an empty string if it has none."""
    return error.response.get("Error", {}).get("Code", "")


@contextmanager
def translate_errors(action: str) -> Iterator[None]:
    """Translate boto3's errors, after its own retries, into errors that name `action`.

    Raises:
        ConfigError: No credentials or no region are configured.
        ChangedError: A conditional request lost to a concurrent write.
        StandpipeError: The request failed for any other reason.
    """
    try:
        yield
    except NoCredentialsError as error:
        raise ConfigError(
            f"Cannot {action}: found no AWS credentials. Set AWS_PROFILE or the AWS key "
            "variables, or name an AwsCredentials Block in `aws_block`."
        ) from error
    except NoRegionError as error:
        raise ConfigError(
            f"Cannot {action}: no AWS region is set. Set AWS_DEFAULT_REGION, or `region_name` "
            "in the AwsCredentials Block."
        ) from error
    except ClientError as error:
        error_type = (
            ChangedError if get_error_code(error) in _CONFLICT_ERROR_CODES else StandpipeError
        )
        message = error.response.get("Error", {}).get("Message", "")
        raise error_type(f"Cannot {action}: {message} ({get_error_code(error)})") from error
    except (BotoCoreError, Boto3Error) as error:
        raise StandpipeError(f"Cannot {action}: {error}") from error
