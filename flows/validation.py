"""Validates prefect.yaml as far as is possible without a Prefect server."""

import inspect
import re
from collections.abc import Iterator, Sequence
from datetime import timedelta
from fnmatch import fnmatchcase
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, get_args, override

from prefect.client.schemas.schedules import CronSchedule
from prefect.events.schemas.deployment_triggers import DeploymentEventTrigger
from prefect.utilities.templating import apply_values
from pydantic import TypeAdapter, ValidationError

from standpipe.errors import ConfigError, format_error_detail
from standpipe.export.spec import ExportSpec
from standpipe.fanout.spec import FanoutSpec
from standpipe.flows import check, export, fanout, ingest, job, run_dates
from standpipe.flows.events import FINALIZED_EVENT
from standpipe.project.pipelines import ENTRYPOINTS, get_pipeline_kind
from standpipe.project.prefect_yaml import (
    UNSET_VARIABLE,
    BadYamlError,
    PrefectYaml,
    YamlPath,
    format_suggestion,
)
from standpipe.project.registry import SPECS
from standpipe.project.secrets import find_secrets
from standpipe.runtime.formatting import format_count
from standpipe.runtime.results import Outcome, Result
from standpipe.runtime.spec import Spec
from standpipe.state.layout import StateDirectory

_FLOWS_BY_ENTRYPOINT = {
    f"{flow.fn.__module__}:{flow.fn.__name__}": flow
    for flow in (ingest.ingest, export.export, fanout.fanout, job.job, check.check)
}
_SECRET_MESSAGE = (
    "holds a secret, which Prefect would store and show. Put it in a Block, and name that."
)
_SPEC_OVERRIDE_MESSAGE = (
    "A trigger or a schedule must not set `spec`: Prefect replaces it whole, so its other settings "
    "would be lost. Add a deployment instead."
)
_FILE_KEYS = "name prefect-version build push pull definitions deployments"
_DEPLOYMENT_KEYS = (
    "name entrypoint flow_name description tags version version_type parameters work_pool schedule "
    "schedules triggers paused concurrency_limit enforce_parameter_schema build push pull sla"
)
_SCHEDULE_KEYS = "cron interval rrule timezone anchor_date day_or active slug replaces parameters"
_CONTAINER_TYPES = {"parameters": dict, "work_pool": dict, "schedules": list, "triggers": list}

YamlProblems = Iterator[tuple[YamlPath, str]]


class ValidationProblem(Outcome):
    """A problem in prefect.yaml, with its line number."""

    line: int


class ValidationResult(Result):
    """The problems found in one prefect.yaml."""

    summary_fields: ClassVar = ()

    file: str
    mistakes: list[ValidationProblem] = []

    @property
    @override
    def outcomes(self) -> Sequence[ValidationProblem]:
        return self.mistakes

    @override
    def format_headline(self) -> str:
        description = (
            format_count(len(self.mistakes), "problem") if self.mistakes else "no problems"
        )
        return f"{self.file} has {description}."


def validate_prefect_yaml(path: Path) -> ValidationResult:
    """Return every problem in the file at `path`, ordered by line number."""
    try:
        prefect_yaml = PrefectYaml(path)
    except BadYamlError as error:
        located_problems = {(error.line_number, error.reason)}
    else:
        located_problems = {
            (prefect_yaml.get_line_number(yaml_path), text)
            for yaml_path, text in _validate_file(prefect_yaml)
        }
        located_problems |= {
            (line, f"`{key}` is given twice.") for key, line in prefect_yaml.find_duplicate_keys()
        }
    mistakes = [
        ValidationProblem(name=f"{path}:{line}", line=line, problem=text)
        for line, text in sorted(located_problems)
    ]
    return ValidationResult(file=str(path), mistakes=mistakes)


def _validate_file(prefect_yaml: PrefectYaml) -> YamlProblems:
    yield from _find_unknown_keys(prefect_yaml.values, _FILE_KEYS.split())
    seen = []
    for index, entry in enumerate(prefect_yaml.deployments):
        if not (
            isinstance(entry, dict)
            and entry.get("name")
            and isinstance(entry.get("entrypoint"), str)
        ):
            yield ("deployments", index), "A deployment needs a `name` and an `entrypoint`."
            continue
        if (identity := (entry["name"], _normalize_entrypoint(entry))) in seen:
            yield ("deployments", index), f"{entry['name']} would replace the one above. Rename it."
        seen.append(identity)
        yield from _prefix_paths(("deployments", index), _validate_deployment(entry))


