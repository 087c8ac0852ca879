"""Cleaning and validation of keys, addresses, dates and column names."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from standpipe.clients.sfmc import data_extensions
from standpipe.fanout.rows.validation import differs_from_format_1, validate_column
from standpipe.fanout.spec import SendSettings
from standpipe.sandbox import Field
from standpipe.tabular.identifiers import clean_identifiers
from tests.fanout.account_harness import get_fields, read_csv

TARGET = "a/Subscribers"
MIRROR_OPTIONS = ("--mode", "mirror", "--member-field", "Member", "--max-shrink", "1")
FIELDS = [
    Field("SubscriberKey", length=254, primary_key=True),
    Field("EmailAddress", "EmailAddress"),
    Field("FirstName", length=50),
    Field("Phone", "Phone"),
    Field("Joined", "Date"),
    Field("Points", "Number"),
    Field("Member", "Boolean"),
]


@pytest.fixture(autouse=True)
def extension(account):
    return account.units["a"].add_data_extension("Subscribers", FIELDS)


def get_values(extension, field_name):
    rows = ({name.lower(): value for name, value in row.items()} for row in extension.rows())
    return {row["subscriberkey"]: row[field_name.lower()] for row in rows}


@pytest.mark.parametrize("value", ["1.23457E+15", "1,23457E+15", "1E+15", "1.23457E+08"])
def test_rounded_keys_phones_and_integers_are_rejected(account, extension, value):
    rows = [f"{value};;;", f"{value};;;", f"1;{value};;", f"2;;{value};", f"12E45;;;{value}"]
    text = "\n".join(["SubscriberKey;Phone;Points;FirstName", *rows])
    result = account.send(text, "--max-rejected", "4", to=TARGET, exit_code=3)
    assert get_fields(result, "delivered", "rejected", "superseded") == (1, 4, 0)
    assert all("exponent form" in reason for reason in result["reasons"])
    assert get_values(extension, "FirstName") == {"12E45": value}


def test_mirror_refuses_rounded_key_and_keeps_its_member(account, extension):
    account.send("SubscriberKey,Points\n1234567890123456,1\n", *MIRROR_OPTIONS, to=TARGET)
    problem = account.get_problem(
        "SubscriberKey,Points\n1.23457E+15,1\n", *MIRROR_OPTIONS, to=TARGET
    )
    assert "exponent form" in problem
    assert get_values(extension, "Member") == {"1234567890123456": "True"}


def test_keys_are_trimmed(account, extension):
    text = "SubscriberKey,Points\nada,1\nada ,2\nada\xa0,3\n\u200b\u3000ada,4\n"
    assert get_fields(account.send(text, to=TARGET), "delivered", "superseded") == (1, 3)
    assert get_values(extension, "Points") == {"ada": "4"}


def test_email_addresses_are_cleaned_or_rejected(account, extension):
    addresses = ["ada@example.com\u200b", "\ufeffbo@example.com", "\u200ecy@example.com"]
    addresses += ["di@example.com;", "<ed@example.com>", "mailto:flo@example.com"]
    text = "SubscriberKey,EmailAddress\n" + "".join(
        f"k{number},{address}\n" for number, address in enumerate(addresses, 1)
    )
    assert account.send(text, "--max-rejected", "3", to=TARGET, exit_code=3)["rejected"] == 3
    expected = {"k1": "ada@example.com", "k2": "bo@example.com", "k3": "cy@example.com"}
    assert get_values(extension, "EmailAddress") == expected


@pytest.mark.parametrize("text", ["\U0001f469\u200d\U0001f4bb", "\u0645\u06cc\u200c\u0631\u0648"])
def test_joiners_stay_where_they_are_part_of_the_spelling(account, extension, text):
    account.send(f"SubscriberKey,FirstName\n{text},{text}\n", to=TARGET)
    assert get_values(extension, "FirstName") == {text: text}


def test_redundant_joiners_are_removed():
    cleaned = clean_identifiers(pa.array(["\u200da\u200cé\u200d", "\u200b ", None]))
    assert cleaned.to_pylist() == ["aé", None, None]


def test_stored_uncleaned_keys_depart_verbatim_and_only_with_their_member(account, extension):
    account.send("SubscriberKey,Points\nbo,1\n", *MIRROR_OPTIONS, to=TARGET)
    (path,) = (account.directory / ".standpipe").rglob("*.parquet")
    stored_keys = ["bo", "\xa0ada", "1.23457E+15"]
    pq.write_table(pa.table([stored_keys], schema=pq.read_schema(path)), path)
    assert (
        account.send("SubscriberKey,Points\nbo,1\n\xa0ada,1\n", *MIRROR_OPTIONS, to=TARGET)[
            "departed"
        ]
        == 1
    )
    assert get_values(extension, "Member") == {"bo": "True", "ada": "True", "1.23457E+15": "False"}
    account.send("SubscriberKey,Points\nbo,1\n", *MIRROR_OPTIONS, to=TARGET)
    members = get_values(extension, "Member")
    assert (members["bo"], members["ada"], members["\xa0ada"]) == ("True", "False", "False")


def test_append_with_padded_keys_is_not_duplicated(account):
    arguments = ("SubscriberKey,Points\nada ,1\nbo\xa0,2\n", "--mode", "append")
    assert account.send(*arguments, to=TARGET)["delivered"] == 2
    assert get_fields(account.send(*arguments, to=TARGET), "delivered", "unchanged") == (0, 2)


@pytest.mark.parametrize(
    ("field_type", "value", "expected"),
    [
        ("Text", "ada", False),
        ("Text", "ada ", True),
        ("Text", "1.23457E+15", True),
        ("Number", " 12", False),
        ("Number", "bad", False),
        ("Number", "1.2E+08", True),
        ("EmailAddress", " a@example.com", False),
        ("EmailAddress", "bad", False),
        ("EmailAddress", "a@example.com;", True),
        ("EmailAddress", "a@example.com\u200b", True),
    ],
)
def test_only_newly_cleaned_or_rejected_cells_outdate_a_checkpoint(field_type, value, expected):
    text, field = (
        pa.array([value, None]),
        data_extensions.ExtensionField("V", field_type, is_key=True),
    )
    assert (
        differs_from_format_1(text, validate_column(text, field, SendSettings(), ","), field)
        is expected
    )


def test_other_rows_determine_date_order(account, extension):
    text = "SubscriberKey,Joined\n1,1/2/2026 12:00:00 AM\n2,1/25/2026 3:04:05 PM\n"
    account.send(text + "3,12/31/2025 11:59 PM\n4,3/3/2026 12:30 PM\n", to=TARGET)
    assert get_values(extension, "Joined") == {
        "1": "1/2/2026 12:00:00 AM",
        "2": "1/25/2026 3:04:05 PM",
        "3": "12/31/2025 11:59:00 PM",
        "4": "3/3/2026 12:30:00 PM",
    }


def test_two_digit_birth_year_is_in_the_past(account, extension):
    account.send("SubscriberKey,Joined\n1,1/25/65\n", "--date-format", "%m/%d/%y", to=TARGET)
    assert get_values(extension, "Joined") == {"1": "1/25/1965 12:00:00 AM"}


def test_rejects_file_keeps_date_order_of_its_source(account, extension):
    text = "SubscriberKey,Joined,Points\n1,3/4/2026,bad\n2,25/1/2026,1\n3,soon,1\n"
    path = Path(account.send(text, "--max-rejected", "2", to=TARGET, exit_code=3)["rejects"])
    assert read_csv(path)[0]["_reason"].endswith("[dates in Joined are day first]")
    fixed = path.read_text().replace('"bad"', "1")
    contradicting = fixed.replace("soon", "1/25/2026")
    assert "day first in the original file" in account.get_problem(contradicting, to=TARGET)
    untagged = contradicting.replace("[dates in Joined are day first]", "")
    assert "`date_format`" in account.get_problem(untagged, to=TARGET)
    account.send(fixed.replace("soon", "5/6/2026"), to=TARGET)
    joined = get_values(extension, "Joined")
    assert (joined["1"], joined["3"]) == ("4/3/2026 12:00:00 AM", "6/5/2026 12:00:00 AM")


def test_changes_only_resends_unchanged_cell_when_order_changes(account, extension):
    text = "SubscriberKey,Joined\n1,3/4/2026\n"
    account.send(text + "2,1/25/2026\n", "--changes-only", to=TARGET)
    assert account.send(text + "2,1/26/2026\n", "--changes-only", to=TARGET)["unchanged"] == 1
    account.send(text + "2,26/1/2026\n", "--changes-only", to=TARGET)
    assert get_values(extension, "Joined")["1"] == "4/3/2026 12:00:00 AM"


def test_reason_names_locale_which_reads_the_date(account, extension):
    text = "SubscriberKey,Joined\n1,3 février 2026\n"
    (reason,) = account.send(text, "--max-rejected", "1", to=TARGET, exit_code=3)["reasons"]
    assert "`locale`" in reason
    account.send(text, "--locale", "fr", to=TARGET)
    assert get_values(extension, "Joined") == {"1": "2/3/2026 12:00:00 AM"}


def test_headers_match_without_spaces_and_underscores(account, extension):
    account.send("Subscriber Key,Email Address,first_name\n1,a@example.com,Ada\n", to=TARGET)
    assert get_values(extension, "FirstName") == {"1": "Ada"}


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("Email,Points", "Email (is it EmailAddress?)"),
        ("First Name,First_Name", "First Name (is it FirstName?)"),
        ("FirstName,First Name", "no field for First Name."),
    ],
)
def test_unmatched_header_suggests_closest_free_field(account, header, expected):
    assert expected in account.get_problem(f"SubscriberKey,{header}\n1,a,2\n", to=TARGET)


def test_header_that_could_mean_two_fields_is_refused(account):
    account.units["a"].add_data_extension("Two", [*FIELDS, Field("First_Name")])
    problem = account.get_problem("SubscriberKey,First Name\n1,Ada\n", to="a/Two")
    assert "(is it FirstName or First_Name?)" in problem
