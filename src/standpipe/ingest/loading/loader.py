"""Load one delivery: fetch, archive, stage, deduplicate and commit it."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from pathlib import Path

from standpipe.errors import BadFileError, ChangedError
from standpipe.ingest.archive import ByteRelation
from standpipe.ingest.context import IngestContext, populate_outcome
from standpipe.ingest.identity.duplicates import IdentityCheck
from standpipe.ingest.identity.replaced_versions import is_replaced_by_later_version
from standpipe.ingest.identity.version_comparison import VersionComparison, compare_with_versions
from standpipe.ingest.ledger_entry import FILE_FIELDS, LedgerEntry
from standpipe.ingest.loading.candidate import (
    CandidateDelivery,
    build_delivery_id,
    build_entry_fields,
)
from standpipe.ingest.loading.guards import check_duplicate_path
from standpipe.ingest.loading.history import LoadedDelivery
from standpipe.ingest.loading.overlap import OverlapPlanner
from standpipe.ingest.loading.pending import HeldError, PendingDelivery
from standpipe.ingest.result import DeliveryOutcome
from standpipe.runtime.executor import capture_failure
from standpipe.runtime.pipeline_status import ID_LENGTH
from standpipe.state.records import compute_fingerprint
from standpipe.storage.base import File
lazy from standpipe.ingest.recovery.retraction import retract_delivery


@dataclass(frozen=True)
class DeliveryLoader:
    """Loads or skips pending deliveries, one at a time."""

    context: IngestContext
    listed_files: Mapping[str, File] = field(default_factory=dict)
    """By URL, the current version of each path that is due."""
    removed_entries: Sequence[LedgerEntry] = ()
    """The latest deliveries whose files are no longer at the source, latest first."""
    is_named: bool = False
    """Whether `source` names one file."""
    listed_urls: Container[str] = ()
    """The URLs of all files that `source` selects."""
    is_released: bool = False
    """Whether the user has overridden holds with `deliveries release`."""
    allows_retracted: bool = False
    """Whether content that was retracted may be loaded again."""

    def load_delivery(self, delivery: PendingDelivery, name: str) -> DeliveryOutcome:
        """Load one pending delivery. A failure or a hold is returned in the outcome."""
        spec, pending = self.context.spec, self.context.pending
        outcome = DeliveryOutcome(name=name, file=delivery.file)
        with capture_failure(outcome):
            if superseded_outcome := self.discard_if_replaced(delivery, name):
                return superseded_outcome
            settings_fingerprint = spec.get_fingerprint()
            if not spec.retry and (
                problem := self._find_earlier_failure(delivery, settings_fingerprint)
            ):
                outcome.outcome, outcome.problem = "failed earlier", problem
                outcome.archive = str(self.context.archive.get_location(delivery))
                outcome.is_repeated, outcome.is_pending = bool(delivery.failure), True
                return outcome
            earlier_hold, delivery.settings = delivery.held, spec.dump_row_settings()
            try:
                # The temporary directory is removed first, which frees disk space for the record.
                with (
                    pending.track_attempt(delivery, settings_fingerprint),
                    self.context.open_temp_directory() as directory,
                ):
                    self._fetch_and_load(delivery, directory, outcome)
            except HeldError as error:
                outcome.outcome, outcome.is_repeated = "held", str(error) == earlier_hold
                raise
        outcome.is_pending = not delivery.is_committed(self.context.history) and any(
            version is delivery and version.problem
            for version in pending.list_versions(delivery.file)
        )
        return outcome

    def discard_if_replaced(self, delivery: PendingDelivery, name: str) -> DeliveryOutcome | None:
        """Delete an unresolved delivery's record if a later version of its file replaces it."""
        listed_file = self.listed_files.get(delivery.file)
        if self.is_released or not is_replaced_by_later_version(
            self.context, delivery, listed_file
        ):
            return None
        self.context.pending.delete(delivery)
        return DeliveryOutcome(
            name=name,
            file=delivery.file,
            outcome="superseded",
            archive=str(self.context.archive.get_location(delivery)),
            note="This version was not loaded, and a later version of the file replaces it.",
        )

    def skip_delivery(self, delivery: PendingDelivery) -> DeliveryOutcome:
        """Record this version of the file as skipped, so that no run reads it. Keep its archive."""
        self._record_unread(delivery, event="skipped", delivery_id=delivery.key)
        self.context.pending.delete(delivery)
        return DeliveryOutcome(name=delivery.name, file=delivery.file, outcome="skipped")

    def _find_earlier_failure(
        self, delivery: PendingDelivery, settings_fingerprint: str
    ) -> str | None:
        if delivery.has_failed(settings_fingerprint):
            delivery_id = delivery.key[:ID_LENGTH]
            return (
                f"The file failed earlier, and its rows are not loaded. {delivery.failure} Runs "
                f"fail until it loads or you run `standpipe deliveries skip {delivery_id}`."
            )
        return self.context.pending.find_crash_problem(delivery, settings_fingerprint)

    def _fetch_and_load(
        self, delivery: PendingDelivery, directory: Path, outcome: DeliveryOutcome
    ) -> None:
        context, listed_file = self.context, self.listed_files.get(delivery.file)
        if listed_file and listed_file.version != delivery.file_version:
            listed_file = None
        try:
            path = context.archive.fetch_delivery(delivery, listed_file, directory)
        except ChangedError as error:
            outcome.set_waiting(
                f"{error} A later run loads the current version, if there is one.", self.is_named
            )
            return
        outcome.archive = str(context.archive.get_location(delivery))
        comparison = compare_with_versions(context, delivery, path, self.removed_entries)
        previous_version = comparison.previous
        if previous_version and comparison.relation is ByteRelation.EQUAL:
            self._record_unread(
                delivery, event="duplicate", delivery_id=previous_version.delivery_id
            )
            outcome.outcome, outcome.delivery_id = "duplicate", previous_version.delivery_id
            outcome.note = "The file's content has not changed, so it is not a new delivery."
            return
        self._inherit_time(delivery, previous_version)
        self._commit_candidate(
            self._stage_candidate(delivery, path, directory, comparison), outcome
        )

    def _inherit_time(
        self, delivery: PendingDelivery, previous_version: LedgerEntry | None
    ) -> None:
        """Give a touched file the time of its pending version, since its content is no newer."""
        for earlier in self.context.pending.list_versions(delivery.file):
            is_after_previous = (
                not previous_version or previous_version.first_seen_at < earlier.first_seen_at
            )
            if earlier.file_hash == delivery.file_hash and is_after_previous:
                delivery.delivered_at = earlier.delivered_at
                return

    def _stage_candidate(
        self, delivery: PendingDelivery, path: Path, directory: Path, comparison: VersionComparison
    ) -> CandidateDelivery:
        spec, previous_version = self.context.spec, comparison.previous
        if not (source := spec.find_source(delivery.file)):
            raise BadFileError(
                "`source_from` finds no source in this file's name. Rename the file, or change "
                "`source_from`."
            )
        staged = self.context.stage_file(
            path, delivery.name, directory, spec, delivery.first_seen_at
        )
        entry = LedgerEntry(
            source=source,
            delivery_id=build_delivery_id(source, staged.report.reader.digest, staged),
            is_named=self.is_named,
            on_overlap=spec.on_overlap,
            **delivery.model_dump(include=FILE_FIELDS),
            **build_entry_fields(staged, spec),
        )
        if (
            previous_version
            and not entry.period
            and entry.delivered_at <= previous_version.delivered_at
        ):
            # Queries find the latest snapshot by this time.
            entry.delivered_at = previous_version.delivered_at + timedelta(microseconds=1)
        # An empty report is a prefix of any other.
        is_truncated = comparison.relation is ByteRelation.IS_PREFIX and staged.read_count > 0
        return CandidateDelivery(
            entry, staged, previous_version, comparison.extended, is_truncated, self.is_released
        )

    def _commit_candidate(self, candidate: CandidateDelivery, outcome: DeliveryOutcome) -> None:
        """Record the candidate as a duplicate, or plan and commit its rows."""
        context, entry = self.context, candidate.entry
        populate_outcome(outcome, entry, candidate.staged)
        identity = IdentityCheck(
            candidate, context.history, context.archive, context.spec, context.open_temp_directory
        )
        if original := identity.find_original():
            entry.delivery_id = original.entry.delivery_id
            if candidate.extended and candidate.extended is not original:
                # The start of this resend was taken for a delivery of its own.
                retraction, *_ = retract_delivery(context, candidate.extended)
                outcome.rows_removed, outcome.replaced = retraction.rows_removed, [retraction.file]
                candidate = replace(candidate, extended=None)
            if identity.is_duplicate(original) and not (
                self.allows_retracted and original.is_retracted
            ):
                # A file that has vanished may have been moved to this path.
                if original.entry.file in self.listed_urls and not context.spec.source_from:
                    check_duplicate_path(entry, original.entry)
                self._record_duplicate(entry, original, outcome)
                return
        elif entry.delivery_id in context.history.loaded_deliveries:
            # A new snapshot with known bytes needs a new id.
            entry.delivery_id = compute_fingerprint(
                entry.delivery_id, context.target.ledger.revision
            )
        planner = OverlapPlanner(
            candidate, original, context.target, context.spec, context.is_selected
        )
        entry, plan = planner.build_plan()
        context.commit_delivery(entry, candidate.staged, plan, outcome)
        outcome.replaced += [old_entry.file for old_entry, _ in plan.deletions]
        is_snapshot = entry.rows_loaded and not (entry.period or plan.deletions)
        if is_snapshot and context.spec.on_overlap == "replace":
            outcome.add_note(
                "The delivery has no dates, so it replaced nothing and was added as a snapshot. To "
                "replace by period, have Adobe put the date range in the file's name."
            )

    def _record_duplicate(
        self, entry: LedgerEntry, original: LoadedDelivery, outcome: DeliveryOutcome
    ) -> None:
        self.context.target.commit_entry(
            entry.model_copy(update={"event": "duplicate", "rows_rejected": 0})
        )
        outcome.outcome, outcome.delivery_id = "duplicate", entry.delivery_id
        if original.is_retracted:
            outcome.note = "The same content was retracted, so it is not loaded."
        elif entry.file != original.entry.file:
            outcome.note = f"The file has the same rows as {original.entry.name}."

    def _record_unread(self, delivery: PendingDelivery, event: str, delivery_id: str) -> None:
        """Commit a ledger entry for a file whose rows were not read."""
        source = self.context.spec.find_source(delivery.file) or ""
        file_fields = delivery.model_dump(include=FILE_FIELDS)
        fields = file_fields | {"event": event, "delivery_id": delivery_id, "source": source}
        self.context.target.commit_entry(LedgerEntry(settings=delivery.settings, **fields))
