"""Resolves a target's name, which a config chooses, to the data extension that it stands for."""

from collections.abc import Iterable
from dataclasses import dataclass

from standpipe.clients.sfmc import data_extensions
from standpipe.clients.sfmc.api import ApiClient
from standpipe.clients.sfmc.data_extensions import DataExtension
from standpipe.errors import ChangedError
from standpipe.fanout.spec import FanoutSpec
from standpipe.fanout.targets import FanoutTarget, TargetId
from standpipe.fanout.units import UnitRegistry


class TargetLookup:
    """One lookup of a target. A failure is deferred to `get_api`, so only this target fails."""

    def __init__(self, target: FanoutTarget, units: UnitRegistry) -> None:
        self.target, self._units = target, units
        self.extension: DataExtension | None = None
        """None if the lookup failed, or if the data extension does not exist."""
        self._api: ApiClient | None = None
        self._error: Exception | None = None
        try:
            self._api = units.create_api(target.unit)
            self.extension = data_extensions.find_extension(self._api, target.key)
        except Exception as error:
            self._error = error

    @property
    def target_id(self) -> TargetId | None:
        """The data extension's identity, or None if it was not found."""
        if not (self._api and self.extension and self.extension.id):
            return None
        return TargetId(self._api.session.credentials.base_url, self.extension.id.lower())

    def get_api(self) -> ApiClient:
        """Return the unit's API, or raise the error of a failed lookup."""
        if self._error:
            raise self._error
        assert self._api
        return self._api

    def refresh(self) -> DataExtension:
        """Repeat the lookup, because the previous holder of the lease may have changed the rows."""
        extension = data_extensions.find_extension(self.get_api(), self.target.key)
        if not (extension and self.extension and extension.id == self.extension.id):
            raise ChangedError(f"{self.target} was deleted or recreated during the run. Run again.")
        self.extension = extension
        return extension

    def take_call_count(self) -> int:
        """Return this lookup's API calls plus the unit's uncounted authentication calls.

        Call it only once.
        """
        return self._units.take_call_count(self.target.unit) + (
            self._api.call_count if self._api else 0
        )


@dataclass(frozen=True)
class TargetGroup:
    """The targets of a run that resolve to one data extension. `primary` sends for all."""

    primary: TargetLookup
    aliases: tuple[TargetLookup, ...] = ()

    @property
    def lookups(self) -> tuple[TargetLookup, ...]:
        """The primary lookup, followed by the aliases."""
        return self.primary, *self.aliases

    def format_names(self) -> str:
        """Return the names of the targets, joined with "and"."""
        return " and ".join(str(lookup.target) for lookup in self.lookups)


def group_lookups(lookups: Iterable[TargetLookup]) -> list[TargetGroup]:
    """Return one group for each data extension, and one for each target that did not resolve."""
    groups: dict[TargetId | FanoutTarget, list[TargetLookup]] = {}
    for lookup in lookups:
        groups.setdefault(lookup.target_id or lookup.target, []).append(lookup)
    return [TargetGroup(primary, tuple(aliases)) for primary, *aliases in groups.values()]


def add_expected_field_names(spec: FanoutSpec, lookups: Iterable[TargetLookup]) -> FanoutSpec:
    """Return `spec` with the names that identify the header of a source for these targets."""
    extensions = [lookup.extension for lookup in lookups if lookup.extension]
    names = [field.name for extension in extensions for field in extension.fields]
    names += [*spec.rename, *spec.ignore_columns, *spec.primary_key]
    return spec.with_expected_names([*names, spec.split_by] if spec.split_by else names)
