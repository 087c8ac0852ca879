import os
import random
from concurrent.futures import ThreadPoolExecutor

import asyncssh
import pytest
from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.handlers import FTPHandler
from pyftpdlib.ioloop import IOLoop
from pyftpdlib.servers import FTPServer

from standpipe.errors import ChangedError, ConfigError, StandpipeError
from standpipe.runtime.connections import Connections
from standpipe.storage.file_server import ServerLogin

CONTENT = random.Random(1).randbytes(9_000_000)
pytestmark = pytest.mark.usefixtures("no_backoff")


def build_login(server, **overrides):
    certificate = getattr(server, "certificate", None)
    settings = {
        "username": server.username,
        "password": server.password,
        "host_key": getattr(server, "host_key", None),
        "certificate": certificate and certificate.read_text(),
    }
    return ServerLogin(**settings | overrides)


@pytest.fixture(params=["ftp", "ftps", "vsftpd", "vsftpd_tls", "sftp_password"])
def server(request):
    return request.getfixturevalue(request.param)


def test_list_and_download_share_one_connection(server, tmp_path):
    files = {"Report 20260101 - 20260107.zip": CONTENT, "suite/é.csv": b"a\r\nb\n", "empty": b""}
    for name, content in {**files, ".ssh/authorized_keys": b"x"}.items():
        (server.directory / name).parent.mkdir(exist_ok=True)
        (server.directory / name).write_bytes(content)
        os.utime(server.directory / name, (1_767_225_600,) * 2)
    with Connections(login=build_login(server)) as connections:
        root, downloaded = connections.resolve_url(server.url), {}
        for file in root.list_files():
            file.download(tmp_path / "copy")
            downloaded[file.location.relative_to(root)] = (tmp_path / "copy").read_bytes()
            assert file.modified.timestamp() == 1_767_225_600
        assert (root / "missing").stat() is (root / "suite").stat() is None
    assert downloaded == files
    assert server.login_count == 1


def test_list_files_returns_nothing_for_empty_directory(server):
    """pyftpdlib may close this listing's connection before the TLS handshake, causing a retry."""
    (server.directory / "nothing").mkdir()
    with Connections(login=build_login(server)) as connections:
        assert connections.resolve_url(server.url).list_files() == []


def test_wrong_password_raises_without_revealing_it(server):
    with (
        Connections(login=build_login(server, password="wrong-secret")) as connections,
        pytest.raises(StandpipeError, match="refused to authenticate") as raised,
    ):
        connections.resolve_url(server.url).list_files()
    assert "wrong-secret" not in str(raised.value)


def test_sftp_authenticates_with_private_key(sftp):
    (sftp.directory / "a.csv").write_text("a")
    keyscan_output = f"# 127.0.0.1 SSH-2.0\n[127.0.0.1]:{sftp.port} {sftp.host_key}\n"
    login = build_login(sftp, password=None, private_key=sftp.private_key, host_key=keyscan_output)
    with Connections(login=login) as connections:
        assert len(connections.resolve_url(sftp.url).list_files()) == 1


@pytest.mark.parametrize("is_changed", [False, True])
def test_sftp_rejects_unknown_or_changed_host_key(sftp, tmp_path, monkeypatch, is_changed):
    monkeypatch.setenv("HOME", str(tmp_path))
    other_host_key = asyncssh.generate_private_key("ssh-ed25519").export_public_key().decode()
    with (
        Connections(
            login=build_login(sftp, host_key=other_host_key if is_changed else None)
        ) as connections,
        pytest.raises(StandpipeError, match=r"host key .* is unknown or has changed"),
    ):
        connections.resolve_url(sftp.url).list_files()
    assert sftp.login_count == 0


def test_ftps_rejects_untrusted_certificate(ftps):
    with (
        Connections(login=build_login(ftps, certificate=None)) as connections,
        pytest.raises(StandpipeError, match="certificate is not trusted"),
    ):
        connections.resolve_url(ftps.url).list_files()
    assert ftps.login_count == 0


def test_login_is_not_sent_to_other_host(ftp):
    with (
        Connections(login=build_login(ftp, host="localhost")) as connections,
        pytest.raises(ConfigError, match="is for localhost"),
    ):
        connections.resolve_url(ftp.url)


def download_large_file(server, target_path):
    with Connections(login=build_login(server)) as connections:
        (connections.resolve_url(server.url) / "big").stat().download(target_path)
    return target_path.read_bytes()


def test_ftp_download_resumes_after_dropped_connection(ftp, tmp_path):
    (ftp.directory / "big").write_bytes(CONTENT)
    ftp.drop_after(1_500_000, drop_count=5)
    assert download_large_file(ftp, tmp_path / "copy") == CONTENT
    offsets = [offset for _, offset in ftp.downloads]
    assert len(offsets) == 6
    assert offsets == sorted(set(offsets))


def test_sftp_download_resumes_after_dropped_connection(sftp, tmp_path):
    (sftp.directory / "big").write_bytes(CONTENT * 2)
    sftp.drop_after(14_000_000)
    assert download_large_file(sftp, tmp_path / "copy") == CONTENT * 2
    assert sftp.login_count == 2
    assert sftp.bytes_sent < 22_000_000


def test_download_raises_if_file_changed_after_listing(ftp, tmp_path):
    (ftp.directory / "big").write_bytes(b"half")
    with Connections(login=build_login(ftp)) as connections:
        (file,) = connections.resolve_url(ftp.url).list_files()
        (ftp.directory / "big").write_bytes(b"half and the rest")
        with pytest.raises(ChangedError):
            file.download(tmp_path / "copy")


def test_list_files_raises_if_permission_is_denied(tmp_path):
    authorizer = DummyAuthorizer()
    authorizer.add_user("user", "password", str(tmp_path), perm="er")
    server = FTPServer(
        ("127.0.0.1", 0), type("Handler", (FTPHandler,), {"authorizer": authorizer}), IOLoop()
    )
    with (
        Connections(login=ServerLogin(username="user", password="password")) as connections,
        ThreadPoolExecutor(1) as pool,
    ):
        future = pool.submit(
            connections.resolve_url(f"ftp://127.0.0.1:{server.address[1]}/").list_files
        )
        while not future.done():
            server.ioloop.loop(timeout=0.01, blocking=False)
    server.close_all()
    with pytest.raises(StandpipeError, match="550"):
        future.result()
