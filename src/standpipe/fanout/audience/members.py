"""The member list of a mirrored audience, which identifies the keys that left the source.

The list holds keys as they were sent. It is separate from the snapshot, so that a full send does
not forget a member. A key is added before it is sent, and removed only after its departure is
confirmed.
"""

from collections.abc import Iterator
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from standpipe.clients.sfmc.data_extensions import DataExtension
from standpipe.clients.sfmc.request_results import REJECTION_PREFIX
from standpipe.errors import StandpipeError
from standpipe.fanout.audience import stored_rows
from standpipe.fanout.audience.remote_members import RemoteMembers
from standpipe.fanout.audience.stored_rows import StoredRows
from standpipe.fanout.rows import mapping
from standpipe.fanout.rows.hash_index import HashedRows, HashIndex
from standpipe.fanout.rows.mapping import FieldMapping
from standpipe.fanout.rows.memory import hold_processing_lock
from standpipe.fanout.rows.row_errors import RowErrors
from standpipe.fanout.rows.row_sets import RowIndices, RowMask, RowSet, to_numpy_mask
from standpipe.fanout.rows.spooled_rows import SpooledRows
from standpipe.fanout.rows.target_rows import KeyBatch, TargetRows
from standpipe.fanout.sending.plans import SendPlanner
from standpipe.fanout.sending.routes import RouteSelector
from standpipe.fanout.sending.sender import RequestSender
from standpipe.fanout.spec import FanoutSpec
from standpipe.storage.base import Location
from standpipe.tabular.batch import TextBatch
from standpipe.tabular.identifiers import clean_identifiers
from standpipe.tabular.parallel import map_in_order
from standpipe.tabular.text import fold_name

# A departure holds only a key and false. If it lacks a required field, its row may be gone.
_MISSING_FIELD_PATTERN = "(?i)does not allow null|MissingRequired"
# Keys are stored as they were sent, so the source's notation no longer applies.
_STORED_KEY_SETTINGS = {"split_by": None, "date_format": None, "decimal_mark": "point"}
# In the file's metadata: how many rows should have the member field true.
_TRUE_COUNT_KEY = b"standpipe_true_count"


