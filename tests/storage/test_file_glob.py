import pytest

from standpipe.errors import StandpipeError
from standpipe.runtime.connections import Connections
from standpipe.storage.file_glob import FileGlob, may_match_url
from tests.ingest.harness import build_daily_report
from tests.storage.test_file_servers import build_login

FILES = ["[eu]/reports/a.csv", "[eu]/reports/b.zip", "e/reports/c.csv", "x/[1]/d.csv", "why?/e.csv"]
EXPECTED_BY_PATH = {
    "[eu]/reports": FILES[:2],
    "[eu]/reports/": FILES[:2],
    "[eu]/reports/*.csv": FILES[:1],
    "[eu]/reports/a.csv": FILES[:1],
    "[eu]/**/[a].csv": FILES[:1],
    "[de]/reports/*.csv": ["e/reports/c.csv"],
    "x/[1]": ["x/[1]/d.csv"],
    "*/[1]/*.csv": ["x/[1]/d.csv"],
    "why?": ["why?/e.csv"],
}


def assert_glob_matches(root):
    for path, expected in EXPECTED_BY_PATH.items():
        selected = [
            file.location.relative_to(root)
            for file in FileGlob.from_location(root / path).list_files()
        ]
        assert selected == expected, path
        assert [name for name in FILES if may_match_url(root / path, str(root / name))] == expected
    with pytest.raises(StandpipeError, match="There is no file or directory"):
        FileGlob.from_location(root / "[eu]/missing")


def test_glob_prefers_literal_segments_in_writable_storage(root):
    for name in FILES:
        (root / name).write(b"x")
    assert_glob_matches(root)


@pytest.mark.parametrize("server_name", ["ftp", "vsftpd", "sftp_password"])
def test_glob_prefers_literal_segments_on_file_servers(request, server_name):
    server = request.getfixturevalue(server_name)
    for name in FILES:
        (server.directory / name).parent.mkdir(parents=True, exist_ok=True)
        (server.directory / name).write_bytes(b"x")
    with Connections(login=build_login(server)) as connections:
        assert_glob_matches(connections.resolve_url(server.url))


@pytest.mark.parametrize("path", ["[eu]/reports", "[eu]/reports/*.csv"])
def test_may_match_url_matches_files_of_deleted_directory(root, path):
    assert may_match_url(root / path, str(root / "[eu]/reports/a.csv"))


@pytest.mark.parametrize("source", ["reports", "reports/*.csv"])
def test_ingest_and_export_work_in_a_directory_with_brackets(cli, tmp_path, monkeypatch, source):
    (directory := tmp_path / "[eu]").mkdir()
    monkeypatch.chdir(directory)
    (directory / "reports").mkdir()
    (directory / "reports/1.csv").write_text(build_daily_report(1, 2))
    result = cli("ingest", source, "--table", "adobe.pages", "--json")
    assert result.json["deliveries"][0]["loaded"] == 2
    result = cli("export", "adobe.pages", "--to", "lake", "--format", "parquet", "--json")
    assert sum(partition["rows"] for partition in result.json["pieces"]) == 2
