"""The `deliveries` commands, which act on one file by the id that `status` shows."""

import re
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from cyclopts import App, Parameter

from standpipe.cli import output
from standpipe.cli.options import DryRunFlag, FileOption, JsonFlag, StateOption
from standpipe.cli.overrides import resolve_overrides, with_overrides
from standpipe.errors import ConfigError, StandpipeError
from standpipe.ingest.spec import ReportSettings
from standpipe.runtime.pipeline_status import DeliveryAction
lazy from standpipe.cli import progress, project
lazy from standpipe.project.pipelines import Pipeline, PipelineDeclaration

deliveries = App(
    name="deliveries",
    help="Release, retry, skip or retract one file, by its id.\n\n"
    "$ standpipe deliveries retract 3f9a01c2b7de --dry-run",
)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class DeliveryOptions:
    """The options that all `deliveries` commands share."""

    deployment: Annotated[
        str | None, Parameter(help="The pipeline to search, and whose settings to use.")
    ] = None
    file: FileOption = None
    state: StateOption = None
    dry_run: DryRunFlag = False
    json: JsonFlag = False


_DEFAULT_OPTIONS = DeliveryOptions()
_LOAD_SETTINGS = [*ReportSettings.model_fields, "max_rejected"]
FileIdArgument = Annotated[str, Parameter(help="The id from status, or its first six characters.")]


@deliveries.command
@with_overrides(_LOAD_SETTINGS)
def release(
    id: FileIdArgument,  # noqa: A002
    /,
    *,
    on_overlap: Literal["replace", "append", "fill"] | None = None,
    replace_foreign_rows: Annotated[bool, Parameter(negative=())] = False,
    options: DeliveryOptions = _DEFAULT_OPTIONS,
    **overrides: Any,
) -> int:
    """Load a held delivery now, or return a held file to its inbox.

    An inbox file that is held for overlapping an earlier append is then appended in full.

    $ standpipe deliveries release 3f9a01c2b7de --on-overlap replace

    Parameters
    ----------
    on_overlap
        For a delivery: whether to replace the rows that it overlaps, append to them, or fill only
        the periods that have no rows.
    replace_foreign_rows
        Let replace also delete rows that Standpipe did not load.
    """
    settings = {"on_overlap": on_overlap, "replace_foreign_rows": replace_foreign_rows}
    overrides |= {name: value for name, value in settings.items() if value}
    return _run_action("release", id, options, **overrides)


@deliveries.command
@with_overrides(_LOAD_SETTINGS)
def retry(
    id: FileIdArgument,  # noqa: A002
    /,
    *,
    options: DeliveryOptions = _DEFAULT_OPTIONS,
    **overrides: Any,
) -> int:
    """Load a failed, skipped or retracted delivery now, or return a quarantined file to its inbox.

    $ standpipe deliveries retry 3f9a01c2b7de

    $ standpipe deliveries retry 3f9a01c2b7de --encoding cp1252 --max-rejected 10
    """
    return _run_action("retry", id, options, **overrides)


@deliveries.command
def skip(id: FileIdArgument, /, *, options: DeliveryOptions = _DEFAULT_OPTIONS) -> int:  # noqa: A002
    """Skip a held or failed delivery, delete a file from quarantine, or dismiss a failure.

    $ standpipe deliveries skip 3f9a01c2b7de
    """
    return _run_action("skip", id, options)


@deliveries.command
def retract(id: FileIdArgument, /, *, options: DeliveryOptions = _DEFAULT_OPTIONS) -> int:  # noqa: A002
    """Remove a delivery's rows, and restore the rows that it replaced from the archive.

    $ standpipe deliveries retract 3f9a01c2b7de --dry-run
    """
    return _run_action("retract", id, options)


def _run_action(
    action: DeliveryAction, id_prefix: str, options: DeliveryOptions, **overrides: object
) -> int:
    """Apply `action` to the file whose id starts with `id_prefix`, and return the exit code."""
    if not re.fullmatch(r"[\da-f]{6,24}", id_prefix := id_prefix.lower()):
        raise ConfigError("Give an id as `standpipe status` shows it, or its first six characters.")
    declarations = project.find_declarations(options.deployment, options.file, options.state)
    pipeline, file_id = _find_owning_pipeline(declarations, id_prefix)
    if overrides and pipeline.kind != "ingest":
        names = " and ".join(f"`{setting}`" for setting in overrides)
        raise ConfigError(
            f"{file_id} is not an ingest's delivery, so omit {names}. An inbox file is sent with "
            "the settings of its deployment and of its directory's _settings.json."
        )
    if overrides:
        current_settings = pipeline.spec.model_dump(exclude_unset=True)
        pipeline = pipeline.with_settings(
            **resolve_overrides("ingest", pipeline.name, current_settings, overrides)
        )
    spec = pipeline.spec.model_copy(update={"dry_run": options.dry_run})
    output.print_message(f"{pipeline}  {spec.location_summary}")
    with progress.show_progress(), project.open_connections(spec) as connections:
        result = replace(pipeline, spec=spec).apply_action(connections, action, file_id)
    return output.print_result(result, options.json)


def _find_owning_pipeline(
    declarations: list[PipelineDeclaration], id_prefix: str
) -> tuple[Pipeline, str]:
    """Return the pipeline that has the file whose id starts with `id_prefix`, and the full id.

    Among pipelines that share a table, the one whose source contains the file is preferred. Raises
    `ConfigError` if no file or more than one file matches.
    """
    matches, read_errors = [], []
    for declaration in declarations:
        try:
            pipeline = Pipeline.from_parameters(*declaration)
            with project.open_connections(pipeline.spec) as connections:
                file_ids = pipeline.find_ids(connections, id_prefix)
        except (StandpipeError, OSError) as error:
            read_errors.append(f"{declaration.name} cannot be read: {error}")
        else:
            matches += [
                (not is_in_source, pipeline, file_id) for file_id, is_in_source in file_ids.items()
            ]
    if not matches:
        raise ConfigError(" ".join([f"No file has the id {id_prefix}.", *read_errors]))
    distinct_files = {
        (file_id, owner.spec.state, getattr(owner.spec, "table", None))
        for _, owner, file_id in matches
    }
    if len(distinct_files) > 1:
        candidates = ", ".join(sorted({f"{file_id} in {owner}" for _, owner, file_id in matches}))
        raise ConfigError(
            f"The id {id_prefix} matches {candidates}. Give more of the id, or --deployment."
        )
    return min(matches, key=lambda match: match[0])[1:]
