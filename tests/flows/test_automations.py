import json
import uuid
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from prefect.blocks.notifications import CustomWebhookNotificationBlock
from prefect.events import Event
from prefect.events.actions import RunDeployment
from prefect.events.schemas.automations import AutomationCore, EventTrigger
from prefect.states import Completed, Crashed, Failed, Late, Running

from standpipe.flows import automations
from standpipe.flows.export import export
from tests.fixtures import wait_until
from tests.flows.deployment_harness import DeploymentHarness
from tests.flows.settings import save_block
from tests.servers import running

pytestmark = [pytest.mark.usefixtures("server"), pytest.mark.xdist_group("prefect")]


class AlertWebhookHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.alerts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response_only(204)
        self.end_headers()


@pytest.fixture
def alerts(cli, client):
    (webhook_server := ThreadingHTTPServer((running.HOST, 0), AlertWebhookHandler)).alerts = []
    with running.run_in_thread(webhook_server) as port:
        block = CustomWebhookNotificationBlock(
            name="pager",
            url=f"http://{running.HOST}:{port}/",
            json_data={"subject": "{{subject}}", "body": "{{body}}"},
        )
        slug = f"custom-webhook/{save_block(block)}"
        for expected_action in ("created", "updated"):
            assert set(cli("automations", "--notify", slug, "--json").json["changes"].values()) == {
                expected_action
            }
        timeouts = [timedelta(seconds=12)] * 2  # shorter than the command allows
        for automation in automations.build_automations(
            automations.get_notification_block_id(client, slug), *timeouts
        ):
            automations.install_automation(client, automation, dry_run=False)
        yield webhook_server.alerts


def post_event(client, name, resource, related=()):
    event = Event(event=name, resource=resource, related=list(related))
    client.request("POST", "/events", json=[event.model_dump(mode="json")])


def test_automations_alert_on_each_failure_kind_and_nothing_else(client, alerts):
    deployment = DeploymentHarness(client, export)

    def create_run(name, *states):
        flow_run = client.create_flow_run_from_deployment(deployment.id, name=name)
        for state in states:
            client.set_flow_run_state(flow_run.id, state, force=True)
        return flow_run

    def send_heartbeat(flow_run):
        flow = {"prefect.resource.id": f"prefect.flow.{flow_run.flow_id}"}
        flow |= {"prefect.resource.role": "flow", "prefect.resource.name": "export"}
        resource = {"prefect.resource.id": f"prefect.flow-run.{flow_run.id}"}
        post_event(client, "prefect.flow-run.heartbeat", resource, [flow])

    # The server loads new automations after a short delay.
    wait_until(lambda: create_run("probe", Failed()) and alerts, poll_seconds=1)
    finished = create_run("finished", Running())
    send_heartbeat(finished)
    client.set_flow_run_state(finished.id, Completed(name="CompletedWithRejects"))
    create_run("a-little-late", Late(scheduled_time=datetime.now(UTC)), Running())
    send_heartbeat(dead_run := create_run("silent", Running()))
    create_run("late", Late(scheduled_time=datetime.now(UTC)))
    create_run("failed", Failed(message="No such {{ table }}."))
    create_run("crashed", Crashed())
    create_run("expiring", Completed(name="CompletedWithWarnings"))
    for _ in range(3):
        create_run("quiet", Failed(name="Overdue"))
    invalid_action = RunDeployment(deployment_id=uuid.uuid4(), source="selected")
    client.create_automation(
        AutomationCore(name="wake", trigger=EventTrigger(expect={"ping"}), actions=[invalid_action])
    )
    pool = {"prefect.resource.id": "prefect.work-pool.1", "prefect.resource.name": "standpipe"}
    post_event(client, "prefect.work-pool.not-ready", pool)

    def get_alerts():
        return {
            alert["subject"]: alert["body"] for alert in alerts if "probe" not in alert["subject"]
        }

    def has_action_failed():
        post_event(client, "ping", {"prefect.resource.id": "ping"})
        return "The automation wake failed" in get_alerts()

    wait_until(has_action_failed, poll_seconds=1)
    expected = {
        "export run silent: Crashed",
        "export run late: Late",
        "export run failed: Failed",
        "export run crashed: Crashed",
        "export run expiring: CompletedWithWarnings",
        "export run quiet: Overdue",
        "standpipe has no worker",
        "The automation wake failed",
    }
    wait_until(lambda: expected <= set(get_alerts()), timeout_seconds=90, poll_seconds=0.2)
    # Prefect runs the action before it closes the window, so the crash may trigger it again.
    tolerated_alert = (
        "The automation standpipe: crash silent runs failed",
        "Failed to set state: Run is already in terminal state CRASHED.",
    )
    assert {alert[0] for alert in get_alerts().items() if alert != tolerated_alert} == expected
    assert sum("quiet" in alert["subject"] for alert in alerts) == 1
    assert get_alerts()["export run failed: Failed"].startswith("No such {{ table }}.\n")
    assert "heartbeat stopped" in client.read_flow_run(dead_run.id).state.message


def test_automations_command_requires_notification_block(cli):
    result = cli("automations", "--notify", "alerts")
    assert (result.exit_code, "no notification Block alerts" in result.stderr) == (2, True)
