"""The `validate` and `check` commands, which find problems before a run does."""

from contextlib import nullcontext
from pathlib import Path

from standpipe.cli import output
from standpipe.cli.options import DryRunFlag, FileOption, JsonFlag
from standpipe.errors import ConfigError
from standpipe.fanout.spec import FanoutSpec
from standpipe.runtime.results import ExitCode
lazy from standpipe.cli import project
lazy from standpipe.fanout.probe import probe as probe_account
lazy from standpipe.flows import cluster
lazy from standpipe.flows.check import check_deployment
lazy from standpipe.flows.validation import validate_prefect_yaml
lazy from standpipe.project.pipelines import Pipeline, PipelineDeclaration, parse_valid_pipelines
lazy from standpipe.project.prefect_yaml import PrefectYaml
lazy from standpipe.runtime.preflight import PreflightResult

_JOB_ENTRYPOINT = "standpipe.flows.job:job"


def validate(*, file: FileOption = None, json: JsonFlag = False) -> int:
    """Report every problem in prefect.yaml that can be found without a server.

    $ standpipe validate --file prefect.yaml
    """
    result = validate_prefect_yaml(file or project.DEFAULT_PREFECT_YAML)
    exit_code = ExitCode.USAGE_ERROR if result.status else ExitCode.SUCCESS
    return output.print_result(result, json, keep_setting_names=True, exit_code=exit_code)


def check(
    deployment: str | None = None,
    /,
    *,
    namespace: str | None = None,
    probe: str | None = None,
    config: str | None = None,
    file: FileOption = None,
    dry_run: DryRunFlag = False,
    json: JsonFlag = False,
) -> int:
    """Test every connection and permission that the deployments need. Only --probe writes.

    $ standpipe check adobe-weekly

    $ standpipe check --probe brand-a/standpipe_probe

    Parameters
    ----------
    deployment
        The deployment to check. By default all are checked, and the cluster if they use one.
    namespace
        Check only the cluster, with the manifests in this namespace.
    probe
        UNIT/KEY of a temporary data extension, which is created to test the API's behaviour and
        then deleted.
    config
        With --probe: a directory of UNIT.json files, instead of a deployment's Blocks.
    """
    if probe:
        return _run_probe(probe, config, deployment, file, dry_run, json)

    result = PreflightResult()
    if deployment or not namespace:
        prefect_yaml = PrefectYaml(file or project.DEFAULT_PREFECT_YAML)
        for declaration in project.select_by_name(
            project.list_declarations(prefect_yaml), deployment
        ):
            with project.open_prefect_client() if _needs_prefect(declaration) else nullcontext():
                result.findings += check_deployment(*declaration)
        has_jobs = any(
            isinstance(entry, dict) and entry.get("entrypoint") == _JOB_ENTRYPOINT
            for entry in prefect_yaml.deployments
        )
        namespace = namespace or ("standpipe" if has_jobs and not deployment else None)
    if namespace:
        result.findings += cluster.check_cluster(namespace)
    return output.print_result(result, json, keep_setting_names=True)


def _needs_prefect(declaration: PipelineDeclaration) -> bool:
    """Return whether checking `declaration` loads a Block. An invalid spec fails before that."""
    pipelines = parse_valid_pipelines([declaration])
    return any(project.uses_blocks(pipeline.spec) for pipeline in pipelines)


def _run_probe(
    target: str,
    config: str | None,
    name: str | None,
    file: Path | None,
    dry_run: bool,
    as_json: bool,
) -> int:
    """Probe `target` with the credentials from `config` or a deployment. Return the exit code."""
    unit_settings: dict[str, object] = {"config": config}
    if not config:
        declarations = project.select_by_name(
            project.list_declarations(PrefectYaml(file or project.DEFAULT_PREFECT_YAML)), name
        )
        specs = [
            pipeline.spec
            for pipeline in (Pipeline.from_parameters(*declaration) for declaration in declarations)
            if isinstance(pipeline.spec, FanoutSpec)
        ]
        unit = target.partition("/")[0]
        matching_specs = [
            candidate for candidate in specs if unit in candidate.unit_blocks
        ] or specs
        if not matching_specs:
            raise ConfigError(
                "No deployment has business units. Set `config` to a directory of UNIT.json files."
            )
        unit_settings = matching_specs[0].model_dump(
            include={"config", "unit_blocks", "gcp_block", "aws_block"}
        )
    settings = unit_settings | {"source": "probe", "to": [target], "dry_run": dry_run}
    spec = Pipeline.from_parameters("fanout", "probe", {"spec": settings}).spec
    assert isinstance(spec, FanoutSpec)
    with project.open_connections(spec) as connections:
        return output.print_result(probe_account(spec, connections), as_json)
