import gzip
import io
import tarfile
import zipfile

import pytest

from standpipe.errors import BadFileError
from tests.tabular.helpers import build_zip

TEXT = "id,name\n" + "".join(f"{n:05},name {n * 7919}\n" for n in range(3_000))


@pytest.mark.parametrize(
    "compressed",
    [
        gzip.compress(TEXT.encode()),
        gzip.compress(TEXT[:999].encode()) + gzip.compress(TEXT[999:].encode()),
        build_zip({"Report.csv": TEXT}),
        build_zip({"Report.csv": TEXT}, zip64=True),
        build_zip({"Report.csv": TEXT}, zipfile.ZIP_STORED),
        build_zip({"Report.csv": TEXT}, zipfile.ZIP_BZIP2),
        build_zip(
            {"a/": "", "a/R": TEXT, "__MACOSX/a/._R": b"\0\5", ".DS_Store": "x", "R.sig": "x"}
        ),
    ],
    ids=["gzip", "two gzip members", "zip", "zip64", "stored", "bzip2", "debris"],
)
def test_compression_preserves_rows_and_digest(read_content, compressed):
    plain, result = read_content(TEXT), read_content(compressed, chunk_bytes=10_000)
    assert len(result.rows) == 3_000
    assert (result.rows, result.digest) == (plain.rows, plain.digest)


def test_different_content_has_different_digest(read_content):
    assert read_content(TEXT).digest != read_content(TEXT.replace("00007", "00008")).digest


def test_zip_members_form_one_table_in_any_column_order(read_content):
    result = read_content(
        build_zip({"1.csv": "id,name\n1,a\n", "2.csv": "", "3.csv": "NAME;ID\nb;2\n"})
    )
    assert (result.header, result.rows) == (["id", "name"], [["1", "a"], ["2", "b"]])


def flip_bit(data, offset):
    return data[:offset] + bytes([data[offset] ^ 1]) + data[offset + 1 :]


def build_zip_with_field(offset, value):
    """Return a zip with one byte of its central directory entry changed."""
    data = bytearray(build_zip({"Report.csv": TEXT}))
    data[data.index(b"PK\1\2") + offset] = value
    return bytes(data)


def build_tar_gz():
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("hit_data.tsv"))
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (build_zip({"R.csv": TEXT})[:-40], "truncated or corrupt"),
        (flip_bit(build_zip({"R.csv": TEXT}), 5_000), "truncated or corrupt"),
        (flip_bit(build_zip({"R.csv": TEXT}, zipfile.ZIP_STORED), 5_000), "truncated or corrupt"),
        (gzip.compress(TEXT.encode())[:-4], "truncated or corrupt"),
        (build_zip_with_field(8, 1), "encrypted"),
        (build_zip_with_field(10, 98), "method 98"),
        (build_zip({"1.csv": "a,b\n1,2\n", "2.csv": "a,c\n1,2\n"}), "2.csv has other columns"),
        (build_zip({"manifest.txt": "x"}), "only side files"),
        (build_zip({"inner.zip": build_zip({"R.csv": TEXT})}), "zip in an archive"),
        (build_tar_gz(), "tar archive"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_archive_is_rejected_with_cause(read_content, content, message):
    with pytest.raises(BadFileError, match=message):
        read_content(content)


@pytest.mark.parametrize(
    "compress", [bytes, gzip.compress, lambda content: build_zip({"R.csv": content})]
)
def test_file_above_max_unpacked_gb_is_rejected(read_content, compress):
    with pytest.raises(BadFileError, match="max_unpacked_gb"):
        read_content(compress(TEXT.encode()), max_unpacked_gb=0.00001)
