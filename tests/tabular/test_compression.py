import tracemalloc
import zipfile
from compression import zstd
from random import Random

import pytest

from standpipe.errors import BadFileError
from standpipe.tabular import archives
from tests.tabular.helpers import build_zip
from tests.tabular.typed_files import build_deflate64_zip

# Each line recurs after more than 32 kB, a distance that only Deflate64 can refer back to.
CONTENT = (
    b"id,name\n"
    + b"".join(b"%05d,name %d\n" % (number, number * 7919) for number in range(2_500)) * 3
)
ARCHIVES = {
    "zstd": zstd.compress(CONTENT),
    "two frames": zstd.compress(CONTENT[:999]) + zstd.compress(CONTENT[999:]),
    "skippable frame": b"\x50\x2a\x4d\x18\4\0\0\0size" + zstd.compress(CONTENT),
    "zip with zstd": build_zip({"Report.csv": CONTENT}, zipfile.ZIP_ZSTANDARD),
    "Deflate64": build_deflate64_zip(CONTENT),
}
parametrize_archives = pytest.mark.parametrize("archive", ARCHIVES.values(), ids=ARCHIVES)


@parametrize_archives
def test_compression_preserves_rows_and_digest(read_content, archive):
    expected, actual = read_content(CONTENT), read_content(archive, chunk_bytes=10_000)
    assert len(actual.rows) == 7_500
    assert (actual.rows, actual.digest) == (expected.rows, expected.digest)


@parametrize_archives
def test_truncated_archive_is_rejected(read_content, archive):
    with pytest.raises(BadFileError, match="truncated or corrupt"):
        read_content(archive[:-30])


@pytest.mark.parametrize("offset", [41, 60, 5_000])
@pytest.mark.parametrize("name", ["Deflate64", "zip with zstd"])
def test_corrupt_member_is_rejected(read_content, name, offset):
    archive = ARCHIVES[name]
    with pytest.raises(BadFileError, match="truncated or corrupt"):
        read_content(archive[:offset] + b"\xff" * 8 + archive[offset + 8 :])


@parametrize_archives
def test_archive_above_max_unpacked_gb_is_rejected(read_content, archive):
    with pytest.raises(BadFileError, match="max_unpacked_gb"):
        read_content(archive, max_unpacked_gb=0.0001)


def test_deflate64_does_not_retain_input(tmp_path):
    path = tmp_path / "file.zip"
    path.write_bytes(build_deflate64_zip(Random(0).randbytes(4_000_000)))
    tracemalloc.start()
    try:
        with path.open("rb") as file:
            member = next(archives.iter_data_members(file, 10_000, 10**9))
            assert sum(map(len, member.blocks)) == 4_000_000
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()
