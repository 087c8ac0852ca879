"""A transform is imported from the working directory, without a lasting change to `sys.path`."""

import sys

import pyarrow as pa
import pytest

from standpipe.errors import ConfigError
from standpipe.ingest.transform import TransformHook

MODULES = {
    "local_hook": (
        "import local_prefix\n"
        "def add_label(rows):\n"
        "    import local_suffix\n"
        "    return rows.assign(label=local_prefix.TEXT + local_suffix.TEXT)\n"
    ),
    "local_prefix": "TEXT = 'a'\n",
    "local_suffix": "TEXT = 'b'\n",
}


@pytest.fixture(autouse=True)
def local_modules(tmp_path, monkeypatch):
    """Write `MODULES` to the working directory, and unload them when the test ends."""
    for name, text in MODULES.items():
        (tmp_path / f"{name}.py").write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry not in {"", "."}])
    yield
    for name in MODULES:
        sys.modules.pop(name, None)


@pytest.mark.parametrize("is_on_path", [False, True])
def test_transform_imports_siblings_and_restores_sys_path(tmp_path, is_on_path):
    if is_on_path:
        sys.path.insert(0, str(tmp_path))
    expected_path = list(sys.path)
    hook = TransformHook("local_hook:add_label")
    assert sys.path == expected_path
    assert hook(pa.table({"page": ["home"]}), None)["label"].to_pylist() == ["ab"]
    assert sys.path == expected_path


def test_failed_import_restores_sys_path():
    expected_path = list(sys.path)
    with pytest.raises(ConfigError, match="Cannot import the transform"):
        TransformHook("local_hook:missing")
    assert sys.path == expected_path
