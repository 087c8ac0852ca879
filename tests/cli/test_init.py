import io
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from standpipe.blocks.environment import BLOCK_TYPES
from tests.fixtures import wait_until

CLOUD_OPTIONS = ["--yes", "--google-project", "acme-data"]


def read_specs():
    deployments = yaml.safe_load(Path("prefect.yaml").read_text())["deployments"]
    return {
        deployment["name"]: deployment.get("parameters", {}).get("spec")
        for deployment in deployments
    }


def read_tree():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_default_project_runs_and_status_lists_each_pipeline_once(cli, spawn):
    assert "standpipe run adobe" in cli("init", "--yes").stdout
    assert cli("validate").exit_code == 0
    spawn("sandbox")
    wait_until(Path(".standpipe/sandbox/audience.csv").exists)
    assert cli("run", "adobe", "--json").json["deliveries"][0]["loaded"] == 14_000
    assert cli("run", "lake", "--json").json["pieces"][0]["rows"] == 2_000
    assert cli("run", "inbox", "--json").json["targets"][0]["delivered"] == 1_000
    assert cli("check").exit_code == 0
    names = [pipeline["name"] for pipeline in cli("status", "--json").json["pipelines"]]
    assert names == ["ingest/adobe", "export/lake", "fanout/inbox"]


@pytest.mark.parametrize(
    ("reply", "expected_names"),
    [
        ("ingest", "adobe"),
        ("export", "lake"),
        ("fanout", "inbox"),
        ("Export and Ingest", "adobe lake"),
        ("all", "adobe lake inbox"),
    ],
)
def test_init_writes_only_selected_pipelines(cli, monkeypatch, reply, expected_names):
    monkeypatch.setattr(sys, "stdin", io.StringIO(reply + "\n" * 20))
    assert cli("init", "--google-project", "acme-data").exit_code == 0
    assert list(read_specs()) == [*expected_names.split(), "daily", "kubernetes"]
    assert cli("validate").exit_code == 0
    assert "my-bucket" not in Path("prefect.yaml").read_text()
    assert "projects/acme-data/" in Path("k8s/example/kustomization.yaml").read_text()


def test_init_prompts_for_unset_options_and_repeats_after_invalid_answer(cli, monkeypatch):
    replies = ["", "sftp://host/out", "nonsense", "web.hits", "week", "maybe", "y", ""]
    monkeypatch.setattr(sys, "stdin", io.StringIO("\n".join(replies) + "\n" * 3))
    result = cli("init", "ingest", "--google-project", "acme-data")
    assert (result.stderr.count("rolling window"), result.stderr.count("Google")) == (2, 0)
    assert read_specs()["adobe"] == {
        "warehouse": "bigquery://acme-data",
        "state": "gs://acme-data-standpipe/standpipe",
        "source": "sftp://host/out",
        "server_block": "adobe",
        "table": "web.hits",
        "on_overlap": "replace",
        "expect_every": "8d",
    }


def test_init_derives_glue_table_from_export_table(cli):
    cli("init", "export", *CLOUD_OPTIONS, "--export-table", "other-project.Web.Page-Hits_*")
    assert read_specs()["lake"]["glue"] == "web.page_hits"


def test_init_writes_nothing_at_stdin_eof(cli, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO())
    result = cli("init")
    assert (result.exit_code, read_tree()) == (2, {})
    assert "--yes" in result.stderr


def test_init_preserves_answers_containing_yaml_syntax(cli):
    query = "SELECT 'a: #b', \"{x}\" -- é\n  - name: not yaml\nFROM c.d"
    cli(
        "init",
        "fanout",
        *CLOUD_OPTIONS,
        "--query",
        query,
        "--member-field",
        "on",
        "--units",
        "no,1e3",
    )
    audience = read_specs()["audience"]
    assert (audience["query"], audience["member_field"]) == (query, "on")
    assert (audience["mode"], audience["unit_blocks"]) == ("mirror", {"no": "no", "1e3": "1e3"})
    assert cli("validate").exit_code == 0


