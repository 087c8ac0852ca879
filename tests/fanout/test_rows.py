"""Validation, deduplication, rejects and packing of rows."""

import io
import json
import re
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from standpipe.fanout.rows.validation import ValidatedColumn
from standpipe.fanout.sending.json_batches import JsonPacker, encode_json_rows
from standpipe.sandbox import Field
from tests.fanout.account_harness import build_people_csv, read_csv
from tests.tabular.helpers import build_zip


def add_extension_with_field(account, field):
    account.units["a"].add_data_extension("One", [Field("Id", length=9, primary_key=True), field])


@pytest.mark.parametrize(
    ("field", "valid_values", "invalid_values"),
    [
        (Field("V", length=3), {"007": "007", "äöü": "äöü", " a ": " a "}, ["four"]),
        (
            Field("V", "Number"),
            {"-2147483648": "-2147483648", " 1,200": "1200"},
            ["2147483648", "1.5", "x"],
        ),
        (
            Field("V", "Decimal", length=5, scale=2),
            {"$999.5": "999.50", "-.5": "-0.50", "1e2": "100.00", "007.": "7.00"},
            ["1000", "1.2.3", "-", "."],
        ),
        (Field("V", "Boolean"), {"Yes": "True", "0": "False", "FALSE": "False"}, ["maybe"]),
        (Field("V", "EmailAddress"), {" a+b@example.com": "a+b@example.com"}, ["a@b", "a b@c.de"]),
        (
            Field("V", "Date"),
            {
                "2026-07-01": "7/1/2026 12:00:00 AM",
                "July 1, 2026 14:30": "7/1/2026 2:30:00 PM",
                "2026-07-01T02:00:00+02:00": "6/30/2026 6:00:00 PM",
            },
            ["1752-12-31", "2026-02-30", "soon"],
        ),
        (Field("V", required=True), {"x": "x"}, [""]),
    ],
    ids=lambda value: value.type if isinstance(value, Field) else "",
)
def test_values_are_validated_before_sending(account, field, valid_values, invalid_values):
    add_extension_with_field(account, field)
    text = "ID,v\n" + "".join(
        f'{index},"{value}"\n' for index, value in enumerate([*valid_values, *invalid_values])
    )
    result = account.send(text, to="a/One", exit_code=3)
    assert [value for _, value in account.get_rows(key="One")] == list(valid_values.values())
    assert [row["v"].lstrip("'") for row in read_csv(result["rejects"])] == invalid_values
    assert account.count_sent_rows() == len(valid_values)


def test_ambiguous_date_fails_file(account):
    add_extension_with_field(account, Field("V", "Date"))
    text = "Id,V\n1,2026-01-01\n2,03/04/2026\n"
    assert "V on line 3 is ambiguous" in account.get_problem(text, to="a/One")
    assert account.count_sent_rows() == 0
    account.send(text, "--date-format", "%d/%m/%Y", to="a/One")
    assert account.get_rows(key="One")[1] == ("2", "4/3/2026 12:00:00 AM")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Id,Nmae\n1,x\n", "no field for Nmae (is it Name?)"),
        ("Name\nx\n", "needs a column for Id"),
        ("Id,Name,NAME\n1,x,y\n", "Two columns go to the field Name"),
        ('{"Id": 1, "Lovelace@example.com": 1}', "no field for column 2"),
        ("ada,Ada Lovelace\nbo,Bo\n", "no field for any of the columns"),
    ],
)
def test_mismatched_columns_fail_file(account, text, message):
    assert message in account.get_problem(text)
    assert "Lovelace" not in account.last_result.stdout + account.last_result.stderr
    assert account.count_sent_rows() == 0


def test_columns_can_be_renamed_and_ignored(account):
    account.send(
        "Key,Who,Note\n1,Ada,x\n",
        "--rename",
        "key=Id",
        "--rename",
        "Who=name",
        "--ignore-columns",
        "NOTE",
    )
    assert account.get_rows() == [("1", "Ada", "")]


