import re

import pytest

from tests.sandbox.client import SandboxClient, build_rows, open_client


def test_unit_credentials_have_unit_file_format(client):
    first, second = client.unit.credentials, client.sandbox.add_unit("brand-b").credentials
    assert re.fullmatch(r"mc\w{26}", first["base_url"])
    assert first["auth_url"] == client.sandbox.url
    assert first["account_id"] == client.unit.mid
    assert {name for name in first if first[name] != second[name]} == {
        "client_id",
        "client_secret",
        "account_id",
    }


def test_token_response_has_rest_url_with_trailing_slash(client):
    token = client.request_token().json()
    assert token["rest_instance_url"] == client.sandbox.url + "/"
    assert (token["token_type"], token["expires_in"]) == ("Bearer", 1079)


def test_token_request_accepts_string_or_null_account_id(client):
    assert client.request_token(account_id=str(client.unit.mid)).status_code == 200
    assert client.request_token(account_id=None).status_code == 200


@pytest.mark.parametrize(
    ("overrides", "status", "error", "description"),
    [
        ({"client_id": "nobody"}, 401, "invalid_client", "Invalid client ID."),
        ({"client_secret": "stale"}, 401, "invalid_client", "Client authentication failed."),
        ({"grant_type": "password"}, 400, "unsupported_grant_type", "Use client_credentials."),
        ({"account_id": 7}, 401, "unauthorized_client", "The package is not enabled"),
    ],
)
def test_invalid_token_request_is_rejected(client, overrides, status, error, description):
    response = client.request_token(**overrides)
    assert (response.status_code, response.json()["error"]) == (status, error)
    assert response.json()["error_description"].startswith(description)


def test_call_without_token_returns_401(client):
    del client.headers["Authorization"]
    response = client.submit_rows(build_rows(1))
    assert response.status_code == 401
    assert response.json() == {"message": "Not Authorized", "errorcode": 0, "documentation": ""}
    assert client.audience.rows() == []


def test_token_expires_after_twenty_minutes():
    now = 0
    with open_client(clock=lambda: now) as client:
        now = 1199
        assert client.get_token_context().status_code == 200
        now = 1200
        assert client.get_token_context().status_code == 401
        client.authenticate()
        assert client.get_token_context().status_code == 200


def test_token_accesses_only_its_own_unit(client):
    request_id = client.enqueue_rows(build_rows(2))
    with SandboxClient(client.sandbox, "brand-b") as other:
        other.enqueue_rows(build_rows(1))
        assert other.get_token_context().json()["organization"] == {"id": other.unit.mid}
        assert other.request_token(account_id=client.unit.mid).status_code == 401
        assert other.submit_rows(build_rows(1), target=client.audience.id).status_code == 400
        assert other.get(f"/data/v1/customobjects/{client.audience.id}/fields").status_code == 404
        assert "status" not in other.poll_status(request_id)
    assert (len(client.audience.rows()), len(other.audience.rows())) == (2, 1)


def test_second_package_has_separate_secret_for_same_mid(client):
    package = client.unit.add_package()
    differing_keys = {
        name for name, value in client.unit.credentials.items() if package[name] != value
    }
    assert differing_keys == {"client_id", "client_secret"}
    assert client.request_token(client_id=package["client_id"]).status_code == 401
    assert client.request_token().status_code == 200
    token = client.request_token(**{name: package[name] for name in differing_keys}).json()
    client.headers["Authorization"] = f"Bearer {token['access_token']}"
    assert client.get_token_context().json()["organization"] == {"id": client.unit.mid}
