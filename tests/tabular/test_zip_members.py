import pytest

from standpipe.errors import BadFileError
from standpipe.tabular.reader import TableReader
from standpipe.tabular.settings import ReadSettings
from standpipe.tabular.side_files import find_skip_reason, is_side_file, is_temporary_file
from tests.ingest.harness import IngestHarness, build_daily_report
from tests.tabular.helpers import build_zip

FIRST_CSV, SECOND_CSV = "id,name\n1,a\n", "NAME;id\nb;2\n"
ROWS = [["1", "a"], ["2", "b"]]
MANIFEST = "Datafeed-Manifest-Version: 1.0\nData-Files: 1\n"
RELEASED_DIGEST = "4f5dfdb0dd750a00c3885f6a903bcaf4"
"""The format 1 reader's digest of `FIRST_CSV`, with or without side members."""


def read_to_end(tmp_path, members):
    (path := tmp_path / "file.zip").write_bytes(build_zip(members))
    reader = TableReader(path, ReadSettings())
    list(reader.map_batches(lambda batch: batch))
    return reader


@pytest.mark.parametrize("name", ["shipping_manifest_2.txt", "README", "a.sig"])
def test_member_with_data_header_is_read_regardless_of_name(read_content, name):
    assert read_content(build_zip({name: SECOND_CSV, "part_1.csv": FIRST_CSV})).rows == ROWS


@pytest.mark.parametrize("name", [".hidden.csv", "part_1.csv.part", "~$a.csv"])
def test_temporary_copy_of_a_member_is_skipped(read_content, name):
    assert (
        read_content(
            build_zip({name: FIRST_CSV, "part_1.csv": FIRST_CSV, "part_2.csv": SECOND_CSV})
        ).rows
        == ROWS
    )


def test_zip_of_only_side_names_loads_its_tables(read_content):
    members = {"README.txt": MANIFEST, "manifest_1.txt": FIRST_CSV, "manifest_2.txt": SECOND_CSV}
    assert read_content(build_zip(members)).rows == ROWS


def test_zip_of_only_side_names_is_rejected_if_tables_differ(read_content):
    with pytest.raises(BadFileError, match="has other columns"):
        read_content(
            build_zip({"manifest.txt": "file,size\nx,1\n", "shipping_manifest.txt": FIRST_CSV})
        )


def test_manifest_of_an_empty_report_is_not_read_as_data(read_content):
    assert (
        read_content(build_zip({"Report.csv": "", "manifest.txt": "file,size\nx,0\n"})).header == []
    )


def test_unreadable_member_with_the_data_header_fails_the_zip(read_content):
    with pytest.raises(BadFileError, match=r"manifest_2\.txt"):
        read_content(build_zip({"1.csv": FIRST_CSV, "manifest_2.txt": b"id,name\n2,\xff\n"}))


def test_skipped_members_are_listed_and_do_not_change_the_digest(tmp_path):
    side_members = {
        "__MACOSX/1.csv": FIRST_CSV,
        "._1.csv": FIRST_CSV,
        ".DS_Store": b"\0\0\0\1Bud1\xff",
        "1.sig": b"\xff\xfe\x01",
        "_SUCCESS": "",
        "manifest.txt": "file,size\n1.csv,12\n",
    }
    reader = read_to_end(tmp_path, {"1.csv": FIRST_CSV, **side_members})
    reasons = dict(reader.skipped_members)
    assert reasons.keys() == side_members.keys()
    assert reasons["._1.csv"] == "it is a macOS resource fork"
    assert reasons["manifest.txt"].startswith("its name marks a manifest, and it does not have")
    assert reader.digest == reader.format_1_digest == RELEASED_DIGEST


def test_format_1_digest_omits_included_side_members(tmp_path):
    reader = read_to_end(tmp_path, {"z.csv": FIRST_CSV, "manifest_2.txt": SECOND_CSV})
    assert (reader.format_1_digest, reader.skipped_members) == (RELEASED_DIGEST, [])
    assert reader.digest == read_to_end(tmp_path, {"1.csv": FIRST_CSV, "2.csv": SECOND_CSV}).digest


def test_columns_that_differ_in_case_are_matched_by_exact_name(read_content):
    members = {"1.csv": "ID,id\nupper,lower\n", "2.csv": "id,ID\nlower,upper\n"}
    assert read_content(build_zip(members)).rows == [["upper", "lower"]] * 2
    with pytest.raises(BadFileError, match=r"'Id', 'iD' in the zip's member 3\.csv"):
        read_content(build_zip(members | {"3.csv": "Id,iD\nx,y\n"}))


def test_ingest_loads_and_logs_side_members(cli, warehouse, tmp_path):
    harness = IngestHarness(cli, warehouse, tmp_path / "drop")
    members = {
        "1.csv": build_daily_report(1, 1, "a"),
        "manifest_2.txt": build_daily_report(2, 2, "b"),
        "README": MANIFEST,
    }
    (path := tmp_path / "Report.zip").write_bytes(build_zip(members))
    assert "Skipped the zip member README:" in cli(*harness.build_arguments(source=path)).stderr
    assert harness.read_pages() == "ab"


def test_preview_logs_skipped_members_without_reading_to_the_end(cli, tmp_path):
    members = {"1.csv": FIRST_CSV + "2,b\n" * 8_000_000, "manifest.txt": MANIFEST}
    (tmp_path / "Report.zip").write_bytes(build_zip(members))
    result = cli("preview", "Report.zip", "--rows", "1")
    assert result.stderr.startswith(
        "Skipped the zip member manifest.txt: its name marks a manifest"
    )


@pytest.mark.parametrize(
    ("path", "reason", "is_temporary"),
    [
        ("Report.csv", None, False),
        ("shipping_manifest.csv", None, False),
        ("Report.zip.PART", "its suffix marks an unfinished upload", True),
        ("a/.Report.csv", "it is a hidden file", True),
        ("~$Report.xlsx", "its name marks an Office lock file", True),
        ("Report.fin", "its suffix marks a completion marker", False),
        ("Thumbs.db", "its name marks a Windows system file", False),
        ("shipping_manifest_2.txt", "its name marks a manifest", False),
    ],
)
def test_side_file_names_are_classified(path, reason, is_temporary):
    assert (find_skip_reason(path), is_temporary_file(path)) == (reason, is_temporary)
    assert is_side_file(path) == bool(reason)
