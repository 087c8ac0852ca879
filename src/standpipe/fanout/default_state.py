"""Binds each target to one default state store, whose path depends on the working directory.

The user's state directory has a record for each target, which names the local store last used.
"""

import logging
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import platformdirs
from filelock import FileLock
from pydantic import Field

from standpipe.errors import ConfigError, StandpipeError
from standpipe.fanout.spec import FanoutSpec
from standpipe.fanout.targets import FanoutTarget, TargetId
from standpipe.state.records import DamagedRecordError, Record
from standpipe.storage.base import Location
from standpipe.storage.local import LocalStorage, get_local_path
from standpipe.storage.private import create_private_directory

log = logging.getLogger(__name__)

_LOCK_TIMEOUT_SECONDS = 60


class DefaultStateRecord(Record):
    """The local state store that a target last used."""

    path: str = Field(alias="path")
    """The state directory's absolute path."""


def bind_default_state(
    spec: FanoutSpec, state: Location, targets: Mapping[TargetId, FanoutTarget]
) -> None:
    """Record `state` for `targets` if it is local. A `state` that is set is never refused.

    Raises:
        ConfigError: If `state` is the default, and a target last used another, which still exists.
    """
    if not get_local_path(state):
        return
    is_default = spec.state == FanoutSpec.model_fields["state"].default
    try:
        directory = platformdirs.user_state_path("standpipe", appauthor=False)
        root = Location(LocalStorage(directory), str(directory))
        # Before the lock, which a dry run and a read-only home directory cannot take.
        if _find_unbound_records(root, state, targets, is_default) and not spec.dry_run:
            create_private_directory(directory)
            with FileLock(directory / "default-state.lock", timeout=_LOCK_TIMEOUT_SECONDS):
                for location in _find_unbound_records(root, state, targets, is_default):
                    DefaultStateRecord(path=state.key).save(location)
    except ConfigError:
        raise
    except (StandpipeError, OSError, RuntimeError) as error:  # RuntimeError: no home directory
        log.log(
            logging.WARNING if is_default else logging.DEBUG,
            "Could not record that %s is the state, so a run from another working "
            "directory will not be refused. Set `state` to a full path. %s",
            state,
            error,
        )


def _find_unbound_records(
    root: Location, state: Location, targets: Mapping[TargetId, FanoutTarget], is_default: bool
) -> list[Location]:
    """Return the locations of the records that do not name `state` yet."""
    locations = []
    for target_id, target in targets.items():
        location, record = root / "default-state" / f"{target_id.state_key}.json", None
        with suppress(DamagedRecordError):
            record = DefaultStateRecord.find(location)
        if not (record and Path(record.path).is_dir()):
            locations.append(location)
        elif Path(record.path).resolve() == Path(state.key).resolve():
            continue
        elif is_default:
            raise ConfigError(
                f"The last run for {target} kept its state in {record.path}, but the default in "
                f"this working directory is {state}. With two state stores, departures and "
                f"changes are missed and appends double. Set `state` to {record.path}, or, to "
                f"start again without that history, delete the file {location}."
            )
        else:
            locations.append(location)
    return locations
