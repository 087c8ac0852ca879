"""The `blocks`, `automations` and `bridge` commands. They need a Prefect server."""

import os
import re
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from standpipe.cli import output
from standpipe.cli.options import DryRunFlag, JsonFlag
from standpipe.errors import ConfigError
lazy from standpipe.blocks import environment
lazy from standpipe.cli.project import open_prefect_client
lazy from standpipe.flows.automations import (
    build_automations,
    get_notification_block_id,
    install_automation,
)
lazy from standpipe.flows.bridge import relay_notifications
lazy from standpipe.runtime.logs import configure_logging


def blocks(*, dry_run: DryRunFlag = False, json: JsonFlag = False) -> int:
    """Register the Block types, and create or update Blocks from the environment.

    A variable is STANDPIPE_KIND__NAME__FIELD. KIND is FTP, SFTP, UNIT, GCP, AWS, SLACK or TEAMS.

    $ STANDPIPE_UNIT__BRAND_A__CLIENT_SECRET=... standpipe blocks
    """
    with open_prefect_client() as client:
        changes = environment.plan_block_changes(client, os.environ)
        if not dry_run:
            environment.register_block_types()
            for change in changes:
                change.block.save(change.name, overwrite=True)
    actions = {
        block_change.slug: "created" if block_change.is_new else "updated"
        for block_change in changes
    }
    if not actions:
        output.print_message(
            "Found no variable named STANDPIPE_KIND__NAME__FIELD, so no Block is saved."
        )
    output.print_changes(actions, dry_run, json)
    return 0


def automations(
    *,
    notify: str,
    silent_minutes: Annotated[float, Parameter(validator=validators.Number(gte=7))] = 10,
    late_minutes: Annotated[float, Parameter(validator=validators.Number(gte=1))] = 15,
    dry_run: DryRunFlag = False,
    json: JsonFlag = False,
) -> int:
    """Create or update the automations that send alerts and mark runs without heartbeats Crashed.

    $ standpipe automations --notify slack-webhook/alerts

    Parameters
    ----------
    notify
        The notification Block, as TYPE/NAME.
    silent_minutes
        The heartbeat timeout. Prefect sends a heartbeat every three minutes.
    late_minutes
        The delay after which a late run causes an alert.
    """
    with open_prefect_client() as client:
        block = get_notification_block_id(client, notify)
        timeouts = timedelta(minutes=silent_minutes), timedelta(minutes=late_minutes)
        actions = {
            automation.name: install_automation(client, automation, dry_run)
            for automation in build_automations(block, *timeouts)
        }
    output.print_changes(actions, dry_run, json)
    return 0


def bridge(
    subscription: Annotated[str, Parameter(env_var="STANDPIPE_SUBSCRIPTION")],
    *,
    heartbeat: Path | None = None,
) -> int:
    """Turn GCS notifications from Pub/Sub into Prefect events, until stopped.

    $ standpipe bridge projects/my-project/subscriptions/standpipe

    Parameters
    ----------
    subscription
        A pull subscription, as projects/PROJECT/subscriptions/NAME.
    heartbeat
        A file to touch whenever all received notifications are relayed, for a liveness probe.
    """
    if not re.fullmatch(r"projects/[^/]+/subscriptions/[^/]+", subscription):
        raise ConfigError("The subscription must be projects/PROJECT/subscriptions/NAME.")

    with open_prefect_client() as client, suppress(KeyboardInterrupt):
        configure_logging(output.StderrLogHandler())
        output.print_message(f"Relaying {subscription} to {client.api_url}.")
        relay_notifications(subscription, client, heartbeat.touch if heartbeat else lambda: None)
    return 0
