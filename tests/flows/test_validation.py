import re

import pytest

from standpipe.flows.validation import validate_prefect_yaml
from tests.servers.tools import REPOSITORY

SHIPPED_YAML = (REPOSITORY / "prefect.yaml").read_text()


@pytest.fixture
def find_problems(tmp_path):
    def validate_text(text):
        (path := tmp_path / "prefect.yaml").write_text(text)
        return [outcome.problem for outcome in validate_prefect_yaml(path).outcomes]

    return validate_text


def use_path_entrypoints(directory):
    return re.sub(r"standpipe\.flows\.(\w+):", rf"{directory}/\1.py:", SHIPPED_YAML)


@pytest.mark.parametrize("directory", ["flows", "./flows", "/opt/standpipe/flows"])
def test_validate_accepts_path_entrypoints(find_problems, directory):
    text = use_path_entrypoints(directory)
    assert f"entrypoint: {directory}/ingest.py:ingest" in text
    assert find_problems(text) == []


def test_validate_checks_spec_of_path_entrypoint(find_problems):
    text = use_path_entrypoints("flows").replace("server_block: adobe", "sever_block: adobe")
    (problem,) = find_problems(text)
    assert "Did you mean server_block?" in problem


def test_validate_ignores_user_flow_with_same_file_name(find_problems):
    entry = "  - { name: own, entrypoint: 'flows/ingest.py:ingest', parameters: { day: 1 } }\n"
    assert find_problems(SHIPPED_YAML + entry) == []


def test_validate_reports_duplicate_name_across_entrypoint_forms(find_problems):
    text = SHIPPED_YAML.replace("standpipe.flows.ingest:ingest", "flows/ingest.py:ingest", 1)
    (problem,) = find_problems(text.replace("name: adobe-bucket", "name: adobe-weekly"))
    assert "would replace the one above" in problem
