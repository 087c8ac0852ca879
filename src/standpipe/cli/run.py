"""The `run` command, which runs a deployment locally or submits it to Prefect."""

import uuid
from contextlib import ExitStack
from datetime import date
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from standpipe.cli import output
from standpipe.cli.options import DryRunFlag, FileOption, JsonFlag, UrlOrPath
from standpipe.cli.overrides import list_overridable_settings, resolve_overrides, with_overrides
from standpipe.errors import ConfigError
from standpipe.fanout.spec import FanoutSpec
from standpipe.runtime.results import Result
lazy from standpipe.cli import progress, project
lazy from standpipe.fanout.inbox.settings import load_directory_settings
lazy from standpipe.fanout.rows.memory import limit_malloc_arenas
lazy from standpipe.fanout.targets import FanoutTarget
lazy from standpipe.flows import deployments, run_dates
lazy from standpipe.project.pipelines import Pipeline, PipelineDeclaration
lazy from standpipe.project.prefect_yaml import PrefectYaml
lazy from standpipe.runtime.executor import Executor, log_and_suppress_errors
lazy from standpipe.state.layout import StateDirectory
lazy from standpipe.storage.base import Location


@with_overrides(list_overridable_settings())
def run(
    deployment: str,
    source: UrlOrPath | None = None,
    /,
    *,
    to: Annotated[list[str] | None, Parameter(negative=(), json_list=False)] = None,
    submit: Annotated[bool, Parameter(negative=())] = False,
    reload: Annotated[bool, Parameter(negative=())] = False,
    since: date | None = None,
    until: date | None = None,
    file: FileOption = None,
    dry_run: DryRunFlag = False,
    json: JsonFlag = False,
    **overrides: Any,
) -> int:
    """Run a deployment, with its Blocks, leases and state, on its source or on one file.

    An option for one of the deployment's settings overrides it for this run.

    $ standpipe run adobe-weekly Resent.zip --submit

    $ standpipe run adobe-weekly --max-rejected 10

    $ standpipe run adobe-weekly --reload --since 2026-01-01

    Parameters
    ----------
    deployment
        The deployment's name.
    source
        A file to read instead of the deployment's source.
    to
        For a fan-out, UNIT/KEY instead of its targets. Required with a file for an inbox.
        For an export, another destination.
    submit
        Submit the run to Prefect, with the deployed settings, and stream its log.
    reload
        For an ingest, load archived deliveries again with the deployment's settings.
    since
        With --reload: the first day to load again. For an export, the first day to export.
    until
        With --reload: the last day to load again. For an export, the last day to export.
    """
    if submit:
        with project.open_prefect_client() as client:
            declarations = [
                PipelineDeclaration(kind, candidate.name, candidate.parameters)
                for kind, candidate in deployments.list_deployments(client)
            ]
    else:
        declarations = project.list_declarations(PrefectYaml(file or project.DEFAULT_PREFECT_YAML))
    (declaration,) = project.select_by_name(declarations, deployment)
    source = str(source) if source else None
    try:
        pipeline = Pipeline.from_parameters(*declaration)
    except ConfigError as error:
        raise ConfigError(f"{error} Correct the deployment's spec.") from None
    # Only the given options are set, since a reload treats each set field as an explicit choice.
    command_options = {
        "to": to,
        "reload": reload,
        "since": since,
        "until": until,
        "dry_run": dry_run,
    }
    overrides |= {name: value for name, value in command_options.items() if value}
    pipeline = _configure_run(pipeline, source, overrides)
    if isinstance(pipeline.spec, FanoutSpec) and not submit:
        limit_malloc_arenas()
    output.print_message(pipeline.spec.location_summary)
    with progress.show_progress():
        if submit:
            result = _submit_and_follow(pipeline, source)
        else:
            with project.open_connections(pipeline.spec) as connections:
                result = run_dates.apply_current_date(pipeline).run(connections, Executor())
    return output.print_result(result, json)


