"""Pulls GCS notifications from Pub/Sub and posts them to Prefect. It opens no listening port."""

import logging
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

import httpx
from google.api_core.exceptions import DeadlineExceeded
from google.cloud.pubsub_v1 import SubscriberClient
from google.pubsub_v1 import ReceivedMessage
from prefect.client.orchestration import SyncPrefectClient

from standpipe.flows.events import FINALIZED_EVENT, build_event
from standpipe.storage.google import load_default_credentials, translate_errors

log = logging.getLogger(__name__)

_MAX_MESSAGES, _PULL_TIMEOUT_SECONDS, _RETRY_DELAY_SECONDS = 100, 30, 5


def relay_notifications(
    subscription: str, prefect: SyncPrefectClient, on_success: Callable[[], object]
) -> None:
    """Relay notifications until interrupted, and call `on_success` after each relayed pull.

    A message is acknowledged only after Prefect has accepted its event. Otherwise Pub/Sub
    redelivers it, and it gets the same event id.
    """
    pubsub = _create_subscriber()
    while True:
        with translate_errors(f"pull from {subscription}"):
            received = _pull_messages(pubsub, subscription)
            ack_ids = [message.ack_id for message in received]
            if not _try_post_events(received, prefect):
                time.sleep(_RETRY_DELAY_SECONDS)
                pubsub.modify_ack_deadline(
                    subscription=subscription, ack_ids=ack_ids, ack_deadline_seconds=0
                )
                continue
            if ack_ids:
                pubsub.acknowledge(subscription=subscription, ack_ids=ack_ids)
        on_success()


def _create_subscriber() -> SubscriberClient:
    if "PUBSUB_EMULATOR_HOST" in os.environ:  # the emulator needs no credentials
        return SubscriberClient()
    return SubscriberClient(credentials=load_default_credentials())


def _pull_messages(pubsub: SubscriberClient, subscription: str) -> Sequence[ReceivedMessage]:
    with suppress(DeadlineExceeded):  # a pull with no messages may time out
        reply = pubsub.pull(
            subscription=subscription, max_messages=_MAX_MESSAGES, timeout=_PULL_TIMEOUT_SECONDS
        )
        return list(reply.received_messages)
    return []


def _try_post_events(received: Sequence[ReceivedMessage], prefect: SyncPrefectClient) -> bool:
    """Post an event for each finalized object, and return whether Prefect accepted them."""
    events = []
    for received_message in received:
        if not (event := build_event(received_message.message.attributes)):
            log.warning(
                "Message %s is not a GCS notification, so it is dropped.",
                received_message.message.message_id,
            )
        elif event.event == FINALIZED_EVENT:
            events.append(event)
    # Post directly, because `emit_event` returns before the server has the event.
    try:
        if events:
            prefect.request(
                "POST", "/events", json=[event.model_dump(mode="json") for event in events]
            )
    except httpx.HTTPError as error:
        log.warning("Prefect did not accept the events, so they stay in Pub/Sub: %s", error)
        return False
    for event in events:
        log.info("Posted the event for %s.", event.resource.id)
    return True
