from uuid import uuid4

import pytest

from standpipe.sandbox import Field
from tests.sandbox.client import FIELDS, build_rows

ROWS_PATH = "/data/v1/async/dataextensions/key:Audience/rows"
SAMPLE_ROW = {"Id": "a", "Email": "ada@example.com", "Spend": "1.50"}


def test_request_is_complete_at_first_poll(client):
    request_id = client.enqueue_rows([SAMPLE_ROW])
    assert client.audience.rows() == [SAMPLE_ROW]
    body = client.poll_status(request_id)
    status = body["status"]
    assert status["requestId"] == request_id != body["requestId"]
    assert (status["requestStatus"], status["resultStatus"]) == ("Complete", "OK")
    assert status["hasErrors"] is False


def test_submit_finds_data_extension_by_guid_or_encoded_key(client):
    extension = client.unit.add_data_extension("EU/Clients é", FIELDS)
    client.enqueue_rows(build_rows(1), target=extension.id.upper())
    client.enqueue_rows([SAMPLE_ROW], target="key:EU%2FClients%20%C3%A9")
    assert [row["Id"] for row in extension.rows()] == ["0", "a"]


def test_invalid_row_fails_without_affecting_other_rows(client):
    request_id = client.enqueue_rows([SAMPLE_ROW, {"Email": "b@example.com"}, *build_rows(1)])
    status = client.poll_status(request_id)["status"]
    assert (status["requestStatus"], status["resultStatus"]) == ("Complete", "Has Errors")
    assert status["hasErrors"] is True
    first, second, third = client.get_results(request_id)["items"]
    assert first == third == {"status": "OK", "message": "Upserted DataExtensionObject"}
    assert second["message"] == "Cannot locate the existing record. Required keys are missing."
    assert second["errors"] == [
        {"name": "Id", "errorCode": 70001, "errorMessage": "Column [Id] does not allow null value."}
    ]
    assert [row["Id"] for row in client.audience.rows()] == ["a", "0"]


def test_keys_and_columns_match_case_insensitively(client):
    client.enqueue_rows([SAMPLE_ROW, {"ID": "A", "spend": 2}])
    assert client.audience.rows() == [{**SAMPLE_ROW, "Spend": "2.00"}]


def test_compound_key_matches_on_all_fields(client):
    fields = [Field("A", primary_key=True), Field("B", "Number", primary_key=True)]
    extension = client.unit.add_data_extension("Pairs", fields)
    client.enqueue_rows([{"A": "x", "B": value} for value in ["1", "2", "01"]], target="key:Pairs")
    assert extension.rows() == [{"A": "x", "B": "1"}, {"A": "x", "B": "2"}]


def test_unknown_column_is_dropped_silently(client):
    assert client.load_rows([{**SAMPLE_ROW, "Spent": "9"}])[0]["status"] == "OK"
    assert client.audience.rows() == [SAMPLE_ROW]


@pytest.mark.parametrize("empty_value", ["", None])
def test_empty_value_clears_only_nullable_field(client, empty_value):
    _, cleared, rejected = client.load_rows(
        [SAMPLE_ROW, {"Id": "a", "Spend": empty_value}, {**SAMPLE_ROW, "Email": empty_value}]
    )
    assert cleared["status"] == "OK"
    assert [(error["name"], error["errorCode"]) for error in rejected["errors"]] == [
        ("Email", 70001)
    ]
    assert client.audience.rows() == [{**SAMPLE_ROW, "Spend": ""}]


def test_new_row_without_required_field_is_rejected(client):
    [item] = client.load_rows([{"Id": "a"}])
    assert [(error["name"], error["errorCode"]) for error in item["errors"]] == [("Email", 70001)]
    assert client.audience.rows() == []


def test_row_error_lists_every_invalid_field(client):
    [item] = client.load_rows([{"Id": "too long", "Email": "nobody", "Spend": "1"}])
    errors = [(error["name"], error["errorCode"]) for error in item["errors"]]
    assert errors == [("Id", 70002), ("Email", 70000)]


def test_insert_rejects_existing_key(client):
    _, item = client.load_rows([SAMPLE_ROW, {**SAMPLE_ROW, "Id": "A", "Spend": "9"}], method="POST")
    assert item["errorCode"] == "UnexpectedError"
    assert item["message"].startswith("Violation of PRIMARY KEY constraint")
    assert item["message"].endswith("The duplicate key value is (A).")
    assert client.audience.rows() == [SAMPLE_ROW]


