import pytest

from standpipe.cli.main import app
from standpipe.errors import ConfigError


def parse_ingest_spec(*options, source="reports"):
    arguments = ["ingest", source, "--table", "adobe.pages", *options]
    command, bound, _ = app.parse_args(arguments, exit_on_error=False)
    return command.spec_of(*bound.args, **bound.kwargs)


@pytest.mark.parametrize(
    "name",
    [
        "columns",
        "date_format",
        "decimal_mark",
        "delimiter",
        "expect_every",
        "header_line",
        "sheet",
        "source_from",
        "transform",
    ],
)
def test_none_sets_a_setting_to_no_value(name):
    spec = parse_ingest_spec(f"--{name.replace('_', '-')}", "none")
    assert getattr(spec, name) == ({} if name == "columns" else None)
    assert spec.model_fields_set == {"source", "table", name}


def test_omitted_options_are_unset_and_an_explicit_default_is_set():
    assert parse_ingest_spec().model_fields_set == {"source", "table"}
    assert "encoding" in parse_ingest_spec("--encoding", "utf-8").model_fields_set


def test_none_is_text_for_a_path_or_when_capitalised():
    spec = parse_ingest_spec("--state", "none", "--sheet", "None", source="none")
    assert (spec.source, spec.state, spec.sheet) == ("none", "none", "None")


def test_none_cannot_be_combined_with_entries():
    with pytest.raises(ConfigError, match="none alone"):
        parse_ingest_spec("--columns", "none", "--columns", "Day=date")
