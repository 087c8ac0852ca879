"""The servers as fixtures. Each imports its module on first use, to keep other tests fast."""

from functools import partial
from uuid import uuid4

import pytest

from tests.servers import install_daemons
from tests.servers.tools import REPOSITORY


@pytest.fixture(scope="session")
def google(tmp_path_factory):
    """GCS and BigQuery: `project`, `bigquery`, `storage`, `service_account_info` and `env`."""
    from tests.servers.google_cloud import run_server

    with run_server(tmp_path_factory.mktemp("google")) as servers:
        yield servers


@pytest.fixture
def bigquery_guard(google):
    """`google.guard`: `jobs`, `streaming`, `after_job`, `lose_reply` and `fail_job`."""
    google.guard.reset()
    yield google.guard
    errors = google.guard.hook_errors
    google.guard.reset()
    # Hooks run in the proxy's threads, and the code under test may swallow the reply.
    if errors:
        raise errors[0]


@pytest.fixture
def gcs_guard(google):
    """`google.gcs_guard`: `corrupt`."""
    google.gcs_guard.reset()
    yield google.gcs_guard
    google.gcs_guard.reset()


@pytest.fixture
def gcs_bucket(google):
    """The name of a new bucket."""
    return google.storage.create_bucket(f"bucket-{uuid4().hex[:12]}").name


@pytest.fixture
def dataset(google):
    """The name of a dataset that does not exist yet."""
    name = f"dataset_{uuid4().hex[:12]}"
    yield name
    # The emulator slows down with each table that it holds.
    google.bigquery.delete_dataset(name, delete_contents=True, not_found_ok=True)


@pytest.fixture(scope="session")
def aws(tmp_path_factory):
    """moto: `s3`, `glue`, `url` and `env`."""
    from tests.servers.aws import run_server

    with run_server(tmp_path_factory.mktemp("aws")) as server:
        yield server


@pytest.fixture
def aws_guard(aws):
    """`aws.guard`: `list_calls`, `fail_partitions`, `refuse` and `reset`."""
    aws.guard.reset()
    yield aws.guard
    aws.guard.reset()


@pytest.fixture
def s3_bucket(aws):
    """The name of a new bucket."""
    name = f"bucket-{uuid4().hex[:12]}"
    aws.s3.create_bucket(Bucket=name)
    return name


@pytest.fixture
def ftp(tmp_path_factory):
    """pyftpdlib, with `downloads` and `drop_after`.

    Every file server has `directory`, `url`, `host`, `port`, `username`, `password` and
    `login_count`.
    """
    from tests.servers.ftp import run_server

    with run_server(tmp_path_factory.mktemp("ftp"), tls=False) as server:
        yield server


@pytest.fixture
def ftps(tmp_path_factory):
    """pyftpdlib requiring explicit TLS, with `certificate`."""
    from tests.servers.ftp import run_server

    with run_server(tmp_path_factory.mktemp("ftps"), tls=True) as server:
        yield server


@pytest.fixture(scope="session")
def vsftpd_program():
    return install_daemons.require_file("vsftpd")


@pytest.fixture
def vsftpd(vsftpd_program, tmp_path_factory):
    """vsftpd: read-only, without MLSD, and with the directory's path in `url`."""
    from tests.servers.vsftpd import run_server

    with run_server(vsftpd_program, tmp_path_factory.mktemp("vsftpd"), tls=False) as server:
        yield server


@pytest.fixture
def vsftpd_tls(vsftpd_program, tmp_path_factory):
    """vsftpd requiring TLS and session reuse, with `certificate`."""
    from tests.servers.vsftpd import run_server

    with run_server(vsftpd_program, tmp_path_factory.mktemp("vsftpd"), tls=True) as server:
        yield server


@pytest.fixture(scope="session")
def openssh():
    from tests.servers.sftp_openssh import OpenSshBackend

    return OpenSshBackend()


@pytest.fixture
def sftp(openssh, tmp_path_factory):
    """OpenSSH, with `host_key`, `private_key`, `drop_after` and `bytes_sent`."""
    from tests.servers.sftp import run_server

    with run_server(
        tmp_path_factory.mktemp("sftp"), partial(openssh.run_server, allow_keys=True)
    ) as server:
        yield server


@pytest.fixture
def sftp_password(openssh, tmp_path_factory):
    """Like `sftp`, but it accepts the password and rejects the key."""
    from tests.servers import sftp_asyncssh
    from tests.servers.sftp import run_server

    backend = (
        partial(openssh.run_server, allow_keys=False)
        if openssh.nss_wrapper
        else sftp_asyncssh.run_server
    )
    with run_server(tmp_path_factory.mktemp("sftp"), backend) as server:
        yield server


@pytest.fixture(scope="session")
def shared_data():
    """The directory of sample files, which is beside the repository."""
    directory = REPOSITORY.parent / "shared/data"
    if not directory.is_dir():
        pytest.skip(f"The sample files are not at {directory}")
    return directory