@pytest.mark.parametrize(
    ("content", "options", "name"),
    [
        ("Id,Name\n1,\n", [], ""),
        ("Id,Name\n1,\n", ["--empty", "keep"], "Ada"),
        ("Id\n1\n", [], "Ada"),
        ('{"Id": 1, "Name": null}', [], ""),
        ('{"Id": 1}\n{"Id": 2, "Name": "Bo"}', [], "Ada"),
    ],
)
def test_empty_cell_clears_field_and_absent_cell_keeps_it(account, content, options, name):
    account.send("Id,Name,Phone\n1,Ada,+441234567\n")
    account.send(content, *options)
    assert account.get_rows()[0] == ("1", name, "+441234567")


def test_last_row_supersedes_earlier_ones_even_if_invalid(account):
    text = f"Id,Name\nk,first\nx,old\nK,last\nx,{'long' * 9}\ny,{'long' * 9}\ny,fixed\n,a\n ,b\n"
    result = account.send(text, "--batch-rows", "1", exit_code=3)
    assert (result["delivered"], result["superseded"], result["rejected"]) == (2, 3, 3)
    assert account.get_rows() == [("K", "last", ""), ("y", "fixed", "")]


def test_keys_are_compared_by_field_type(account):
    key_fields = [
        Field("A", "Number", primary_key=True),
        Field("B", "Decimal", length=5, scale=2, primary_key=True),
    ]
    account.units["a"].add_data_extension("Two", [*key_fields, Field("V")])
    result = account.send("A,B,V\n01,1.50,old\n1,1.5,new\n11,.5,other\n1,15,third\n", to="a/Two")
    assert result["superseded"] == 1
    assert {row[2] for row in account.get_rows(key="Two")} == {"new", "other", "third"}


def test_duplicates_are_found_across_chunks(account):
    result = account.send(
        build_people_csv(150_000, "an older name") + build_people_csv(150_000).partition("\n")[2]
    )
    assert result["superseded"] == result["delivered"] == 150_000
    assert {name[:3] for _, name, _ in account.get_rows()} == {"Ada"}


def test_rejects_file_escapes_formulas_and_can_be_resent(account):
    text = "Id;Name;Phone\n1;=cmd();nope\n-5;'quoted;nope\n3;ok;\n4;@x;+4412345;extra\n"
    result = account.send(text, exit_code=3)
    rejects = Path(result["rejects"]).read_text(encoding="utf-8-sig")
    cells = [cell.strip('"') for line in rejects.splitlines() for cell in line.split(";")]
    assert not any(cell.startswith(("=", "+", "-", "@")) for cell in cells)
    assert [line[:2] for line in rejects.splitlines()[1:]] == ["2;", "3;", "5;"]
    assert "not a valid phone number" in rejects
    assert "nope" not in account.last_result.stdout + account.last_result.stderr

    fixed_content = rejects.replace("nope", "'+4412345").replace(";extra", "")
    assert account.send(fixed_content, exit_code=3)["rejected"] == 1
    account.send(re.sub(r'"\[malformed\] the row has [^"]*"', "", fixed_content))
    assert account.get_rows() == [
        ("-5", "'quoted", "+4412345"),
        ("1", "=cmd()", "+4412345"),
        ("3", "ok", ""),
        ("4", "@x", "+4412345"),
    ]


def test_fixed_json_reject_keeps_absent_fields(account):
    account.send("Id,Name\n1,Ada\n")
    result = account.send('{"Id": 1, "Phone": "nope"}\n{"Id": 2, "Name": "Bo"}', exit_code=3)
    account.send(Path(result["rejects"]).read_bytes().replace(b"nope", b"1234567"))
    assert account.get_rows()[0] == ("1", "Ada", "1234567")


def test_zipped_workbook_is_sent(account):
    workbook = openpyxl.Workbook()
    for row in (["My list"], [], ["id", "name"], ["00000", "Ada 0"]):
        workbook.active.append(row)
    workbook.save(buffer := io.BytesIO())
    account.send(build_zip({"list.xlsx": buffer.getvalue()}))
    assert account.has_rows(build_people_csv(1))


