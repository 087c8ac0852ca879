"""The Glue catalog, which updates a partition's location and its export record atomically.

The SDK retries a write whose response was lost, and the retry conflicts with the first attempt. So
a conflict is not a failure if the catalog already contains what was to be written.
"""

import base64
import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import batched
from typing import TYPE_CHECKING, Any, override

from standpipe.errors import StandpipeError
from standpipe.export.hive import ddl as hive_ddl
from standpipe.export.hive import views
from standpipe.export.hive.catalog import ExportCatalog, ExportedTable, Publication
from standpipe.storage.aws import translate_errors
from standpipe.warehouse.schema import Schema

if TYPE_CHECKING:
    from mypy_boto3_glue import GlueClient

RECORD_PARAMETER, _VIEW_PARAMETER = "standpipe", "standpipe_view"
_TYPE_LIMIT, _PARAMETER_LIMIT = 131_072, 512_000
# Glue accepts 100 writes or 25 deletes per call. Each write contains the whole schema, and the
# maximum request size is undocumented.
_BATCH_SIZE = 25


class GlueCatalog(ExportCatalog):
    """A catalog that stores its records in the parameters of a Glue table and its partitions."""

    def __init__(self, client: GlueClient, name: tuple[str, str]) -> None:
        self._client, self._name = client, ".".join(name)
        self._database, self._table = name
        self._table_arguments: dict[str, Any] = {
            "DatabaseName": self._database,
            "TableName": self._table,
        }
        self.table, self.partitions = None, {}
        self.outdated_partitions, self.foreign_partitions = set(), set()
        self._parameters: dict[str, dict[str, str]] = {}
        self.refresh()
        if self.table:
            self._read_partitions(self.table)

    @override
    def refresh(self) -> None:
        if stored := self._get_table(self._table):
            if RECORD_PARAMETER not in stored.get("Parameters", {}):
                raise StandpipeError(
                    f"The Glue table {self._name} was not created by Standpipe, so it is not "
                    "modified. Set `glue` to another name, or drop that table."
                )
            self.table = ExportedTable.parse(stored["Parameters"][RECORD_PARAMETER], self._name)
            if _is_descriptor_different(
                stored["StorageDescriptor"],
                _build_storage_descriptor(self.table, self.table.publication),
            ):
                self.outdated_partitions.add(None)

    @override
    def put_table(self, table: ExportedTable) -> None:
        definition = {
            "TableType": "EXTERNAL_TABLE",
            "PartitionKeys": [
                {"Name": key, "Type": "string"} for key in [table.partition_key] if key
            ],
            "StorageDescriptor": _build_storage_descriptor(table, table.publication),
        }
        parameters = {"EXTERNAL": "TRUE", "classification": table.file_format}
        if not self._upsert_table(
            self._table, definition, parameters | {RECORD_PARAMETER: table.dump_json()}
        ):
            raise StandpipeError(
                f"Another writer created the Glue table {self._name} during this run. Set `glue` "
                "to another name, or drop that table."
            )
        if self.table and self.table.columns != table.columns:
            self.outdated_partitions |= set(self.partitions)
        self.outdated_partitions.discard(None)
        self.table = table

    @override
    def put_partitions(self, partitions: Mapping[str, Publication]) -> None:
        assert self.table
        for names in batched(list(partitions), _BATCH_SIZE, strict=False):
            inputs: dict[str, Any] = {
                name: {
                    "Values": [name],
                    "StorageDescriptor": _build_storage_descriptor(self.table, partitions[name]),
                    "Parameters": self._parameters.get(name, {})
                    | {RECORD_PARAMETER: partitions[name].dump_json()},
                }
                for name in names
            }
            new_inputs = [inputs[name] for name in names if name not in self.partitions]
            update_entries: list[Any] = [
                {"PartitionValueList": [name], "PartitionInput": inputs[name]}
                for name in names
                if name in self.partitions
            ]
            with translate_errors(f"publish to {self._name}"):
                if new_inputs:
                    self._create_partitions(new_inputs)
                if update_entries:
                    self._raise_batch_errors(
                        self._client.batch_update_partition(
                            **self._table_arguments, Entries=update_entries
                        )
                    )
            self.partitions |= {name: partitions[name] for name in names}
            self.outdated_partitions -= set(names)

    @override
    def drop_partitions(self, names: Collection[str]) -> None:
        for batch in batched(list(names), _BATCH_SIZE, strict=False):
            partition_values: list[Any] = [{"Values": [name]} for name in batch]
            with translate_errors(f"prune {self._name}"):
                response = self._client.batch_delete_partition(
                    **self._table_arguments, PartitionsToDelete=partition_values
                )
            self._raise_batch_errors(response, ignored_code="EntityNotFoundException")
            for name in batch:
                del self.partitions[name]
            self.outdated_partitions -= set(batch)

    def check_write_access(self) -> None:
        """Raise the error that publishing would, using an empty batch. Glue has no dry run."""
        with (
            translate_errors(f"publish to {self._name}"),
            suppress(self._client.exceptions.EntityNotFoundException),
        ):
            self._client.batch_create_partition(**self._table_arguments, PartitionInputList=[])

    def put_view(self, view: views.AthenaView) -> bool:
        """Store `view` as Athena's CREATE VIEW would.

        Return False if its name belongs to a table or view that Standpipe did not create.
        """
        columns = [
            {"name": column.name.lower(), "type": views.format_sql_type(column)}
            for column in view.columns
        ]
        body = {"originalSql": view.sql, "catalog": "awsdatacatalog", "schema": self._database}
        encoded = base64.b64encode(json.dumps(body | {"columns": columns}).encode()).decode()
        definition = {
            "TableType": "VIRTUAL_VIEW",
            "ViewOriginalText": f"/* Presto View: {encoded} */",
            "ViewExpandedText": "/* Presto View */",
            "Owner": "standpipe",  # Trino rejects a view without an owner
            "PartitionKeys": [],
            "StorageDescriptor": {"Columns": _build_columns(view.columns, True), "SerdeInfo": {}},
        }
        parameters = {
            "presto_view": "true",
            "comment": "Presto View",
            _VIEW_PARAMETER: self._view_marker,
        }
        return self._upsert_table(view.name, definition, parameters, _VIEW_PARAMETER)

    def drop_view(self, name: str) -> None:
        """Drop the view `name`, but only if Standpipe created it for this table."""
        if self._get_table(name).get("Parameters", {}).get(_VIEW_PARAMETER) == self._view_marker:
            with (
                translate_errors(f"drop the view {self._database}.{name}"),
                suppress(self._client.exceptions.EntityNotFoundException),
            ):
                self._client.delete_table(DatabaseName=self._database, Name=name)

    @property
    def _view_marker(self) -> str:
        return json.dumps({"format": 1, "view_of": self._table})

    def _upsert_table(
        self,
        name: str,
        definition: Any,
        parameters: dict[str, str],
        marker_key: str = RECORD_PARAMETER,
    ) -> bool:
        """Create or update a table or view. Return False if an existing one lacks `marker_key`."""
        stored = self._get_table(name)
        if stored and marker_key not in stored.get("Parameters", {}):
            return False
        if max(map(len, parameters.values())) > _PARAMETER_LIMIT:
            raise StandpipeError(
                f"The schema of {name} is too large for Glue. Export fewer columns."
            )
        preserved_fields = {key: stored[key] for key in ("Description", "Owner") if key in stored}
        table = definition | preserved_fields | {"Name": name}
        table["Parameters"] = stored.get("Parameters", {}) | parameters
        with (
            translate_errors(f"write the Glue table {self._database}.{name}"),
            self._suppress_conflict_if_applied(table),
        ):
            if not stored:
                self._ensure_database()
                self._client.create_table(DatabaseName=self._database, TableInput=table)
            elif "ViewOriginalText" not in table or (
                stored.get("ViewOriginalText") != table["ViewOriginalText"]
            ):
                version: Any = {"VersionId": stored["VersionId"]} if "VersionId" in stored else {}
                self._client.update_table(
                    DatabaseName=self._database, TableInput=table, SkipArchive=True, **version
                )
        return True

    @contextmanager
    def _suppress_conflict_if_applied(self, table: dict[str, Any]) -> Iterator[None]:
        exceptions = self._client.exceptions
        try:
            yield
        except exceptions.AlreadyExistsException, exceptions.ConcurrentModificationException:
            if not _matches_written(self._get_table(table["Name"]), table):
                raise

    def _create_partitions(self, new_inputs: list[Any]) -> None:
        response = self._client.batch_create_partition(
            **self._table_arguments, PartitionInputList=new_inputs
        )
        self._raise_batch_errors(response, ignored_code="AlreadyExistsException")
        if response.get("Errors"):
            stored = {
                partition["Values"][0]: partition for partition in self._iter_stored_partitions()
            }
            if not all(
                _matches_written(stored.get(partition["Values"][0], {}), partition)
                for partition in new_inputs
            ):
                self._raise_batch_errors(response)

    def _ensure_database(self) -> None:
        try:
            self._client.get_database(Name=self._database)
        except self._client.exceptions.EntityNotFoundException:
            with suppress(self._client.exceptions.AlreadyExistsException):
                self._client.create_database(DatabaseInput={"Name": self._database})

    def _get_table(self, name: str) -> dict[str, Any]:
        """Return the Glue table `name`, or an empty dict if it does not exist."""
        with (
            translate_errors(f"read the Glue table {self._database}.{name}"),
            suppress(self._client.exceptions.EntityNotFoundException),
        ):
            return dict(self._client.get_table(DatabaseName=self._database, Name=name)["Table"])
        return {}

    def _read_partitions(self, table: ExportedTable) -> None:
        if not table.partition_key:
            return
        descriptor = _build_storage_descriptor(table, None)
        for stored in self._iter_stored_partitions():
            name, parameters = stored["Values"][0], stored.get("Parameters", {})
            if RECORD_PARAMETER not in parameters:
                self.foreign_partitions.add(name)
                continue
            self._parameters[name] = parameters
            self.partitions[name] = Publication.parse(parameters[RECORD_PARAMETER], self._name)
            location = {"Location": hive_ddl.format_location(table, self.partitions[name])}
            if _is_descriptor_different(stored["StorageDescriptor"], descriptor | location):
                self.outdated_partitions.add(name)

    def _iter_stored_partitions(self) -> Iterator[Any]:
        with translate_errors(f"read the partitions of {self._name}"):
            for page in self._client.get_paginator("get_partitions").paginate(
                **self._table_arguments
            ):
                yield from page["Partitions"]

    def _raise_batch_errors(self, response: Any, ignored_code: str = "") -> None:
        """Raise the first error, other than `ignored_code`, inside a successful batch response."""
        for error in response.get("Errors", []):
            values = error.get("PartitionValues") or error.get("PartitionValueList") or ["?"]
            detail = error.get("ErrorDetail", {})
            if detail.get("ErrorCode") != ignored_code:
                raise StandpipeError(
                    f"Glue refused the partition {values[0]} of {self._name}: "
                    f"{detail.get('ErrorMessage')} ({detail.get('ErrorCode')})"
                )


