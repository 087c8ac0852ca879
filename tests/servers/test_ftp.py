import ftplib
import ssl
from contextlib import closing
from urllib.parse import urlsplit

import pytest


def log_in(server, client=None):
    client = client or ftplib.FTP(timeout=10)
    client.connect(server.host, server.port)
    client.login(server.username, server.password)
    return client


def download_file(client, name, received=None, rest=None):
    received = bytearray() if received is None else received
    client.retrbinary(f"RETR {name}", received.extend, rest=rest)
    return received


def create_trusting_context(server):
    return ssl.create_default_context(cafile=server.certificate)


@pytest.mark.parametrize("drop_offset", [0, 100_000, 256_000])
def test_ftp_drops_download_and_records_restart_offset(ftp, drop_offset):
    data = bytes(range(256)) * 1000
    (ftp.directory / "a").write_bytes(data)
    ftp.drop_after(drop_offset)
    received = bytearray()
    with log_in(ftp) as client, pytest.raises(EOFError):
        download_file(client, "a", received)
    with log_in(ftp) as client:
        assert download_file(client, "a", received, rest=len(received)) == data
    assert ftp.downloads == [("a", 0), ("a", drop_offset)]
    assert ftp.login_count == 2


def test_ftps_requires_tls(ftps):
    (ftps.directory / "a").write_text("x")
    with ftplib.FTP(timeout=10) as plain_client, pytest.raises(ftplib.error_perm):
        log_in(ftps, plain_client)
    with log_in(ftps, ftplib.FTP_TLS(context=create_trusting_context(ftps), timeout=10)) as client:
        client.prot_p()
        assert download_file(client, "a") == b"x"
    assert ftps.login_count == 1


def test_vsftpd_checks_the_password_and_has_no_mlsd(vsftpd):
    (vsftpd.directory / "a").write_text("x")
    (vsftpd.directory / "a").chmod(0o600)
    with log_in(vsftpd) as client:
        client.cwd(urlsplit(vsftpd.url).path)
        assert download_file(client, "a") == b"x"
        with pytest.raises(ftplib.error_perm, match="500"):
            list(client.mlsd())
    vsftpd.password = "wrong"
    with ftplib.FTP(timeout=10) as client, pytest.raises(ftplib.error_perm, match="530"):
        log_in(vsftpd, client)
    assert vsftpd.login_count == 1


class SessionReusingClient(ftplib.FTP_TLS):
    def ntransfercmd(self, cmd, rest=None):
        data, size = ftplib.FTP.ntransfercmd(self, cmd, rest)
        session = self.sock.session
        return self.context.wrap_socket(data, server_hostname=self.host, session=session), size


def test_vsftpd_requires_tls_session_reuse(vsftpd_tls):
    file = vsftpd_tls.directory / "a"
    file.write_text("x")
    with log_in(
        vsftpd_tls, SessionReusingClient(context=create_trusting_context(vsftpd_tls), timeout=10)
    ) as client:
        client.prot_p()
        assert download_file(client, file) == b"x"
    default_client = ftplib.FTP_TLS(context=create_trusting_context(vsftpd_tls), timeout=10)
    with closing(log_in(vsftpd_tls, default_client)):
        default_client.prot_p()
        with pytest.raises(ftplib.error_perm, match="522"):
            download_file(default_client, file)
