import gzip

import pytest

from standpipe.errors import (
    AmbiguousFileError,
    FileFormatError,
    LimitExceededError,
    SchemaMismatchError,
)
from tests.tabular.helpers import build_zip


@pytest.mark.parametrize(
    ("content", "error_type"),
    [
        (b"%PDF-1.7", FileFormatError),
        (gzip.compress(b"a,b\n1,2\n", mtime=0)[:-4], FileFormatError),
        (b'[{"a": 1', FileFormatError),
        (b"1,2\n3,4\n", AmbiguousFileError),
        (b'{"a": 1, "A": 2}\n{"a": 3}\n', AmbiguousFileError),
        (b'[{"a": ' + b"[" * 200, LimitExceededError),
        (build_zip({"1.csv": "a,b\n1,2\n", "2.csv": "a,c\n1,2\n"}), SchemaMismatchError),
    ],
    ids=["pdf", "truncated gzip", "truncated json", "no header", "keys", "depth", "zip columns"],
)
def test_error_type_identifies_cause(read_content, content, error_type):
    with pytest.raises(error_type):
        read_content(content)
