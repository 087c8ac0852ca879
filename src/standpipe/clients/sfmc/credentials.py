"""A business unit's credentials, and the URLs to which they may be sent."""

import ipaddress
import re
from datetime import date
from typing import Final, Self
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, SecretStr, field_validator, model_validator

from standpipe.clients.sfmc.misspelled_keys import find_misspelled_keys

DEFAULT_CALLS_PER_MINUTE: Final = 2_500  # Salesforce's soft limit
_DOMAIN = "marketingcloudapis.com"
_URL_PATTERN = re.compile(
    r"https?://([\w-]+(\.[\w-]+)*|\[[\da-f:]+])(:\d{1,5})?(/[!-~]*)?", re.ASCII
)
_TENANT_PATTERN = re.compile(
    rf"([a-z0-9-]{{1,63}})|(?:https://)?([a-z0-9-]{{1,63}})\.(?:auth|rest|soap)\.{re.escape(_DOMAIN)}/?"
)
_DIRECTORY_PATTERN = re.compile(r"(gs|s3)://.+|sftp://[^@]+|/.*")


class FileLocation(BaseModel):
    """A directory that Standpipe writes to and Marketing Cloud imports from."""

    model_config = ConfigDict(hide_input_in_errors=True, extra="forbid")

    key: str = Field(min_length=1, description="The File Location's external key.")
    url: str = Field(description="The directory's URL, as sftp://HOST/Import or gs://BUCKET/PATH.")
    host_key: str | None = Field(None, description="For SFTP, the key that ssh-keyscan prints.")
    username: str | None = Field(None, description="For SFTP, the user name.")
    password: SecretStr | None = Field(None, description="For SFTP, the password.")
    private_key: SecretStr | None = Field(None, description="For SFTP, a private key's text.")
    passphrase: SecretStr | None = Field(None, description="The private key's passphrase.")

    @property
    def is_sftp(self) -> bool:
        """Whether `url` is on an SFTP server."""
        return self.url.startswith("sftp://")

    @model_validator(mode="after")
    def _validate_url_and_login(self) -> Self:
        if not _DIRECTORY_PATTERN.fullmatch(self.url):
            raise ValueError(
                "needs a url that is an absolute path or starts with sftp://, gs:// or s3://, and "
                "that holds no user name or password"
            )
        has_login = self.username and (self.password or self.private_key)
        if self.is_sftp and not (self.host_key and has_login):
            raise ValueError("needs host_key, username, and password or private_key for SFTP")
        return self


class UnitCredentials(BaseModel):
    """A business unit's credentials, as stored in `UNIT.json`."""

    model_config = ConfigDict(hide_input_in_errors=True)

    client_id: str = Field(min_length=1, description="The installed package's client id.")
    client_secret: SecretStr = Field(description="The installed package's client secret.")
    base_url: str = Field(description="The tenant's subdomain: 28 characters that start with mc.")
    account_id: int | None = Field(
        None, description="The business unit's MID. Defaults to the unit that owns the package."
    )
    secret_created: date | None = Field(
        None, description="The client secret's creation date. A secret expires after 180 days."
    )
    auth_url: str | None = Field(None, description="Overrides the tenant's authentication URL.")
    allow_http: bool = Field(False, description="Allow plain HTTP to hosts other than loopback.")
    file_location: FileLocation | None = Field(
        None, description="The File Location to which the import route uploads files."
    )
    calls_per_minute: int = Field(
        DEFAULT_CALLS_PER_MINUTE,
        ge=1,
        description="A run's API rate limit for the tenant. The lowest among its units applies.",
    )

    @model_validator(mode="before")
    @classmethod
    def _reject_misspelled_keys(cls, values: object) -> object:
        """Reject keys such as `accountId`: ignoring one would send the rows to the parent unit."""
        if isinstance(values, dict) and (
            misspelled := find_misspelled_keys(values, UnitCredentials.model_fields)
        ):
            raise ValueError(
                "; ".join(
                    f"`{key}` is not a setting and would be ignored, so rename it to `{field}`"
                    for key, field in misspelled.items()
                )
            )
        return values

    @field_validator("base_url")
    @classmethod
    def _parse_subdomain(cls, text: str) -> str:
        # A subdomain containing `/` or `@` would send the client secret to another host.
        if not (match := _TENANT_PATTERN.fullmatch(text.strip().lower())):
            raise ValueError("must be the tenant's subdomain, in letters, digits and hyphens")
        return match[1] or match[2]

    @model_validator(mode="after")
    def _validate_auth_url(self) -> Self:
        if self.auth_url and not self._is_secure_url(self.auth_url):
            raise ValueError(
                "auth_url must be an https:// URL with no user name. Plain HTTP is accepted "
                "only for loopback, or with allow_http"
            )
        return self

    @property
    def token_url(self) -> str:
        """The URL of the OAuth token endpoint."""
        root = self.auth_url or f"https://{self.base_url}.auth.{_DOMAIN}"
        return root.rstrip("/").removesuffix("/v2/token") + "/v2/token"

    def is_trusted_url(self, url: str) -> bool:
        """Return whether the access token may be sent to `url`, which a token response named.

        Its host must be in Marketing Cloud's API domain, or be the host of `token_url`.
        """
        host = urlsplit(url).hostname or ""
        is_known_host = host.endswith(f".{_DOMAIN}") or host == urlsplit(self.token_url).hostname
        return is_known_host and self._is_secure_url(url)

    def _is_secure_url(self, url: str) -> bool:
        """Return whether `url` is well formed and uses HTTPS, or HTTP where that is allowed."""
        if not (
            _URL_PATTERN.fullmatch(url) and (parts := urlsplit(url)).hostname and parts.port != 0
        ):
            return False
        is_http_allowed = self.allow_http or _is_loopback(parts.hostname or "")
        return parts.scheme == "https" or (parts.scheme == "http" and is_http_allowed)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
