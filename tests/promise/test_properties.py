"""Property tests that span packages. Those of one package are with its own tests."""

import io
import re
import threading

import duckdb
import fastavro
import pyarrow as pa
import sqlglot
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from standpipe.clients.sfmc import data_extensions
from standpipe.clients.sfmc.api import ApiClient
from standpipe.clients.sfmc.credentials import UnitCredentials
from standpipe.clients.sfmc.session import UnitSession
from standpipe.clients.sfmc.tenant import TenantPool
from standpipe.export import schema_evolution
from standpipe.export.hive import ddl as hive_ddl
from standpipe.flows.summary import render_summary
from standpipe.ingest.result import DeliveryOutcome, IngestResult
from standpipe.runtime.connections import Connections
from standpipe.sandbox import Sandbox
from standpipe.tabular import rejects
from standpipe.tabular.batch import RejectedRows
from standpipe.tabular.reader import TableReader
from standpipe.tabular.settings import ReadSettings
from standpipe.warehouse.avro.schema import from_avro_schema, to_avro_schema
from standpipe.warehouse.sql import GOOGLE_SQL, DuckDbDialect
from tests.export.avro_files import build_avro_file, build_avro_schema, build_sample_row
from tests.fanout.account_harness import PEOPLE_FIELDS, read_csv

SPECIAL_STRINGS = [
    *"'\"`\\;$%#?&=+-@*_[]()<>|!~:/.{}\n\r\t é顧",
    "--",
    "${x}",
    "%2F",
    "www.a.bc",
    "&lt;",
]
special_texts = st.lists(
    st.sampled_from(SPECIAL_STRINGS) | st.characters(codec="utf-8", min_codepoint=1), min_size=1
)
special_texts = special_texts.map("".join)
fixture_settings = settings(
    max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture]
)


def build_schema_strategy(depth=2):
    """Return a strategy for one day's schema: a subset of fixed fields, in any order."""
    leaf_fields = [{"name": "a", "type": "STRING"}, {"name": "Bb", "type": "INTEGER"}]
    leaf_fields += [{"name": "c", "type": "STRING", "mode": "REPEATED"}]
    choices = [st.just(field) for field in leaf_fields]
    for name, mode in {"hit": "NULLABLE", "hits": "REPEATED"}.items() if depth else ():
        record = {"name": name, "type": "RECORD", "mode": mode}
        choices.append(
            build_schema_strategy(depth - 1).map(
                lambda nested_fields, record_field=record: record_field | {"fields": nested_fields}
            )
        )
    return st.lists(
        st.one_of(choices), min_size=1, max_size=4, unique_by=lambda field: field["name"]
    )


def remove_empty_values(value):
    if isinstance(value, dict):
        return {
            name: remove_empty_values(item)
            for name, item in value.items()
            if item not in (None, [])
        }
    return list(map(remove_empty_values, value)) if isinstance(value, list) else value


@given(st.lists(build_schema_strategy(), min_size=1, max_size=4))
def test_merged_schema_reads_every_earlier_file(daily_schemas):
    merged = ()
    for schema in daily_schemas:
        previous, merged = (
            merged,
            schema_evolution.merge_schemas(
                merged, from_avro_schema(build_avro_schema(schema)), "day"
            ),
        )
        assert [field.name for field in merged[: len(previous)]] == [
            field.name for field in previous
        ]
    for schema in daily_schemas:
        (row,) = fastavro.reader(
            io.BytesIO(build_avro_file(schema, [build_sample_row(schema)])), to_avro_schema(merged)
        )
        assert remove_empty_values(row) == build_sample_row(schema)


@given(special_texts)
def test_text_is_escaped_in_sql(text):
    dialect = DuckDbDialect("memory")
    cursor = duckdb.execute(
        f"SELECT {dialect.format_literal(text)} AS {dialect.quote_identifier(text)}"
    )
    assert (cursor.description[0][0], cursor.fetchall()) == (text, [(text,)])
    (select,) = sqlglot.parse(f"SELECT {GOOGLE_SQL.format_literal(text)}, 1", read="bigquery")
    # sqlglot leaves \u escapes as they are, which BigQuery does not.
    if not re.search(r"[\x00-\x1f]", text):
        assert [expression.this for expression in select.expressions] == [text, "1"]
    assert len(select.expressions) == 2


@given(special_texts)
def test_text_is_escaped_in_hive_ddl(text):
    (escaped,) = re.fullmatch(r"'((?:[^'\\;$\n]|\\[0-7]{3})*)'", hive_ddl._quote_sql(text)).groups()
    assert re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), escaped) == text


@settings(fixture_settings, max_examples=20)
@given(special_texts)
def test_text_round_trips_in_an_object_name(google, gcs_bucket, aws, s3_bucket, text):
    name = "x" + re.sub(r"[/\x00-\x1f\x7f-\x9f]", "", text)[:50]
    with Connections() as connections:
        for root in (f"gs://{gcs_bucket}/a", f"s3://{s3_bucket}/a"):
            connections.resolve_url(f"{root}/{name}").write(b"1")
            (file,) = connections.resolve_url(root).list_files()
            assert (file.location.name, file.read()) == (name, b"1")
            file.delete()


def test_text_is_escaped_in_a_data_extension_url():
    with Sandbox() as sandbox:
        unit, tenant = sandbox.add_unit("a"), TenantPool(threading.Event())
        api = ApiClient(UnitSession("a", UnitCredentials(**unit.credentials), tenant))

        @settings(max_examples=60)
        @given(special_texts.filter(lambda key: key.strip(".")))
        def check_lookup(key):
            created = unit.add_data_extension(key, PEOPLE_FIELDS)
            assert data_extensions.find_extension(api, key).id == created.id
            unit.remove_data_extension(key)

        check_lookup()
        tenant.close()


@given(special_texts)
def test_text_is_escaped_in_a_markdown_artifact(text):
    outcome = DeliveryOutcome(name=f"x{text}x", file="f", problem="why")
    markdown = render_summary(IngestResult(table="a.b", deliveries=[outcome]))
    blocks = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(markdown)
    inline_tokens = [block.children for block in blocks if block.children]
    assert {token.type for children in inline_tokens for token in children} <= {
        "text",
        "strong_open",
        "strong_close",
    }
    assert (
        sum(token.type == "strong_open" for children in inline_tokens for token in children) == 4
    )  # the template's own
    assert " ".join(outcome.name.split()) in [
        "".join(token.content for token in row) for row in inline_tokens
    ]
    assert not re.search(r"(?<!\\)(://|@)|www\.", markdown)  # renderers autolink these


@fixture_settings
@given(st.lists(special_texts, min_size=1, max_size=4))
def test_text_is_escaped_and_round_trips_in_a_rejects_file(tmp_path, cells):
    (path := tmp_path / "rejects.csv").unlink(missing_ok=True)
    rows = pa.table({"=a": cells})
    rejects.RejectsFile(path).append_rows(RejectedRows(range(len(cells)), pa.array(cells), rows))
    written_cells = [cell for row in read_csv(path) for cell in (*row, *row.values())]
    assert not any(cell.startswith(tuple("=+-@\t\r")) for cell in written_cells)
    table = pa.concat_tables(
        TableReader(path, ReadSettings()).map_batches(lambda batch: batch.table)
    )
    assert rejects.restore_rows(table).to_pydict() == {"=a": cells}