def test_data_extension_without_primary_key_accepts_inserts_and_rejects_upserts(client):
    extension = client.unit.add_data_extension("Log", [Field("Note")])
    client.enqueue_rows([{"Note": "x"}] * 2, target="key:Log", method="POST")
    [item] = client.load_rows([{"Note": "y"}], target="key:Log")
    assert item["message"] == "This Data Extension does not have any primary keys defined."
    assert extension.rows() == [{"Note": "x"}] * 2


def test_results_are_paged_by_fifty_in_row_order(client):
    rows = build_rows(120)
    rows[101]["Email"] = "nobody"
    request_id = client.enqueue_rows(rows)
    pages = [client.get_results(request_id, f"$page={page}") for page in (1, 2, 3, 4)]
    assert [len(page["items"]) for page in pages] == [50, 50, 20, 0]
    assert (pages[2]["page"], pages[2]["pageSize"], pages[2]["count"]) == (3, 50, 120)
    assert pages[2]["items"][1]["status"] == "Error"
    all_items = client.get_results(request_id, "$pageSize=500")["items"]
    assert all_items == [item for page in pages for item in page["items"]]


def test_unknown_request_id_returns_error_with_http_200(client):
    [status_message] = client.poll_status(uuid4())["resultMessages"]
    [results_message] = client.get_results(uuid4())["resultMessages"]
    assert status_message["resultCode"] == "AsyncRequestStatusNotFound"
    assert results_message["resultMessage"]["resultCode"] == "AsyncRequestStatusNotFound"


def test_malformed_ids_are_rejected(client):
    assert client.get("/data/v1/async/17/status").status_code == 500
    assert client.submit_rows([SAMPLE_ROW], target="Audience").json()["errorcode"] == 10001


def test_unknown_data_extension_returns_error_with_unusable_request_id(client):
    response = client.submit_rows([SAMPLE_ROW], target="key:Nowhere")
    assert response.status_code == 400
    assert response.json()["resultMessages"][0]["resultCode"] == "CustomObjectNotFound"
    assert "status" not in client.poll_status(response.json()["requestId"])


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (b"{", 10004),
        (b"\xff", 10004),
        (b'[{"Id": "a"}]', 10004),
        (b'{"items": ["a"]}', 10004),
        (b'{"items": [{"Id": "a", "Spend": NaN}]}', 10004),
        (b'{"items": [{"keys": {"Id": "a"}, "values": {}}]}', 10004),
        (b'{"items": []}', 10002),
    ],
)
def test_body_must_be_an_object_of_flat_items(client, body, code):
    response = client.put(ROWS_PATH, content=body, headers={"Content-Type": "application/json"})
    assert (response.status_code, response.json()["errorcode"]) == (400, code)


def test_submit_requires_json_content_type(client):
    assert client.put(ROWS_PATH, content=b'{"items": [{"Id": "a"}]}').status_code == 415


def test_submit_accepts_at_most_32000_rows(client):
    assert client.submit_rows(build_rows(32_001)).status_code == 400
    assert client.audience.rows() == []
    client.enqueue_rows(build_rows(32_000))
    assert len(client.audience.rows()) == 32_000


@pytest.mark.parametrize(("size", "status"), [(5_900_000, 202), (5_900_001, 413), (2 * 10**7, 413)])
def test_submit_accepts_at_most_5_9_megabytes(client, size, status):
    body = b'{"items": [{"Id": "a"}]}'.ljust(size)
    response = client.put(ROWS_PATH, content=body, headers={"Content-Type": "application/json"})
    assert response.status_code == status
    assert client.get_token_context().status_code == 200


def test_update_may_omit_required_fields(client):
    client.enqueue_rows([SAMPLE_ROW])
    assert client.load_rows([{"Id": "a", "Spend": "3"}])[0]["status"] == "OK"
    assert client.audience.rows() == [{**SAMPLE_ROW, "Spend": "3.00"}]


def test_default_applies_only_to_omitted_field_of_new_row(client):
    fields = [
        Field("Id", primary_key=True),
        Field("Tier", required=True, default="basic"),
        Field("Active", "Boolean", default="yes"),
    ]
    members = client.unit.add_data_extension("Members", fields)
    rows = [{"Id": "a"}, {"Id": "b", "Tier": "gold", "Active": ""}, {"Id": "b"}]
    items = client.load_rows([*rows, {"Id": "c", "Tier": None}], target="key:Members")
    assert [item["status"] for item in items] == ["OK", "OK", "OK", "Error"]
    assert members.rows() == [
        {"Id": "a", "Tier": "basic", "Active": "True"},
        {"Id": "b", "Tier": "gold", "Active": ""},
    ]
