"""Finds vsftpd and OpenSSH on the machine, or unpacks Debian's packages under .tools."""

import os
import re
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from tests.servers.running import ServerError
from tests.servers.tools import TOOLS_DIRECTORY, hold_install_lock, run_command

UNPACK_DIRECTORY = TOOLS_DIRECTORY / "debian"
PROGRAM_DIRECTORIES = ("usr/sbin", "usr/local/sbin", "usr/lib/openssh", "usr/libexec/openssh")
LIBRARY_DIRECTORIES = ("usr/lib/*-linux-*", "lib/*-linux-*", "usr/lib64", "usr/lib")
PACKAGES_BY_FILE = {
    "vsftpd": "vsftpd",
    "sshd": "openssh-server",
    "libnss_wrapper.so": "libnss-wrapper",
    "libuid_wrapper.so": "libuid-wrapper",
}


def find_file(name):
    """Return the path of a program or library, or None."""
    if executable := shutil.which(name):
        return Path(executable).absolute()
    directories = LIBRARY_DIRECTORIES if name.endswith(".so") else PROGRAM_DIRECTORIES
    for root in (Path("/"), UNPACK_DIRECTORY):
        for directory in directories:
            for path in root.glob(f"{directory}/{name}"):
                return path
    return None


def require_file(name):
    if not find_file(name):
        try:
            install_packages()
        except ServerError as error:
            raise ServerError(
                f"{name} is missing; install {PACKAGES_BY_FILE[name]}. {error}"
            ) from error
    return find_file(name)


def try_require_file(name):
    with suppress(ServerError):
        return require_file(name)
    return None


def build_environment():
    """Return the environment variables that let an unpacked program find its libraries."""
    directories = [
        str(path) for directory in LIBRARY_DIRECTORIES for path in UNPACK_DIRECTORY.glob(directory)
    ]
    return {"LD_LIBRARY_PATH": os.pathsep.join(directories)} if directories else {}


def install_packages():
    with hold_install_lock("debian"):
        if all(map(find_file, PACKAGES_BY_FILE)):
            return
        # Create the directory atomically, because find_file() reads it without the lock.
        shutil.rmtree(UNPACK_DIRECTORY, ignore_errors=True)
        missing = [package for name, package in PACKAGES_BY_FILE.items() if not find_file(name)]
        with tempfile.TemporaryDirectory(dir=TOOLS_DIRECTORY) as work_directory:
            for archive in _download_packages(missing, Path(work_directory)):
                run_command("dpkg", "-x", archive, Path(work_directory, "root"))
            Path(work_directory, "root").rename(UNPACK_DIRECTORY)


def _download_packages(packages, directory):
    """Download the packages and missing libraries, without changing the system's apt state."""
    (directory / "lists/partial").mkdir(parents=True)
    (directory / "cache/archives/partial").mkdir(parents=True)
    config = directory / "apt.conf"
    config.write_text(
        f'Dir::State::Lists "{directory}/lists";\n'
        f'Dir::Cache "{directory}/cache";\n'
        "#clear APT::Update::Post-Invoke;\n"
        "#clear APT::Update::Post-Invoke-Success;\n"
    )
    apt = ("apt-get", "-c", config)
    run_command(*apt, "update", "--error-on=any")
    plan = run_command(*apt, "install", "--simulate", "--no-install-recommends", *packages)
    # An upgrade reads "Inst name [old] (new)". For those, the installed version suffices.
    libraries = re.findall(r"^Inst (lib\S+) \(", plan, re.MULTILINE)
    run_command(*apt, "download", *{*packages, *libraries}, cwd=directory)
    return list(directory.glob("*.deb"))
