"""The package as users get it: built, and installed outside the checkout without extras."""

import shutil
import subprocess
import sys
import zipfile

from tests.servers.tools import REPOSITORY

UV = [sys.executable, "-m", "uv", "--quiet"]
# Prefect's server is a separate process, so a .pth file installs this hook in every process.
NETWORK_AUDIT_HOOK = """
import os, sys

def watch(event, arguments):
    host = arguments[0] if event == "socket.getaddrinfo" else None
    if event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    if host not in {None, "127.0.0.1", b"127.0.0.1", "localhost", "::1"}:
        with open(os.path.join(sys.prefix, "contacted"), "a") as log:
            print(host, file=log)
        raise OSError("only loopback may be contacted")

sys.addaudithook(watch)
"""


def run_subprocess(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout, result.stderr


def test_wheel_runs_demo_and_init_and_matches_git_install(tmp_path):
    source, venv = tmp_path / "source", tmp_path / "venv"
    source.mkdir()
    for name in ("src", "flows", "blocks", "k8s"):
        shutil.copytree(
            REPOSITORY / name,
            source / name,
            ignore=shutil.ignore_patterns("__pycache__", "*.egg-info"),
        )
    for name in ("pyproject.toml", "README.md", "prefect.yaml", "constraints.txt"):
        shutil.copy(REPOSITORY / name, source)
    git = [
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.com",
        "-c",
        "commit.gpgsign=false",
    ]
    for step in (["init"], ["add", "."], ["commit", "-m", "Test"]):
        run_subprocess(*git, *step, cwd=source)

    run_subprocess(*UV, "build", "--wheel", "--out-dir", tmp_path, source, cwd=tmp_path)
    (wheel,) = tmp_path.glob("*.whl")
    names = {member for member in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in member}
    assert {member.partition("/")[0] for member in names} == {"standpipe"}
    modules = [
        *source.glob("src/standpipe/**/*.py"),
        *source.glob("flows/*.py"),
        *source.glob("blocks/*.py"),
    ]
    assert len([member for member in names if member.endswith(".py")]) == len(modules)

    git_install = tmp_path / "from-git"
    run_subprocess(
        *UV,
        "pip",
        "install",
        "--python",
        sys.executable,
        "--no-deps",
        "--target",
        git_install,
        f"git+{source.as_uri()}",
        cwd=tmp_path,
    )
    assert all(
        (git_install / member).read_bytes() == zipfile.ZipFile(wheel).read(member)
        for member in names
    )

    run_subprocess(*UV, "venv", "--python", sys.executable, venv, cwd=tmp_path)
    run_subprocess(
        *UV,
        "pip",
        "install",
        "--python",
        venv,
        "--constraint",
        REPOSITORY / "constraints.txt",
        wheel,
        cwd=tmp_path,
    )
    (packages,) = venv.glob("lib/python*/site-packages")
    (packages / "watch.py").write_text(NETWORK_AUDIT_HOOK)
    (packages / "watch.pth").write_text("import watch\n")
    stdout, stderr = run_subprocess(venv / "bin/standpipe", "demo", cwd=tmp_path, timeout=280)
    assert f"$ make demo\n{stdout}$ make test" in (REPOSITORY / "README.md").read_text()
    assert "Traceback" not in stderr

    (project := tmp_path / "project").mkdir()
    run_subprocess(venv / "bin/standpipe", "init", "--yes", cwd=project)
    run_subprocess("diff", "--recursive", project / "k8s/base", source / "k8s/base")
    (vendored_wheel,) = project.glob("vendor/*.whl")
    run_subprocess(
        *UV,
        "pip",
        "install",
        "--python",
        venv,
        "--reinstall",
        "--no-deps",
        vendored_wheel,
        cwd=tmp_path,
    )
    assert {
        member
        for member in zipfile.ZipFile(vendored_wheel).namelist()
        if ".dist-info/" not in member
    } == names
    assert (
        "Loaded 14,000 rows"
        in run_subprocess(venv / "bin/standpipe", "run", "adobe", cwd=project)[0]
    )
    assert not (venv / "contacted").exists(), (venv / "contacted").read_text()
