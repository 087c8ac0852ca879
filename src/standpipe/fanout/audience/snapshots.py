"""Snapshots of the rows that a data extension is known to hold, so that only changes are sent.

A snapshot is a set of keyed hashes, each of one row with its key. It is always accurate, because
a key's hash is removed before that key is sent, and the new hash is added only after Marketing
Cloud has confirmed the row.

    snapshot.json   the manifest: what was hashed, and which files hold the hashes
    ID.parquet      the hashes of a run's unchanged rows, or of its confirmed rows
"""

import hmac
import secrets
import uuid
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
from pydantic import Field, SecretStr

from standpipe.clients.sfmc.data_extensions import DataExtension
from standpipe.fanout.audience import stored_rows
from standpipe.fanout.audience.stored_rows import StoredRows
from standpipe.fanout.fingerprints import fingerprint_snapshot_shape
from standpipe.fanout.rows.hash_index import HashedRows, HashIndex
from standpipe.fanout.rows.mapping import FieldMapping
from standpipe.fanout.rows.memory import hold_processing_lock
from standpipe.fanout.rows.row_errors import RowErrors
from standpipe.fanout.rows.row_sets import RowIndices, RowMask, RowSet
from standpipe.fanout.rows.target_rows import TargetRows
from standpipe.fanout.spec import FanoutSpec
from standpipe.fanout.target_state import TargetState
from standpipe.runtime.downloads import ensure_local_file
from standpipe.state.file_names import select_state_files
from standpipe.state.layout import StateDirectory
from standpipe.state.records import DamagedRecordError, Record, compute_fingerprint
from standpipe.storage.base import Location
from standpipe.storage.local import create_temporary_directory
from standpipe.tabular import hashes, text
from standpipe.tabular.batch import TextBatch
from standpipe.tabular.date_order import has_ambiguous_date

_MANIFEST_NAME = "snapshot.json"
_COLUMNS = {"hash": hashes.HASH_ARROW_TYPE}
_SECONDS_PER_DAY = 86_400


class SnapshotManifest(Record):
    """Describes a snapshot and lists its hash files."""

    extension: str = Field(alias="extension")
    """The data extension's id."""
    shape: str = Field(alias="shape")
    """The fingerprint of the columns, their fields, and the settings that shape a value."""
    salt: str = Field(alias="salt")
    secret: str = Field(alias="secret")
    """The fingerprint of the hashes' key, which is made from the salt and the client secret."""
    begun: datetime = Field(alias="begun")
    """When every row was last sent."""
    files: list[str] = Field(default=[], alias="files")
    rows: int = Field(default=0, alias="rows")
    is_outdated: bool = Field(default=False, alias="is_outdated")


def locate_snapshot(target_state: TargetState, dry_run: bool) -> Location:
    """Return the snapshot's directory, after moving there one that version 0.1 stored by name.

    Only a snapshot that names this data extension's id moves. Its manifest is copied last, so
    an interrupted move is repeated. A dry run reads it where it is.
    """
    directory = target_state.get_directory(StateDirectory.SNAPSHOTS)
    legacy_directory = target_state.get_legacy_directory(StateDirectory.SNAPSHOTS)
    legacy_manifest = _load_manifest(legacy_directory)
    if (
        not legacy_manifest
        or legacy_manifest.extension.lower() != target_state.target_id.extension_id
    ):
        return directory
    is_copied = bool((directory / _MANIFEST_NAME).stat())
    if dry_run:
        return directory if is_copied else legacy_directory
    if not is_copied:
        for file in select_state_files(legacy_directory.list_files(), ".parquet"):
            with create_temporary_directory() as scratch_directory:
                (directory / file.location.name).upload_file(
                    ensure_local_file(file, scratch_directory)
                )
        _save_manifest(directory, legacy_manifest)
    legacy_directory.delete_directory()
    return directory


def get_row_count(directory: Location) -> int:
    """Return how many rows the snapshot in `directory` holds."""
    manifest = _load_manifest(directory)
    return manifest.rows if manifest else 0