def _configure_run(pipeline: Pipeline, source: str | None, overrides: dict[str, Any]) -> Pipeline:
    """Return `pipeline` with the settings that `source` implies, and then with `overrides`."""
    settings = _get_source_settings(pipeline, source, overrides.get("to", [])) if source else {}
    current_settings = pipeline.spec.model_dump(exclude_unset=True) | settings
    settings |= resolve_overrides(pipeline.kind, pipeline.name, current_settings, overrides)
    if source and "reload" in overrides:
        raise ConfigError(f"`reload` reads the archive and takes no file. Omit {source}.")
    if pipeline.kind == "export" and "to" in overrides:
        settings["to"], *extra_destinations = overrides["to"]
        if extra_destinations:
            raise ConfigError(f"{pipeline} takes one `to`.")
    pipeline = pipeline.with_settings(**settings)
    if "append_date" in overrides and pipeline.spec.uses_warehouse:
        raise ConfigError(f"{pipeline} appends for the date of its run. Omit `append_date`.")
    return pipeline


def _get_source_settings(pipeline: Pipeline, source: str, to: list[str]) -> dict[str, Any]:
    """Return the settings with which `pipeline` reads `source` instead of its own source."""
    if pipeline.kind == "ingest":
        return {"source": source, "retry": True, "expect_every": None, "known_sources_only": True}
    if not isinstance(pipeline.spec, FanoutSpec):
        raise ConfigError(f"{pipeline} takes no file.")
    settings = _get_inbox_settings(pipeline.spec, to) if pipeline.spec.inbox else {}
    settings |= dict.fromkeys(["query", "table", "inbox", "only"])
    return settings | {"source": source, "fresh": {}}


def _get_inbox_settings(spec: FanoutSpec, to: list[str]) -> dict[str, Any]:
    """Return the settings that a file would get in the inbox directory that `to` names."""
    if len(to) != 1 or "*" in to[0] or "?" in to[0]:
        raise ConfigError(
            "An inbox file's target comes from its path. Set `to` to one UNIT/KEY for this file."
        )
    unit, _, key = to[0].partition("/")
    if not any(map(FanoutTarget(unit, key).matches, spec.target_patterns)):
        raise ConfigError(f"`to` is {to[0]}, but this inbox sends only to {', '.join(spec.to)}.")
    with project.open_connections(spec) as connections:
        return load_directory_settings(connections.resolve_url(spec.inbox or ""), to[0])


def _submit_and_follow(pipeline: Pipeline, source: str | None) -> Result:
    """Submit `pipeline` to Prefect, print its logs until it ends, and return its result.

    A local `source` is uploaded to the state store. The upload is deleted when the run ends or if
    the submission fails. It is kept if following stops early, because the run still reads it.
    """
    with (
        project.open_connections(pipeline.spec) as connections,
        project.open_prefect_client() as client,
        ExitStack() as cleanup,
    ):
        upload_directory = None
        if source and "://" not in source:
            if not (path := Path(source).expanduser().resolve()).is_file():
                raise ConfigError(f"There is no file {source}. --submit takes one file.")
            state = connections.open_state(pipeline.spec)
            upload_directory = state / StateDirectory.UPLOADS / uuid.uuid4().hex
            cleanup.callback(_delete_upload, upload_directory)
            # `source_from` can read the directory name and the file name, so both are kept.
            uploaded_file = upload_directory / (path.parent.name.lstrip(".") or "root") / path.name
            uploaded_file.upload_file(path)
            pipeline = pipeline.with_settings(source=str(uploaded_file))
        flow_run = deployments.submit_run(client, pipeline)
        try:
            output.print_message(
                f"Submitted as the run {flow_run.id}. Ctrl-C stops following it, but not the run."
            )
            return deployments.follow_run(client, flow_run, output.print_message)
        except BaseException as error:
            cleanup.pop_all()
            if upload_directory:
                output.print_message(
                    f"The run reads the upload in {upload_directory}. Delete it after the run ends."
                )
            if isinstance(error, KeyboardInterrupt):
                raise KeyboardInterrupt(
                    f"The run {flow_run.id} continues. Follow it in Prefect."
                ) from None
            raise


def _delete_upload(directory: Location) -> None:
    """Delete `directory`. A failure is only logged, so that it does not hide the run's result."""
    with log_and_suppress_errors(f"delete the upload in {directory}"):
        directory.delete_directory()
