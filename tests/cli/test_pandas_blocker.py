import sys

import pytest

from standpipe.cli.pandas_blocker import may_need_pandas


@pytest.mark.parametrize(
    ("command_line", "expected"),
    [
        ("ingest R.csv --table a.b", False),
        ("status", False),
        ("ingest R.csv --table a.b --transform hooks:clean", True),
        ("preview R.csv --transform=hooks:clean", True),
        ("run adobe", True),
        ("deliveries retry 3f9a01", True),
        ("", True),
    ],
)
def test_may_need_pandas_only_if_a_transform_can_run(command_line, expected):
    assert may_need_pandas(command_line.split()) is expected


def test_run_command_installs_no_import_hook(cli, monkeypatch):
    monkeypatch.delitem(sys.modules, "pandas", raising=False)
    assert cli("status").exit_code == 2
    assert "_PandasImportBlocker" not in [type(finder).__name__ for finder in sys.meta_path]
