"""Choose the route by which a target's rows are sent."""

from contextlib import suppress
from typing import Any

from standpipe.clients.sfmc.api import ApiClient
from standpipe.clients.sfmc.data_extensions import DataExtension
from standpipe.errors import LimitExceededError
from standpipe.fanout.rows import mapping
from standpipe.fanout.rows.row_sets import RowSet
from standpipe.fanout.rows.target_rows import TargetRows
from standpipe.fanout.sending.imports.directory import ImportDirectory
from standpipe.fanout.sending.imports.transport import ImportTransport, OmittedFieldError
from standpipe.fanout.sending.plans import SendPlanner
from standpipe.fanout.sending.sender import RequestSender
from standpipe.fanout.sending.transports import AsyncTransport, SyncTransport, Transport
from standpipe.fanout.spec import FanoutSpec
from standpipe.runtime.connections import Connections

# At 50 rows per call, ten million rows per night would use a year's API quota in a month.
_MAX_SYNC_ROWS = 50_000


class RouteSelector:
    """Holds the transports to one data extension, and chooses among them."""

    def __init__(
        self, api: ApiClient, extension: DataExtension, spec: FanoutSpec, connections: Connections
    ) -> None:
        self._extension, self._spec = extension, spec
        self._file_location = api.session.credentials.file_location
        self._import_directory = ImportDirectory(api.session, connections)
        self.transports: dict[str, Transport[Any]] = {
            "async": AsyncTransport(api, extension, spec),
            "sync": SyncTransport(api, extension, spec),
            "import": ImportTransport(api, extension, spec, self._import_directory),
        }

    def create_sender(
        self, route: str, planner: SendPlanner, target_rows: TargetRows, row_set: RowSet
    ) -> RequestSender:
        """Validate and pack `row_set` for `route`, resolving `auto`, and return its sender.

        Raises:
            LimitExceededError: If the rows cannot be sent by `route`.
        """
        if route == "auto":
            if self._should_import(target_rows, row_set):
                with suppress(OmittedFieldError):
                    return self.create_sender("import", planner, target_rows, row_set)
            route = "import" if self._spec.mode == "overwrite" else "async"
        if route == "sync" and len(row_set) > _MAX_SYNC_ROWS:
            raise LimitExceededError(
                f"The sync route takes at most {_MAX_SYNC_ROWS:,} rows, and there are "
                f"{len(row_set):,} to send. Set `route` to auto."
            )
        if route == "import":
            self._import_directory.require_settings()
        transport = self.transports[route]
        return RequestSender(
            transport, planner.get_plan(target_rows, row_set, transport), self._spec
        )

    def _should_import(self, target_rows: TargetRows, row_set: RowSet) -> bool:
        """Return whether `auto` should choose the import route.

        Only the rows API is known to update rows without a column for each required field.
        """
        is_large = len(row_set) > self._spec.import_above_rows
        has_required_fields = not mapping.list_missing_fields(
            self._extension, target_rows.field_mappings, is_update=False
        )
        return (
            bool(self._file_location)
            and self._spec.is_idempotent
            and is_large
            and has_required_fields
        )
