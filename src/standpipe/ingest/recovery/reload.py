"""Reload archived deliveries, with other settings or under other sources."""

import json
from dataclasses import dataclass, replace
from datetime import date

from standpipe.errors import ConfigError, StandpipeError
from standpipe.ingest.archive import hash_file
from standpipe.ingest.context import IngestContext, populate_outcome
from standpipe.ingest.ledger_entry import LedgerEntry
from standpipe.ingest.loading.candidate import build_entry_fields
from standpipe.ingest.loading.history import LoadedDelivery
from standpipe.ingest.loading.loader import DeliveryLoader
from standpipe.ingest.loading.pending import PendingDelivery
from standpipe.ingest.loading.periods import (
    Period,
    format_periods,
    intersect_periods,
    merge_periods,
    subtract_periods,
)
from standpipe.ingest.loading.plan import CommitPlan, RowDeletion, RowInsertion
from standpipe.ingest.recovery.format_1_check import check_unknown_settings
from standpipe.ingest.recovery.replay import find_restorable_periods, may_overlap
from standpipe.ingest.result import DeliveryOutcome
from standpipe.runtime.executor import capture_failure

_LAST_DAY = date(9998, 12, 31)


@dataclass(frozen=True)
class DeliveryReloader:
    """Selects and reloads one table's archived deliveries."""

    context: IngestContext

    def select_deliveries(self) -> list[LoadedDelivery]:
        """Return the deliveries to reload, or raise `ConfigError` if the settings are unsafe."""
        loaded_deliveries = [
            loaded
            for loaded in self.context.history.loaded_deliveries.values()
            if not loaded.is_retracted and self._is_selected(loaded)
        ]
        for loaded in loaded_deliveries:
            self._check_settings(loaded)
        for loaded in loaded_deliveries:
            self._check_source_merge(loaded)
        return loaded_deliveries

    def reload_delivery(self, loaded: LoadedDelivery) -> DeliveryOutcome:
        """Replace the rows of a delivery by reading its archived file with the current spec."""
        context, old_entry = self.context, loaded.entry
        archive_location = context.archive.get_location(old_entry)
        outcome = DeliveryOutcome(
            name=archive_location.name, file=old_entry.file, archive=str(archive_location)
        )
        with capture_failure(outcome), context.open_temp_directory() as directory:
            staged = context.stage_archived(loaded, directory, context.spec)
            entry = old_entry.copy_as(
                "reloaded",
                source=self._get_new_source(old_entry),
                row_hash=None,
                file_size=staged.report.reader.size,
                **build_entry_fields(staged, context.spec),
            )
            entry.file_hash = old_entry.file_hash or hash_file(
                staged.report.path, staged.report.reader.size
            )
            if not old_entry.file_hash:
                check_unknown_settings(context, loaded, staged)
            if old_entry.period:
                self._check_new_periods(loaded, entry)
            else:  # a snapshot was appended, and stays appended if it now has dates
                entry.on_overlap = "append"
            gained_periods = merge_periods(
                [
                    *self._find_regained_periods(loaded),
                    *subtract_periods(entry.claim, old_entry.claim),
                ]
            )
            entry.kept = merge_periods([*loaded.claimed_periods, *gained_periods])
            entry.restored = {old_entry.delivery_id: gained_periods} if gained_periods else {}
            entry.rows_loaded = staged.count_rows(entry.kept).total()
            entry.rows_superseded = staged.row_count - entry.rows_loaded
            entry.rows_removed = context.target.count_delivery_rows(old_entry)
            insertions = [RowInsertion(entry, staged, entry.kept)] if entry.rows_loaded else []
            populate_outcome(outcome, entry, staged)
            context.commit_delivery(
                entry,
                staged,
                CommitPlan([RowDeletion.for_all_rows(old_entry)], insertions),
                outcome,
            )
        return outcome

    def list_separated_duplicates(self) -> list[LedgerEntry]:
        """Return the duplicates of deliveries that are now another source's."""
        history = self.context.history
        return [
            entry
            for entry in history.entries_by_version.values()
            if entry.event == "duplicate" and self._get_new_source(entry) != entry.source
            if (loaded := history.loaded_deliveries.get(entry.delivery_id))
            and not loaded.is_retracted
            if self._get_new_source(entry) != self._get_new_source(loaded.entry)
            if self._overlaps_selection(loaded, loaded.entry.coverage)
        ]

    def load_duplicate(self, entry: LedgerEntry) -> DeliveryOutcome:
        """Load a former duplicate from the archive, as its own source's delivery."""
        context = self.context
        on_overlap = (
            entry.on_overlap
            or context.history.loaded_deliveries[entry.delivery_id].entry.on_overlap
        )
        spec = context.spec.model_copy(update={"on_overlap": on_overlap, "retry": True})
        delivery = PendingDelivery.from_entry(entry)
        return DeliveryLoader(replace(context, spec=spec)).load_delivery(delivery, entry.name)

    def _is_selected(self, loaded: LoadedDelivery) -> bool:
        if not loaded.entry.period:
            return loaded.has_rows and self._overlaps_selection(loaded, [])
        regained_periods = intersect_periods(
            self._find_regained_periods(loaded), loaded.entry.coverage
        )
        return self._overlaps_selection(loaded, [*loaded.periods, *regained_periods])

    def _overlaps_selection(self, loaded: LoadedDelivery, periods: list[Period]) -> bool:
        spec = self.context.spec
        selection = Period.from_days(
            spec.since or date.min, min(spec.until or _LAST_DAY, _LAST_DAY)
        )
        if not loaded.entry.period:  # a snapshot has only the day of its delivery
            day = loaded.entry.delivered_at.date()
            periods = [Period.from_days(day, day)]
        return any(map(selection.overlaps, periods))

    def _get_new_source(self, entry: LedgerEntry) -> str:
        """Return the source by `source_from` if that is set, and otherwise the stored one."""
        spec = self.context.spec
        is_set = "source_from" in spec.model_fields_set
        return (spec.find_source(entry.file) if is_set else None) or entry.source

    def _find_regained_periods(self, loaded: LoadedDelivery) -> list[Period]:
        """Return the periods that a delivery lost to deliveries of what is now another source."""
        if loaded.replaced_by or "source_from" not in self.context.spec.model_fields_set:
            return []
        source = self._get_new_source(loaded.entry)
        return find_restorable_periods(
            self.context.history,
            loaded,
            loaded.entry.claim,
            lambda other: self._get_new_source(other.entry) == source,
        )

    def _check_settings(self, loaded: LoadedDelivery) -> None:
        """Raise `ConfigError` if the spec omits a stored setting or finds no source."""
        spec, old_entry = self.context.spec, loaded.entry
        omitted = [
            f"`{name}` {_format_setting(value)}"
            for name, value in sorted(old_entry.settings.items())
            if name not in spec.model_fields_set
            if (name, value) != ("source_from", "single")  # which gives the default source too
        ]
        if omitted_text := ", ".join(omitted):
            raise ConfigError(
                f"{old_entry.name} was loaded with {omitted_text}, which this reload does not set, "
                "so nothing was reloaded. Set the same value to keep it, or another value or "
                "`none` to change it."
            )
        if spec.source_from and not spec.find_source(old_entry.file):
            raise ConfigError(
                f"`source_from` finds no source in {old_entry.file}, so nothing was reloaded."
            )

    def _check_source_merge(self, loaded: LoadedDelivery) -> None:
        """Raise `ConfigError` if `source_from` would merge two sources that overlap."""
        for other in self._list_same_source(loaded, loaded.entry):
            shared = intersect_periods(loaded.periods, other.periods)
            if shared and other.entry.source != loaded.entry.source:
                raise ConfigError(
                    f"`source_from` would make one source of {loaded.entry.source} and "
                    f"{other.entry.source}, which both have rows for {format_periods(shared)}, so "
                    "nothing was reloaded."
                )

    def _check_new_periods(self, loaded: LoadedDelivery, entry: LedgerEntry) -> None:
        """Raise `StandpipeError` if previously rejected rows overlap another delivery's periods."""
        added_periods = subtract_periods(entry.coverage, loaded.entry.coverage)
        if not added_periods:
            return
        lost_periods = subtract_periods(loaded.entry.claim, loaded.claimed_periods)
        new_periods = subtract_periods(added_periods, lost_periods)
        for other in self._list_same_source(loaded, entry):
            if shared := intersect_periods(new_periods, other.periods):
                raise StandpipeError(
                    f"{entry.name} now has rows for {format_periods(shared)}, as "
                    f"{other.entry.name} has. Retract one of the two, and reload again."
                )

    def _list_same_source(self, loaded: LoadedDelivery, entry: LedgerEntry) -> list[LoadedDelivery]:
        """Return the overlapping deliveries of the new source that may not share its periods."""
        if not entry.period:
            return []
        source = self._get_new_source(entry)
        return [
            other
            for other in self.context.history.find_overlapping(entry.period)
            if other is not loaded and not may_overlap(loaded, other)
            if self._get_new_source(other.entry) == source
        ]


def _format_setting(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