def test_dry_run_reports_counts_and_writes_nothing(account, tmp_path):
    text = build_people_csv(5) + f"a,\nb,{'long' * 9}\n"
    dry_run_outcome = account.send(text, "--dry-run", "--batch-rows", "2", exit_code=3)
    assert (dry_run_outcome["delivered"], dry_run_outcome["cleared"]) == (6, {"Name": 1})
    assert dry_run_outcome["reasons"] == {"Name is longer than 20 characters": 1}
    assert account.sandbox.submitted == []
    assert not (tmp_path / ".standpipe").exists()
    account.sandbox.faults = type(account.sandbox.faults)(pending_polls=1)
    assert (
        account.send(text, "--batch-rows", "2", exit_code=3)["api_calls"]
        == dry_run_outcome["api_calls"]
    )


@pytest.mark.parametrize("content", ["", "Id,Name\n", "[]"])
def test_empty_source_sends_nothing(account, content):
    assert account.send(content)["read"] == 0


cell_values = st.one_of(st.none(), st.text(st.characters(codec="utf-8"), min_size=1, max_size=6))


@given(
    st.lists(st.tuples(cell_values, cell_values, st.booleans()), min_size=1, max_size=30),
    st.integers(1, 7),
    st.integers(200, 400),
    st.integers(1, 9),
)
def test_packer_respects_limits_and_includes_each_row_once(rows, chunk_size, max_bytes, max_rows):
    packer = JsonPacker(max_bytes, max_rows)
    for start in range(0, len(rows), chunk_size):
        a, b, omitted_mask = zip(*rows[start : start + chunk_size], strict=True)
        columns = {
            'b"': ValidatedColumn(pa.array(b, pa.string()), pa.array(omitted_mask), []),
            "a": ValidatedColumn(pa.array(a, pa.string()), None, []),
        }
        packer.add_rows(start + np.arange(len(a)), encode_json_rows(columns))
    payloads = packer.finish()
    bodies = [b"".join(payload.build_body().iter_chunks()) for payload in payloads]
    assert all(
        len(body) == payload.size <= max_bytes
        for body, payload in zip(bodies, payloads, strict=True)
    )
    assert max(map(len, payloads)) <= max_rows
    expected = [
        {"a": a or ""} | ({} if is_omitted else {'b"': b or ""}) for a, b, is_omitted in rows
    ]
    assert [item for body in bodies for item in json.loads(body)["items"]] == expected
    even_rows = payloads[0][list(range(0, len(payloads[0]), 2))]
    assert (
        json.loads(b"".join(even_rows.build_body().iter_chunks()))["items"]
        == expected[: len(payloads[0]) : 2]
    )


def test_decimal_comma_does_not_affect_typed_numbers(account):
    add_extension_with_field(account, Field("V", "Decimal", length=9, scale=3))
    account.send('{"Id": 1, "V": 1.125}\n{"Id": 2, "V": "1,5"}', "--decimal-mark", ",", to="a/One")
    assert account.get_rows(key="One") == [("1", "1.125"), ("2", "1.500")]


@pytest.mark.parametrize(
    "content", ['[{"Id": "1", "V": 1.234, "N": "x"}]', "Id\tV\tN\n1\t1,234\tx\n"]
)
def test_decimal_comma_in_rejects_is_not_read_as_thousands_separator(account, content):
    fields = [Field("Id", primary_key=True), Field("V", "Decimal", 9, 3), Field("N", "Number")]
    account.units["a"].add_data_extension("Sums", fields)
    comma_options = ("--decimal-mark", "comma")
    rejects = account.send(content, *comma_options, to="a/Sums", exit_code=3)["rejects"]
    fixed_content = Path(rejects).read_text().replace('"x"', '"7"')
    assert "`decimal_mark`" in account.get_problem(fixed_content, to="a/Sums")
    account.send(fixed_content, *comma_options, to="a/Sums")
    assert account.get_rows(key="Sums") == [("1", "1.234", "7")]
