import pytest

from standpipe.sandbox import Faults

ROWSET_PATH = "/hub/v1/dataevents/key:Audience/rowset"


def build_rowset(*emails):
    return [
        {"keys": {"Id": str(index)}, "values": {"Email": email}}
        for index, email in enumerate(emails)
    ]


def test_rows_are_written_immediately_and_echoed(client):
    rows = build_rowset("a@example.com", "b@example.com")
    assert client.post(ROWSET_PATH, json=rows).json() == rows
    assert client.audience.row_count == 2


def test_rows_after_first_invalid_row_are_dropped(client):
    response = client.post(ROWSET_PATH, json=build_rowset("a@example.com", "nope", "c@example.com"))
    assert (response.status_code, response.json()["errorcode"]) == (400, 10006)
    (error,) = response.json()["additionalErrors"]
    assert error["message"].startswith("Email: The value for column [Email] is not a valid email")
    assert [row["Id"] for row in client.audience.rows()] == ["0"]


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ({"items": []}, 10004),
        ([{"Id": "1"}], 10004),
        (build_rowset(*["a@example.com"] * 51), 10005),
        ([{"keys": {"Email": "a@example.com"}, "values": {"Id": "1"}}], 10000),
        ([{"keys": {"Id": "1"}, "values": {}}], 10006),
    ],
)
def test_invalid_body_is_rejected(client, body, code):
    assert client.post(ROWSET_PATH, json=body).json()["errorcode"] == code
    assert client.audience.row_count == 0


def test_sync_busy_first_returns_error_without_details(client):
    client.sandbox.faults = Faults(sync_busy_first=1)
    first, second = (client.post(ROWSET_PATH, json=build_rowset("a@example.com")) for _ in range(2))
    assert (first.json()["errorcode"], "additionalErrors" in first.json()) == (10006, False)
    assert second.status_code == 200
