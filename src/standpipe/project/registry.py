"""The table of pipeline kinds: each kind's spec and the functions that implement it.

Only the specs are imported with this module. Every other module is imported when one of its
functions is first called, so that `standpipe --help` loads no data or cloud library.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Final, Literal

from standpipe.export.spec import ExportSpec
from standpipe.fanout.spec import FanoutSpec
from standpipe.ingest.spec import IngestSpec
from standpipe.runtime.spec import Spec
lazy from standpipe.export import pipeline as export_pipeline
lazy from standpipe.export import preflight as export_preflight
lazy from standpipe.export import run_scope as export_run_scope
lazy from standpipe.export import status as export_status
lazy from standpipe.fanout import actions as fanout_actions
lazy from standpipe.fanout import pipeline as fanout_pipeline
lazy from standpipe.fanout import preflight as fanout_preflight
lazy from standpipe.fanout import run_scope as fanout_run_scope
lazy from standpipe.fanout import status as fanout_status
lazy from standpipe.ingest import actions as ingest_actions
lazy from standpipe.ingest import pipeline as ingest_pipeline
lazy from standpipe.ingest import preflight as ingest_preflight
lazy from standpipe.ingest import run_scope as ingest_run_scope
lazy from standpipe.ingest import status as ingest_status
lazy from standpipe.runtime.connections import Connections
lazy from standpipe.runtime.executor import Executor
lazy from standpipe.runtime.pipeline_status import DeliveryAction, PipelineStatus
lazy from standpipe.runtime.preflight import PreflightChecker
lazy from standpipe.runtime.results import Result
lazy from standpipe.state.run_history.scope import RunScope

PipelineKind = Literal["ingest", "export", "fanout"]

# `dataclass` evaluates its fields' annotations, which would trigger the lazy imports. The value of
# a `type` statement is not evaluated.
type RunFunction[S] = Callable[[S, Connections, Executor], Result]
type PreflightFunction[S] = Callable[[S, Connections, PreflightChecker], None]
type RunScopeFunction[S] = Callable[[S], RunScope]
type StatusFunction[S] = Callable[[S, Connections, PipelineStatus, int], None]
type FindIdsFunction[S] = Callable[[S, Connections, str], dict[str, bool]]
type ActionFunction[S] = Callable[[S, Connections, DeliveryAction, str], Result]


@dataclass(frozen=True, kw_only=True)
class ItemActions[S: Spec]:
    """The functions behind `standpipe deliveries`, for a kind that tracks single files."""

    find_ids: FindIdsFunction[S]
    apply: ActionFunction[S]


@dataclass(frozen=True, kw_only=True)
class PipelineDefinition[S: Spec]:
    """One kind of pipeline, whose functions take a spec of type `S`."""

    kind: PipelineKind
    """The name of its command and of its flow."""
    spec_type: type[S]
    has_journaled_settings: bool
    """Whether a run saves its settings in the state store's journal."""
    run: RunFunction[S]
    run_preflight: PreflightFunction[S]
    get_run_scope: RunScopeFunction[S]
    collect_status: StatusFunction[S]
    actions: ItemActions[S] | None = None


def _defer[**P, R](get_function: Callable[[], Callable[P, R]]) -> Callable[P, R]:
    """Return a function that looks up its target, and so imports its module, only when called."""

    def call_function(*arguments: P.args, **keywords: P.kwargs) -> R:
        return get_function()(*arguments, **keywords)

    return call_function


INGEST: Final = PipelineDefinition[IngestSpec](
    kind="ingest",
    spec_type=IngestSpec,
    has_journaled_settings=True,
    run=_defer(lambda: ingest_pipeline.run),
    run_preflight=_defer(lambda: ingest_preflight.run_preflight),
    get_run_scope=_defer(lambda: ingest_run_scope.get_run_scope),
    collect_status=_defer(lambda: ingest_status.collect_status),
    actions=ItemActions[IngestSpec](
        find_ids=_defer(lambda: ingest_actions.find_item_ids),
        apply=_defer(lambda: ingest_actions.apply_action),
    ),
)
EXPORT: Final = PipelineDefinition[ExportSpec](
    kind="export",
    spec_type=ExportSpec,
    has_journaled_settings=True,
    run=_defer(lambda: export_pipeline.run),
    run_preflight=_defer(lambda: export_preflight.run_preflight),
    get_run_scope=_defer(lambda: export_run_scope.get_run_scope),
    collect_status=_defer(lambda: export_status.collect_status),
)
FANOUT: Final = PipelineDefinition[FanoutSpec](
    kind="fanout",
    spec_type=FanoutSpec,
    has_journaled_settings=False,
    run=_defer(lambda: fanout_pipeline.run),
    run_preflight=_defer(lambda: fanout_preflight.run_preflight),
    get_run_scope=_defer(lambda: fanout_run_scope.get_run_scope),
    collect_status=_defer(lambda: fanout_status.collect_status),
    actions=ItemActions[FanoutSpec](
        find_ids=_defer(lambda: fanout_actions.find_item_ids),
        apply=_defer(lambda: fanout_actions.apply_action),
    ),
)

_ALL_DEFINITIONS: Final[list[PipelineDefinition[Any]]] = [INGEST, EXPORT, FANOUT]
DEFINITIONS: Final[dict[str, PipelineDefinition[Any]]] = {
    definition.kind: definition for definition in _ALL_DEFINITIONS
}
SPECS: Final[dict[str, type[Spec]]] = {
    kind: definition.spec_type for kind, definition in DEFINITIONS.items()
}
SETTING_NAMES: Final = frozenset(name for spec in SPECS.values() for name in spec.model_fields)
"""The names of the settings of all kinds."""
