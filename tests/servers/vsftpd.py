"""vsftpd, which has no MLSD and requires TLS data connections to reuse the session."""

import secrets
from contextlib import contextmanager

from tests.servers import install_daemons, running
from tests.servers.keys import write_certificate
from tests.servers.running import HOST


class VsftpdTestServer:
    host = HOST
    # Without system users vsftpd offers only its anonymous account, but it does check the password.
    username = "ftp"

    def __init__(self, work_directory, scheme):
        self.directory = work_directory / "files"
        self.log = work_directory / "vsftpd.log"
        self.password = secrets.token_hex(12)
        self.port = running.find_free_port()
        self.url = f"{scheme}://{HOST}:{self.port}{self.directory}"

    @property
    def login_count(self):
        return self.log.read_text(errors="replace").count("OK LOGIN")


@contextmanager
def run_server(program, work_directory, *, tls):
    server = VsftpdTestServer(work_directory, "ftps" if tls else "ftp")
    server.directory.mkdir()
    passwords = work_directory / "passwords"
    passwords.write_text(f"{server.password}\n")
    settings = {
        "listen": "YES",
        "listen_address": HOST,
        "listen_port": server.port,
        "background": "NO",
        "run_as_launching_user": "YES",
        # These need privileges or system calls that a container may not have.
        "seccomp_sandbox": "NO",
        "isolate": "NO",
        "isolate_network": "NO",
        "anonymous_enable": "YES",
        "ftp_username": "nobody",  # must exist, but is only looked up
        # There is no chroot. From "/", the URL's path works as both absolute and relative.
        "anon_root": "/",
        "anon_world_readable_only": "NO",
        "secure_email_list_enable": "YES",
        "email_password_file": passwords,
        "delay_failed_login": 0,
        "xferlog_enable": "YES",
        "vsftpd_log_file": server.log,
    }
    if tls:
        server.certificate, key = write_certificate(work_directory)
        settings |= {
            "ssl_enable": "YES",
            "allow_anon_ssl": "YES",
            "force_anon_logins_ssl": "YES",
            "force_anon_data_ssl": "YES",
            "require_ssl_reuse": "YES",
            "ssl_ciphers": "HIGH",
            "rsa_cert_file": server.certificate,
            "rsa_private_key_file": key,
        }
    config = work_directory / "vsftpd.conf"
    config.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    # vsftpd writes its start-up errors to descriptor 0.
    command = ["/bin/sh", "-c", 'exec "$@" 0>&1', "sh", program, config]
    env = install_daemons.build_environment()
    with running.run_process("vsftpd", command, port=server.port, log=server.log, env=env):
        yield server
