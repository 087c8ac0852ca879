"""The Prefect automations that detect dead runs and send alerts."""

from datetime import timedelta
from typing import Any
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.objects import StateType
from prefect.events.actions import ChangeFlowRunState, SendNotification
from prefect.events.schemas.automations import AutomationCore, EventTrigger, Posture
from prefect.exceptions import ObjectNotFound

from standpipe.errors import ConfigError
from standpipe.flows.states import COMPLETED_WITH_REJECTS, COMPLETED_WITH_WARNINGS, OVERDUE

_PIPELINE_FLOWS = ["ingest", "export", "fanout"]
_JOB_FLOW, _CHECK_FLOW = "standpipe-job", "standpipe-check"
_RUN_TEMPLATE = "{{ flow.name }} run {{ flow_run.name }}"
_LINK_TEMPLATE = "{{ flow_run | ui_url }}"


def build_automations(
    notification_block_id: UUID, heartbeat_timeout: timedelta, late_timeout: timedelta
) -> list[AutomationCore]:
    """Return Standpipe's automations, which send their alerts to `notification_block_id`.

    A run is marked as crashed after `heartbeat_timeout` without a heartbeat, and is reported once
    it has been late for `late_timeout`.
    """

    def build_alert(name: str, trigger: EventTrigger, subject: str, body: str) -> AutomationCore:
        action = SendNotification(
            block_document_id=notification_block_id, subject=subject, body=body
        )
        return AutomationCore(name=f"standpipe: {name}", trigger=trigger, actions=[action])

    end_states = f"Completed {COMPLETED_WITH_REJECTS} {OVERDUE} Failed Crashed Cancelling Cancelled"
    crash_action = ChangeFlowRunState(
        state=StateType.CRASHED,
        message="The run's heartbeat stopped, so its process or its pod has exited.",
    )
    return [
        AutomationCore(
            name="standpipe: crash silent runs",
            trigger=_build_timeout_trigger(
                "heartbeat",
                f"heartbeat AwaitingRetry Paused {end_states}",
                heartbeat_timeout,
                [*_PIPELINE_FLOWS, _JOB_FLOW],
            ),
            actions=[crash_action],
        ),
        # Jobs are excluded, because a Job's parent fails with it and reports the cause.
        build_alert(
            "failed and crashed runs",
            _build_flow_run_trigger(
                [*_PIPELINE_FLOWS, _CHECK_FLOW],
                expect=_get_event_names(f"Failed Crashed {COMPLETED_WITH_WARNINGS}"),
            ),
            f"{_RUN_TEMPLATE}: {{{{ event.resource['prefect.state-name'] }}}}",
            f"{{{{ flow_run.state.message }}}}\n{_LINK_TEMPLATE}",
        ),
        # Each scheduled run finds a stale source or an unresolved file again, so alert once a day.
        # Jobs are excluded, because a Job's parent ends as Overdue with it.
        build_alert(
            "silent sources",
            EventTrigger(
                expect=_get_event_names(OVERDUE),
                match_related={
                    "prefect.resource.role": "flow",
                    "prefect.resource.name": f"!{_JOB_FLOW}",
                },
                for_each={"related:deployment:prefect.resource.id"},
                within=timedelta(days=1),
            ),
            f"{_RUN_TEMPLATE}: {OVERDUE}",
            f"{{{{ flow_run.state.message }}}}\n{_LINK_TEMPLATE}",
        ),
        # Prefect marks a run as Late after 15 seconds, which any burst of files causes.
        build_alert(
            "late runs",
            _build_timeout_trigger(
                "Late", f"Pending Running {end_states}", late_timeout, _PIPELINE_FLOWS
            ),
            f"{_RUN_TEMPLATE}: Late",
            "The run has not started. Check that the worker is running and has a free slot.\n"
            f"{_LINK_TEMPLATE}",
        ),
        build_alert(
            "pools without a worker",
            EventTrigger(
                expect={"prefect.work-pool.not-ready"},
                match={"prefect.resource.name": ["standpipe", "standpipe-jobs"]},
            ),
            "{{ event.resource.name }} has no worker",
            "No run of this work pool starts until a worker is running.",
        ),
        build_alert(
            "failed actions",
            EventTrigger(
                expect={"prefect.automation.action.failed"},
                # Otherwise a broken notification Block would cause a trigger loop.
                match={"prefect.resource.name": "!standpipe: failed actions"},
            ),
            "The automation {{ event.resource.name }} failed",
            "{{ event.payload.reason }}",
        ),
    ]


def install_automation(client: SyncPrefectClient, automation: AutomationCore, dry_run: bool) -> str:
    """Create `automation`, or update the one with its name. Return "created" or "updated"."""
    existing = client.read_automations_by_name(automation.name)
    if existing and not dry_run:
        # An update sends only the fields that are set, which would leave out each action's type.
        replacement = AutomationCore(**automation.model_dump(exclude={"owner_resource"}))
        client.update_automation(existing[0].id, replacement)
    elif not dry_run:
        client.create_automation(automation)
    return "updated" if existing else "created"


def get_notification_block_id(client: SyncPrefectClient, slug: str) -> UUID:
    """Return the id of the Block `slug` (TYPE/NAME). Raise `ConfigError` unless it can notify."""
    type_slug, _, name = slug.partition("/")
    try:
        document = name and client.read_block_document_by_name(
            name, type_slug, include_secrets=False
        )
    except ObjectNotFound:
        document = None
    if not (document and document.block_schema and "notify" in document.block_schema.capabilities):
        raise ConfigError(
            f"There is no notification Block {slug}. Give TYPE/NAME, as `prefect block ls` shows."
        )
    return document.id


def _build_timeout_trigger(
    after: str, expected: str, within: timedelta, flows: list[str]
) -> EventTrigger:
    """Return a trigger that fires if no `expected` event follows `after` in time."""
    return _build_flow_run_trigger(
        flows,
        after=_get_event_names(after),
        expect=_get_event_names(expected),
        posture=Posture.Proactive,
        within=within,
    )


def _build_flow_run_trigger(flows: list[str], **trigger_fields: Any) -> EventTrigger:
    return EventTrigger(
        match={"prefect.resource.id": "prefect.flow-run.*"},
        match_related={"prefect.resource.role": "flow", "prefect.resource.name": flows},
        for_each={"prefect.resource.id"},
        **trigger_fields,
    )


def _get_event_names(names: str) -> set[str]:
    return {f"prefect.flow-run.{name}" for name in names.split()}
