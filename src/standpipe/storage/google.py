"""Credentials and error translation that the GCS and BigQuery clients share."""

from collections.abc import Iterator
from contextlib import contextmanager

import google.auth
import requests
from google.api_core import exceptions
from google.auth.credentials import Credentials
from google.auth.exceptions import DefaultCredentialsError, GoogleAuthError

from standpipe.errors import ChangedError, ConfigError, StandpipeError


def load_default_credentials() -> Credentials:
    """Return Google's application default credentials, or raise `ConfigError` if there are none."""
    try:
        credentials: Credentials = google.auth.default(
            scopes=["https://www.googleapis.com/auth/cloud-platform"]
        )[0]
    except DefaultCredentialsError as error:
        raise ConfigError(
            "Found no usable Google credentials. Run `gcloud auth application-default login`, set "
            "GOOGLE_APPLICATION_CREDENTIALS, or name a GcpCredentials Block in `gcp_block`."
        ) from error
    return credentials


@contextmanager
def translate_errors(action: str) -> Iterator[None]:
    """Translate Google clients' errors, after their own retries, into errors that name `action`.

    Raises:
        ChangedError: A precondition of the request failed.
        StandpipeError: The request failed for any other reason.
    """
    try:
        yield
    except exceptions.PreconditionFailed as error:
        raise ChangedError(f"Cannot {action}: another writer has changed it.") from error
    except exceptions.GoogleAPICallError as error:
        first_error = error.errors[0] if error.errors else None
        detail = first_error.get("message") if isinstance(first_error, dict) else None
        raise StandpipeError(f"Cannot {action}: {detail or error.message}") from error
    except GoogleAuthError as error:
        raise StandpipeError(f"Cannot {action}: Google authentication failed: {error}") from error
    except (exceptions.RetryError, requests.RequestException) as error:
        raise StandpipeError(f"Cannot {action}: Google did not respond: {error}") from error