def _validate_deployment(deployment: dict[str, Any]) -> YamlProblems:
    yield from _find_unknown_keys(deployment, _DEPLOYMENT_KEYS.split())
    if mistyped_keys := [
        name
        for name, container_type in _CONTAINER_TYPES.items()
        if not isinstance(deployment.get(name) or container_type(), container_type)
    ]:
        for key in mistyped_keys:
            yield (
                (key,),
                f"`{key}` must be a {'list' if _CONTAINER_TYPES[key] is list else 'mapping'}.",
            )
        return
    entrypoint, parameters = _normalize_entrypoint(deployment), deployment.get("parameters") or {}
    secret_paths = list(find_secrets(parameters))
    yield from ((("parameters", *path), f"`{path[-1]}` {_SECRET_MESSAGE}") for path in secret_paths)
    if entrypoint not in _FLOWS_BY_ENTRYPOINT:
        is_module_path = ".py:" not in entrypoint
        hint = format_suggestion(entrypoint, list(_FLOWS_BY_ENTRYPOINT))
        if is_module_path and "standpipe" in entrypoint and hint:
            yield ("entrypoint",), f"`entrypoint` is not one of Standpipe's flows.{hint}"
        return  # the user's own flow
    for name in re.findall(UNSET_VARIABLE, str(_substitute_variables(parameters))):
        yield ("parameters",), f"The environment variable {name} is not set."
    schedules_and_triggers = dict(_list_schedules_and_triggers(deployment))
    for yaml_path, text in _validate_parameters(entrypoint, parameters):
        if not any(
            tuple(yaml_path[: len(secret_path)]) == secret_path for secret_path in secret_paths
        ):
            yield ("parameters", *yaml_path), text
    for yaml_path, entry in schedules_and_triggers.items():
        validate_entry = _validate_trigger if yaml_path[0] == "triggers" else _validate_schedule
        if isinstance(entry, dict):
            yield from _prefix_paths(
                yaml_path, chain(validate_entry(entry), _validate_overrides(entrypoint, entry))
            )
        else:
            yield yaml_path, "A schedule or a trigger must be a mapping, such as { cron: ... }."
    if spec := _try_parse_spec(entrypoint, parameters):
        yield from _validate_spec_in_deployment(spec, parameters, schedules_and_triggers)


def _normalize_entrypoint(deployment: dict[str, Any]) -> str:
    """Return the deployment's entrypoint, in module form if it is the path of a pipeline's flow."""
    entrypoint: str = deployment["entrypoint"]
    kind = get_pipeline_kind(entrypoint, deployment.get("parameters"))
    return f"standpipe.flows.{kind}:{kind}" if kind else entrypoint


def _list_schedules_and_triggers(deployment: dict[str, Any]) -> Iterator[tuple[YamlPath, Any]]:
    """Yield the path and value of each schedule and trigger of `deployment`."""
    if deployment.get("schedule"):
        yield ("schedule",), deployment["schedule"]
    for kind in ("schedules", "triggers"):
        yield from (
            ((kind, index), entry) for index, entry in enumerate(deployment.get(kind) or [])
        )


def _validate_parameters(entrypoint: str, parameters: dict[str, Any]) -> YamlProblems:
    flow_parameters = inspect.signature(_FLOWS_BY_ENTRYPOINT[entrypoint].fn).parameters
    settings = (
        list(SPECS[ENTRYPOINTS[entrypoint]].model_fields) if entrypoint in ENTRYPOINTS else []
    )
    if settings and "spec" not in parameters:
        yield (), "`parameters` needs a `spec`."
    for name, value in parameters.items():
        if name in flow_parameters:
            yield from _prefix_paths(
                (name,), _validate_value(name, flow_parameters[name].annotation, value)
            )
        elif name in settings:
            yield (name,), f"`{name}` belongs inside `spec`."
        else:
            yield (
                (name,),
                f"`{name}` is not a parameter.{format_suggestion(name, list(flow_parameters))}",
            )


def _validate_value(name: str, annotation: Any, value: Any) -> YamlProblems:
    try:
        TypeAdapter(annotation).validate_python(_substitute_variables(value))
    except ValidationError as error:
        fields = [
            key
            for member in (annotation, *get_args(annotation))
            for key in getattr(member, "model_fields", ())
        ]
        for detail in error.errors():
            if isinstance(detail["input"], str) and "{{" in detail["input"]:
                continue  # only a server can resolve the template
            choices = re.findall(r"'([^']+)'", detail.get("ctx", {}).get("expected", ""))
            is_extra = detail["type"] == "extra_forbidden"
            hint = format_suggestion(
                *((detail["loc"][-1], fields) if is_extra else (detail["input"], choices))
            )
            text = (
                format_error_detail(detail)
                if detail["loc"]
                else f"`{name}`: {format_error_detail(detail)}"
            )
            yield detail["loc"], f"{text}.{hint}"


