from uuid import UUID

import pytest

from tests.sandbox.client import SandboxClient

CREATE_PATH = "/data/v1/customobjects"
FIELD_FLAGS = [
    "isNullable",
    "isPrimaryKey",
    "isTemplateField",
    "isInheritable",
    "isOverridable",
    "isHidden",
    "isReadOnly",
    "mustOverride",
]


def build_field(name="Id", field_type="Text", ordinal=0, **overrides):
    return (
        {"name": name, "type": field_type, "ordinal": ordinal}
        | dict.fromkeys(FIELD_FLAGS, False)
        | overrides
    )


def create_extension(client, **overrides):
    body = {"name": "Buyers", "key": "buyers", "categoryId": client.unit.root_folder.id}
    return client.post(CREATE_PATH, json={**body, "fields": [build_field()], **overrides})


def test_created_data_extension_accepts_rows(client):
    fields = [
        build_field("Spend", "Decimal", 1, length=6, scale=2, defaultValue=1.5, isNullable=True),
        build_field(length=5, isPrimaryKey=True),
    ]
    folder = client.unit.folders[0]
    response = create_extension(client, fields=fields, categoryId=folder.id)
    extension = client.unit.data_extensions["buyers"]
    assert response.status_code == 201
    assert (response.json()["id"], response.json()["key"]) == (extension.id, "buyers")
    assert (extension.name, extension.folder_id) == ("Buyers", folder.id)
    definitions = client.get(f"{CREATE_PATH}/{extension.id}/fields").json()["fields"]
    names = ["name", "length", "scale", "isPrimaryKey", "isNullable", "defaultValue"]
    assert [[entry.get(name) for name in names] for entry in definitions] == [
        ["Id", 5, None, True, False, None],
        ["Spend", 6, 2, False, True, "1.5"],
    ]
    client.enqueue_rows([{"Id": "a"}], target="key:buyers")
    assert extension.rows() == [{"Id": "a", "Spend": "1.50"}]
    assert client.sandbox.calls["create"] == 1


def test_key_defaults_to_guid(client):
    key = create_extension(client, key=None).json()["key"]
    assert str(UUID(key)) == key
    assert client.unit.data_extensions[key].name == "Buyers"


def test_keys_and_folders_are_scoped_to_unit(client):
    assert create_extension(client).status_code == 201
    duplicate = create_extension(client)
    assert (duplicate.status_code, duplicate.json()["errorcode"]) == (409, 30004)
    with SandboxClient(client.sandbox, "brand-b") as other:
        assert create_extension(other, categoryId=client.unit.root_folder.id).status_code == 400
        assert create_extension(other).status_code == 201


def test_missing_members_are_reported_one_at_a_time(client):
    body, entry = {}, {}
    complete_body = {"name": "Buyers", "categoryId": client.unit.root_folder.id, "fields": [entry]}
    for prefix, members, complete in [
        ("", body, complete_body),
        ("fields[0].", entry, build_field()),
    ]:
        for name, value in complete.items():
            error = client.post(CREATE_PATH, json=body).json()
            assert (error["errorcode"], error["message"]) == (10002, f"{prefix}{name} is required.")
            members[name] = value
    assert client.post(CREATE_PATH, json=body).status_code == 201


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"name": ["Buyers"]}, "name must be a string"),
        ({"categoryId": "root"}, "categoryId must be an integer"),
        ({"key": "k" * 201}, "longer than 200"),
        ({"fields": []}, "at least one object"),
        ({"fields": ["Id"]}, "at least one object"),
        ({"fields": [build_field(), build_field("ID")]}, "different names"),
        ({"fields": [build_field(field_type="String")]}, "unknown type 'String'"),
        ({"fields": [build_field(isHidden="no")]}, "isHidden must be true or false"),
        ({"fields": [build_field(length=4001)]}, "length must be from 1 to 4000"),
        ({"fields": [build_field(isPrimaryKey=True)]}, "length is required"),
        ({"fields": [build_field(isPrimaryKey=True, maxLength=5)]}, "length is required"),
        ({"fields": [build_field(isPrimaryKey=True, isNullable=True, length=5)]}, "must be false"),
        (
            {"fields": [build_field(field_type="Decimal", length=4, scale=5)]},
            "scale above its length",
        ),
        ({"fields": [build_field(field_type="Number", defaultValue="many")]}, "not a valid number"),
        ({"isSendable": True, "sendableCustomObjectField": "Email"}, "not one of the fields"),
        ({"isSendable": True, "sendableCustomObjectField": "Id"}, "sendableSubscriberField"),
    ],
)
def test_invalid_definition_creates_nothing(client, overrides, message):
    response = create_extension(client, **overrides)
    assert response.status_code == 400
    assert message in response.json()["message"]
    assert list(client.unit.data_extensions) == ["Audience"]
