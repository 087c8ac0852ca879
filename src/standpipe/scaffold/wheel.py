"""Rebuilds a wheel from the installed package.

Standpipe is in no package index, so a project vendors the version that its image installs.
"""

import hashlib
import io
import zipfile
from base64 import urlsafe_b64encode
from importlib import metadata, resources
from pathlib import Path

_WHEEL_METADATA = (
    b"Wheel-Version: 1.0\nGenerator: standpipe\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
)


def build_installed_wheel() -> tuple[str, bytes]:
    """Return the wheel's file name and its content, which is reproducible."""
    distribution, root = metadata.distribution("standpipe"), Path(str(resources.files("standpipe")))
    dist_info = f"standpipe-{distribution.version}.dist-info"
    members = {
        path.relative_to(root.parent).as_posix(): path.read_bytes()
        for path in sorted(root.rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts
    }
    for name in ("METADATA", "entry_points.txt"):
        members[f"{dist_info}/{name}"] = (distribution.read_text(name) or "").encode()
    members[f"{dist_info}/WHEEL"] = _WHEEL_METADATA
    record = [
        f"{name},sha256={_compute_digest(data)},{len(data)}" for name, data in members.items()
    ]
    members[f"{dist_info}/RECORD"] = "\n".join([*record, f"{dist_info}/RECORD,,\n"]).encode()
    with zipfile.ZipFile(wheel := io.BytesIO(), "w") as archive:
        for name, data in members.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return f"standpipe-{distribution.version}-py3-none-any.whl", wheel.getvalue()


def _compute_digest(data: bytes) -> str:
    return urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
