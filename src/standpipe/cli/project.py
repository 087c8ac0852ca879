"""Selects the pipelines that a command acts on, and opens their connections.

Prefect is imported only when it is needed.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

lazy import httpx
lazy from prefect.client.orchestration import SyncPrefectClient, get_client
lazy from prefect.settings import get_current_settings
lazy from prefect.utilities.asyncutils import run_coro_as_sync
lazy from prefect.utilities.templating import apply_values, resolve_variables

from standpipe.errors import ConfigError, StandpipeError
from standpipe.project.pipelines import (
    PipelineDeclaration,
    find_unfinished_pipelines,
    get_pipeline_kind,
    list_recorded_pipelines,
    parse_valid_pipelines,
)
from standpipe.project.prefect_yaml import UNSET_VARIABLE, PrefectYaml, format_suggestion
from standpipe.runtime.connections import Connections
from standpipe.runtime.spec import Spec
from standpipe.state.run_history.record import has_runs
from standpipe.state.run_history.scope import normalize_url
lazy from standpipe.blocks.connections import create_connections

DEFAULT_PREFECT_YAML = Path("prefect.yaml")


def list_declarations(prefect_yaml: PrefectYaml) -> list[PipelineDeclaration]:
    """Return the Standpipe deployments in `prefect_yaml`, with their variables resolved."""
    return [
        PipelineDeclaration(
            kind,
            str(deployment.get("name")),
            _resolve_templates(deployment.get("parameters") or {}),
        )
        for deployment in prefect_yaml.deployments
        if isinstance(deployment, dict)
        and (kind := get_pipeline_kind(deployment.get("entrypoint"), deployment.get("parameters")))
    ]


def select_by_name(
    declarations: Sequence[PipelineDeclaration], name: str | None
) -> list[PipelineDeclaration]:
    """Return the declaration that `name` (NAME or FLOW/NAME) selects, or all if `name` is None.

    Raises `ConfigError` if `name` is unknown or ambiguous.
    """
    selected = [entry for entry in declarations if name in {None, entry.name, entry.full_name}]
    if name and not selected:
        names = [entry.name for entry in declarations]
        hint = format_suggestion(name, names) or f" There are: {', '.join(names) or 'none'}."
        raise ConfigError(f"There is no pipeline named {name}.{hint}")
    if name and len(selected) > 1:
        full_names = ", ".join(entry.full_name for entry in selected)
        raise ConfigError(f"The name {name} is ambiguous. Give one of {full_names}.")
    return selected


def find_declarations(
    name: str | None, file: Path | None, state: str | None
) -> list[PipelineDeclaration]:
    """Return the pipelines in prefect.yaml and those that have run with the default state store.

    If `file` or `state` is given, only the given ones are read. `name` selects one pipeline.
    """
    default_state = Spec().state
    declarations: list[PipelineDeclaration] = []
    has_history = False
    if file or (not state and DEFAULT_PREFECT_YAML.exists()):
        declarations += list_declarations(PrefectYaml(file or DEFAULT_PREFECT_YAML))
    if state or (not file and Path(default_state).is_dir()):
        with Connections() as connections:
            recorded_runs = list_recorded_pipelines(state or default_state, connections)
            unfinished = find_unfinished_pipelines(state or default_state, connections)
            has_history = has_runs(connections.open_state(Spec(state=state or default_state)))
        deployed_keys = set(map(_get_target_key, declarations))
        declarations += [
            entry for entry in recorded_runs if _get_target_key(entry) not in deployed_keys
        ]
        for candidate in unfinished:
            if not _is_listed(candidate, declarations):
                declarations.append(candidate)
    if not ((selected := select_by_name(declarations, name)) or has_history):
        raise ConfigError(
            f"Found no pipeline in {state or file or 'the current directory'}. Run the command "
            "in the directory of prefect.yaml, or set `state` to the state store of the runs."
        )
    return selected


def _is_listed(candidate: PipelineDeclaration, listed: Sequence[PipelineDeclaration]) -> bool:
    """Return whether one of `listed` already shows the runs of `candidate`."""
    return candidate in listed or any(
        pipeline.shares_history(other)
        and other.get_run_scope().shares_target(pipeline.get_run_scope().targets)
        for pipeline in parse_valid_pipelines([candidate])
        for other in parse_valid_pipelines(listed)
    )


def _get_target_key(declaration: PipelineDeclaration) -> tuple[str, str, str]:
    """Return the kind, the state store and the target of `declaration`.

    A deployment's runs are recorded like any others, so this key is what links them to it.
    """
    kind, _, parameters = declaration
    spec = dict(raw_spec) if isinstance(raw_spec := parameters.get("spec"), dict | Spec) else {}
    target = {"ingest": spec.get("table"), "export": normalize_url(str(spec.get("to")))}.get(kind)
    return kind, os.path.realpath(str(spec.get("state", Spec().state))), str(target)


def uses_blocks(spec: Spec) -> bool:
    """Return whether `spec` names a Block, which only a Prefect server can supply."""
    return any(getattr(spec, setting) for setting in spec.get_block_setting_names())


@contextmanager
def open_connections(spec: Spec) -> Iterator[Connections]:
    """Yield the connections for `spec`, using Prefect only if `spec` names a Block."""
    if not uses_blocks(spec):
        with Connections() as connections:
            yield connections
        return

    with open_prefect_client(), create_connections(spec) as connections:
        yield connections


@contextmanager
def open_prefect_client() -> Iterator[SyncPrefectClient]:
    """Yield a Prefect client, and translate its HTTP errors to `StandpipeError`.

    Raises `ConfigError` if no API URL is set, because Prefect would otherwise start a temporary
    server and save everything there.
    """
    if not (url := get_current_settings().api.url):
        raise ConfigError("Set PREFECT_API_URL, or run `prefect cloud login`.")
    try:
        with get_client(sync_client=True) as client:
            yield client
    except httpx.HTTPStatusError as error:
        status_code = error.response.status_code
        advice = (
            " Check PREFECT_API_URL and PREFECT_API_KEY." if status_code in {401, 403, 404} else ""
        )
        raise StandpipeError(f"Prefect at {url} returned HTTP {status_code}.{advice}") from None
    except httpx.HTTPError as error:
        raise StandpipeError(f"Cannot reach Prefect at {url}: {error}") from None


def _resolve_templates(parameters: dict[str, Any]) -> dict[str, Any]:
    """Substitute environment variables and Prefect variables, as `prefect deploy` does."""
    if "{{" not in str(parameters):
        return parameters

    if "prefect.variables." in str(parameters):
        with open_prefect_client():
            parameters = run_coro_as_sync(resolve_variables(parameters)) or {}
    resolved = cast(dict[str, Any], apply_values(parameters, {}, remove_notset=False))
    if unset := re.search(UNSET_VARIABLE, str(resolved)):
        raise ConfigError(f"The deployments use the environment variable {unset[1]}. Set it.")
    return resolved