def _build_storage_descriptor(
    table: ExportedTable, publication: Publication | None
) -> dict[str, Any]:
    classes = hive_ddl.STORAGE_CLASSES[table.file_format]
    serde = {"serialization.format": "1"}
    if table.file_format == "avro":
        # Athena does not support avro.schema.url.
        serde["avro.schema.literal"] = hive_ddl.format_avro_json(table)
    return {
        "Columns": _build_columns(table.columns, use_timestamps=table.file_format == "parquet"),
        "Location": hive_ddl.format_location(table, publication),
        "InputFormat": classes.input,
        "OutputFormat": classes.output,
        "SerdeInfo": {"SerializationLibrary": classes.serde, "Parameters": serde},
        "Compressed": False,
        "NumberOfBuckets": -1,
        "BucketColumns": [],
        "SortColumns": [],
        "Parameters": {},
        "StoredAsSubDirectories": False,
    }


def _matches_written(stored: dict[str, Any], written: dict[str, Any]) -> bool:
    """Return whether a table, view or partition is as written, ignoring fields that Glue adds."""
    if not written["Parameters"].items() <= stored.get("Parameters", {}).items():
        return False
    if view := written.get("ViewOriginalText"):
        return bool(stored.get("ViewOriginalText") == view)
    return not _is_descriptor_different(stored["StorageDescriptor"], written["StorageDescriptor"])


def _is_descriptor_different(stored: Any, expected: dict[str, Any]) -> bool:
    is_moved = stored.get("Location", "").rstrip("/") != expected["Location"].rstrip("/")
    return is_moved or any(stored.get(key) != expected[key] for key in ("Columns", "SerdeInfo"))


def _build_columns(schema: Schema, use_timestamps: bool) -> list[dict[str, str]]:
    columns = []
    for node in schema:
        if len(hive_type := hive_ddl.format_hive_type(node, use_timestamps)) > _TYPE_LIMIT:
            raise StandpipeError(
                f"The type of {node.name} is longer than the {_TYPE_LIMIT:,} characters that Glue "
                "allows. Export a query that splits it."
            )
        comment = {"Comment": node.description} if node.description else {}
        columns.append({"Name": node.name.lower(), "Type": hive_type, **comment})
    return columns
