"""The settings of a target's last run, for commands that run without a prefect.yaml.

A fan-out has no such record: `journal/fanout/` holds each target's last counts.
"""

from collections.abc import Collection
from datetime import UTC, datetime
from pathlib import PurePosixPath
from typing import Any

from pydantic import Field

from standpipe.runtime.spec import Spec, to_absolute_path
from standpipe.state.layout import StateDirectory
from standpipe.state.records import Record
from standpipe.storage.base import Location

_PER_RUN_SETTINGS = {
    "dry_run",
    "known_sources_only",
    "month",
    "prune",
    "reload",
    "retry",
    "since",
    "until",
}


class JournalRecord(Record):
    """The last settings and the time of the first run for one target."""

    spec: dict[str, Any] = Field(alias="spec")
    first_run: datetime = Field(alias="first_run")
    """Staleness is measured from this time until the first data arrives."""


def save_settings(
    state: Location, key: str, spec: Spec, preserved_settings: Collection[str] = ()
) -> None:
    """Record the settings of `spec` under `key` if they changed, except in a dry run.

    The caller must hold the target's lease. Settings named in `preserved_settings` keep their
    recorded values.
    """
    settings = dump_settings(spec)
    if record := JournalRecord.find(_get_location(state, key)):
        settings |= {
            name: value for name, value in record.spec.items() if name in preserved_settings
        }
    if not (spec.dry_run or (record and record.spec == settings)):
        first_run_at = record.first_run if record else datetime.now(UTC)
        JournalRecord(spec=settings, first_run=first_run_at).save(_get_location(state, key))


def dump_settings(spec: Spec) -> dict[str, Any]:
    """Return the settings that differ from their defaults and apply to more than one run.

    Local paths are made absolute, since `status` and `deliveries` may run in another directory.
    The default warehouse is left out with the default state, which contains it.
    """
    settings = spec.model_dump(mode="json", exclude_defaults=True, exclude=_PER_RUN_SETTINGS)
    urls = spec.get_urls()
    if not {"state", "warehouse"} & settings.keys():
        urls = {name: url for name, url in urls.items() if name in settings}
    return settings | {
        name: to_absolute_path(url) for name, url in urls.items() if "://" not in url
    }


def bind_to_state(settings: dict[str, Any], state: str) -> dict[str, Any]:
    """Return recorded settings for use with the state store at `state`, which may have moved."""
    if {"state", "warehouse"} & settings.keys():
        return settings | {"state": state}
    warehouse = f"{state.rstrip('/')}/{PurePosixPath(Spec().warehouse).name}"
    return settings | {"state": state, "warehouse": warehouse}


def find_settings(state: Location, key: str) -> dict[str, Any] | None:
    """Return the settings that `save_settings` last recorded for `key`, or None."""
    record = JournalRecord.find(_get_location(state, key))
    return record.spec if record else None


def get_first_run_time(state: Location, key: str) -> datetime:
    """Return the time of the first run for `key`, or the current time if none is recorded."""
    record = JournalRecord.find(_get_location(state, key))
    return record.first_run if record else datetime.now(UTC)


def load_journal_records(state: Location, kind: str) -> list[JournalRecord]:
    """Return the journal records of all targets of one `kind` of pipeline."""
    return JournalRecord.load_all((state / StateDirectory.JOURNAL / kind).list_files())


def _get_location(state: Location, key: str) -> Location:
    return state / StateDirectory.JOURNAL / f"{key}.json"
