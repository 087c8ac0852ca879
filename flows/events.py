"""Converts GCS notifications to Prefect events."""

import json
from collections.abc import Mapping
from functools import cache
from importlib import resources
from typing import Final

from jinja2 import StrictUndefined, Template, UndefinedError
from jinja2.sandbox import ImmutableSandboxedEnvironment
from prefect.events import Event

FINALIZED_EVENT: Final = "gcs.object.finalized"


def build_event(attributes: Mapping[str, str]) -> Event | None:
    """Return the event for a Pub/Sub message's `attributes`, or None if it is not from GCS."""
    try:
        text = _load_template().render(body={"message": {"attributes": dict(attributes)}})
    except UndefinedError:
        return None
    return Event.model_validate(json.loads(text))


@cache
def _load_template() -> Template:
    text = resources.files(__package__).joinpath("gcs_event.j2").read_text()
    return ImmutableSandboxedEnvironment(undefined=StrictUndefined).from_string(text)
