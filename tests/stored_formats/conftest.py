import pytest

from standpipe.sandbox import Sandbox
from tests.stored_formats.export_state import restore_export, restore_glue
from tests.stored_formats.fanout_state import restore_fanout


@pytest.fixture
def format_1_export(format_1_directory):
    restore_export()


@pytest.fixture
def format_1_glue(aws, format_1_export):
    with restore_glue(aws):
        yield


@pytest.fixture
def sandbox():
    with Sandbox() as server:
        yield server


@pytest.fixture
def units(sandbox, format_1_directory):
    """The business units of the restored fan-outs, by name."""
    return restore_fanout(sandbox)