def invalidate_snapshot(directory: Location) -> None:
    """Empty the snapshot and mark it as outdated. Call it before a send that bypasses it."""
    if (manifest := _load_manifest(directory)) and not manifest.is_outdated:
        _save_manifest(directory, manifest.copy_with(files=[], rows=0, is_outdated=True))


class SnapshotDiff:
    """Compares a target's rows with its snapshot. It stores nothing until `remove_stale_hashes`."""

    def __init__(
        self,
        directory: Location,
        selection: TargetRows,
        extension: DataExtension,
        client_secret: SecretStr,
        spec: FanoutSpec,
    ) -> None:
        self._directory, self._selection, self._client_secret = directory, selection, client_secret
        old_manifest, salt = _load_manifest(directory), secrets.token_hex(16)
        new_manifest = SnapshotManifest(
            extension=extension.id,
            shape=fingerprint_snapshot_shape(
                spec,
                selection.source.delimiter,
                _sort_links_by_field(selection),
                _list_date_orders(selection, spec),
            ),
            salt=salt,
            secret=compute_fingerprint(self._derive_hash_key(salt).hex()),
            begun=datetime.now(UTC),
        )
        self.full_send_reason = self._find_full_send_reason(
            old_manifest, new_manifest, extension, spec
        )
        """Why every row is sent, if it is."""
        self._manifest = new_manifest if self.full_send_reason or not old_manifest else old_manifest
        try:
            self.unchanged_rows = self._find_unchanged_rows()
        except DamagedRecordError:
            self.full_send_reason, self._manifest = "the snapshot is damaged", new_manifest
            self.unchanged_rows = self._find_unchanged_rows()
        self.changed_rows = RowSet(selection.row_set.to_mask() & ~self.unchanged_rows.to_mask())

    def invalidate_rows(self, rows: RowSet) -> None:
        """Count `rows` as changed, because Marketing Cloud is known not to hold their values."""
        self.unchanged_rows = RowSet(self.unchanged_rows.to_mask() & ~rows.to_mask())
        self.changed_rows = RowSet(
            self._selection.row_set.to_mask() & ~self.unchanged_rows.to_mask()
        )

    def remove_stale_hashes(self) -> None:
        """Keep only the unchanged rows' hashes, so that the others are resent after a crash."""
        if (
            self.full_send_reason
            or len(self.unchanged_rows) < self._manifest.rows
            or self._is_fragmented()
        ):
            self._manifest = self._manifest.copy_with(files=[], rows=0)
            self._add_hashes(self.unchanged_rows.to_mask())
        else:
            _delete_unused_files(self._directory, self._manifest)  # those of a killed run

    def add_confirmed_rows(self, *row_errors: RowErrors) -> None:
        """Add the hashes of the changed rows, except for those in `row_errors`."""
        is_confirmed = self.changed_rows.to_mask()
        for errors in row_errors:
            is_confirmed &= ~errors.to_mask(len(is_confirmed))
        if is_confirmed.any():
            self._add_hashes(is_confirmed)

    def _is_fragmented(self) -> bool:
        """Return whether the hash files should be merged. A growing source adds one per run."""
        return len(self._manifest.files) > 8

    def _find_full_send_reason(
        self,
        old_manifest: SnapshotManifest | None,
        new_manifest: SnapshotManifest,
        extension: DataExtension,
        spec: FanoutSpec,
    ) -> str | None:
        if not old_manifest:
            return "there is no snapshot yet"
        age_days = (new_manifest.begun - old_manifest.begun).total_seconds() / _SECONDS_PER_DAY
        reasons = {
            "a full send was requested": spec.full or spec.afresh,
            "another run wrote to the data extension": old_manifest.is_outdated,
            "the data extension has fewer rows than the snapshot": (extension.row_count or 0)
            < old_manifest.rows,
            "the columns or their settings changed": old_manifest.shape != new_manifest.shape,
            "the client secret changed": old_manifest.secret
            != compute_fingerprint(self._derive_hash_key(old_manifest.salt).hex()),
            "the last full send is older than `full_every` days": age_days >= spec.full_every,
        }
        return next((reason for reason, applies in reasons.items() if applies), None)

    def _derive_hash_key(self, salt: str) -> bytes:
        """Return the key of the row hashes.

        It is not stored, so that a reader of the state cannot test a guess at a row.
        """
        secret = self._client_secret.get_secret_value().encode()
        return hmac.digest(secret, salt.encode(), "sha256")[:16]

    def _find_unchanged_rows(self) -> RowSet:
        selection, key = self._selection, self._derive_hash_key(self._manifest.salt)
        positions = [
            link.column_index
            for link in _sort_links_by_field(selection)
            if link.column_index is not None
        ]

        def hash_batch(rows: RowIndices, batch: TextBatch) -> HashedRows:
            cells = [
                text.to_contiguous_array(batch.table.column(position)) for position in positions
            ]
            return HashedRows(rows, hashes.hash_rows(cells, key))

        hash_files = [self._open_hash_file(name) for name in self._manifest.files]
        with hold_processing_lock():
            snapshot_index = HashIndex(_read_hashes(hash_files))
            self._index = HashIndex(selection.map_batches(hash_batch))
            is_changed = self._index.find_absent_from(snapshot_index, selection.source.row_count)
        return RowSet(selection.row_set.to_mask() & ~is_changed)

    def _open_hash_file(self, name: str) -> StoredRows:
        file = (self._directory / name).stat()
        if not file or (stored := StoredRows(file)).column_names != list(_COLUMNS):
            raise DamagedRecordError
        return stored

    def _add_hashes(self, mask: RowMask) -> None:
        manifest = self._manifest
        if row_count := int(np.count_nonzero(mask)):
            name = f"{uuid.uuid4().hex}.parquet"
            batches = (
                [hashes.to_arrow(row_hashes)] for row_hashes in self._index.read_hashes(mask)
            )
            stored_rows.write_rows(self._directory / name, _COLUMNS, batches)
            manifest = manifest.copy_with(
                files=[*manifest.files, name], rows=manifest.rows + row_count
            )
        _save_manifest(self._directory, manifest)
        self._manifest = manifest


