"""The import route: upload the rows as one file, import it, and delete the file."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import override

import numpy as np
import pyarrow as pa

from standpipe.clients.sfmc import data_extensions, imports
from standpipe.clients.sfmc.api import ApiClient
from standpipe.clients.sfmc.data_extensions import DataExtension, ExtensionField
from standpipe.clients.sfmc.polling import PollTimeouts
from standpipe.clients.sfmc.request_results import RequestResult, RequestState
from standpipe.errors import SchemaMismatchError
from standpipe.fanout.rows.validation import ValidatedColumn
from standpipe.fanout.sending.imports.csv_file import ImportFile, encode_csv_lines
from standpipe.fanout.sending.imports.directory import ImportDirectory
from standpipe.fanout.sending.transports import Transport
from standpipe.fanout.spec import FanoutSpec
from standpipe.storage.local import create_temporary_directory

_ROWS_FILE, _PROBE_FILE = "standpipe-{}.csv", "standpipe-{}-probe.csv"


class OmittedFieldError(SchemaMismatchError):
    """A row omits a field, which an import cannot do: its file has a cell for every field."""


class ImportTransport(Transport[ImportFile]):
    """Sends rows as a CSV file through the unit's File Location."""

    route, calls_per_request, max_resends, max_splits = "import", 3, 1, 0

    def __init__(
        self, api: ApiClient, extension: DataExtension, spec: FanoutSpec, directory: ImportDirectory
    ) -> None:
        super().__init__(api, extension, spec)
        self._directory, self._overwrite = directory, spec.mode == "overwrite"

    @override
    def encode_rows(self, columns: dict[ExtensionField, ValidatedColumn]) -> pa.Array:
        for field, column in columns.items():
            omitted = column.omit_defaulted().omitted
            has_omitted_cells = omitted is not None and omitted.true_count
            if has_omitted_cells and not (self._overwrite or field.is_key):
                raise OmittedFieldError(
                    f"Some rows leave {field.name} as it is, and an import would clear it. Set "
                    "`route` to async."
                )
        return encode_csv_lines(
            [columns[field].values for field in _sort_keys_first(list(columns))]
        )

    @contextmanager
    @override
    def open_packer(self, fields: Sequence[ExtensionField]) -> Iterator[ImportFile]:
        header = [field.name for field in _sort_keys_first(fields or self._extension.fields)]
        with create_temporary_directory() as directory:
            yield ImportFile(directory, header, send_if_empty=self._overwrite)

    @override
    def stage_batch(self, batch: ImportFile, name: str) -> None:
        self._upload_file(_ROWS_FILE.format(name), batch)

    @override
    def submit_batch(self, batch: ImportFile, name: str) -> str:
        return self._start_import(_ROWS_FILE.format(name), self._overwrite)

    @override
    def wait_for_result(
        self, request_id: str, batch: ImportFile, name: str, timeouts: PollTimeouts
    ) -> RequestResult:
        probe = partial(self._probe_first_row_id, batch.header, _PROBE_FILE.format(name), timeouts)
        result = imports.wait_for_result(self._api, request_id, len(batch), timeouts, probe)
        return result if len(batch) or result.state is RequestState.QUEUED else self._verify_empty()

    @override
    def is_still_queued(self, request_id: str, timeouts: PollTimeouts) -> bool:
        return imports.is_still_queued(self._api, request_id, timeouts)

    @override
    def delete_staged_files(self, name: str) -> None:
        self._directory.delete_files(_ROWS_FILE.format(name), _PROBE_FILE.format(name))

    def _probe_first_row_id(
        self, header: Sequence[str], file_name: str, timeouts: PollTimeouts
    ) -> int | None:
        """Return the `rowId` of a file's first row, by importing a keyless row, which must fail."""
        if not self._extension.key_fields:
            return None
        with create_temporary_directory() as directory:
            probe = ImportFile(directory, header)
            probe.add_rows(np.zeros(1, np.int64), encode_csv_lines([pa.array([""])] * len(header)))
            self._upload_file(file_name, probe)
        return imports.fetch_rejected_row_id(
            self._api, self._start_import(file_name, overwrite=False), timeouts
        )

    def _verify_empty(self) -> RequestResult:
        """Check that an empty overwrite cleared the data extension. Its summary cannot show it."""
        key = self._extension.key
        if (
            extension := data_extensions.find_extension(self._api, key)
        ) and extension.row_count == 0:
            return RequestResult(RequestState.DONE)
        advice = "Run again, or clear it in Marketing Cloud."
        return RequestResult(
            RequestState.MISSING, unknown_reason=f"An empty import did not empty {key}. {advice}"
        )

    def _upload_file(self, file_name: str, file: ImportFile) -> None:
        self._directory.upload_file(
            file_name, file.path, partial(self._api.session.tenant.sleep, 0)
        )

    def _start_import(self, file_name: str, overwrite: bool) -> str:
        location_key = self._directory.require_settings().key
        return imports.start_import(
            self._api, self._extension.key, location_key, file_name, overwrite
        )


def _sort_keys_first(fields: Sequence[ExtensionField]) -> list[ExtensionField]:
    """Return `fields` with the key fields first.

    If the byte order mark corrupts the first name, a key causes an error where another field may
    not.
    """
    return sorted(fields, key=lambda field: not field.is_key)
