"""One interface to a user's pipelines of all kinds."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Final, NamedTuple, Self, override

from pydantic import ValidationError

from standpipe.errors import ConfigError, format_validation_error
from standpipe.fanout.spec import FanoutSpec
from standpipe.project.registry import DEFINITIONS, SPECS, PipelineDefinition
from standpipe.runtime.connections import Connections
from standpipe.runtime.dismissal import apply_dismissal
from standpipe.runtime.executor import Executor
from standpipe.runtime.pipeline_status import DeliveryAction, PipelineStatus
from standpipe.runtime.preflight import PreflightChecker
from standpipe.runtime.results import Result
from standpipe.runtime.spec import Spec
from standpipe.state import journal
from standpipe.state.file_names import select_state_files
from standpipe.state.layout import StateDirectory
from standpipe.state.run_history import report
from standpipe.state.run_history.record import RunRecord, list_run_files, load_runs
from standpipe.state.run_history.scope import RunScope, normalize_url

ENTRYPOINTS: Final = {f"standpipe.flows.{kind}:{kind}": kind for kind in SPECS}
_FILE_ENTRYPOINT = re.compile(rf"(?:.*[/\\])?flows[/\\]({'|'.join(SPECS)})\.py:\1")


class PipelineDeclaration(NamedTuple):
    """A pipeline's kind, name and flow parameters, not yet validated."""

    kind: str
    name: str
    parameters: dict[str, Any]

    @property
    def full_name(self) -> str:
        """KIND/NAME, which is also the deployment's name in Prefect."""
        return f"{self.kind}/{self.name}"


@dataclass(frozen=True)
class Pipeline:
    """A named pipeline with a validated spec. Its methods call its kind's `PipelineDefinition`."""

    kind: str
    name: str
    spec: Spec
    parameters: dict[str, Any] = field(default_factory=dict)
    """The flow's parameters other than `spec`."""

    @classmethod
    def from_parameters(cls, kind: str, name: str, parameters: dict[str, Any]) -> Self:
        """Build a pipeline from flow parameters. Raise `ConfigError` if its spec is invalid."""
        other_parameters = dict(parameters)
        raw_spec = other_parameters.pop("spec", {})
        try:
            spec = raw_spec if isinstance(raw_spec, Spec) else SPECS[kind].model_validate(raw_spec)
        except ValidationError as error:
            raise ConfigError(f"{kind}/{name}: {format_validation_error(error)}") from None
        return cls(kind, name, spec, other_parameters)

    @override
    def __str__(self) -> str:
        return f"{self.kind}/{self.name}"

    def with_settings(self, **settings: Any) -> Self:
        """Return a copy with `settings` applied to the spec, which is validated again."""
        spec = self.spec.model_dump(exclude_unset=True) | settings
        return replace(self, spec=self.from_parameters(self.kind, self.name, {"spec": spec}).spec)

    def run(self, connections: Connections, executor: Executor) -> Result:
        """Run the pipeline, and return its result."""
        return self._definition.run(self.spec, connections, executor)

    def run_preflight(self, connections: Connections, checker: PreflightChecker) -> None:
        """Run the pipeline's preflight checks, and add their findings to `checker`."""
        self._definition.run_preflight(self.spec, connections, checker)

    def get_run_scope(self) -> RunScope:
        """Return the scope that identifies this pipeline's runs in the run history."""
        return self._definition.get_run_scope(self.spec)

    def shares_history(self, other: Pipeline) -> bool:
        """Return whether the runs of both pipelines are recorded in one directory."""
        is_same_state = normalize_url(self.spec.state) == normalize_url(other.spec.state)
        return self.kind == other.kind and is_same_state

    def collect_status(
        self,
        connections: Connections,
        pipeline_status: PipelineStatus,
        recent_count: int,
        others: Sequence[Pipeline] = (),
    ) -> None:
        """Fill in `pipeline_status`, without the runs of `others`, even those on its targets."""
        scope = self.get_run_scope()
        other_scopes = [other.get_run_scope() for other in others if self.shares_history(other)]
        runs = report.find_runs(connections.open_state(self.spec), scope, other_scopes)
        pipeline_status.last_run = report.describe_last_run(runs, scope)
        pipeline_status.unresolved = [
            report.describe_failure(run) for run in runs if run.is_unresolved
        ]
        self._definition.collect_status(self.spec, connections, pipeline_status, recent_count)

    def find_ids(self, connections: Connections, id_prefix: str) -> dict[str, bool]:
        """Return the ids of the failed runs, or else of the files, that start with `id_prefix`.

        Each id maps to whether it belongs to this pipeline, not to another that shares its table.
        """
        run_ids = {run.id: True for run in self._find_failed_runs(connections, id_prefix)}
        actions = self._definition.actions
        if run_ids or not actions:
            return run_ids
        return actions.find_ids(self.spec, connections, id_prefix)

    def apply_action(
        self, connections: Connections, action: DeliveryAction, item_id: str
    ) -> Result:
        """Apply `action` to the failed run or the file whose id is `item_id`."""
        if runs := self._find_failed_runs(connections, item_id):
            mark_resolved = partial(
                report.dismiss_failure, connections.open_state(self.spec), runs[0]
            )
            failure = report.describe_failure(runs[0])
            return apply_dismissal(failure, action, self.spec.dry_run, mark_resolved)
        if not (actions := self._definition.actions):
            raise ConfigError(f"The failure {item_id} is already resolved. Run `standpipe status`.")
        return actions.apply(self.spec, connections, action, item_id)

    def _find_failed_runs(self, connections: Connections, id_prefix: str) -> list[RunRecord]:
        runs = report.find_runs(connections.open_state(self.spec), self.get_run_scope())
        return [run for run in runs if run.is_unresolved and run.id.startswith(id_prefix)]

    @property
    def _definition(self) -> PipelineDefinition[Any]:
        return DEFINITIONS[self.kind]


