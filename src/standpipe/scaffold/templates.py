"""Renders a new project's files.

The shipped examples are edited as parsed YAML, so that an answer is never read as YAML syntax.
"""

import io
import re
import shlex
from collections.abc import Iterator
from importlib import metadata, resources
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from standpipe.scaffold import deployments, gitignore
from standpipe.scaffold.answers import InitAnswers, get_block_name
from standpipe.scaffold.wheel import build_installed_wheel

_EXAMPLES = resources.files("standpipe") / "examples"
_OVERLAY_PATH = "k8s/example/kustomization.yaml"
_LOGIN_FIELDS = {
    "SFTP": "HOST HOST_KEY USERNAME PASSWORD PRIVATE_KEY",
    "FTP": "HOST USERNAME PASSWORD",
}
_UNIT_FIELDS = "CLIENT_ID CLIENT_SECRET BASE_URL ACCOUNT_ID SECRET_CREATED"


def render_files(answers: InitAnswers, project_directory: Path) -> dict[str, bytes]:
    """Return the content of each file, by its path relative to `project_directory`."""
    manifests = dict(_read_tree(_EXAMPLES / "k8s", "k8s"))
    wheel_name, wheel = build_installed_wheel()
    return {
        "prefect.yaml": _render_prefect_yaml(answers, project_directory),
        ".env.example": _render_env_example(answers).encode(),
        gitignore.FILE_NAME: "\n".join([*gitignore.PRIVATE_PATTERNS, "__pycache__/", ""]).encode(),
        "Dockerfile": (resources.files(__package__) / "Dockerfile").read_bytes(),
        ".dockerignore": b"*\n!vendor\n!prefect.yaml\n!*.py\n",
        f"vendor/{wheel_name}": wheel,
        "vendor/constraints.txt": (_EXAMPLES / "constraints.txt").read_bytes(),
        **manifests,
        _OVERLAY_PATH: _render_overlay(answers, manifests[_OVERLAY_PATH]),
    }


def _read_tree(directory: Traversable, path: str) -> Iterator[tuple[str, bytes]]:
    for entry in sorted(directory.iterdir(), key=lambda child: child.name):
        if entry.is_file():
            yield f"{path}/{entry.name}", entry.read_bytes()
        else:
            yield from _read_tree(entry, f"{path}/{entry.name}")


def _render_prefect_yaml(answers: InitAnswers, project_directory: Path) -> bytes:
    document = _create_yaml().load((_EXAMPLES / "prefect.yaml").read_bytes())
    deployments.apply_answers(document, answers, project_directory)
    return re.sub(rb"(?<![:\n])\n+(?=  - name: )", b"\n\n", _dump_yaml(document))


def _render_overlay(answers: InitAnswers, example: bytes) -> bytes:
    document = _create_yaml().load(example)
    document["images"][0].update(newName=answers.image, newTag=metadata.version("standpipe"))
    project = answers.google_project or "my-project"
    values = {
        "PREFECT_API_URL": answers.prefect_api,
        "STANDPIPE_SUBSCRIPTION": f"projects/{project}/subscriptions/standpipe",
        "AWS_ROLE_ARN": answers.aws_role,
    }
    literals = document["configMapGenerator"][0]["literals"]
    for index, literal in enumerate(literals):
        if (name := literal.partition("=")[0]) in values:
            literals[index] = f"{name}={values[name]}"
    return _dump_yaml(document)


def _render_env_example(answers: InitAnswers) -> str:
    api_url = "http://127.0.0.1:4200/api" if answers.is_local else answers.prefect_api
    blocks = []
    if "ingest" in answers.pipelines and answers.login_kind:
        blocks.append((answers.login_kind, "adobe", _LOGIN_FIELDS[answers.login_kind]))
    if "fanout" in answers.pipelines and not answers.is_local:
        blocks += [("UNIT", get_block_name(unit), _UNIT_FIELDS) for unit in answers.units]
    lines = [
        "# Copy this to .env and fill it in. Then: set -a; . ./.env; set +a; standpipe blocks",
        "# Put values in single quotes. One that is left empty sets nothing.",
        f"PREFECT_API_URL={shlex.quote(api_url)}",
        "PREFECT_API_KEY=",
    ]
    for kind, name, fields in [*blocks, ("SLACK", "alerts", "URL")]:
        prefix = f"STANDPIPE_{kind}__{name.upper().replace('-', '_')}__"
        lines += ["", *(f"{prefix}{field}=" for field in fields.split())]
    return "\n".join([*lines, ""])


def _dump_yaml(values: Any) -> bytes:
    _create_yaml().dump(values, buffer := io.BytesIO())
    return buffer.getvalue().removeprefix(b"%YAML 1.1\n---\n")


def _create_yaml() -> YAML:
    """Return a YAML parser and emitter that preserves comments and anchors.

    It uses YAML 1.1, as Prefect does, in which an unquoted `no` is a boolean.
    """
    yaml = YAML()
    yaml.version, yaml.preserve_quotes, yaml.width = (1, 1), True, 10_000
    yaml.indent(mapping=2, sequence=4, offset=2)
    return yaml
