import json
from importlib import resources

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prefect.events import Event
from prefect.server.utilities.user_templates import (
    render_user_template_sync,
    validate_user_template,
)

from standpipe.flows.events import build_event
from tests.servers.pubsub import build_notification

WEBHOOK_TEMPLATE = resources.files("standpipe.flows").joinpath("gcs_event.j2").read_text()


@given(st.text(min_size=1) | st.sampled_from(["""a "b" 'c'.csv""", "{{ 7*7 }}", "顧客\\", "null"]))
def test_event_preserves_object_name_and_matches_prefect_webhook(name):
    attributes = build_notification("bucket", name)
    validate_user_template(WEBHOOK_TEMPLATE)
    text = render_user_template_sync(
        WEBHOOK_TEMPLATE, {"body": {"message": {"attributes": attributes}}}
    )
    bridge_event, webhook_event = build_event(attributes), Event.model_validate(json.loads(text))
    assert bridge_event.model_dump(exclude={"occurred"}) == webhook_event.model_dump(
        exclude={"occurred"}
    )
    assert (bridge_event.resource.id, bridge_event.resource["gcs.object"]) == (
        f"gs://bucket/{name}",
        name,
    )


def test_event_id_derives_from_bucket_name_and_generation():
    names = ["ab", "ba", "a", "a1", "a#1", "é", "e", "a" * 1024]
    messages = [
        build_notification(bucket, name, generation)
        for bucket in ("x", "y")
        for name in names
        for generation in (1, 11)
    ]
    messages.append(build_notification("x", "a", 1, "OBJECT_DELETE"))
    ids = [build_event(message).id for message in messages]
    assert len(set(ids)) == len(ids)
    assert [build_event(message | {"eventTime": "later"}).id for message in messages] == ids


@pytest.mark.parametrize(
    ("name", "event_type", "expected"),
    [
        ("in/a.csv", "OBJECT_FINALIZE", "finalized"),
        ("in/a.csv", "OBJECT_DELETE", "ignored"),
        ("in/.standpipe/leases/a.lease", "OBJECT_FINALIZE", "ignored"),
        ("in/folder/", "OBJECT_FINALIZE", "ignored"),
    ],
)
def test_only_new_visible_object_is_a_finalized_event(name, event_type, expected):
    assert (
        build_event(build_notification("bucket", name, event_type=event_type)).event
        == f"gcs.object.{expected}"
    )


def test_non_gcs_message_yields_no_event():
    assert build_event({"hello": "world"}) is None
