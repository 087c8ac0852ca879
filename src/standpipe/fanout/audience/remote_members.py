"""The members that a data extension holds now, read only if their count is not the expected one."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import pyarrow as pa

from standpipe.clients.sfmc import row_reads
from standpipe.clients.sfmc.api import ApiClient
from standpipe.clients.sfmc.data_extensions import DataExtension, ExtensionField
from standpipe.errors import StandpipeError
from standpipe.fanout.rows.mapping import FieldMapping
from standpipe.fanout.rows.spooled_rows import SpooledRows
from standpipe.fanout.rows.target_rows import TargetRows
from standpipe.fanout.spec import FanoutSpec
from standpipe.runtime import progress


@dataclass(frozen=True)
class RemoteMembers:
    """Reads a mirror's current members from Marketing Cloud."""

    api: ApiClient
    extension: DataExtension
    spec: FanoutSpec
    wait_for_earlier_requests: Callable[[], None]

    def read_keys_if_count_differs(
        self, member_field: ExtensionField, expected_count: int | None
    ) -> TargetRows | None:
        """Return the keys whose `member_field` is true, or None if there are `expected_count`.

        Raises:
            StandpipeError: If SOAP returns no row although REST has shown one.
        """
        key, fields = self.extension.key, self.extension.key_fields
        if not self.extension.id:  # a dry run's data extension that would be created
            return None
        self.wait_for_earlier_requests()  # they may still add members
        true_rows = row_reads.count_true_rows(self.api, key, member_field.name)
        if expected_count is not None and true_rows.row_count == expected_count:
            return None
        names = [field.name for field in fields]

        def read_batches() -> Iterator[pa.RecordBatch]:
            if true_rows.row_count == 0:
                return
            for columns in row_reads.read_true_rows(self.api, key, names, member_field.name):
                yield pa.record_batch([pa.array(column, pa.string()) for column in columns], names)

        with progress.track_step(f"Reading the members of {key}"):
            source = SpooledRows.from_batches(read_batches(), key)
        # Without a scope, SOAP is reported to answer `OK` with no rows.
        may_have_members = true_rows.has_true_row or (
            true_rows.row_count is None and self.extension.reported_row_count
        )
        if (may_have_members and not source.row_count) and (
            true_rows.has_true_row or not row_reads.has_any_row(self.api, key, member_field.name)
        ):
            raise StandpipeError(
                f"{key} has rows, but SOAP returned none, so its members are not known. Nothing "
                "was sent. Check the unit's scopes."
            )
        format_settings = {"date_format": row_reads.DATE_FORMAT, "decimal_mark": "point"}
        links = tuple(
            FieldMapping(index, field, is_verbatim=True) for index, field in enumerate(fields)
        )
        return TargetRows(source, self.spec.model_copy(update=format_settings), links, None)