def get_pipeline_kind(entrypoint: object, parameters: object) -> str | None:
    """Return the kind of pipeline that a deployment runs, or None for any other flow.

    An entrypoint given as a file path counts only with a `spec` parameter, because a user's flow
    may have the same file name.
    """
    has_spec = isinstance(parameters, dict) and "spec" in parameters
    if has_spec and (match := _FILE_ENTRYPOINT.fullmatch(str(entrypoint))):
        return match[1]
    return ENTRYPOINTS.get(str(entrypoint))


def list_recorded_pipelines(state: str, connections: Connections) -> list[PipelineDeclaration]:
    """Return the pipelines that have run with the state store `state`, with their last settings."""
    root = connections.open_state(Spec(state=state))
    declarations = [
        _build_declaration(kind, entry.spec, state)
        for kind, definition in DEFINITIONS.items()
        if definition.has_journaled_settings
        for entry in journal.load_journal_records(root, kind)
    ]
    count_directory = root / StateDirectory.JOURNAL / "fanout"
    count_files = select_state_files(count_directory.list_files(), ".json")
    if count_files or list_run_files(root, "fanout"):
        # A spec with no source and no targets represents all fan-outs.
        spec = FanoutSpec.model_construct(state=state)
        declarations.append(PipelineDeclaration("fanout", "all", {"spec": spec}))
    return declarations


def find_unfinished_pipelines(state: str, connections: Connections) -> list[PipelineDeclaration]:
    """Return a pipeline for each run that is unresolved or in progress, oldest first.

    A run that fails early records no settings in the journal, so `list_recorded_pipelines` does not
    find it.
    """
    root = connections.open_state(Spec(state=state))
    return [
        _build_declaration(kind, run.settings, state)
        for kind in SPECS
        for run in load_runs(root, kind)
        if run.unfinished_targets
    ]


def parse_valid_pipelines(declarations: Sequence[PipelineDeclaration]) -> list[Pipeline]:
    """Return the pipelines whose settings are valid."""
    pipelines = []
    for declaration in declarations:
        with suppress(ConfigError):
            pipelines.append(Pipeline.from_parameters(*declaration))
    return pipelines


def _build_declaration(kind: str, settings: dict[str, Any], state: str) -> PipelineDeclaration:
    """Return the declaration for recorded `settings`, named after their table, inbox or `to`."""
    spec = journal.bind_to_state(settings, state)
    if kind == "fanout":
        return PipelineDeclaration(kind, spec.get("inbox") or ",".join(spec["to"]), {"spec": spec})
    if kind == "ingest" and not spec.get("source"):
        spec["reload"] = True
    return PipelineDeclaration(kind, spec.get("table") or spec["to"], {"spec": spec})
