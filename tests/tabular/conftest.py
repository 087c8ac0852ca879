import pytest

from tests.tabular.helpers import read_file


@pytest.fixture
def read_content(tmp_path):
    """Return a function that writes its content to a file and reads it with the given settings."""

    def write_and_read(content, **settings):
        path = tmp_path / "file"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_file(path, **settings)

    return write_and_read
