"""Applying the setting that a message advises produces the expected rows."""

import re
from pathlib import Path

import openpyxl
import pytest

import standpipe
from standpipe.sandbox import Field
from standpipe.tabular.settings import ReadSettings
from tests.fanout.account_harness import build_people_csv, read_csv
from tests.fanout.mirror_harness import MIRROR_OPTIONS, build_members_csv
from tests.tabular.workbooks import build_workbook, save_workbook

FIELDS = [
    Field("Id", length=20, primary_key=True),
    Field("Name"),
    Field("Joined", "Date"),
    Field("Spend", "Decimal", 9, 3),
]


def build_two_sheets():
    workbook = openpyxl.Workbook()
    for sheet, key in [(workbook.active, "old"), (workbook.create_sheet("March"), "1")]:
        sheet.append(["Id", "Name"])
        sheet.append([key, "Ada"])
    return save_workbook(workbook)


def format_midnight(day):
    return f"{day} 12:00:00 AM"


ADA_ROWS = [{"Id": "1", "Name": "Ada"}]
HIDDEN_ROW_WORKBOOK = build_workbook([["Id", "Name"], ["1", "Ada"], ["2", "Bo"]], hidden=[3])
# The source; the advised setting, its value, whether the message gives that value, and the options
# of both runs; and the expected rows.
CASES = {
    "legacy encoding": (
        "Id,Name\n1,café\n".encode("cp1252"),
        ("encoding", "cp1252", True),
        [{"Id": "1", "Name": "café"}],
    ),
    "Cyrillic": (
        "Id,Name\n1,Юлия\n".encode("cp1251"),
        ("encoding", "cp1251", True),
        [{"Id": "1", "Name": "Юлия"}],
    ),
    "UTF-16 without a mark": (
        "Id,Name\n1,Zoë\n".encode("utf-16-le"),
        ("encoding", "utf-16-le", True),
        [{"Id": "1", "Name": "Zoë"}],
    ),
    "two delimiters": (
        "Id;Name,Spend\n1;Ada,Lovelace\n",
        ("delimiter", "semicolon", True, "--rename", "Name,Spend=Name"),
        [{"Id": "1", "Name": "Ada,Lovelace"}],
    ),
    "two headers": ("Id,Spend\n\nId,Name\n1,Ada\n", ("header_line", "3", False), ADA_ROWS),
    "two sheets": (build_two_sheets(), ("sheet", "March", True), ADA_ROWS),
    "hidden rows": (HIDDEN_ROW_WORKBOOK, ("hidden_rows", "skip", True), ADA_ROWS),
    "ambiguous order": (
        "Id,Joined\n1,03/04/2026\n",
        ("date_format", "%d/%m/%Y", True),
        [{"Id": "1", "Joined": format_midnight("4/3/2026")}],
    ),
    "two-digit year": (
        "Id,Joined\n1,1/25/65\n",
        ("date_format", "%m/%d/%y", True),
        [{"Id": "1", "Joined": format_midnight("1/25/1965")}],
    ),
    "month and year": (
        "Id,Joined\n1,Jan-26\n",
        ("date_format", "%b-%y", True),
        [{"Id": "1", "Joined": format_midnight("1/1/2026")}],
    ),
    "French month": (
        "Id,Joined\n1,2 janvier 2026\n",
        ("locale", "fr", True),
        [{"Id": "1", "Joined": format_midnight("1/2/2026")}],
    ),
    "ambiguous number": (
        "Id;Spend\n1;1.234\n2;2,5\n",
        ("decimal_mark", "comma", False),
        [{"Id": "1", "Spend": "1234.000"}, {"Id": "2", "Spend": "2.500"}],
    ),
    "misspelled column": ("Id,Nmae\n1,Ada\n", ("rename", "Nmae=Name", False), ADA_ROWS),
    "surplus column": ("Id,Name,Colour\n1,Ada,red\n", ("ignore_columns", "Colour", True), ADA_ROWS),
}