@pytest.mark.parametrize(
    "invalid_option",
    [
        ["--reports", "sftp://me:hunter2@host/"],
        ["--lake", "gs://lake/x"],
        ["--lake", "folder"],
        ["--export-table", "daily"],
        ["--image", "registry:5000/standpipe:1"],
        ["--query", "SELECT '{{ $HOME }}'"],
        ["--units", "brand_a,Brand-A"],
    ],
)
def test_init_writes_nothing_for_invalid_option(cli, invalid_option):
    result = cli("init", *CLOUD_OPTIONS, *invalid_option)
    assert (result.exit_code, read_tree()) == (2, {})
    assert "hunter2" not in result.stderr


def test_init_keeps_existing_files_and_does_not_recreate_samples(cli, tmp_path):
    Path("Dockerfile").write_text("mine")
    Path(".gitignore").symlink_to("nowhere")
    assert cli("init", "--yes", "--dry-run").exit_code == 0
    assert list(read_tree()) == [Path("Dockerfile")]
    assert cli("init", "--yes", "--json").json["changes"]["Dockerfile"] == "kept"
    assert Path("Dockerfile").read_text() == "mine"
    assert not Path("nowhere").exists()
    os.renames("inbox/brand-a/Audience/audience.csv", "sent.csv")
    before = read_tree()
    assert "the answers were not written to it" in cli("init", "--yes", "--rolling").stderr
    assert read_tree() == before


def test_env_example_names_existing_block_fields(cli):
    cli("init", *CLOUD_OPTIONS, "--reports", "ftps://host/out")
    lines = Path(".env.example").read_text().splitlines()
    names = [line[10:-1].split("__") for line in lines if line.startswith("STANDPIPE_")]
    assert {name for _, name, _ in names} == {"ADOBE", "BRAND_A", "BRAND_B", "ALERTS"}
    assert all(field.lower() in BLOCK_TYPES[kind].model_fields for kind, _, field in names)


def test_init_reads_no_as_none_and_reprompts_for_invalid_table(cli, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("My Project\nNo\ndaily\nweb.hits\n\n"))
    result = cli("init", "export")
    assert "The answer must be a project's id" in result.stderr
    assert (read_specs()["lake"]["table"], read_specs()["lake"]["to"]) == (
        "web.hits",
        str(Path.cwd() / "lake/hits"),
    )


@pytest.mark.parametrize(
    "existing_content", [b"build\n.standpipe/\n", b"build", b"# .env\r\nbuild\r\n"]
)
def test_init_appends_missing_patterns_to_gitignore(cli, existing_content):
    (gitignore := Path(".gitignore")).write_bytes(existing_content)
    cli("init", "--yes", "--dry-run")
    assert gitignore.read_bytes() == existing_content
    for change in ("extended", "kept"):
        assert cli("init", "--yes", "--json").json["changes"][".gitignore"] == change
    assert gitignore.read_bytes().startswith(existing_content)
    assert gitignore.read_text().count(".standpipe/") == 1
    private_paths = ["build", ".env", ".standpipe/warehouse.duckdb", "reports/Report.zip"]
    subprocess.run(["git", "init", "--quiet"], check=True)
    ignored = subprocess.check_output(
        ["git", "check-ignore", *private_paths, ".env.example"], text=True
    )
    assert ignored.split() == private_paths


def test_init_warns_and_keeps_symlinked_gitignore(cli):
    Path("shared").write_text(".env\n")
    Path(".gitignore").symlink_to("shared")
    assert "Make Git ignore: .env .standpipe/" in cli("init", "--yes").stderr
    assert Path("shared").read_text() == ".env\n"


@pytest.mark.parametrize("is_in_use", [False, True])
def test_next_steps_note_missing_export_sample(cli, is_in_use):
    if is_in_use:
        Path(".standpipe").mkdir()
    assert ("# once analytics.ga_sessions_* is in" in cli("init", "--yes").stdout) == is_in_use


def test_init_rerun_after_failure_writes_complete_project(cli):
    Path("k8s").touch()
    assert cli("init", "--yes").exit_code == 1
    Path("k8s").unlink()
    assert "standpipe run adobe" in cli("init", "--yes").stdout
    assert Path("reports/Report.zip").exists()
