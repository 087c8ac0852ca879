import json

import pytest
from prefect.blocks.system import Secret
from prefect.filesystems import RemoteFileSystem
from prefect.testing.standard_test_suites import BlockStandardTestSuite
from prefect_aws import AwsCredentials
from prefect_gcp import GcpCredentials

from standpipe import blocks
from standpipe.blocks import FtpLogin, MarketingCloudUnit
from standpipe.blocks.connections import create_connections
from standpipe.runtime.spec import Spec
from tests.flows.settings import save_block

pytestmark = [pytest.mark.usefixtures("server"), pytest.mark.xdist_group("prefect")]


class TestStandardBlockSuite(BlockStandardTestSuite):
    @pytest.fixture(params=blocks.__all__)
    def block(self, request):
        return getattr(blocks, request.param)

    def test_has_a_valid_image(self, block):
        """Compare with the logos of Prefect's Blocks, since the base test downloads the logo."""
        assert str(block._logo_url) in (RemoteFileSystem._logo_url, str(Secret._logo_url))


@pytest.fixture
def set_variables(monkeypatch):
    def set_environment(**fields):
        for name, value in fields.items():
            monkeypatch.setenv(f"STANDPIPE_{name}", value)

    return set_environment


def test_blocks_command_creates_block_and_rotates_one_secret(
    cli, client, set_variables, monkeypatch
):
    set_variables(FTP__MY_FTP__HOST="h", FTP__MY_FTP__USERNAME="u", FTP__MY_FTP__PASSWORD="first")
    slug = "standpipe-ftp-login/my-ftp"
    assert cli("blocks", "--dry-run", "--json").json["changes"] == {slug: "created"}
    assert cli("blocks", "--json").json["changes"] == {slug: "created"}
    assert client.read_block_type_by_slug("standpipe-sftp-login").description

    monkeypatch.delenv("STANDPIPE_FTP__MY_FTP__HOST")
    set_variables(FTP__MY_FTP__PASSWORD="second")
    assert cli("blocks").stdout.split() == ["name", "was", slug, "updated"]
    login = FtpLogin.load("my-ftp").to_login()
    assert (login.host, login.password) == ("h", "second")


def test_blocks_command_reports_all_errors_without_values_and_saves_nothing(cli, set_variables):
    set_variables(
        UNIT__GOOD__CLIENT_ID="id",
        UNIT__GOOD__CLIENT_SECRET="hunter2",
        UNIT__GOOD__BASE_URL="mc1",
        UNIT__BAD__CLIENT_SECRET="hunter2",
        FTP__A__PASWORD="hunter2",
        SFMC__A__CLIENT_SECRET="hunter2",
        GCP__A__SERVICE_ACCOUNT_INFO=json.dumps({"private_key": "hunter2"}),
    )
    result = cli("blocks")
    assert result.exit_code == 2
    for expected in ("bad: `client_id` is needed", "PASWORD names no field", "KIND is", "GCP Cred"):
        assert expected in result.stderr
    assert "hunter2" not in result.stderr
    with pytest.raises(ValueError, match="Unable to find"):
        MarketingCloudUnit.load("good")


def test_gcp_block_works_without_a_key(google, gcs_bucket):
    spec = Spec(gcp_block=save_block(GcpCredentials(project=google.project)))
    with create_connections(spec) as connections:
        connections.resolve_url(f"gs://{gcs_bucket}/a").write(b"1")
    assert google.storage.bucket(gcs_bucket).blob("a").download_as_bytes() == b"1"


def test_aws_role_is_assumed_again_before_credentials_expire(aws):
    role = "arn:aws:iam::123456789012:role/lake"

    def count_session_tokens(ttl_seconds):
        role_options = {"DurationSeconds": ttl_seconds}
        block = AwsCredentials(assume_role_arn=role, assume_role_kwargs=role_options)
        sts, tokens = (
            create_connections(Spec(aws_block=save_block(block))).create_aws_client("sts"),
            set(),
        )
        sts.meta.events.register(
            "before-send", lambda request, **_: tokens.add(request.headers["X-Amz-Security-Token"])
        )
        assert all("assumed-role/lake/" in sts.get_caller_identity()["Arn"] for _ in range(2))
        return len(tokens)

    # botocore renews credentials that expire in less than 15 minutes.
    assert (count_session_tokens(3600), count_session_tokens(900)) == (1, 2)
