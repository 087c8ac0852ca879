from datetime import UTC, datetime, timedelta

import pytest

from standpipe.sandbox import Field

TEXT = Field("Value", "Text", length=4)
NUMBER = Field("Value", "Number")
DECIMAL = Field("Value", "Decimal", length=5, scale=2)
BOOLEAN = Field("Value", "Boolean")
DATE = Field("Value", "Date")
EMAIL = Field("Value", "EmailAddress")
PHONE = Field("Value", "Phone")
LOCALE = Field("Value", "Locale")


def insert_value(client, field, value):
    extension = client.unit.add_data_extension("Values", [field])
    [item] = client.load_rows([{"Value": value}], target="key:Values", method="POST")
    return item, [row["Value"] for row in extension.rows()]


@pytest.mark.parametrize(
    ("field", "value", "expected"),
    [
        (TEXT, "007", "007"),
        (TEXT, "😀😀", "😀😀"),
        (Field("Value"), 10**37 + 1, "1" + "0" * 36 + "1"),
        (NUMBER, "007", "7"),
        (NUMBER, 0, "0"),
        (NUMBER, -(2**31), "-2147483648"),
        (DECIMAL, 999.9, "999.90"),
        (DECIMAL, "1.005", "1.01"),
        (DECIMAL, "-0.001", "0.00"),
        (Field("Value", "Decimal", length=38, scale=8), "9" * 30, "9" * 30 + ".00000000"),
        (BOOLEAN, False, "False"),
        (BOOLEAN, "Y", "True"),
        (BOOLEAN, 0, "False"),
        (DATE, "2026-04-06", "4/6/2026 12:00:00 AM"),
        (DATE, "2026-04-06 12:05:09.750", "4/6/2026 12:05:09 PM"),
        (DATE, "2026-07-01T03:00:00Z", "6/30/2026 9:00:00 PM"),
        (DATE, "4/6/2026 1:02:03 PM", "4/6/2026 1:02:03 PM"),
        (EMAIL, "o'hara+news@mail.example.com", "o'hara+news@mail.example.com"),
        (PHONE, "+1 (202) 555-0100", "+1 (202) 555-0100"),
        (LOCALE, "pt-br", "pt-br"),
    ],
)
def test_valid_value_is_stored_in_rowset_format(client, field, value, expected):
    item, values = insert_value(client, field, value)
    assert (item["status"], values) == ("OK", [expected])


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        (TEXT, "abcde", "maximum length"),
        (TEXT, "😀😀a", "maximum length"),
        (NUMBER, 2**31, "valid number"),
        (NUMBER, 1.5, "valid number"),
        (NUMBER, "1_000", "valid number"),
        (DECIMAL, "999.995", "precision"),
        (DECIMAL, "1,5", "valid decimal"),
        (DECIMAL, "NaN", "valid decimal"),
        (BOOLEAN, "maybe", "valid boolean"),
        (DATE, "2026-02-30", "valid date"),
        (DATE, "31/12/2026", "valid date"),
        (DATE, "0001-01-01T00:00:00Z", "valid date"),
        (DATE, "1752-12-31", "range of dates"),
        (EMAIL, "ada@example", "valid email address"),
        (EMAIL, "a" * 243 + "@example.com", "maximum length"),
        (PHONE, "1" * 16, "valid phone number"),
        (PHONE, "call me", "valid phone number"),
        (LOCALE, "English", "valid locale"),
    ],
)
def test_invalid_value_is_rejected(client, field, value, message):
    item, values = insert_value(client, field, value)
    assert message in item["errors"][0]["errorMessage"]
    assert values == []


def test_unknown_type_error_lists_valid_types():
    with pytest.raises(ValueError, match="Use one of Text, Number"):
        Field("Email", "Email")


def test_date_default_now_uses_server_time(client):
    extension = client.unit.add_data_extension("Log", [Field("Added", "Date", default="Now()")])
    client.enqueue_rows([{}], target="key:Log", method="POST")
    added = datetime.strptime(extension.rows()[0]["Added"] + " -0600", "%m/%d/%Y %I:%M:%S %p %z")
    assert abs(datetime.now(UTC) - added) < timedelta(minutes=1)


def test_field_rejects_invalid_default():
    with pytest.raises(ValueError, match=r"needs another default.*maximum length"):
        Field("Tier", length=2, default="basic")
    with pytest.raises(ValueError, match="Remove its default"):
        Field("Id", primary_key=True, default="0")
