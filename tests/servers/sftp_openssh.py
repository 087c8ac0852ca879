"""OpenSSH's sshd, run without a system user or a system directory."""

import ctypes
import getpass
import os
import secrets
from contextlib import contextmanager

from tests.servers import install_daemons, running
from tests.servers.running import HOST

FAKE_ACCOUNT_ID = 54321


class OpenSshBackend:
    def __init__(self):
        self.program = install_daemons.require_file("sshd")
        self.is_root = os.getuid() == 0
        # nss_wrapper provides an account with a password. Without it, only key login works.
        find_library = (
            install_daemons.require_file if self.is_root else install_daemons.try_require_file
        )
        self.nss_wrapper = find_library("libnss_wrapper.so")
        self.uid_wrapper = (
            install_daemons.require_file("libuid_wrapper.so") if self.is_root else None
        )

    @contextmanager
    def run_server(self, sftp, *, allow_keys):
        env = install_daemons.build_environment()
        if self.nss_wrapper:
            env |= self._create_account(sftp)
        else:
            sftp.username, sftp.password = getpass.getuser(), None
        port = running.find_free_port()
        command = [self.program, "-D", "-e", "-f", _write_config(sftp, port, allow_keys)]
        with running.run_process("sshd", command, port=port, log=sftp.log, env=env):
            yield port

    def _create_account(self, sftp):
        uid, gid = (
            (FAKE_ACCOUNT_ID, FAKE_ACCOUNT_ID) if self.is_root else (os.getuid(), os.getgid())
        )
        passwd, group = sftp.work_directory / "passwd", sftp.work_directory / "group"
        password_hash = _hash_password(sftp.password)
        passwd.write_text(
            f"{sftp.username}:{password_hash}:{uid}:{gid}::{sftp.directory}:/bin/sh\n"
        )
        group.write_text(f"{sftp.username}:x:{gid}:\n")
        env = {
            # Bare names, because LD_PRELOAD cannot hold a path with a space.
            "LD_PRELOAD": self.nss_wrapper.name,
            "NSS_WRAPPER_PASSWD": str(passwd),
            "NSS_WRAPPER_GROUP": str(group),
        }
        if self.is_root:
            # As root, sshd requires /run/sshd, and another real user could not read the test's
            # files. uid_wrapper only makes sshd see a different user id.
            env["LD_PRELOAD"] += f" {self.uid_wrapper.name}"
            env["UID_WRAPPER"] = "1"
            for id_kind in ("RUID", "EUID", "SUID", "RGID", "EGID", "SGID"):
                env[f"UID_WRAPPER_INITIAL_{id_kind}"] = str(FAKE_ACCOUNT_ID)
        return env


def _write_config(sftp, port, allow_keys):
    host_key, authorized_keys = (
        sftp.work_directory / "host_key",
        sftp.work_directory / "authorized_keys",
    )
    host_key.touch(0o600)
    host_key.write_text(sftp.host_private_key)
    authorized_keys.write_text(sftp.public_key)
    settings = {
        "ListenAddress": f"{HOST}:{port}",
        "HostKey": f'"{host_key}"',
        "AuthorizedKeysFile": f'"{authorized_keys}"',
        "PubkeyAuthentication": "yes" if allow_keys else "no",
        "PasswordAuthentication": "yes" if sftp.password else "no",
        "KbdInteractiveAuthentication": "no",
        "StrictModes": "no",
        "PidFile": "none",
        "MaxStartups": 100,
        "DisableForwarding": "yes",
        # sftp-server's code, built into sshd, so that no shell or start-up file is involved.
        "Subsystem": "sftp internal-sftp",
        "ForceCommand": "internal-sftp",
    }
    # OpenSSH 9.8 split sshd into several programs and began to lock out failing addresses.
    if session_program := install_daemons.find_file("sshd-session"):
        settings |= {"SshdSessionPath": f'"{session_program}"', "PerSourcePenalties": "no"}
    if auth_program := install_daemons.find_file("sshd-auth"):
        settings["SshdAuthPath"] = f'"{auth_program}"'
    config = sftp.work_directory / "sshd_config"
    config.write_text("".join(f"{name} {value}\n" for name, value in settings.items()))
    return config


def _hash_password(password):
    # Python 3.13 has no crypt module.
    crypt = ctypes.CDLL("libcrypt.so.1").crypt
    crypt.restype = ctypes.c_char_p
    return crypt(password.encode(), f"$6${secrets.token_hex(8)}".encode()).decode()
