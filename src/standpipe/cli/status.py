"""The `status` command, which shows the state of each pipeline."""

import shlex
from json import dumps
from typing import Annotated

from cyclopts import Parameter, validators

from standpipe.cli import output
from standpipe.cli.options import FileOption, JsonFlag, StateOption
from standpipe.errors import StandpipeError
from standpipe.runtime.formatting import format_cell
from standpipe.runtime.pipeline_status import BlockedFile, PipelineStatus, UnresolvedFailure
from standpipe.runtime.results import ExitCode
lazy from standpipe.cli import project
lazy from standpipe.project.pipelines import Pipeline, PipelineDeclaration, parse_valid_pipelines

_MAX_GAPS_SHOWN = 10


def status(
    deployment: str | None = None,
    /,
    *,
    last: Annotated[int, Parameter(validator=validators.Number(gte=0))] = 5,
    file: FileOption = None,
    state: StateOption = None,
    json: JsonFlag = False,
) -> int:
    """Show each pipeline's last run, what is unresolved, and the command that resolves it.

    $ standpipe status adobe-weekly --last 30

    Parameters
    ----------
    deployment
        The pipeline to show. By default all are shown.
    last
        The number of deliveries or partitions to list.
    """
    declarations = project.find_declarations(None, file, state)
    pipelines = parse_valid_pipelines(declarations)
    reports = [
        _get_status(declaration, last, pipelines)
        for declaration in project.select_by_name(declarations, deployment)
    ]
    location_options = [
        argument
        for option, value in {"--file": file, "--state": state}.items()
        if value
        for argument in (option, str(value))
    ]
    for report in reports:
        items: list[BlockedFile | UnresolvedFailure] = [*report.stuck, *report.unresolved]
        for item in items:
            item.commands = [
                f"{command} {shlex.join(location_options)}".strip() for command in item.commands
            ]
    unhealthy_count = sum(report.needs_attention for report in reports)
    exit_code = ExitCode.FAILED if unhealthy_count else ExitCode.SUCCESS
    if json:
        for report in reports:  # for programs that read only `alerts`
            report.alerts = [*report.alerts, *(item.why for item in report.unresolved)]
        print(
            dumps(
                {
                    "status": exit_code,
                    "pipelines": [report.model_dump(mode="json") for report in reports],
                }
            )
        )
        return exit_code
    for report in reports:
        _print_status(report)
    print(
        f"Attention needed in {unhealthy_count} of {len(reports)}."
        if unhealthy_count
        else "Nothing needs attention."
    )
    return exit_code


def _get_status(
    declaration: PipelineDeclaration, recent_count: int, pipelines: list[Pipeline]
) -> PipelineStatus:
    """Return the pipeline's status. A read error is stored in `PipelineStatus.problem`."""
    report = PipelineStatus(name=declaration.full_name)
    try:
        pipeline = Pipeline.from_parameters(*declaration)
        with project.open_connections(pipeline.spec) as connections:
            pipeline.collect_status(connections, report, recent_count, pipelines)
    except (StandpipeError, OSError) as error:
        report.problem = str(error)
    return report


def _print_status(report: PipelineStatus) -> None:
    print(output.escape_control_characters(f"{report.name}  {report.headline}".strip()))
    last_run = report.last_run.describe() if report.last_run else "No run is recorded."
    print(f"  {output.escape_control_characters(last_run)}")
    if report.recent:
        rows = [[format_cell(value) for value in row.values()] for row in report.recent]
        output.print_table([list(report.recent[0]), *rows], indent="  ")
    lines = [f"Cannot be read: {report.problem}"] if report.problem else []
    for source, gaps in report.missing.items():
        overflow_note = (
            f", and {len(gaps) - _MAX_GAPS_SHOWN} earlier gaps"
            if len(gaps) > _MAX_GAPS_SHOWN
            else ""
        )
        source_label = "" if source == "default" else f" from {source}"
        lines.append(f"Missing{source_label}: {', '.join(gaps[-_MAX_GAPS_SHOWN:])}{overflow_note}.")
    lines += report.alerts
    for blocked_file in report.stuck:
        lines += [
            f"{blocked_file.name} is {blocked_file.condition}: {blocked_file.why}",
            *(f"  {command}" for command in blocked_file.commands),
        ]
    for item in report.unresolved:
        lines += [item.describe(), *(f"  {command}" for command in item.commands)]
    for line in lines:
        print(f"  {output.escape_control_characters(output.format_as_options(line))}")
    print()