def _sort_links_by_field(selection: TargetRows) -> list[FieldMapping]:
    return sorted(selection.field_mappings, key=lambda link: link.field.name)


def _list_date_orders(selection: TargetRows, spec: FanoutSpec) -> list[str]:
    """Return the order of each field with ambiguous dates, since it decides what a cell means."""
    source, orders = selection.source, []
    for link in _sort_links_by_field(selection):
        if spec.date_format or link.field.type != "Date" or link.column_index is None:
            continue
        columns = (
            source.read_batch(chunk).table.column(link.column_index) for chunk in source.chunks
        )
        if any(has_ambiguous_date(text.to_contiguous_array(column)) for column in columns):
            orders.append(
                f"{link.field.name}: {source.get_date_order(link.column_index).resolve_order()}"
            )
    return orders


def _read_hashes(hash_files: list[StoredRows]) -> Iterator[HashedRows]:
    """Yield the stored hashes with row index 0, because only their presence matters."""
    for file in hash_files:
        for (column,) in file.read_batches():
            yield HashedRows(np.zeros(len(column), np.int64), hashes.from_arrow(column))


def _load_manifest(directory: Location) -> SnapshotManifest | None:
    with suppress(DamagedRecordError):  # a damaged manifest counts as missing
        return SnapshotManifest.find(directory / _MANIFEST_NAME)
    return None


def _save_manifest(directory: Location, manifest: SnapshotManifest) -> None:
    manifest.save(directory / _MANIFEST_NAME)
    _delete_unused_files(directory, manifest)


def _delete_unused_files(directory: Location, manifest: SnapshotManifest) -> None:
    for file in select_state_files(directory.list_files(), ".parquet"):
        if file.location.name not in manifest.files:
            file.delete()