def format_option(setting):
    return f"--{setting.replace('_', '-')}"


def read_advice(account, content, *options, **target):
    """Return the problem of a run, or else the first reason in its rejects file."""
    result = account.cli(*account.build_arguments(content, *options, **target)).json
    (outcome,) = result.get("targets") or [result]
    return outcome["problem"] or read_csv(outcome["rejects"])[0]["_reason"]


@pytest.mark.parametrize("case", CASES)
def test_advised_setting_produces_expected_rows(account, case):
    content, (setting, value, is_value_advised, *options), expected = CASES[case]
    extension = account.units["a"].add_data_extension("List", FIELDS)
    advice = read_advice(account, content, *options, to="a/List")
    assert (f"`{setting}`" in advice, extension.row_count) == (True, 0)
    assert value in advice or not is_value_advised
    account.send(content, *options, format_option(setting), value, to="a/List")
    rows = [{name: cell for name, cell in row.items() if cell} for row in extension.rows()]
    assert rows == expected


def test_each_reading_setting_that_a_message_advises_has_a_case():
    sources = (Path(standpipe.__file__).parent / "tabular").rglob("*.py")
    text = "".join(path.read_text() for path in sources)
    advised = set(re.findall(r"\b[Ss]et `(\w+)`", text))
    covered = {advice[0] for _, advice, _ in CASES.values()} - {"rename", "ignore_columns"}
    assert covered == advised & ReadSettings.model_fields.keys()


def test_advised_size_limit_allows_file(account):
    assert "Raise `max_unpacked_gb`" in read_advice(
        account, build_people_csv(3), "--max-unpacked-gb", "1e-9"
    )
    account.send(build_people_csv(3), "--max-unpacked-gb", "1")
    assert account.has_rows(build_people_csv(3))


def test_wrong_advised_encoding_sends_nothing(account):
    account.get_problem("Id,Name\n1,Zoë\n".encode("utf-16-le"), "--encoding", "cp1252")
    account.get_problem("Id,Name\n1,Zoë\n".encode("cp1252"), "--encoding", "utf-16-le")
    assert account.count_sent_rows() == 0


def test_advised_mode_for_a_keyless_target_appends_once(account, log_target):
    assert "set `mode` to append" in read_advice(account, build_people_csv(3), **log_target)
    for _ in range(2):
        account.send(build_people_csv(3), "--mode", "append", **log_target)
    assert account.has_rows(build_people_csv(3), key="Log")


def test_advised_create_option_creates_data_extension(account):
    assert "set `create`" in read_advice(account, build_people_csv(3), to="a/New")
    assert "needs `primary_key`" in read_advice(
        account, build_people_csv(3), "--create", to="a/New"
    )
    account.send(build_people_csv(3), "--create", "--primary-key", "Id", to="a/New")
    assert account.has_rows(build_people_csv(3), key="New")


@pytest.mark.parametrize(
    ("keys", "setting", "values"), [("a", "max_shrink", ["1"]), ("", "allow_empty", [])]
)
def test_advised_limit_lets_the_audience_shrink(account, mirror, keys, setting, values):
    mirror.send(build_members_csv("abc"))
    assert f"`{setting}`" in read_advice(
        account, build_members_csv(keys), *MIRROR_OPTIONS, to="a/Club"
    )
    mirror.send(build_members_csv(keys), format_option(setting), *values)
    assert mirror.get_keys() == keys


def test_advised_max_rejected_overwrites_with_valid_rows(account):
    account.allow_imports()
    text, options = f"{build_people_csv(3)}9,{'long' * 9}\n", ["--mode", "overwrite"]
    assert "raise `max_rejected`" in read_advice(account, text, *options)
    outcome = account.send(text, *options, "--max-rejected", "1", exit_code=3)
    assert account.has_rows(build_people_csv(3))
    assert [row["Id"] for row in read_csv(outcome["rejects"])] == ["9"]
