import pytest

from standpipe.sandbox import Faults
from tests.sandbox.client import SandboxClient, build_rows, open_client

IMPORT_PATH = "/data/v1/async/import"


@pytest.fixture
def client(clock, tmp_path):
    (tmp_path / "rows.csv").write_text('Id,Email\r\na,a@example.com\r\nb,nope\r\n"c",\r\nd\r\n')
    with open_client(clock=clock) as client:
        client.unit.add_file_location("Drop", tmp_path)
        yield client


def start_import(client, name="rows.csv", update="AddAndUpdate", location="Drop", key="Audience"):
    file_info = {"specifier": name, "contentType": "CSV", "standardQuotedStrings": True}
    body = {
        "source": {"fileInfo": file_info},
        "target": {"type": "DataExtension", "key": key, "updateType": update},
        "mapping": {"allowErrors": True, "fieldMappingType": "InferFromColumnHeadings"},
        "transport": {"key": location},
    }
    return client.post(IMPORT_PATH, json=body)


def get_summary(client, start_response):
    return client.get(f"{IMPORT_PATH}/{start_response.json()['id']}/summary").json()["summary"]


def test_import_reports_row_counts_and_row_errors(client):
    summary = get_summary(client, start_response := start_import(client))
    values = [summary[key] for key in ("importStatus", "totalRows", "successfulRows", "errors")]
    assert values == ["Completed", 4, 1, 3]
    errors = client.get(f"{IMPORT_PATH}/{start_response.json()['id']}/validationresult").json()
    assert [
        (error["rowId"], error["validationErrorType"]) for error in errors["importValidationResult"]
    ] == [
        (2, "InvalidValue"),
        (3, "MissingRequiredFields"),
        (4, "InvalidFieldCount"),
    ]


@pytest.mark.parametrize(("update", "expected_count"), [("AddAndUpdate", 3), ("Overwrite", 1)])
def test_only_overwrite_removes_rows(client, update, expected_count):
    client.load_rows(build_rows(2))
    start_import(client, update=update)
    assert client.audience.row_count == expected_count


def test_import_takes_import_seconds_and_reads_file_at_end(client, clock, tmp_path):
    client.sandbox.faults = Faults(import_seconds=300)
    first, second = start_import(client), start_import(client)
    clock.now = 299
    assert [get_summary(client, response)["importStatus"] for response in (first, second)] == [
        "Processing",
        "New",
    ]
    (tmp_path / "rows.csv").unlink()
    clock.now = 300
    assert (get_summary(client, first)["importStatus"], client.audience.row_count) == ("Error", 0)


@pytest.mark.parametrize(
    "overrides",
    [{"location": "Typo"}, {"key": "Typo"}, {"name": "../rows.csv"}, {"update": "ColumnBased"}],
)
def test_invalid_import_request_is_rejected(client, overrides):
    assert start_import(client, **overrides).is_client_error
    assert client.sandbox.submitted == []


def test_import_and_file_location_are_scoped_to_unit(client):
    import_id = start_import(client).json()["id"]
    with SandboxClient(client.sandbox, "brand-b") as other:
        assert other.get(f"{IMPORT_PATH}/{import_id}/summary").status_code == 404
        assert start_import(other).status_code == 400
