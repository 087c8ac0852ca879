"""Fixtures that restore what Standpipe stored in format 1."""

import pytest

from tests.stored_formats.directories import lock_work_directory


@pytest.fixture
def format_1_directory():
    """The locked, empty directory whose path the stored data holds."""
    with lock_work_directory() as directory:
        yield directory


@pytest.fixture
def format_1_ingest(warehouse, format_1_directory):
    """A `RestoredIngest`, on each warehouse."""
    from tests.stored_formats.ingest_state import restore_ingest

    return restore_ingest(warehouse)
