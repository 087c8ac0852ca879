"""Check that the manual's commands, YAML, JSON and links are valid."""

import json
import re
import runpy
import textwrap
from pathlib import Path

import pytest
import yaml

from standpipe.cli.main import app
from standpipe.clients.sfmc.credentials import UnitCredentials
from standpipe.fanout.spec import SendSettings
from standpipe.project.registry import SPECS
from tests.docs.pages import PAGES, list_code_blocks, parse_arguments, parse_steps, parse_tokens
from tests.servers.tools import REPOSITORY

for_each_page = pytest.mark.parametrize("page", sorted(PAGES))


def test_reference_is_up_to_date_and_each_command_has_example():
    generator = runpy.run_path(str(REPOSITORY / "docs/reference.py"))
    assert PAGES["reference"].read_text() == generator["render_page"](), "Run `make reference`."
    assert all(
        f"standpipe {' '.join(words)}" in command.help
        for words, command in generator["list_commands"]()
    )


def test_commands_parse_and_have_valid_settings():
    lines = [
        step
        for page in PAGES
        for block in list_code_blocks(page, "sh", "console")
        for step in parse_steps(block)
    ]
    commands = [words for line, _ in lines if (words := parse_arguments(line))]
    assert len(commands) > 40
    for words in commands:
        command, bound_arguments, _ = app.parse_args(words, exit_on_error=False)
        if words[0] in SPECS:
            command.spec_of(*bound_arguments.args, **bound_arguments.kwargs)


@for_each_page
def test_inline_commands_and_options_exist(page):
    for code in (token.content for token in parse_tokens(page) if token.type == "code_inline"):
        words = code.removeprefix("standpipe ").split()
        names, apps, _ = app.parse_commands(words)
        assert names or not re.match("standpipe [a-z]", code), code
        if names and apps[-1].default_command:
            known_options = {
                name
                for argument in apps[-1].assemble_argument_collection()
                for name in argument.names
            }
            assert {word for word in words if word.startswith("--")} <= known_options, code


def test_yaml_snippets_are_valid_in_shipped_deployments(cli):
    shipped = (REPOSITORY / "prefect.yaml").read_text()
    snippets = [block.content for page in PAGES for block in list_code_blocks(page, "yaml")]
    assert snippets
    for snippet in snippets:
        if snippet.startswith("  - name:"):
            text = shipped + snippet
        else:
            config = yaml.safe_load(shipped)
            config["deployments"][0]["parameters"] |= yaml.safe_load(snippet)["parameters"]
            text = json.dumps(config)
        Path("prefect.yaml").write_text(text)
        assert (result := cli("validate")).exit_code == 0, snippet + result.stderr


def test_json_snippets_are_valid():
    blocks = [*list_code_blocks("fanout", "json"), *list_code_blocks("inbox", "json")]
    unit, settings = (json.loads(block.content) for block in blocks)
    (location,) = (
        json.loads(f"{{{block.content}}}") for block in list_code_blocks("routes", "json")
    )
    assert UnitCredentials.model_validate(unit | location).file_location
    assert SendSettings.model_validate(settings).rename


def test_ingest_page_transform_runs(cli):
    (hook,) = list_code_blocks("ingest", "python")
    Path("manual_hook.py").write_text(textwrap.dedent(hook.content))
    Path("report.csv").write_text("Page\nshop:bags\n")
    result = cli("preview", "report.csv", "--transform", "manual_hook:add_channel", "--json")
    assert result.json["rows"] == [{"page": "shop:bags", "channel": "shop"}]


@for_each_page
def test_links_and_anchors_resolve(page):
    links = [token.attrs.get("href") or token.attrs.get("src") for token in parse_tokens(page)]
    for link in (candidate for candidate in links if candidate and "://" not in candidate):
        path, _, anchor = link.partition("#")
        target = PAGES[page].parent / (path or PAGES[page].name)
        assert target.exists(), link
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [
                re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles
            ], link