class MirrorMembers:
    """Compares a target's rows with its members. Nothing is stored before `add_new_members`."""

    def __init__(
        self,
        location: Location,
        remote_members: RemoteMembers,
        selection: TargetRows,
        extension: DataExtension,
        spec: FanoutSpec,
    ) -> None:
        """The members are the stored keys and, if they had to be read, Marketing Cloud's."""
        self._location, self._selection, self._spec = location, selection, spec
        self._key_fields = sorted(extension.key_fields, key=lambda field: field.name)
        self._member_field = mapping.get_member_field(extension, spec)
        self._stored_keys = StoredRows(file) if (file := location.stat()) else None
        if self._stored_keys and not self._has_same_key(self._stored_keys):
            raise StandpipeError(
                f"The primary key of {extension.key} has changed, so its members cannot be found "
                f"by their old keys. Remove {location} to start again from this source."
            )
        stored_count = self._stored_keys and self._stored_keys.metadata.get(_TRUE_COUNT_KEY)
        self._expected_count = int(stored_count) if stored_count else None
        self._false_rows = self._find_false_rows()
        self.unlisted_count = 0
        """The members that Marketing Cloud has and the stored list lacked."""
        self.mismatched_rows = RowSet(np.zeros(selection.source.row_count, np.bool_))
        """The source's rows whose member field a read has found with the opposite value."""
        expected_count = None if spec.full or spec.afresh else self._expected_count
        if remote_keys := remote_members.read_keys_if_count_differs(
            self._member_field, expected_count
        ):
            self._merge_remote_keys(remote_keys)
        is_departing, is_joining, is_malformed = self._compare_with_source()
        self.member_count, self.malformed_count = self._stored_count, int(is_malformed.sum())
        self._departing_members = RowSet(is_departing & ~is_malformed)
        self._new_rows = self._joining_rows = RowSet(is_joining & ~self._false_rows.to_mask())
        self.departures = SpooledRows.from_batches(self._build_departure_batches(), "departures")
        self.removed_count = len(self._departing_members) + int(
            self._find_members(self._false_rows).sum()
        )
        """The departures, and the members whose own row sets the member field to false."""

    @property
    def has_drifted(self) -> bool:
        """Whether a read has found members that differ from the stored list or the source."""
        return bool(self.unlisted_count or self.mismatched_rows)

    def exclude_rejected_rows(self, rejected: RowErrors) -> None:
        """Exclude `rejected` from the joining rows. A rejected row of a member keeps its key."""
        self._joining_rows = RowSet(
            self._joining_rows.to_mask() & ~rejected.to_mask(self._selection.source.row_count)
        )

    def create_departure_sender(self, routes: RouteSelector) -> RequestSender:
        """Return a sender for the departures, which are ordinary rows of the key and false."""
        planner = SendPlanner(self.departures, self._spec.model_copy(update=_STORED_KEY_SETTINGS))
        links = tuple(
            FieldMapping(index, field, is_verbatim=True)
            for index, field in enumerate([*self._key_fields, self._member_field])
        )
        selection = planner.select_rows(links, "")
        # An import may require a column for each required field.
        route = "sync" if self._spec.route == "sync" else "async"
        return routes.create_sender(route, planner, selection, selection.row_set)

    def add_new_members(self) -> None:
        """Store the list with the joining keys added.

        Call it before sending, because a row may be applied even if this run gets no result for it.
        """
        if self._joining_rows or self.unlisted_count or not self._stored_keys:
            self._save_members(
                np.ones(self._stored_count, np.bool_), self._joining_rows, true_count=None
            )

    def record_results(self, departure_sender: RequestSender, row_sender: RequestSender) -> None:
        """Remove the confirmed departures, and the new members that Marketing Cloud rejected."""
        departure_count, row_count = self.departures.row_count, self._selection.source.row_count
        is_unresolved = departure_sender.plan.rejected.to_mask(departure_count)
        is_unresolved |= departure_sender.rejected.to_mask(departure_count)
        if self._spec.afresh:
            # A departure that lacks a required field may mean that the row is gone. It is not
            # known whether updates require such fields too, so the user must set `afresh`.
            is_unresolved &= ~departure_sender.rejected.to_mask(
                departure_count, _MISSING_FIELD_PATTERN
            )
        is_unresolved |= departure_sender.unknown.to_mask(departure_count)
        is_unconfirmed = row_sender.plan.rejected.to_mask(row_count) | row_sender.rejected.to_mask(
            row_count
        )
        is_unconfirmed |= row_sender.unknown.to_mask(row_count)
        is_staying = ~self._departing_members.to_mask()
        is_staying[~is_staying] = is_unresolved
        is_staying &= ~self._find_members(RowSet(self._false_rows.to_mask() & ~is_unconfirmed))
        joined_rows = RowSet(
            self._joining_rows.to_mask()
            & ~row_sender.rejected.to_mask(row_count, f"^{REJECTION_PREFIX}")
        )
        # A count that is known to be off could agree by chance, and hide another difference.
        is_uncorrected = self.mismatched_rows.to_mask() & is_unconfirmed & ~self._new_rows.to_mask()
        is_exact = not (is_unresolved.any() or row_sender.unknown or is_uncorrected.any())
        true_count = int(np.count_nonzero(is_staying)) + len(joined_rows) if is_exact else None
        has_changed = self._joining_rows or self.unlisted_count or not is_staying.all()
        if has_changed or true_count != self._expected_count:
            self._save_members(is_staying, joined_rows, true_count)

    @property
    def _stored_count(self) -> int:
        return self._stored_keys.row_count if self._stored_keys else 0

    def _has_same_key(self, stored: StoredRows) -> bool:
        return list(map(fold_name, stored.column_names)) == [
            fold_name(field.name) for field in self._key_fields
        ]

    def _find_false_rows(self) -> RowSet:
        """Return the rows whose cell for the member field is not true."""
        selection = self._selection
        flags = np.zeros(selection.source.row_count, np.bool_)
        for link in selection.field_mappings:
            if link.field == self._member_field and link.column_index is not None:
                for rows in selection.map_batches(partial(_list_false_rows, selection, link)):
                    flags[rows] = True
        return RowSet(flags)

    def _merge_remote_keys(self, remote_keys: TargetRows) -> None:
        """Add the members that only Marketing Cloud has, and compare all with the source."""
        selection = self._selection
        with hold_processing_lock():
            is_unlisted = remote_keys.key_index.find_absent_from(
                self._build_index(), remote_keys.source.row_count
            )
            is_absent = selection.key_index.find_absent_from(
                remote_keys.key_index, selection.source.row_count
            )
        unlisted = RowSet(is_unlisted & remote_keys.row_set.to_mask())
        self.unlisted_count = len(unlisted)
        self.mismatched_rows = RowSet(is_absent ^ self._false_rows.to_mask())
        if unlisted:
            stored_batches = (key_columns for _, key_columns in self._read_indexed_keys())
            keys = chain(
                stored_batches, (batch.values for batch in remote_keys.read_keys(unlisted))
            )
            self._stored_keys = stored_rows.write_temporary_rows(self._get_column_types(), keys)

    def _find_members(self, rows: RowSet) -> RowMask:
        """Return which stored members have the key of one of the source's `rows`."""
        if not rows:
            return np.zeros(self._stored_count, np.bool_)
        with hold_processing_lock():
            index = HashIndex(
                keys.hash_keys(self._key_fields) for keys in self._selection.read_keys(rows)
            )
            return ~self._build_index().find_absent_from(index, self._stored_count)

    def _build_index(self) -> HashIndex:
        return HashIndex(
            map_in_order(lambda keys: keys.hash_keys(self._key_fields), self._read_indexed_keys())
        )

    def _compare_with_source(self) -> tuple[RowMask, RowMask, RowMask]:
        """Return masks of departing members, joining rows, and members with a malformed row.

        The last are a subset of the first: they only seem to depart.
        """
        selection, source_index = self._selection, self._selection.key_index
        with hold_processing_lock():
            member_index = self._build_index()
            is_joining = (
                source_index.find_absent_from(member_index, selection.source.row_count)
                & selection.row_set.to_mask()
            )
            is_departing = member_index.find_absent_from(source_index, self._stored_count)
            is_malformed = np.zeros(len(is_departing), np.bool_)
            if is_departing.any():
                cleaned_index = HashIndex(self._hash_cleaned_keys(is_departing))
                is_departing &= cleaned_index.find_absent_from(source_index, len(is_departing))
                if len(selection.malformed_keys):
                    is_absent = cleaned_index.find_absent_from(
                        selection.malformed_keys, len(is_departing)
                    )
                    is_malformed = is_departing & ~is_absent
            return is_departing, is_joining, is_malformed

    def _hash_cleaned_keys(self, mask: RowMask) -> Iterator[HashedRows]:
        """Hash the stored keys in `mask` as a source's keys are cleaned.

        Earlier versions sent keys with outer white space. Marketing Cloud may hold such a key as
        the same row as its cleaned form, so it departs only when that does.
        """
        for rows, key_columns in self._read_indexed_keys():
            if (selected := mask[rows]).any():
                cleaned = [
                    clean_identifiers(column.filter(selected)).fill_null("")
                    for column in key_columns
                ]
                yield KeyBatch(rows[selected], cleaned).hash_keys(self._key_fields)

    def _get_column_types(self) -> dict[str, pa.DataType]:
        return {field.name: pa.string() for field in self._key_fields}

    def _build_departure_batches(self) -> Iterator[pa.RecordBatch]:
        names = [field.name for field in [*self._key_fields, self._member_field]]
        if not self._departing_members:
            return
        for key_columns in self._read_selected_keys(self._departing_members.to_mask()):
            yield pa.record_batch([*key_columns, pa.repeat("false", len(key_columns[0]))], names)

    def _save_members(
        self, is_staying: RowMask, joining_rows: RowSet, true_count: int | None
    ) -> None:
        """Store the staying and joining keys.

        Without `true_count`, the next run reads the members from Marketing Cloud.
        """
        keys = chain(
            self._read_selected_keys(is_staying),
            (batch.values for batch in self._selection.read_keys(joining_rows)),
        )
        metadata = {} if true_count is None else {_TRUE_COUNT_KEY: str(true_count)}
        stored_rows.write_rows(self._location, self._get_column_types(), keys, metadata)

    def _read_selected_keys(self, mask: RowMask) -> Iterator[list[pa.Array]]:
        for rows, key_columns in self._read_indexed_keys():
            yield [column.filter(mask[rows]) for column in key_columns]

    def _read_indexed_keys(self) -> Iterator[KeyBatch]:
        if not self._stored_keys:
            return
        offset = 0
        for key_columns in self._stored_keys.read_batches():
            yield KeyBatch(offset + np.arange(len(key_columns[0])), key_columns)
            offset += len(key_columns[0])


def _list_false_rows(
    selection: TargetRows, link: FieldMapping, rows: RowIndices, batch: TextBatch
) -> RowIndices:
    cells = selection.get_validated_column(batch, link)
    is_member = to_numpy_mask(pc.equal(pc.utf8_lower(cells.values), "true").fill_null(False))
    if cells.omitted is not None:  # the field stays as it is
        is_member = is_member | to_numpy_mask(cells.omitted)
    return rows[~is_member]
