"""A Prefect retry neither duplicates a fan-out's rows nor turns its failure into success."""

import os
import time
from datetime import date

import pytest

from standpipe.fanout.spec import FanoutSpec
from standpipe.flows.fanout import fanout
from standpipe.sandbox import Field
from tests.fanout.account_harness import PEOPLE_FIELDS, build_phones_csv

pytestmark = pytest.mark.xdist_group("prefect")
retried_fanout = fanout.with_options(retries=1)


@pytest.fixture
def settings(account, client, tmp_path):
    account.units["a"].add_data_extension("Log", [Field("Id"), PEOPLE_FIELDS[2]])
    return {"config": str(tmp_path / "units"), "state": str(tmp_path / "state"), "mode": "append"}


def write_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    os.utime(path, (time.time() - 60,) * 2)


def run_with_retry(client, spec):
    state = retried_fanout(spec, return_state=True)
    assert client.read_flow_run(state.state_details.flow_run_id).run_count == 2
    return state


def test_retry_of_an_append_with_a_reject_fails_again(account, client, settings, tmp_path):
    write_file(path := tmp_path / "log.csv", build_phones_csv(10, bad={3}))
    state = run_with_retry(client, FanoutSpec(source=str(path), to=["a/Log"], **settings))
    assert (state.name, len(account.get_rows(key="Log"))) == ("Failed", 9)


@pytest.mark.parametrize(
    ("text", "expected"),
    [(build_phones_csv(3, bad={1}), "1 row rejected"), ("Id,Colour\n1,red\n", "is quarantined")],
    ids=["rejects", "quarantine"],
)
def test_retry_of_an_inbox_fails_again_but_the_next_run_does_not(
    client, settings, tmp_path, text, expected
):
    write_file(tmp_path / "inbox/a/Log/1.csv", text)
    spec = FanoutSpec(inbox=str(tmp_path / "inbox"), **settings)
    state = run_with_retry(client, spec)
    assert (state.name, expected in state.message) == ("Failed", True)
    assert retried_fanout(spec, return_state=True).name == "Completed"


def test_query_is_appended_once_for_each_run_date(account, settings, embedded):
    embedded.run_sql("CREATE TABLE {dataset}.t AS SELECT '1' AS Id")
    spec = FanoutSpec(table="data.t", warehouse=embedded.url, to=["a/Log"], **settings)
    for day, row_count in [(1, 1), (1, 1), (2, 2)]:
        fanout(spec, run_date=date(2026, 1, day))
        assert len(account.get_rows(key="Log")) == row_count
