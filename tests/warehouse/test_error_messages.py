"""A warehouse's error message is reported in full only if it occurs before any row is read."""

import traceback
from contextlib import closing

import pytest

from standpipe.errors import StandpipeError
from standpipe.runtime.connections import Connections
from standpipe.runtime.spec import Spec


def capture_query_error(backend, query):
    backend.run_sql("CREATE TABLE {dataset}.t AS SELECT 'marker' AS name")
    with (
        Connections() as connections,
        closing(connections.open_warehouse(Spec(warehouse=backend.url))) as warehouse,
        pytest.raises(StandpipeError) as raised,
    ):
        list(warehouse.stream_query(query.replace("{t}", f"{backend.dataset}.t"), 10**12))
    return "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize("value", ["ERROR(name)", "CAST(name AS INT64)"])
def test_row_error_omits_row_value(warehouse, value):
    error_text = capture_query_error(warehouse, f"SELECT {value} AS n FROM {{t}}")
    assert ("may quote a row" in error_text, "marker" in error_text) == (True, False)


@pytest.mark.parametrize(
    "query",
    [
        "SELECT json_extract('{}', '$' || name) FROM {t}",
        "SELECT error('IO Error: ' || name) FROM {t}",
        "SELECT if(range < 3000000, '', error(name)) FROM range(4000000), {t}",
    ],
)
def test_duckdb_error_omits_row_value_for_any_kind_or_batch(embedded, query):
    error_text = capture_query_error(embedded, query)
    assert ("may quote a row" in error_text, "marker" in error_text) == (True, False)


@pytest.mark.parametrize("query", ["SELECT nope FROM {t}", "SELECT 1 FROM {t}_nope"])
def test_query_error_names_unknown_identifier(warehouse, query):
    assert "nope" in capture_query_error(warehouse, query).rpartition("StandpipeError: ")[2]
