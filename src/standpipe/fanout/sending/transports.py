"""The transport interface, and its implementations for the two rows APIs."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import ClassVar, Protocol, override

import pyarrow as pa

from standpipe.clients.sfmc import async_rows, sync_rows
from standpipe.clients.sfmc.api import ApiClient
from standpipe.clients.sfmc.data_extensions import DataExtension, ExtensionField
from standpipe.clients.sfmc.polling import PollTimeouts
from standpipe.clients.sfmc.request_results import RequestResult
from standpipe.fanout.rows.row_sets import RowIndices
from standpipe.fanout.rows.validation import ValidatedColumn
from standpipe.fanout.sending import json_batches
from standpipe.fanout.sending.defaulted_rows import DefaultsLastPacker, encode_with_defaults
from standpipe.fanout.sending.json_batches import JsonBatch
from standpipe.fanout.spec import FanoutSpec


class RequestBatch(Protocol):
    """The rows of one request. `size` is in bytes."""

    size: int

    def __len__(self) -> int: ...

    def iter_row_indices(self) -> Iterator[RowIndices]:
        """Yield the source indices of the rows, in request order."""


class BatchPacker[P: RequestBatch](Protocol):
    """Groups encoded rows into request batches."""

    def add_rows(self, row_indices: RowIndices, encoded: pa.Array) -> None:
        """Add the `encoded` rows, whose source indices are `row_indices`."""

    def finish(self) -> Sequence[P]:
        """Return all batches. No rows may be added afterwards."""


class Transport[P: RequestBatch](ABC):
    """One route to one data extension.

    The `name` parameter of its methods is unique to a request, and is the same in a rerun.
    """

    route: ClassVar[str]
    calls_per_request: ClassVar[int]
    """The number of API calls that a request costs without queueing delays."""
    max_resends: ClassVar[int] = 8
    max_splits: ClassVar[int]
    """How many times requests may be split to isolate invalid rows, which costs paid calls."""

    def __init__(self, api: ApiClient, extension: DataExtension, spec: FanoutSpec) -> None:
        self._api, self._extension, self._spec = api, extension, spec

    @abstractmethod
    def encode_rows(self, columns: dict[ExtensionField, ValidatedColumn]) -> pa.Array:
        """Return each row in the form that this transport's packer takes."""

    @abstractmethod
    def open_packer(
        self, fields: Sequence[ExtensionField]
    ) -> AbstractContextManager[BatchPacker[P]]:
        """Return a context manager for a packer, whose batches can be sent until it exits."""

    def stage_batch(self, batch: P, name: str) -> None:  # noqa: B027 - optional hook
        """Upload any file that the request refers to. No row changes yet."""

    @abstractmethod
    def submit_batch(self, batch: P, name: str) -> str | RequestResult:
        """Send `batch`, and return its result or the request id to poll."""

    def wait_for_result(
        self, request_id: str, batch: P, name: str, timeouts: PollTimeouts
    ) -> RequestResult:
        """Poll the request until it finishes or `timeouts` expire, and return its result."""
        raise NotImplementedError(f"The {self.route} route has no queue.")

    def is_still_queued(self, request_id: str, timeouts: PollTimeouts) -> bool:
        """Poll the request, and return whether it is still queued when `timeouts` expire."""
        return False

    def delete_staged_files(self, name: str) -> None:  # noqa: B027 - optional hook
        """Delete any files that were uploaded for the request `name`."""


class _JsonTransport(Transport[JsonBatch]):
    max_rows: ClassVar[int]

    @abstractmethod
    def _encode_json(self, columns: dict[ExtensionField, ValidatedColumn]) -> pa.Array: ...

    @override
    def encode_rows(self, columns: dict[ExtensionField, ValidatedColumn]) -> pa.Array:
        return encode_with_defaults(columns, self._encode_json)

    @override
    def open_packer(
        self, fields: Sequence[ExtensionField]
    ) -> AbstractContextManager[DefaultsLastPacker]:
        max_rows = min(self._spec.batch_rows, self.max_rows)
        return nullcontext(DefaultsLastPacker(self._spec.batch_bytes, max_rows))


class AsyncTransport(_JsonTransport):
    """Sends rows through the asynchronous rows API."""

    route, calls_per_request, max_splits, max_rows = "async", 3, 200, async_rows.MAX_ROWS

    @override
    def _encode_json(self, columns: dict[ExtensionField, ValidatedColumn]) -> pa.Array:
        return json_batches.encode_json_rows(
            {field.name: column for field, column in columns.items()}
        )

    @override
    def submit_batch(self, batch: JsonBatch, name: str) -> str:
        upsert = self._spec.is_idempotent
        return async_rows.submit_rows(self._api, self._extension.key, batch.build_body(), upsert)

    @override
    def wait_for_result(
        self, request_id: str, batch: JsonBatch, name: str, timeouts: PollTimeouts
    ) -> RequestResult:
        return async_rows.wait_for_result(self._api, request_id, len(batch), timeouts)

    @override
    def is_still_queued(self, request_id: str, timeouts: PollTimeouts) -> bool:
        return async_rows.is_still_queued(self._api, request_id, timeouts)


class SyncTransport(_JsonTransport):
    """Sends rows through the synchronous rowset API."""

    route, calls_per_request, max_splits, max_rows = "sync", 1, 2_000, sync_rows.MAX_ROWS

    @override
    def _encode_json(self, columns: dict[ExtensionField, ValidatedColumn]) -> pa.Array:
        keys = {field.name: column for field, column in columns.items() if field.is_key}
        values = {field.name: column for field, column in columns.items() if not field.is_key}
        return json_batches.encode_keyed_rows(keys, values)

    @override
    def submit_batch(self, batch: JsonBatch, name: str) -> RequestResult:
        body = batch.build_body(is_bare_array=True)
        return sync_rows.upsert_rows(self._api, self._extension.key, body, len(batch))