def _validate_overrides(entrypoint: str, entry: dict[str, Any]) -> YamlProblems:
    """Validate the parameters that a trigger or a schedule sets."""
    parameters = entry.get("parameters") if isinstance(entry.get("parameters"), dict) else {}
    allowed_names = [
        parameter
        for parameter in inspect.signature(_FLOWS_BY_ENTRYPOINT[entrypoint].fn).parameters
        if parameter != "spec"
    ]
    for name in parameters or {}:
        if str(name).partition(".")[0] == "spec":
            yield ("parameters", name), _SPEC_OVERRIDE_MESSAGE
        elif name not in allowed_names:
            yield (
                ("parameters", name),
                f"`{name}` is not a parameter.{format_suggestion(name, allowed_names)}",
            )
    yield from (
        (("parameters", *path), f"`{path[-1]}` {_SECRET_MESSAGE}")
        for path in find_secrets(parameters)
    )


def _validate_schedule(schedule: dict[str, Any]) -> YamlProblems:
    yield from _find_unknown_keys(schedule, _SCHEDULE_KEYS.split())
    if "{{" in str(schedule):
        return
    if "interval" in schedule:
        yield from _prefix_paths(
            ("interval",), _validate_value("interval", timedelta, schedule["interval"])
        )
    try:
        CronSchedule(cron=schedule.get("cron", "* * * * *"), timezone=schedule.get("timezone"))
    except ValidationError as error:
        yield from (
            (detail["loc"], f"`{detail['loc'][0]}` is not valid.") for detail in error.errors()
        )


def _validate_trigger(raw_trigger: dict[str, Any]) -> YamlProblems:
    if raw_trigger.get("type", "event") != "event":
        return
    field_names = list(DeploymentEventTrigger.model_fields)
    yield from _find_unknown_keys(raw_trigger, field_names)
    try:
        trigger = DeploymentEventTrigger.model_validate(
            {name: raw_trigger[name] for name in field_names if name in raw_trigger}
        )
    except ValidationError as error:
        invalid_paths = (
            detail["loc"][:1] for detail in error.errors() if "{{" not in str(detail["input"])
        )
        yield from (
            (path, f"`{''.join(map(str, path)) or 'triggers'}` is not valid.")
            for path in invalid_paths
        )
        return
    if FINALIZED_EVENT in trigger.expect and trigger.threshold != 1:
        yield ("threshold",), "With a `threshold` above 1, Prefect drops events."


def _validate_spec_in_deployment(
    spec: Spec, parameters: dict[str, Any], schedules_and_triggers: dict[YamlPath, Any]
) -> YamlProblems:
    """Validate `spec` against its deployment's parameters, schedules and triggers."""
    spec_path = ("parameters", "spec")
    for name, path in spec.get_urls().items():
        if "://" not in path and "{{" not in path and not Path(path).expanduser().is_absolute():
            yield (*spec_path, name), f"`{name}` must be a URL or an absolute path in a deployment."
    triggers = {
        yaml_path: entry
        for yaml_path, entry in schedules_and_triggers.items()
        if yaml_path[0] == "triggers"
    }
    is_scheduled = len(triggers) < len(schedules_and_triggers)
    try:
        if isinstance(spec, FanoutSpec) and is_scheduled:
            spec.require_explicit_mode()
        if isinstance(spec, ExportSpec) and parameters.get("days"):
            run_dates.require_undated(spec)
    except ConfigError as error:
        yield spec_path, str(error)
    for yaml_path, trigger in triggers.items():
        match = isinstance(trigger, dict) and (trigger.get("match") or {})
        if not (isinstance(match, dict) and FINALIZED_EVENT in str(trigger.get("expect"))):
            continue
        if not is_scheduled:
            yield yaml_path, "Events can be lost. Add a schedule as a fallback."
        patterns = match.get("prefect.resource.id", "*")
        lease_url = f"{spec.state.rstrip('/')}/{StateDirectory.LEASES}/any.lease"
        patterns = map(str, patterns if isinstance(patterns, list) else [patterns])
        if "/." not in lease_url and any(fnmatchcase(lease_url, pattern) for pattern in patterns):
            yield (
                (*yaml_path, "match"),
                "The trigger matches Standpipe's own files in `state`. Narrow it.",
            )


def _try_parse_spec(entrypoint: str, parameters: dict[str, Any]) -> Spec | None:
    try:
        return SPECS[ENTRYPOINTS[entrypoint]].model_validate(
            _substitute_variables(parameters["spec"])
        )
    except KeyError, ValidationError:
        return None


def _substitute_variables(value: Any) -> Any:
    """Substitute environment variables in `value`, as `prefect deploy` does."""
    return apply_values(value, {}, remove_notset=False)


def _find_unknown_keys(mapping: dict[str, Any], known_keys: list[str]) -> YamlProblems:
    """Yield a problem for each key that is not in `known_keys`, since Prefect ignores those."""
    for key in mapping:
        if key not in known_keys:
            yield (key,), f"Prefect does not know `{key}`.{format_suggestion(key, known_keys)}"


def _prefix_paths(parent_path: YamlPath, problems: YamlProblems) -> YamlProblems:
    return (((*parent_path, *yaml_path), text) for yaml_path, text in problems)
