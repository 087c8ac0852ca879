import pytest

from standpipe.errors import BadFileError
from standpipe.tabular.encoding import transcode_to_utf8


@pytest.mark.parametrize("block_bytes", [1, 2, 3, 100])
@pytest.mark.parametrize("ending", ["\n", "\r", "\r\n"])
@pytest.mark.parametrize(
    ("encoding", "file_encoding", "bom", "invalid_bytes"),
    [
        ("cp1252", "cp1252", "", b"\x81"),
        ("shift_jis", "shift_jis", "", b"\xff"),
        ("utf-16", "utf-16-le", "\ufeff", b"\x00\xdc"),
        ("utf-16", "utf-16-be", "\ufeff", b"\xdc\x00"),
        ("utf-16", "utf-16-le", "\ufeff", b"x"),
    ],
)
def test_decoding_error_names_line_with_any_line_ending(
    encoding, file_encoding, bom, invalid_bytes, ending, block_bytes
):
    content = f"{bom}a{ending}{ending}b{ending}".encode(file_encoding) + invalid_bytes
    blocks = (
        content[offset : offset + block_bytes] for offset in range(0, len(content), block_bytes)
    )
    with pytest.raises(BadFileError, match=f"line 4 are not {encoding}"):
        list(transcode_to_utf8(blocks, encoding, None))


@pytest.mark.parametrize("chunk_bytes", [5, 1 << 20])
@pytest.mark.parametrize(
    ("content", "rows", "malformed_lines"),
    [
        (b"a,b\n1,caf\xc3\xa9\n2,caf\xc3\n", [["1", "café"]], [3]),
        (b"a,b\n1,caf\xe9\n2,x\n3,caf\xc3\xa9\n", [["2", "x"], ["3", "café"]], [2]),
        (b"a,b\n1,5 \xe2\x82\n2,x\n", [["2", "x"]], [2]),
        (b'\xef\xbb\xbfa,b\n1,"x\ny\xff"\n2,x\n', [["2", "x"]], [2]),
        (b"a,b\n1,\xc3\xa9\n2,x,\xc3\n3,y\n", [["1", "é"], ["3", "y"]], [3]),
    ],
)
def test_undecodable_line_in_utf8_file_is_malformed_row(
    read_content, content, rows, malformed_lines, chunk_bytes
):
    result = read_content(content, chunk_bytes=chunk_bytes)
    assert (result.rows, result.malformed_lines) == (rows, malformed_lines)


@pytest.mark.parametrize(("encoding", "text"), [("cp1252", "SÃO café"), ("shift_jis", "東京都")])
def test_other_encoding_is_rejected_unless_encoding_is_set(read_content, encoding, text):
    content = f"a,b\n1,x\n2,{text}\n".encode(encoding)
    with pytest.raises(BadFileError, match=r"line 3 are not utf-8.*`encoding`"):
        read_content(content)
    assert read_content(content, encoding=encoding).rows == [["1", "x"], ["2", text]]


@pytest.mark.parametrize(
    "content", [b"a,b\xff\n1,caf\xc3\xa9\n", b"a,b\n1,\xc3\xa9\n2,\xe9t\xe9\n3,\xe9t\xe9\n"]
)
def test_error_for_partly_utf8_file_does_not_recommend_cp1252(read_content, content):
    with pytest.raises(BadFileError, match="export the file again as UTF-8") as exc_info:
        read_content(content)
    assert "cp1252" not in str(exc_info.value)


@pytest.mark.parametrize("setting", ["utf-8", "cp1252"])
@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le"])
def test_byte_order_mark_overrides_encoding_setting(read_content, encoding, setting):
    content = "\ufeffId\tName\r\n1\tZoë 😀\r\n".encode(encoding)
    result = read_content(content, encoding=setting, chunk_bytes=7)
    assert (result.header, result.rows) == (["Id", "Name"], [["1", "Zoë 😀"]])
