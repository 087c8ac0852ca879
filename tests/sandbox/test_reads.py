from tests.sandbox.client import build_rows

ROWSET_PATH = "/data/v1/customobjectdata/key/Audience/rowset"


def test_empty_rowset_has_guid_and_no_items(client):
    body = client.get(ROWSET_PATH).json()
    assert (body["customObjectId"], body["count"]) == (client.audience.id, 0)
    assert "items" not in body


def test_rowset_has_lowercase_names_and_string_values(client):
    client.enqueue_rows([{"Id": 7, "Email": "Ada@example.com"}])
    assert client.get(ROWSET_PATH).json()["items"] == [
        {"keys": {"id": "7"}, "values": {"email": "Ada@example.com", "spend": ""}}
    ]


def test_rowset_next_links_cover_all_pages(client):
    client.enqueue_rows(build_rows(5))
    pages = [client.get(f"{ROWSET_PATH}?$pageSize=2").json()]
    while link := pages[-1]["links"].get("next"):
        pages.append(client.get(f"/data{link}").json())
    ids = [[item["keys"]["id"] for item in page["items"]] for page in pages]
    assert ids == [["0", "1"], ["2", "3"], ["4"]]
    assert client.get(f"{ROWSET_PATH}?$pageSize=2&$page=3").json()["items"] == pages[2]["items"]


def test_page_size_is_capped_at_2500(client):
    client.enqueue_rows(build_rows(2501))
    body = client.get(f"{ROWSET_PATH}?$pageSize=9000").json()
    assert (body["pageSize"], len(body["items"]), body["count"]) == (2500, 2500, 2501)


def test_page_zero_is_rejected(client):
    assert client.get(f"{ROWSET_PATH}?$page=0").status_code == 400


def test_rowset_of_unknown_key_returns_404(client):
    assert client.get("/data/v1/customobjectdata/key/Nowhere/rowset").status_code == 404


def test_fields_endpoint_accepts_only_guid(client):
    fields = client.get(f"/data/v1/customobjects/{client.audience.id}/fields").json()["fields"]
    names = ["ordinal", "name", "type", "length", "scale", "isNullable", "isPrimaryKey"]
    assert [[field.get(name) for name in names] for field in fields] == [
        [0, "Id", "Text", 5, None, False, True],
        [1, "Email", "EmailAddress", 254, None, False, False],
        [2, "Spend", "Decimal", 10, 2, True, False],
    ]
    assert client.get("/data/v1/customobjects/key:Audience/fields").status_code == 400
