import asyncio
from urllib.parse import urlsplit

import asyncssh
import pytest

from tests.servers import sftp_asyncssh
from tests.servers.sftp import run_server


def download_file(server, name, password=None):
    async def read_file():
        async with (
            asyncssh.connect(
                server.host,
                server.port,
                username=server.username,
                password=password,
                client_keys=None if password else [asyncssh.import_private_key(server.private_key)],
                known_hosts=([asyncssh.import_public_key(server.host_key)], [], []),
                agent_path=None,
                config=None,
                gss_host=None,
            ) as connection,
            connection.start_sftp_client() as client,
            client.open(f"{urlsplit(server.url).path}/{name}", "rb") as file,
        ):
            return await file.read()

    return asyncio.run(asyncio.wait_for(read_file(), 30))


@pytest.fixture
def fallback(tmp_path):
    with run_server(tmp_path, sftp_asyncssh.run_server) as server:
        yield server


def test_sftp_drops_connections_and_then_serves(sftp):
    data = bytes(range(256)) * 4000
    (sftp.directory / "a").write_bytes(data)
    (sftp.directory / "a").chmod(0o600)
    sftp.drop_after(100_000, drop_count=2)
    for _ in range(2):
        with pytest.raises((asyncssh.Error, ConnectionError)):
            download_file(sftp, "a")
    assert sftp.bytes_sent == 200_000
    assert download_file(sftp, "a") == data
    assert sftp.login_count == 3


@pytest.mark.parametrize("fixture_name", ["sftp_password", "fallback"])
def test_sftp_accepts_only_correct_password(request, fixture_name):
    server = request.getfixturevalue(fixture_name)
    (server.directory / "a").write_text("x")
    assert download_file(server, "a", server.password) == b"x"
    for password in ("wrong", None):
        with pytest.raises(asyncssh.PermissionDenied):
            download_file(server, "a", password)
    assert server.login_count == 1
