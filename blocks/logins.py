"""The Block types for FTP and SFTP logins."""

from prefect.blocks.core import Block
from prefect.filesystems import RemoteFileSystem
from pydantic import Field, HttpUrl, SecretStr

from standpipe.storage.file_server import ServerLogin, reveal_secret

_ADOBE_DOCUMENTATION_URL = HttpUrl(
    "https://github.com/AdobeDocs/analytics.en/tree/main/help/export/ftp-and-sftp"
)


class FtpLogin(Block):
    """The account on an FTP or FTPS server where reports are delivered.

    Example:
        Load a stored login:
        ```python
        from standpipe.blocks import FtpLogin

        login = FtpLogin.load("BLOCK_NAME")
        ```
    """

    _block_type_name = "FTP Login"
    _block_type_slug = "standpipe-ftp-login"
    _logo_url = HttpUrl(RemoteFileSystem._logo_url)
    _documentation_url = _ADOBE_DOCUMENTATION_URL

    host: str = Field(description="The server's host name. The login is sent only to this host.")
    username: str = Field(description="The account's user name.")
    password: SecretStr = Field(description="The account's password.")
    certificate: str | None = Field(
        default=None, description="For FTPS, a PEM certificate to trust instead of the system's."
    )

    def to_login(self) -> ServerLogin:
        """Return the engine's `ServerLogin`, with the password in plain text."""
        return ServerLogin(
            host=self.host,
            username=self.username,
            password=self.password.get_secret_value(),
            certificate=self.certificate,
        )


class SftpLogin(Block):
    """The account on an SFTP server where reports are delivered.

    Example:
        Load a stored login:
        ```python
        from standpipe.blocks import SftpLogin

        login = SftpLogin.load("BLOCK_NAME")
        ```
    """

    _block_type_name = "SFTP Login"
    _block_type_slug = "standpipe-sftp-login"
    _logo_url = HttpUrl(RemoteFileSystem._logo_url)
    _documentation_url = _ADOBE_DOCUMENTATION_URL

    host: str = Field(description="The server's host name. The login is sent only to this host.")
    host_key: str = Field(description="The server's public key, as ssh-keyscan prints it.")
    username: str = Field(description="The account's user name.")
    password: SecretStr | None = Field(
        default=None, description="The password, if `private_key` is not set."
    )
    private_key: SecretStr | None = Field(default=None, description="The private key's text.")
    passphrase: SecretStr | None = Field(default=None, description="The private key's passphrase.")

    def to_login(self) -> ServerLogin:
        """Return the engine's `ServerLogin`, with the secrets in plain text."""
        return ServerLogin(
            host=self.host,
            host_key=self.host_key,
            username=self.username,
            password=reveal_secret(self.password),
            private_key=reveal_secret(self.private_key),
            passphrase=reveal_secret(self.passphrase),
        )
