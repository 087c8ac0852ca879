"""Installs the test servers that are not Python dependencies: `python -m tests.servers.install`."""

import sys

from tests.servers import install_bigquery, install_daemons
from tests.servers.running import ServerError

if __name__ == "__main__":
    try:
        install_bigquery.install_emulator()
    except ServerError as error:
        sys.exit(f"Could not install local-bigquery. {error}")
    try:
        install_daemons.install_packages()
    except ServerError as error:
        print(f"Warning: tests that need vsftpd or OpenSSH may fail. {error}", file=sys.stderr)
