"""An empty required cell is left to its field's default."""

import json

import pytest

from standpipe.fanout.rows import validation
from standpipe.sandbox import Faults, Field
from standpipe.sandbox.async_rows import AsyncRowsEndpoints
from standpipe.sandbox.http_messages import build_error_response
from tests.fanout.account_harness import APPEND_OPTIONS, get_fields, read_csv

TIER = Field("Tier", required=True, default="basic")
TARGET = {"to": "a/Tiers"}
TIERS = {f"{index:02}": "gold" if index % 4 else "" for index in range(40)}
TIERS_CSV = "Id,Tier\n" + "".join(f"{key},{tier}\n" for key, tier in TIERS.items())
STORED_TIERS = [(key, tier or "basic") for key, tier in TIERS.items()]


@pytest.fixture(autouse=True)
def extension(account):
    account.allow_imports()
    key, points = Field("Id", length=9, primary_key=True), Field("Points", "Number")
    return account.units["a"].add_data_extension("Tiers", [key, TIER, points])


@pytest.mark.parametrize("options", [[], ["--route", "sync"], ["--import-above-rows", "0"]])
def test_new_row_gets_the_default_and_an_existing_row_keeps_its_value(account, options):
    account.send("Id,Tier\n1,gold\n", **TARGET)
    outcome = account.send("Id,Tier\n1,\n2,\n3,gold\n", *options, **TARGET)
    assert get_fields(outcome, "delivered", "cleared") == (3, {})
    assert account.get_rows(key="Tiers") == [
        ("1", "gold", ""),
        ("2", "basic", ""),
        ("3", "gold", ""),
    ]


def test_defaults_combine_with_absent_keys_and_rejected_rows(account):
    rows = [{"Id": 1, "Tier": None, "Points": "x"}, {"Id": 2}, {"Id": 3, "Tier": None, "Points": 4}]
    outcome = account.send(json.dumps(rows), **TARGET, exit_code=3)
    assert [row["Id"] for row in read_csv(outcome["rejects"])] == ["1"]
    assert account.get_rows(key="Tiers") == [("2", "basic", ""), ("3", "basic", "4")]


@pytest.mark.parametrize("options", [["--route", "import"], ["--mode", "overwrite"]])
def test_import_rejects_the_row_before_sending(account, options):
    text = "Id,Tier\n1,\n2,gold\n"
    outcome = account.send(text, *options, "--max-rejected", "1", **TARGET, exit_code=3)
    assert "cannot leave it to its default" in read_csv(outcome["rejects"])[0]["_reason"]
    assert account.count_sent_rows() == 1


def test_interrupted_append_sends_only_the_missing_defaulted_rows(account, monkeypatch):
    account.units["a"].add_data_extension("Log", [Field("Id"), TIER])
    submit = AsyncRowsEndpoints.submit_rows

    def refuse_defaulted_rows(endpoint, request, *arguments):
        if b"Tier" not in request.body:
            return build_error_response(403, 20002, "Insufficient privileges")
        return submit(endpoint, request, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(AsyncRowsEndpoints, "submit_rows", refuse_defaulted_rows)
        assert "HTTP 403" in account.get_problem(TIERS_CSV, *APPEND_OPTIONS, to="a/Log")
    assert account.send(TIERS_CSV, *APPEND_OPTIONS, to="a/Log")["delivered"] == 40
    assert account.get_rows(key="Log") == STORED_TIERS


@pytest.mark.parametrize("mode", ["upsert", "append"])
def test_checkpoint_that_rejected_empty_cells_resumes(account, monkeypatch, mode):
    key = Field("Id", length=9, primary_key=mode == "upsert")
    account.units["a"].add_data_extension("Log", [key, TIER])
    arguments = [TIERS_CSV, "--mode", mode, "--batch-rows", "10"]
    account.sandbox.faults = Faults(queue_seconds=600)
    with monkeypatch.context() as patch:
        patch.setattr(
            validation, "is_always_imported", lambda _: True
        )  # rejects them, as format 1 did
        assert "queue" in account.get_problem(*arguments, "--wait-minutes", "0.001", to="a/Log")
    account.sandbox.faults = Faults()
    assert (account.send(*arguments, to="a/Log")["delivered"], account.count_sent_rows()) == (
        40,
        40,
    )
    assert account.get_rows(key="Log") == STORED_TIERS
